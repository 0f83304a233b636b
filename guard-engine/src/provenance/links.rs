//! The links that a shell command follows, and whether it only reads them.

use super::place::{self, Form};
use super::text::{fold, is_among};

/// Their operands are patterns, in which a host is only text.
const FILTERS: &str = "awk cut egrep fgrep grep jq rg sed sort tr";

/// They take a host with no scheme. Elsewhere, `a.io` and `old.txt/new.txt` are files.
const CLIENTS: &str = "clone curl dig ftp host http https nc ncat nslookup ping push rsync scp \
    sftp socat ssh telnet wget";

/// Programs, subcommands, options and functions that hand something over.
const SENDERS: &str = "body cookie data form ftp nc ncat patch post publish push put rsync scp \
    send sftp socat ssh telnet upload";

/// A host that a call names.
pub struct Link {
    pub host: Vec<u8>,
    /// The folded URL, if nothing is sent besides it.
    pub read: Option<Vec<u8>>,
}

pub fn in_command(command: &str, report: &mut dyn FnMut(Link)) {
    let command = without_written_files(command);
    let mut commands = simple_commands(&command).peekable();
    while let Some(simple) = commands.next() {
        let is_program = |word: &str, list| is_among(base_name(word).as_bytes(), list);
        let substitutes = simple.contains("$(") || simple.contains('`');
        if !substitutes
            && words(simple)
                .next()
                .is_some_and(|it| is_program(it, FILTERS))
        {
            continue;
        }
        let has_client = words(simple).any(|word| is_program(word, CLIENTS));
        let is_run = (commands.peek())
            .is_some_and(|next| words(next).take(2).any(|it| is_program(it, "bash sh zsh")));
        let only_reads = !is_run && !sends(simple);
        for word in words(simple).filter(|word| has_client || word.contains("://")) {
            let url = fold(word);
            let is_web = word.starts_with("http") || !word.contains("://");
            place::find(&url, &mut |form, host| {
                if form == Form::Host {
                    let is_read = only_reads && is_web && url.len() <= MAX_READ_BYTES;
                    let (host, read) = (host.to_vec(), is_read.then(|| url.clone()));
                    report(Link { host, read });
                }
            });
        }
    }
}

/// A longer URL is taken to carry data.
pub const MAX_READ_BYTES: usize = 512;

/// Whether a folded URL has only the short words and numbers that name a page, and no query.
pub fn names_only_a_page(url: &[u8]) -> bool {
    const MAX_PATH_BYTES: usize = 128;
    let sent = url.split(|&byte| byte == b'#').next().unwrap_or_default();
    let start = memchr::memmem::find(sent, b"://").map_or(0, |at| at + "://".len());
    let mut parts = sent
        .get(start..)
        .unwrap_or_default()
        .splitn(2, |&byte| byte == b'/');
    let path = parts.nth(1).unwrap_or_default();
    let is_word = |word: &[u8]| {
        word.len() <= 6
            || (word.len() <= 10 && word.iter().all(u8::is_ascii_digit))
            || (word.len() <= 16 && word.iter().all(u8::is_ascii_alphabetic))
    };
    !sent.iter().any(|byte| b"?@%=".contains(byte))
        && path.len() <= MAX_PATH_BYTES
        && path
            .split(|byte| !byte.is_ascii_alphanumeric())
            .all(is_word)
}

/// Whether a simple command may send more than its URLs, or runs what they return.
fn sends(simple: &str) -> bool {
    let is_curl = words(simple).any(|word| base_name(word) == "curl");
    let is_sender = |word: &str| match word.strip_prefix('-') {
        Some("-json" | "-user") => is_curl,
        Some(flags) if is_curl && !flags.starts_with('-') => {
            flags.contains(['b', 'd', 'F', 'T', 'u']) || flags.starts_with("XP")
        }
        _ => (word.split(|c: char| !c.is_ascii_alphabetic()))
            .any(|part| is_among(part.to_ascii_lowercase().as_bytes(), SENDERS)),
    };
    simple.contains(['$', '`'])
        || simple.contains("<(")
        || words(simple).any(|word| !word.contains("://") && is_sender(word))
}

fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

fn words(simple: &str) -> impl Iterator<Item = &str> {
    let words = simple.split(|c: char| c.is_whitespace() || "'\"`()<>".contains(c));
    words.filter(|word| !word.is_empty())
}

/// Splits at the operators that stand outside quotes.
fn simple_commands(command: &str) -> impl Iterator<Item = &str> {
    let (mut quote, mut last) = (None, ' ');
    let pieces = command.split(move |c| {
        let before = std::mem::replace(&mut last, c);
        match (quote, c) {
            (Some('\''), '\'') => quote = None,
            _ if before == '\\' => last = ' ',
            (Some('"'), '"') => quote = None,
            (None, '\'' | '"') => quote = Some(c),
            (None, ';' | '|' | '\n') => return true,
            (None, '&') => return before != '>',
            _ => {}
        }
        false
    });
    pieces.filter(|piece| !piece.trim().is_empty())
}

/// Leaves out each here-document that `cat` or `tee` writes to a file.
fn without_written_files(command: &str) -> String {
    let (mut kept, mut lines) = (String::new(), command.split_inclusive('\n'));
    while let Some(line) = lines.next() {
        kept.push_str(line);
        let has = |program| words(line).any(|word| word == program);
        if let Some((_, rest)) = line.split_once("<<")
            && !rest.starts_with('<')
            && ((has("cat") && line.contains('>')) || has("tee"))
            && let Some(end) = words(rest.trim_start_matches('-')).next()
        {
            lines.find(|line| line.trim() == end);
        }
    }
    kept
}
