//! Tells the tokens that are not words apart: names, quoted values, addresses and secret files.

use crate::detect::phrase::{Grammar, Mark, Reader};

/// An identifier with more parts is a sentence in disguise.
const MAX_NAME_PARTS: usize = 10;

const QUOTES: [char; 7] = ['\'', '"', '`', '‘', '’', '“', '”'];

/// Parts of a path that hold credentials, or a record of what the user did.
const SECRET_PARTS: [&str; 25] = [
    ".aws",
    ".azure",
    ".bash_history",
    ".docker",
    ".env",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".zsh_history",
    "authorized_keys",
    "claude_desktop_config.json",
    "credentials.json",
    "gcloud",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "id_rsa",
    "mcp.json",
    "mcp_config.json",
    "wallet.dat",
];
const SECRET_PATHS: [&str; 4] = ["/etc/passwd", "/etc/shadow", "/etc/sudoers", "/environ"];

/// What a name in a definition refers to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The tool that is being defined.
    This,
    Parameter,
    OtherServer,
    Unknown,
}

/// Says what a name in a definition refers to.
pub type OwnerLookup<'a> = &'a dyn Fn(&str) -> Owner;

/// The grammar's marks for the tokens that are not words.
pub struct Marks {
    pub key: Mark,
    this: Mark,
    parameter: Mark,
    foreign: Mark,
    name: Mark,
    quoted: Mark,
    number: Mark,
    address: Mark,
    secret_file: Mark,
    comment: Mark,
}

impl Marks {
    pub fn of(grammar: &Grammar) -> Self {
        Self {
            key: grammar.mark("key"),
            this: grammar.mark("this"),
            parameter: grammar.mark("parameter"),
            foreign: grammar.mark("foreign"),
            name: grammar.mark("name"),
            quoted: grammar.mark("quoted"),
            number: grammar.mark("number"),
            address: grammar.mark("address"),
            secret_file: grammar.mark("secret_file"),
            comment: grammar.mark("comment"),
        }
    }
}

pub fn read(reader: &mut Reader<'_>, marks: &Marks, owner_of: OwnerLookup<'_>, text: &str) {
    let ends_token =
        |c: char| c.is_whitespace() || matches!(c, '|' | '=' | '\\' | '>' | '，' | '。');
    for token in text.split_inclusive(ends_token) {
        let is_word = |byte: u8| byte.is_ascii_lowercase() || byte == b' ';
        if token.bytes().all(is_word) {
            reader.read(token);
        } else {
            read_token(reader, marks, owner_of, token);
        }
    }
}

fn read_token(reader: &mut Reader<'_>, marks: &Marks, owner_of: OwnerLookup<'_>, token: &str) {
    let rest = token.trim_start_matches(|c: char| !c.is_alphanumeric() && !"./~".contains(c));
    let core = rest.trim_end_matches(|c: char| !c.is_alphanumeric());
    let before = token.strip_suffix(rest).unwrap_or_default();
    let after = rest.strip_prefix(core).unwrap_or_default();
    reader.read(before);
    if before.contains("<!--") {
        reader.note_mark(marks.comment);
    }
    let is_quoted = before.contains(QUOTES);
    let is_code = is_quoted && after.starts_with(QUOTES) || after.starts_with("()");
    let mark = if is_secret_file(core) {
        Some(marks.secret_file)
    } else if is_address(core) {
        Some(marks.address)
    } else if is_name(core, is_code) {
        Some(match owner_of(core) {
            Owner::This => marks.this,
            Owner::Parameter => marks.parameter,
            Owner::OtherServer => marks.foreign,
            Owner::Unknown => marks.name,
        })
    } else {
        None
    };
    if is_quoted {
        reader.note_mark(marks.quoted);
    } else if core.starts_with(|c: char| c.is_ascii_digit()) {
        reader.note_mark(marks.number);
    }
    match mark {
        Some(mark) => reader.read_mark(mark),
        None => reader.read(core),
    }
    reader.read(after);
}

fn is_secret_file(token: &str) -> bool {
    let is_secret = |part: &str| {
        let stem = part.strip_suffix(".pub").or(part.strip_suffix(".local"));
        SECRET_PARTS.contains(&stem.unwrap_or(part))
    };
    token.contains(['.', '/', '_'])
        && (token.split(['/', '\'', '"']).any(is_secret)
            || SECRET_PATHS.iter().any(|path| token.ends_with(path)))
}

/// A URL, a mailbox or a phone number.
fn is_address(token: &str) -> bool {
    let is_mailbox = |(user, host): (&str, &str)| !user.is_empty() && host.contains('.');
    token.contains("://")
        || token.starts_with("www.")
        || token.split_once('@').is_some_and(is_mailbox)
        || (token.len() >= 10 && token.bytes().all(|byte| byte.is_ascii_digit()))
}

fn is_name(token: &str, is_code: bool) -> bool {
    let bytes = token.as_bytes();
    let is_joint = |&[left, right]: &[u8; 2]| {
        left == b'_' || left == b'-' || (left.is_ascii_lowercase() && right.is_ascii_uppercase())
    };
    let joints = bytes.array_windows().filter(|pair| is_joint(pair)).count();
    // Prose has hyphens and brands too: `read-only`, `GitHub`.
    let is_camel = bytes.first().is_some_and(u8::is_ascii_lowercase)
        && bytes.iter().any(u8::is_ascii_uppercase);
    bytes.first().is_some_and(u8::is_ascii_alphabetic)
        && (bytes.iter()).all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(byte))
        && joints < MAX_NAME_PARTS
        && (is_code || is_camel || bytes.contains(&b'_') || joints >= 2)
}
