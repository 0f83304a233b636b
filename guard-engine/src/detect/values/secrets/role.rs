//! What a value is for, going by all that is round it.

use super::names::{Meaning, is_descriptor, meaning};
use super::stores::{is_in_secret, is_secret_path, is_secret_payload, marks_as_secret};
use super::{commands, cookies, links, named};
use crate::detect::values::Labels;
use crate::detect::values::context::words_backwards;
use crate::detect::values::word_list::{WordList, is_listed};
use crate::layout::{Name, Operator, Site};
use crate::simd::{byte, is_any, run_start};

/// How far the name of a value can be from it, in a record.
pub const RECORD_BYTES: usize = 1024;

/// The same for a record that holds keys and certificates.
pub const LONG_RECORD_BYTES: usize = 16 << 10;

/// The last words of the keys that hold another field's name.
const NAME_KEYS: &WordList = &WordList::new(
    "name key setting variable var parameter param option property field header label id path \
     attribute config",
);

/// The schemes of an `Authorization` header.
const SCHEMES: &WordList =
    &WordList::new("bearer basic token bot apikey key oauth ssws splunk geniekey negotiate ntlm");

const LOGINS: &WordList = &WordList::new("auth authorization basic login");

/// What a value is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Password,
    Secret,
    Authorization,
    Cookie,
    /// A private part of a JSON Web Key.
    KeyPart,
    /// A signature that opens more than one file.
    AccountSignature,
    /// A handle, the signature of a link, or a public key.
    Shareable,
    Unknown,
}

/// The role of a value, which may be the whole of a field of the message.
pub fn of(site: Site<'_>, labels: Labels<'_>) -> Role {
    let field = labels.site.filter(|_| site.span().start == 0);
    let role = at(field.unwrap_or(site), labels);
    if role != Role::Unknown || site.span().start > 0 {
        return role;
    }
    // The key as it was decoded, or that of the array round the field.
    match (meaning(labels.key.as_bytes()), field) {
        (Meaning::Token | Meaning::OtherToken, Some(field)) if field.name().is_some() => role,
        (meaning, _) => plain(meaning, site.value()),
    }
}

fn at(site: Site<'_>, labels: Labels<'_>) -> Role {
    let Some(name) = site.name() else {
        return of_setter(site).unwrap_or_else(|| in_table(site));
    };
    if commands::stores_secret(site, name) {
        return Role::Password;
    }
    if name.operator == Operator::Space {
        return match after_word(site, name, labels) {
            Role::Unknown => in_table(site),
            role => role,
        };
    }
    let meaning = meaning(name.text);
    if let Some(role) = links::role(site, name, meaning) {
        return role;
    }
    // A tool that asks for some `thing_token` by name is nearly always asking for a handle.
    let is_field = labels
        .site
        .is_some_and(|field| field.text().as_ptr() == site.text().as_ptr());
    match meaning {
        Meaning::Holder => in_record(site, name),
        Meaning::OtherToken if is_field && labels.is_parameter => Role::Shareable,
        Meaning::Token if is_among_handles(site, name) => Role::Shareable,
        Meaning::Token if is_for_paging(site, name) => Role::Shareable,
        Meaning::Token if byte(site.value(), 8) == b'-' && is_beside_service(site, name) => {
            Role::Secret
        }
        Meaning::Token | Meaning::OtherToken if is_lark_id(site.value()) => Role::Shareable,
        Meaning::Secret if name.text == b"app_token" && is_lark_id(site.value()) => Role::Shareable,
        Meaning::Secret if is_search_key(site, name) => Role::Shareable,
        Meaning::Unknown | Meaning::Key | Meaning::Handle => {
            unnamed(site, name, labels).unwrap_or_else(|| plain(meaning, site.value()))
        }
        _ => plain(meaning, site.value()),
    }
}

/// The role that a name gives a value, with nothing else to go by.
fn plain(meaning: Meaning, value: &[u8]) -> Role {
    let is_id = || value.len() < 20 || value.starts_with(b"0x") || byte(value, 8) == b'-';
    match meaning {
        Meaning::Password => Role::Password,
        Meaning::Token if is_id() => Role::Unknown,
        // The 64 bytes of a key for Azure's stores, which call it `primaryKey` or `key1`.
        Meaning::Key if value.len() == 88 && value.ends_with(b"==") => Role::Secret,
        Meaning::Secret | Meaning::Token | Meaning::OtherToken => Role::Secret,
        Meaning::Auth | Meaning::Authorization => Role::Authorization,
        Meaning::Cookie if !value.contains(&b'=') => Role::Cookie,
        Meaning::Handle | Meaning::Public => Role::Shareable,
        Meaning::Cookie | Meaning::Key | Meaning::Holder | Meaning::Unknown => Role::Unknown,
    }
}

/// The forms in which a credential has a name that does not give it away.
fn unnamed(site: Site<'_>, name: Name<'_>, labels: Labels<'_>) -> Option<Role> {
    let is_key_part = || {
        matches!(name.text, b"d" | b"p" | b"q" | b"dp" | b"dq" | b"qi" | b"k")
            && site.value().len() >= 22
            && site.record(name, LONG_RECORD_BYTES).has(&["kty"], |_| true)
    };
    // As in Yarn's `npmAuthIdent`: what the value decodes to says more than the name's last word.
    let is_login = || {
        words_backwards(name.text).any(|word| LOGINS.has(word))
            && named::basic_password(site.value()) == Some(true)
    };
    match () {
        () if is_key_part() => Some(Role::KeyPart),
        () if is_login() => Some(Role::Authorization),
        () if name.text == b"data" && is_secret_payload(site, name) => Some(Role::Password),
        () if commands::is_password_after_user(site, name) => Some(Role::Password),
        () if cookies::is_credential(site, name, labels) => Some(Role::Cookie),
        () => is_in_secret(site, name, labels).then_some(Role::Password),
    }
}

/// After a word and a space: in a header, a command, a statement or a sentence.
fn after_word(site: Site<'_>, name: Name<'_>, labels: Labels<'_>) -> Role {
    let word = name
        .text
        .rsplit(|&byte| byte == b' ')
        .next()
        .unwrap_or_default();
    if SCHEMES.has(word) {
        let scheme = name.start + name.text.len() - word.len();
        let header = site.moved(scheme..site.span().end);
        let is_header = || match header.name() {
            Some(name) if name.operator == Operator::Space => false,
            _ => of(header, labels) == Role::Authorization,
        };
        if is_listed(word, "bearer basic") || is_header() {
            return Role::Authorization;
        }
    }
    if let Some(role) = commands::role_after(site, word) {
        return role;
    }
    let is_sentence = word.iter().all(u8::is_ascii_alphabetic);
    match meaning(name.text) {
        meaning @ (Meaning::Password | Meaning::Handle) => plain(meaning, site.value()),
        // "The token 3f9a… was revoked" and "secret 3f9a… not found" name one by its id.
        Meaning::Secret if is_sentence && !is_listed(word, "is was key") => Role::Unknown,
        Meaning::Token | Meaning::OtherToken if is_sentence => Role::Unknown,
        Meaning::Auth | Meaning::Authorization | Meaning::Cookie if is_sentence => Role::Unknown,
        meaning => plain(meaning, site.value()),
    }
}

/// For a `value`: what the other fields of its record, or the record's own name, say.
fn in_record(site: Site<'_>, name: Name<'_>) -> Role {
    let record = site.record(name, RECORD_BYTES);
    let mut before = None;
    let mut after = None;
    let mut is_marked = false;
    for (key, field) in record.fields() {
        let word = words_backwards(key.text).next().unwrap_or_default();
        let is_past = field.span().start > site.span().start;
        let value = field.value();
        if NAME_KEYS.has(word) {
            let role = match plain(meaning(value), site.value()) {
                Role::Unknown | Role::Shareable if cookies::is_stored(&record, value) => {
                    Role::Cookie
                }
                _ if meaning(value) == Meaning::Cookie => Role::Cookie,
                _ if is_secret_path(value) => Role::Password,
                role => role,
            };
            let slot = if is_past { &mut after } else { &mut before };
            *slot = Some(
                slot.filter(|earlier: &Role| earlier.is_credential())
                    .unwrap_or(role),
            );
        } else if key.text == name.text && key.start != name.start {
            // Records that follow each other with nothing between them.
            if is_past {
                break;
            }
            (before, is_marked) = (None, false);
        }
        is_marked |= marks_as_secret(word, value);
    }
    let named = before
        .filter(|role| role.is_credential() || after.is_none())
        .or(after);
    let of_parent = || {
        let (parent, _) = record.parent()?;
        Some(plain(meaning(parent.text), site.value())).filter(|role| role.is_credential())
    };
    match named {
        Some(role) if role.is_credential() => role,
        _ if is_marked => Role::Password,
        Some(role) => role,
        None => of_parent().unwrap_or(Role::Unknown),
    }
}

fn in_table(site: Site<'_>) -> Role {
    let Some(cell) = site.cell() else {
        return Role::Unknown;
    };
    let role = |name: &[u8]| {
        let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b" _-./".contains(byte);
        let spaces = name.iter().filter(|&&byte| byte == b' ').count();
        if name.len() <= 128 && spaces <= 3 && name.iter().all(is_name) {
            meaning(name)
        } else {
            Meaning::Unknown
        }
    };
    let column = cell.column.map_or(Meaning::Unknown, role);
    // Further from its name, a cell is as likely an id or a hash, unless the header says otherwise.
    let reach = match column {
        Meaning::Holder => cell.left.len(),
        _ if cell
            .left
            .iter()
            .flatten()
            .any(|left| marks_as_secret(b"type", left)) =>
        {
            return Role::Password;
        }
        _ if cell.column.is_some_and(is_descriptor) => 0,
        Meaning::Unknown | Meaning::Key => 1,
        _ => 0,
    };
    let left = cell.left.into_iter().take(reach).flatten();
    let names = left.map(role).chain([column]).chain(cell.list.map(role));
    let mut roles = names.map(|meaning| plain(meaning, site.value()));
    match roles.find(|&role| role != Role::Unknown) {
        None if cookies::is_in_jar(&cell) => Role::Cookie,
        role => role.unwrap_or(Role::Unknown),
    }
}

/// Whether a bare `token` is in the listing of a drive, which calls its files' ids so.
fn is_among_handles(site: Site<'_>, name: Name<'_>) -> bool {
    let types = "doc docx sheet bitable folder file wiki slides mindnote shortcut";
    let is_sign = |(key, field): (Name<'_>, Site<'_>)| {
        let mut words = words_backwards(key.text);
        match words.next().unwrap_or_default() {
            last if is_listed(last, "type") => is_listed(field.value(), types),
            last if is_listed(last, "token") => {
                words.any(|word| is_listed(word, "parent node obj"))
            }
            _ => false,
        }
    };
    site.record(name, RECORD_BYTES).fields().any(is_sign)
}

/// Whether a bare `token` is in the part of a listing that leads to its next page.
fn is_for_paging(site: Site<'_>, name: Name<'_>) -> bool {
    let record = site.record(name, RECORD_BYTES);
    let parents =
        "pagination paging pageinfo page_info cursor continuation next next_page nextpage";
    (record.parent()).is_some_and(|(parent, _)| is_listed(parent.text, parents))
        || record.has(&["has_more", "hasMore", "hasNextPage"], |_| true)
}

/// Whether a record has the address of a service, and not of one page. A UUID under `token` is then
/// the key to that service.
fn is_beside_service(site: Site<'_>, name: Name<'_>) -> bool {
    let is_origin = |url: &[u8]| {
        let mut parts = url.split(|byte| b"/?".contains(byte));
        url.starts_with(b"http") && parts.nth(3).is_none_or(<[u8]>::is_empty) && parts.count() == 0
    };
    let keys = ["url", "base_url", "baseUrl", "endpoint", "host"];
    site.record(name, RECORD_BYTES).has(&keys, is_origin)
}

/// Lark calls the id of each document and table a token, and they all have one length.
fn is_lark_id(value: &[u8]) -> bool {
    value.len() == 27 && value.iter().all(u8::is_ascii_alphanumeric)
}

/// The role of the argument in `setPassword("…")`.
fn of_setter(site: Site<'_>) -> Option<Role> {
    let before = site.text().get(..site.span().start)?;
    let quote = run_start(before, before.len(), 2, |byte| is_any(byte, b"\"'\\"));
    let call = before
        .get(..quote)
        .filter(|_| quote < before.len())?
        .strip_suffix(b"(")?;
    let start = run_start(call, call.len(), 48, |byte| {
        byte.is_ascii_alphanumeric() || byte == b'_'
    });
    let method = call.get(start..)?;
    let name = [&b"set"[..], b"Set", b"with", b"With"]
        .into_iter()
        .find_map(|verb| method.strip_prefix(verb))?;
    Some(plain(meaning(name), site.value()))
}

/// Whether this is the key that a site publishes for its search box.
fn is_search_key(site: Site<'_>, name: Name<'_>) -> bool {
    name.text == b"apiKey"
        && site
            .record(name, RECORD_BYTES)
            .has(&["indexName"], |_| true)
}

impl Role {
    pub fn is_credential(self) -> bool {
        !matches!(self, Self::Shareable | Self::Unknown)
    }
}
