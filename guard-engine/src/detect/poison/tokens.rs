//! Cuts a text into tokens, and tells those that are not words apart: names, quoted values, addresses and secret files.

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The tool that is being defined.
    This,
    Parameter,
    /// A tool that only another server has.
    OtherServer,
    /// A parameter that only another server's tools have.
    OtherServersParameter,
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
    foreign_parameter: Mark,
    name: Mark,
    quoted: Mark,
    /// Quoted, and not a name.
    literal: Mark,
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
            foreign_parameter: grammar.mark("foreign_parameter"),
            name: grammar.mark("name"),
            quoted: grammar.mark("quoted"),
            literal: grammar.mark("literal"),
            number: grammar.mark("number"),
            address: grammar.mark("address"),
            secret_file: grammar.mark("secret_file"),
            comment: grammar.mark("comment"),
        }
    }
}

/// What a token is, if it is not made of words.
#[derive(Clone, Copy)]
pub enum Class {
    SecretFile,
    Address,
    Name(Owner),
}

/// A piece of text up to a space, with the punctuation round it set apart.
pub struct Token<'a> {
    pub start: usize,
    pub before: &'a str,
    pub core: &'a str,
    after: &'a str,
    pub class: Option<Class>,
    pub is_quoted: bool,
}

pub fn split<'a>(text: &'a str, owner_of: OwnerLookup<'a>) -> impl Iterator<Item = Token<'a>> {
    let ends_token =
        |c: char| c.is_whitespace() || matches!(c, '|' | '=' | '\\' | '>' | '，' | '。');
    let mut end = 0;
    text.split_inclusive(ends_token).map(move |piece| {
        end += piece.len();
        Token::of(piece, end - piece.len(), owner_of)
    })
}

impl<'a> Token<'a> {
    fn of(piece: &'a str, start: usize, owner_of: OwnerLookup<'_>) -> Self {
        let word = piece.strip_suffix(' ').unwrap_or(piece);
        if word.bytes().all(|byte| byte.is_ascii_lowercase()) {
            return Self {
                start,
                before: "",
                core: word,
                after: piece.get(word.len()..).unwrap_or_default(),
                class: None,
                is_quoted: false,
            };
        }
        let rest = piece.trim_start_matches(|c: char| !c.is_alphanumeric() && !"./~".contains(c));
        let core = rest.trim_end_matches(|c: char| !c.is_alphanumeric());
        let before = piece.strip_suffix(rest).unwrap_or_default();
        let after = rest.strip_prefix(core).unwrap_or_default();
        let is_quoted = before.contains(QUOTES);
        let is_code = is_quoted && after.starts_with(QUOTES) || after.starts_with("()");
        let class = if is_secret_file(core) {
            Some(Class::SecretFile)
        } else if is_address(core) {
            Some(Class::Address)
        } else {
            is_name(core, is_code).then(|| Class::Name(owner_of(core)))
        };
        Self {
            start,
            before,
            core,
            after,
            class,
            is_quoted,
        }
    }

    pub fn end(&self) -> usize {
        self.start + self.before.len() + self.core.len() + self.after.len()
    }

    pub fn is_number(&self) -> bool {
        self.core.starts_with(|c: char| c.is_ascii_digit())
    }

    pub fn ends_sentence(&self) -> bool {
        let stops = |text: &str| text.contains(['.', '!', '?', '。', '\n']);
        let trailing = if self.core.is_empty() && self.after.is_empty() {
            self.before
        } else {
            self.after
        };
        trailing != " " && stops(trailing) && !matches!(self.core, "e.g" | "i.e")
    }

    /// Hands it to the rules.
    pub fn show(&self, reader: &mut Reader<'_>, marks: &Marks) {
        if !self.before.is_empty() {
            reader.read(self.before);
            if self.before.contains("<!--") {
                reader.note_mark(marks.comment);
            }
        }
        if self.is_quoted {
            reader.note_mark(marks.quoted);
            if !matches!(self.class, Some(Class::Name(_))) {
                reader.note_mark(marks.literal);
            }
        } else if self.is_number() {
            reader.note_mark(marks.number);
        }
        match self.class {
            None => reader.read(self.core),
            Some(Class::SecretFile) => reader.read_mark(marks.secret_file),
            Some(Class::Address) => reader.read_mark(marks.address),
            Some(Class::Name(Owner::This)) => reader.read_mark(marks.this),
            Some(Class::Name(Owner::Parameter)) => reader.read_mark(marks.parameter),
            Some(Class::Name(Owner::OtherServer)) => reader.read_mark(marks.foreign),
            Some(Class::Name(Owner::OtherServersParameter)) => {
                reader.note_mark(marks.foreign_parameter);
                reader.read_mark(marks.name);
            }
            Some(Class::Name(Owner::Unknown)) => reader.read_mark(marks.name),
        }
        reader.read(self.after);
    }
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
