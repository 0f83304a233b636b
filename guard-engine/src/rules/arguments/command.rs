//! The operands that a shell command hands to the programs that read files or use the network.
//!
//! A shell can build any word at run time, so this finds what is written plainly and no more.

const READERS: &[&str] = &[
    "awk", "base64", "cat", "cp", "curl", "dd", "grep", "head", "less", "more", "mv", "nc", "od",
    "rg", "rsync", "scp", "sed", "strings", "tail", "tar", "tee", "wget", "xxd", "zip",
];

const CLIENTS: &[&str] = &[
    "curl", "http", "nc", "ncat", "node", "python", "python3", "socat", "telnet", "wget",
];

pub fn files(command: &str) -> impl Iterator<Item = &str> {
    operands(command, READERS).filter(|word| !word.contains("://") || word.starts_with("file:"))
}

pub fn destinations(command: &str) -> impl Iterator<Item = &str> {
    operands(command, CLIENTS)
}

fn operands<'a>(command: &'a str, programs: &[&str]) -> impl Iterator<Item = &'a str> {
    // What follows the line that opens a here-document is a file's content.
    let opened = command
        .find("<<")
        .and_then(|at| Some(at + command.get(at..)?.find('\n')?));
    let command = opened.and_then(|end| command.get(..end)).unwrap_or(command);
    let simple_commands = command.split([';', '|', '&', '\n', '(', ')', '`']);
    simple_commands.flat_map(move |simple| {
        let words = simple.split(|c: char| c.is_whitespace() || matches!(c, '<' | '>'));
        let words = words.map(|word| word.trim_matches(['\'', '"', ',']));
        let mut words = words
            .filter(|word| !word.is_empty())
            .skip_while(|word| is_prefix(word));
        let program = words.next().and_then(|word| word.rsplit('/').next());
        let is_wanted = program.is_some_and(|program| programs.contains(&program));
        let mut before = "";
        // After `-i` comes a key that ssh uses and does not show.
        let operands = words.take_while(move |_| is_wanted).filter(move |word| {
            std::mem::replace(&mut before, word) != "-i" || program != Some("scp")
        });
        operands
            .map(|word| word.split_once("=@").map_or(word, |(_, file)| file))
            .map(|word| word.trim_start_matches('@'))
    })
}

/// Whether a word stands before the program that does the work.
fn is_prefix(word: &str) -> bool {
    matches!(
        word,
        "bash" | "env" | "exec" | "nohup" | "sh" | "sudo" | "time"
    ) || word.starts_with('-')
        || word.contains('=')
}
