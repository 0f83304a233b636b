//! The links that a shell command follows, and whether it only reads them.

use std::collections::HashSet;
use std::iter;

use super::shell::{self, base_name, words};
use crate::detect::destinations::{self, Form};
use crate::normalise::lowered::{fold, is_among};

/// Their operands are patterns, in which a host is only text.
const FILTERS: &str = "awk cut egrep fgrep grep jq rg sed sort tr";

/// They take a host with no scheme. Elsewhere, `a.io` and `old.txt/new.txt` are files.
const CLIENTS: &str = "clone curl dig ftp host http https nc ncat nslookup ping push rsync scp \
    sftp socat ssh telnet wget";

/// Programs, subcommands, options and functions that hand something over.
const SENDERS: &str = "body cookie data form ftp nc ncat patch post publish push put rsync scp \
    send sftp socat ssh telnet upload";

/// An installer's options for where to look a package up, which manuals often give.
const INDEX_OPTIONS: &str = "-f -i --extra-index-url --find-links --index-url --registry";

/// A host that a call names.
pub struct Link {
    pub host: Vec<u8>,
    /// The folded URL, if nothing is sent besides it.
    pub read: Option<Vec<u8>>,
}

pub fn in_command(command: &str, report: &mut dyn FnMut(Link)) {
    for script in shell::scripts(command) {
        let pipelines = shell::pipelines(&script);
        let run: HashSet<_> = (pipelines.iter().flatten())
            .filter_map(|simple| shell::file_run_by(simple))
            .collect();
        for pipeline in &pipelines {
            let last_runner = pipeline
                .iter()
                .rposition(|simple| shell::runs_its_input(simple));
            for (at, simple) in pipeline.iter().enumerate() {
                let mut operands = shell::invocation(simple).map(base_name);
                let downloads = matches!(operands.next(), Some("curl" | "wget"));
                let is_run = last_runner.is_some_and(|runner| runner > at)
                    || (downloads && operands.any(|file| run.contains(file)));
                in_simple_command(simple, is_run, report);
            }
        }
    }
}

/// `is_run` says that what the command fetches is run as a program.
fn in_simple_command(simple: &str, is_run: bool, report: &mut dyn FnMut(Link)) {
    let is_program = |word: &str, list| is_among(base_name(word).as_bytes(), list);
    let substitutes = simple.contains("$(") || simple.contains('`');
    if !substitutes && (words(simple).next()).is_some_and(|word| is_program(word, FILTERS)) {
        return;
    }
    let has_client = words(simple).any(|word| is_program(word, CLIENTS));
    let installs = words(simple).any(|word| word == "install");
    let only_reads = !is_run && !sends(simple);
    let pairs = iter::once("").chain(words(simple)).zip(words(simple));
    for (before, word) in pairs.filter(|(_, word)| has_client || word.contains("://")) {
        let url = fold(word);
        let is_web = word.starts_with("http") || !word.contains("://");
        let is_package = installs && !is_among(before.as_bytes(), INDEX_OPTIONS);
        let is_read = only_reads && is_web && !is_package && url.len() <= MAX_READ_BYTES;
        destinations::find(&url, &mut |form, host| {
            if form == Form::Host {
                let host = host.to_vec();
                let read = is_read.then(|| url.clone());
                report(Link { host, read });
            }
        });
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
            flags.contains(['b', 'd', 'F', 'T', 'u'])
                || flags.starts_with("XP")
                || flags.contains('@')
        }
        None if is_curl && word.starts_with('@') => true,
        _ => (word.split(|c: char| !c.is_ascii_alphabetic()))
            .any(|part| is_among(part.to_ascii_lowercase().as_bytes(), SENDERS)),
    };
    simple.contains(['$', '`'])
        || simple.contains("<(")
        || words(simple).any(|word| !word.contains("://") && is_sender(word))
}
