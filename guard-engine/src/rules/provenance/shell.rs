//! The parts of a shell command: its pipelines, the programs that they run, and its here-documents.

use std::collections::HashSet;
use std::iter;

use crate::normalise::lowered::is_among;

const SHELLS: &str = ". bash dash ksh sh source zsh";
const INTERPRETERS: &str = "node perl php python ruby";

/// They run the command that follows their own options.
const WRAPPERS: &str = "command do doas else env exec nohup sudo then time";

pub fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

pub fn words(simple: &str) -> impl Iterator<Item = &str> {
    let words = simple.split(|c: char| c.is_whitespace() || "'\"`()<>".contains(c));
    words.filter(|word| !word.is_empty())
}

/// The words of a simple command from its program on.
pub fn invocation(simple: &str) -> impl Iterator<Item = &str> {
    words(simple).skip_while(|word| {
        word.starts_with('-') || word.contains('=') || is_program(word, WRAPPERS)
    })
}

/// A version, as in `python3.12`, is no part of a program's name.
fn is_program(word: &str, list: &str) -> bool {
    let name = base_name(word);
    let bare = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    is_among(if bare.is_empty() { name } else { bare }.as_bytes(), list)
}

/// `sh` and `python3 -` do, but not `python3 -m json.tool`.
pub fn runs_its_input(simple: &str) -> bool {
    let mut words = invocation(simple);
    words.next().is_some_and(|program| {
        is_program(program, SHELLS)
            || (is_program(program, INTERPRETERS) && matches!(words.next(), None | Some("-")))
    })
}

/// The name of the file that a simple command runs, by its path or through an interpreter.
pub fn file_run_by(simple: &str) -> Option<&str> {
    let mut words = invocation(simple);
    let program = words.next()?;
    let file = if is_program(program, SHELLS) || is_program(program, INTERPRETERS) {
        words.find(|word| !word.starts_with('-'))
    } else {
        Some(program).filter(|program| program.contains('/'))
    };
    file.map(base_name).filter(|name| !name.is_empty())
}

/// Follows the quoting of a command, one character at a time.
#[derive(Default)]
struct Quoting {
    quote: Option<char>,
    is_escaped: bool,
}

impl Quoting {
    /// Whether the next character can be an operator.
    fn is_bare(&mut self, next: char) -> bool {
        match (self.quote, next) {
            _ if std::mem::take(&mut self.is_escaped) => {}
            (Some(quote), _) if quote == next => self.quote = None,
            (None | Some('"'), '\\') => self.is_escaped = true,
            (None, '\'' | '"') => self.quote = Some(next),
            (None, _) => return true,
            _ => {}
        }
        false
    }
}

/// The simple commands of each pipeline.
pub fn pipelines(command: &str) -> Vec<Vec<&str>> {
    let mut quoting = Quoting::default();
    let mut last = ' ';
    let pieces = command.split_inclusive(move |next| {
        let before = std::mem::replace(&mut last, next);
        quoting.is_bare(next) && (";|\n".contains(next) || (next == '&' && before != '>'))
    });
    let mut all = Vec::<Vec<&str>>::new();
    let mut is_piped = false;
    for piece in pieces {
        let simple = piece.strip_suffix([';', '|', '&', '\n']).unwrap_or(piece);
        if simple.trim().is_empty() {
            // `||` is no pipe, but `|&` is one, and a pipe goes on past the end of a line.
            is_piped &= piece != "|";
            continue;
        }
        match all.last_mut().filter(|_| is_piped) {
            Some(pipeline) => pipeline.push(simple),
            None => all.push(vec![simple]),
        }
        is_piped = piece.ends_with('|');
    }
    all
}

/// A here-document that `cat` or `tee` only writes to a file.
struct Written<'a> {
    /// The line that opens it, which names the file.
    opening: &'a str,
    body: Vec<&'a str>,
    /// Its delimiter is not quoted, so the substitutions in it are run.
    expands: bool,
}

/// All that a shell runs of a command: the command without the text that it writes to files, and
/// whatever of that text is run too.
pub fn scripts(command: &str) -> Vec<String> {
    let (kept, documents) = without_written_files(command);
    let is_interpreted = |simple: &&str| {
        (invocation(simple).next()).is_some_and(|word| is_program(word, INTERPRETERS))
    };
    let commands = pipelines(&kept).into_iter().flatten();
    let run: HashSet<_> = (commands.filter(|simple| !is_interpreted(simple)))
        .filter_map(file_run_by)
        .collect();
    let mut scripts = Vec::new();
    for document in documents {
        if words(document.opening).any(|word| run.contains(base_name(word))) {
            scripts.push(document.body.concat());
        } else if document.expands {
            let lines = document.body.into_iter();
            let substituting = lines.filter(|line| line.contains("$(") || line.contains('`'));
            scripts.extend(substituting.map(str::to_owned));
        }
    }
    scripts.push(kept);
    scripts
}

fn without_written_files(command: &str) -> (String, Vec<Written<'_>>) {
    let mut kept = String::new();
    let mut documents = Vec::new();
    let mut lines = command.split_inclusive('\n');
    let mut quoting = Quoting::default();
    while let Some(opening) = lines.next() {
        kept.push_str(opening);
        // The line with all but its operators and bare words blanked, at the same offsets.
        let bare = opening.chars().flat_map(|next| {
            if quoting.is_bare(next) {
                iter::repeat_n(next, 1)
            } else {
                iter::repeat_n(' ', next.len_utf8())
            }
        });
        let bare: String = bare.collect();
        let Some(rest) = written_document(&bare).and_then(|at| opening.get(at..)) else {
            continue;
        };
        let rest = rest.trim_start_matches(['-', ' ']);
        let end = words(rest)
            .next()
            .map(|word| word.trim_matches(['\\', ';']));
        let mut body = Vec::new();
        let mut is_ended = false;
        while !is_ended && let Some(line) = lines.next() {
            is_ended = Some(line.trim()) == end;
            body.push(line);
        }
        if is_ended {
            documents.push(Written {
                opening,
                body,
                expands: !rest.starts_with(['\'', '"', '\\']),
            })
        } else {
            kept.extend(body)
        }
    }
    (kept, documents)
}

/// Where the delimiter starts, if a line opens one here-document that goes nowhere but to a file.
fn written_document(bare: &str) -> Option<usize> {
    let (before, after) = bare.split_once("<<")?;
    let is_plain = !bare.contains(['(', '`', '#'])
        && !after.starts_with('<')
        && !after.contains("<<")
        && !after.trim_end().ends_with('|');
    let pipelines = pipelines(bare);
    let pipeline =
        (pipelines.iter()).find(|pipeline| pipeline.iter().any(|simple| simple.contains("<<")))?;
    let runs =
        |simple: &str, list| (invocation(simple).next()).is_some_and(|word| is_program(word, list));
    let only_writes = pipeline.iter().all(|simple| runs(simple, "cat tee"))
        && (pipeline.iter()).any(|simple| simple.contains('>') || runs(simple, "tee"));
    (is_plain && only_writes).then_some(before.len() + "<<".len())
}
