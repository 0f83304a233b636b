//! Reads a command line as the interpreters and launchers of MCP servers do.

use serde::{Deserialize, Serialize};

use super::Package;

/// Where the code that a process runs can be found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Code {
    NodeScript(String),
    PythonScript(String),
    PythonModule { interpreter: String, module: String },
}

#[derive(Debug, Default)]
pub struct Invocation {
    pub program: String,
    pub program_words: Vec<usize>,
    pub code: Option<Code>,
    /// The package or image that a launcher has been asked for.
    pub package: Option<Package>,
    pub is_launcher: bool,
    pub runs_container: bool,
}

// Options that take the next word as their value.
const NODE: &str = "-r --require --import --loader --experimental-loader -C --conditions --env-file \
    --title --preload --cwd --config";
const PYTHON: &str = "-W -X --check-hash-based-pycs";
const NODE_LAUNCHER: &str = "-p --package -c --call --registry --cache --prefix -w --workspace \
    --loglevel --userconfig -C --dir --allow-build --store-dir";
const PYTHON_LAUNCHER: &str = "--from --spec --with -w --with-editable --with-requirements -p \
    --python -i --index --index-url --default-index --extra-index-url -f --find-links --directory \
    --project --cache-dir --env-file --pip-args -c --constraints --exclude-newer --backend";
/// `docker run` has far fewer options without a value than with one.
const CONTAINER_SWITCHES: &str = "--rm --init --interactive --tty --detach --privileged --quiet \
    --read-only --publish-all --no-healthcheck --sig-proxy --no-hosts --replace --rootfs --debug \
    --oom-kill-disable --env-host --remote --rmi --tls --tlsverify";

/// A launcher's name, the subcommands that make it run a package, and its options with a value.
const LAUNCHERS: [(&str, &[&str], &str); 11] = [
    ("npx", &[""], NODE_LAUNCHER),
    ("npm", &["exec", "x"], NODE_LAUNCHER),
    ("pnpx", &[""], NODE_LAUNCHER),
    ("pnpm", &["dlx"], NODE_LAUNCHER),
    ("yarn", &["dlx"], NODE_LAUNCHER),
    ("bunx", &[""], NODE_LAUNCHER),
    ("bun", &["x"], NODE_LAUNCHER),
    ("uvx", &[""], PYTHON_LAUNCHER),
    ("uv", &["tool run", "tool uvx"], PYTHON_LAUNCHER),
    ("pipx", &["run"], PYTHON_LAUNCHER),
    ("corepack", &["pnpm dlx", "yarn dlx"], NODE_LAUNCHER),
];

/// The words of a command line, with their positions.
type Words<'a> = std::iter::Enumerate<std::slice::Iter<'a, String>>;

impl Invocation {
    pub fn parse(words: &[String]) -> Self {
        let mut rest = words.iter().enumerate();
        let Some((_, first)) = rest.next() else {
            return Self::default();
        };
        let mut found = Self {
            program: program_of(first),
            program_words: vec![0],
            ..Self::default()
        };
        if found.parse_launcher(rest.clone()) {
            return found;
        }
        match file_name(first).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "node" | "nodejs" | "bun" | "deno" => found.parse_node(&mut rest),
            "python" | "pypy" => found.parse_python(first, &mut rest),
            "docker" | "podman" | "nerdctl" => found.parse_container(&mut rest),
            _ if is_shell(first) => found.parse_shell(&mut rest),
            _ if first.contains("/node_modules/") => {
                found.code = Some(Code::NodeScript(first.clone()))
            }
            _ => {}
        }
        if found.code.is_some() {
            found.parse_launcher(rest);
        }
        found
    }

    fn runs(&mut self, index: usize, path: &str) {
        self.program = program_of(path);
        self.program_words.push(index);
    }

    fn parse_node(&mut self, rest: &mut Words<'_>) {
        let is_inline = |word: &str| matches!(word, "-e" | "--eval" | "-p" | "--print");
        let inline = rest
            .clone()
            .map(|(_, word)| word)
            .take_while(|word| word.starts_with('-'))
            .any(|word| is_inline(word));
        let mut script = next_operand(rest, NODE);
        if script.is_some_and(|(_, word)| word == "run") {
            script = next_operand(rest, NODE);
        }
        if let Some((index, script)) = script.filter(|_| !inline) {
            self.runs(index, script);
            self.code = Some(Code::NodeScript(script.clone()));
        }
    }

    fn parse_python(&mut self, interpreter: &str, rest: &mut Words<'_>) {
        while let Some((index, word)) = rest.next() {
            let Some(letters) = word.strip_prefix('-') else {
                self.runs(index, word);
                self.code = Some(Code::PythonScript(word.clone()));
                return;
            };
            if has(PYTHON, word) {
                rest.next();
            } else if let Some((switches, attached)) = letters.split_once(['m', 'c'])
                && !switches.contains(['-', 'W', 'X'])
            {
                let value = if attached.is_empty() {
                    rest.next().map(|(at, word)| (at, word.as_str()))
                } else {
                    Some((index, attached))
                };
                if let Some((index, module)) =
                    value.filter(|_| letters.as_bytes().get(switches.len()) == Some(&b'm'))
                {
                    self.program = module.into();
                    self.program_words.push(index);
                    self.code = Some(Code::PythonModule {
                        interpreter: interpreter.into(),
                        module: module.into(),
                    });
                }
                return;
            }
        }
    }

    fn parse_shell(&mut self, rest: &mut Words<'_>) {
        self.is_launcher = true;
        let inline =
            |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
        if let Some((index, script)) = rest.find(|(_, word)| inline(word) || !word.starts_with('-'))
            && !inline(script)
        {
            self.runs(index, script);
        }
    }

    fn parse_container(&mut self, rest: &mut Words<'_>) {
        let mut operand = || {
            while let Some((index, word)) = rest.next() {
                let Some(letters) = word.strip_prefix('-') else {
                    return Some((index, word));
                };
                let switches = letters.chars().all(|letter| "ditPqD".contains(letter));
                let attached =
                    word.contains('=') || (!letters.starts_with('-') && letters.len() > 1);
                if !switches && !attached && !has(CONTAINER_SWITCHES, word) {
                    rest.next();
                }
            }
            None
        };
        let command = operand().and_then(|found| {
            if found.1 == "container" {
                operand()
            } else {
                Some(found)
            }
        });
        self.runs_container = command.is_some_and(|(_, word)| word == "run" || word == "exec");
        if let Some((index, image)) =
            operand().filter(|_| command.is_some_and(|(_, word)| word == "run"))
        {
            self.program_words.push(index);
            self.package = Some(image_package(image));
        }
    }

    /// Recognises `self.program` as a package launcher whose arguments are `rest`.
    fn parse_launcher(&mut self, rest: Words<'_>) -> bool {
        let name = self.program.strip_suffix("-cli").unwrap_or(&self.program);
        let Some((_, subcommands, options)) = LAUNCHERS.iter().find(|(known, ..)| *known == name)
        else {
            return false;
        };
        let after_subcommand = subcommands.iter().find_map(|subcommand| {
            let mut rest = rest.clone();
            let mut parts = subcommand.split_whitespace();
            parts
                .all(|part| next_operand(&mut rest, options).is_some_and(|(_, word)| word == part))
                .then_some(rest)
        });
        if name == "bun" && after_subcommand.is_none() {
            return false;
        }
        (self.is_launcher, self.code) = (true, None);
        if let Some((index, command)) =
            after_subcommand.and_then(|mut rest| next_operand(&mut rest, options))
        {
            let package_options = if *options == NODE_LAUNCHER {
                "-p --package"
            } else {
                "--from --spec"
            };
            let named = option_value(rest.take_while(|(at, _)| *at < index), package_options);
            self.program_words
                .extend([index].into_iter().chain(named.map(|(at, _)| at)));
            self.package = spec_package(named.map_or(command, |(_, spec)| spec));
        }
        true
    }
}

pub fn is_shell(program: &str) -> bool {
    has(
        "sh ash bash dash zsh ksh mksh csh tcsh fish busybox",
        file_name(program).trim_start_matches('-'),
    )
}

fn has(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

fn next_operand<'a>(rest: &mut Words<'a>, options_with_value: &str) -> Option<(usize, &'a String)> {
    loop {
        match rest.next()? {
            (_, word) if has(options_with_value, word) => drop(rest.next()),
            (_, word) if word.starts_with('-') => {}
            operand => return Some(operand),
        }
    }
}

fn option_value<'a>(
    mut words: impl Iterator<Item = (usize, &'a String)>,
    names: &str,
) -> Option<(usize, &'a str)> {
    loop {
        let (index, word) = words.next()?;
        match word.split_once('=') {
            Some((name, value)) if has(names, name) => return Some((index, value)),
            None if has(names, word) => {
                return words.next().map(|(index, value)| (index, value.as_str()));
            }
            _ => {}
        }
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A script's name, or its folder's if the script has a name that every package uses.
fn program_of(path: &str) -> String {
    let names = path.rsplit('/').map(|name| match name.rsplit_once('.') {
        Some((stem, "js" | "mjs" | "cjs" | "ts" | "py" | "sh" | "exe")) => stem,
        _ => name,
    });
    let generic = "index cli main __main__ dist build bundle bin lib src out . ..";
    let name = names
        .clone()
        .find(|name| !name.is_empty() && !has(generic, name));
    name.or(names.into_iter().next()).unwrap_or_default().into()
}

/// `name`, `name@1.2.3`, `@scope/name@latest`, `name[extra]==1.2.3` or `name>=1`.
fn spec_package(spec: &str) -> Option<Package> {
    if spec.contains(':') || spec.starts_with(['.', '/', '~']) {
        return None;
    }
    let end = spec
        .char_indices()
        .skip(1)
        .find(|(_, c)| "@=<>~![ ".contains(*c));
    let (name, rest) = spec.split_at_checked(end.map_or(spec.len(), |(at, _)| at))?;
    let exact = rest
        .split_once("==")
        .map(|(_, version)| version)
        .or(rest.strip_prefix('@'));
    let is_exact = |version: &&str| {
        version.starts_with(|c: char| c.is_ascii_digit())
            && !version.contains(['x', '*', ',', ' '])
            && (rest.contains("==") || version.matches('.').count() >= 2)
    };
    Some(Package {
        name: name.into(),
        version: exact.filter(is_exact).map(Into::into),
    })
}

fn image_package(image: &str) -> Package {
    let image = image.split_once('@').map_or(image, |(name, _digest)| name);
    let (name, tag) = match image.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag.into())),
        _ => (image, None),
    };
    let name = name.strip_prefix("docker.io/").unwrap_or(name);
    Package {
        name: name.strip_prefix("library/").unwrap_or(name).into(),
        version: tag,
    }
}

#[cfg(test)]
#[path = "invocation_tests.rs"]
mod tests;
