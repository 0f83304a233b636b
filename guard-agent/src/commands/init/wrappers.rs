//! Finds a server's own command behind the shells and runners that start it.

use guard_host::program::invocation::{UV_OPTIONS, file_name, has, is_shell};

/// A program, the subcommand by which it runs another, and its options with a value.
const RUNNERS: [(&str, &str, &str); 15] = [
    ("env", "", "-u --unset -C --chdir"),
    ("exec", "", "-a"),
    ("cmd", "/c", ""),
    ("sudo", "", "-u --user -g --group"),
    ("nice", "", "-n"),
    ("nohup", "", ""),
    ("stdbuf", "", "-i -o -e"),
    ("uv", "run", UV_OPTIONS),
    ("poetry", "run", "-C --directory -P --project"),
    ("pdm", "run", "-p --project"),
    ("pipenv", "run", ""),
    ("conda", "run", "-n --name -p --prefix --cwd"),
    ("bundle", "exec", ""),
    ("asdf", "exec", ""),
    ("pnpm", "exec", "-C --dir -F --filter"),
];
/// What follows their `--` is a command.
const SEPARATING: &str = "guard-agent mise op doppler dotenv dotenvx infisical aws-vault";
const MAX_NESTING: usize = 8;

/// Where the server's own command starts.
pub fn start(words: &[String]) -> usize {
    let mut at = 0;
    while let Some(length) = words.get(at..).and_then(runner_length) {
        at += length;
    }
    at
}

fn runner_length(words: &[String]) -> Option<usize> {
    let first = words.first()?;
    if is_assignment(first) {
        return Some(1);
    }
    let name = file_name(first);
    if has(SEPARATING, name) {
        return Some(words.iter().position(|it| it == "--")? + 1);
    }
    let (_, subcommand, options) = RUNNERS.iter().find(|(known, ..)| *known == name)?;
    let (mut rest, mut is_running) = (words.iter().enumerate().skip(1), subcommand.is_empty());
    while let Some((at, word)) = rest.next() {
        if has(options, word) {
            rest.next();
        } else if word == "-m" && is_running {
            return Some(at);
        } else if word.starts_with('-') {
            continue;
        } else if is_running {
            return Some(at);
        } else if word == subcommand {
            is_running = true;
        } else {
            return None;
        }
    }
    None
}

fn is_assignment(word: &str) -> bool {
    let is_name = |name: &str| {
        name.bytes()
            .all(|it| it.is_ascii_alphanumeric() || it == b'_')
    };
    word.split_once('=').is_some_and(|(name, _)| is_name(name))
}

/// The words with each `sh -c SCRIPT` replaced by the script's last command. `script_of` gives the
/// text of a shell script that a program turns out to be.
pub fn without_shells(
    mut words: Vec<String>,
    script_of: impl Fn(&str) -> Option<String>,
) -> Vec<String> {
    for _ in 0..MAX_NESTING {
        let own = words.get(start(&words)..).unwrap_or_default();
        let is_inline =
            |it: &String| it.starts_with('-') && !it.starts_with("--") && it.ends_with('c');
        let inner = match own {
            [shell, rest @ ..] if is_shell(shell) => {
                match rest
                    .iter()
                    .position(|it| is_inline(it) || !it.starts_with('-'))
                {
                    Some(at) if rest.get(at).is_some_and(is_inline) => {
                        rest.get(at + 1).and_then(|it| last_command(it))
                    }
                    at => at.and_then(|at| exec_in(&script_of(rest.get(at)?)?)),
                }
            }
            [program, ..] => script_of(program).and_then(|it| exec_in(&it)),
            [] => None,
        };
        match inner {
            Some(inner) => words = inner,
            None => break,
        }
    }
    words
}

/// A script that ends in `exec` is no longer there to be matched.
fn exec_in(script: &str) -> Option<Vec<String>> {
    let script = script.replace("\\\n", " ");
    let lines = script
        .lines()
        .map(str::trim)
        .filter(|it| it.starts_with("exec "));
    lines
        .filter_map(last_command)
        .rfind(|words| words.len() > 1)
}

fn last_command(script: &str) -> Option<Vec<String>> {
    let lines = script.replace("\\\n", " ");
    let line = lines.lines().rfind(|it| !it.trim().is_empty())?;
    let words = shlex::split(line.trim_end_matches([';', ' ']))?;
    let is_end = |word: &String| word.ends_with(';') || word == "&&" || word == "||";
    let mut stages = words.rsplit(is_end).next()?.split(|word| word == "|");
    let is_plumbing = |it: &[String]| it.first().is_some_and(|it| has("tee cat", file_name(it)));
    let command = stages.find(|it| !is_plumbing(it))?;
    let is_redirection =
        |word: &String| (word.trim_start_matches(['1', '2', '&'])).starts_with(['<', '>']);
    Some(command.split(is_redirection).next()?.to_vec())
}
