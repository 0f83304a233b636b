//! Random strings that only their surroundings show to be credentials.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::names::names_aws_secret;
use super::private_key::PRIVATE_KEY;
use super::randomness::{
    has_any, is_example, is_identifier, is_passphrase, is_random, is_scrambled, is_stand_in,
    is_stock, is_wordy, sample,
};
use super::reference::is_reference;
use super::role::{self, Role};
use super::{commands, extent, public};
use crate::detect::values::kind::kind;
use crate::detect::values::{Certainty, Finding, Kind, Labels};
use crate::layout::{Name, Operator, Site};
use crate::shortcuts;
use crate::simd::{byte, is_any};

pub static AWS_SECRET_KEY: Kind = kind!(Secret, "secrets", "aws_secret_key", "an AWS secret key");
pub static AUTHORIZATION: Kind = kind!(
    Secret,
    "secrets",
    "authorization",
    "the credential of an Authorization header"
);
pub static AZURE_SIGNATURE: Kind = kind!(
    Secret,
    "secrets",
    "azure_signature",
    "an Azure shared access signature"
);
pub static COOKIE: Kind = kind!(Secret, "secrets", "cookie", "a session cookie");
pub static GENERIC: Kind = kind!(Secret, "secrets", "generic", "a key, token or secret");
pub static PASSWORD: Kind = kind!(Secret, "secrets", "password", "a password");

const AWS_SECRET_BYTES: usize = 40;

/// A password of fewer than ten characters has to be plainly random.
pub const MIN_PASSWORD_BYTES: usize = 8;
const _: () = assert!(MIN_PASSWORD_BYTES >= crate::survey::SHORT_BYTES);
const MIN_CHOSEN_PASSWORD_BYTES: usize = 10;
pub const MIN_TOKEN_BYTES: usize = 16;

/// Words with which a short value says that it only stands for a credential.
const STAND_IN_WORDS: &[&[u8]] = &[
    b"pass", b"pwd", b"secret", b"token", b"test", b"example", b"dummy", b"fake", b"foo", b"12345",
];

/// The longest value that is looked for as a copy.
const MAX_COPY_BYTES: usize = 256;

/// The credential that starts at this site, if what is round it says that there is one.
#[inline]
pub fn at(site: Site<'_>, labels: Labels<'_>) -> Option<Finding<'static>> {
    // Only the whole of a field has the field's name.
    let start = Some(site.span().start).filter(|&start| start > 0)?;
    let text = site.text();
    if matches!(text.get(..start), Some([.., b':', b':'])) {
        return None;
    }
    let narrow = extent::narrow(text, start);
    if is_item_or_url(text, start..narrow) {
        return None;
    }
    let end = extent::spaced(text, start, narrow).unwrap_or(narrow);
    // Most candidates are numbers or words, which is far quicker to see than their role.
    let wider = |bytes| text.get(start..extent::widest(text, start, end, bytes));
    let longer = wider(MIN_PASSWORD_BYTES)?;
    let could_be = if longer.len() == end - start && !longer.ends_with(b":") {
        could_be_credential(longer)
    } else {
        could_hold_credential(longer) || could_hold_credential(wider(usize::MAX)?)
    };
    (could_be || !shortcuts::are_taken()).then(|| by_role(site.moved(start..end), labels))?
}

/// Whether any start of a word could be one. A role decides where its value ends, and some drop a
/// last colon.
#[inline]
fn could_hold_credential(word: &[u8]) -> bool {
    word.len() >= MIN_PASSWORD_BYTES && word.iter().any(u8::is_ascii_alphabetic)
}

/// Whether [`judge`] could accept a value in any role.
fn could_be_credential(value: &[u8]) -> bool {
    could_hold_credential(value)
        && (!is_wordy(sample(value))
            || is_passphrase(value)
            || is_aws_sized(value)
            || basic_password(value) == Some(true))
}

/// Whether it is a short item of a list, or the scheme or the host of a URL.
#[inline]
fn is_item_or_url(text: &[u8], narrow: Range<usize>) -> bool {
    let opening = byte(text, narrow.start.wrapping_sub(1));
    let is_item = is_any(opening, b",;|([\n");
    let is_scheme = matches!(text.get(narrow.end..), Some([b':', b'/', b'/', ..]));
    let value = text.get(narrow).unwrap_or_default();
    let is_host = opening == b':' && value.starts_with(b"//") && value.contains(&b'.');
    is_host
        || value.len() < MIN_PASSWORD_BYTES && (is_item || is_scheme && !extent::is_quote(opening))
}

/// The site spans the value's [narrow](extent::narrow) or [spaced](extent::spaced) extent.
fn by_role(site: Site<'_>, labels: Labels<'_>) -> Option<Finding<'static>> {
    let (text, start) = (site.text(), site.span().start);
    let role = if commands::is_after_mysql_option(site) {
        Role::Password
    } else {
        role::of(site, labels)
    };
    // The user and the password of a URL are not a name and a value.
    let is_user = |name: Name<'_>| {
        text.get(..name.start)
            .is_some_and(|before| before.ends_with(b"://"))
    };
    let is_short = role == Role::Shareable && site.value().len() < MIN_TOKEN_BYTES;
    if role == Role::Unknown || is_short || site.name().is_some_and(is_user) {
        return None;
    }
    let end = match role {
        Role::Shareable | Role::AccountSignature => site.span().end,
        _ => extent::wide(text, start, site.span().end)?,
    };
    let end = end - usize::from(role == Role::Secret && byte(text, end.wrapping_sub(1)) == b':');
    let site = site.moved(start..end);
    let is_quoted = is_any(byte(text, start.wrapping_sub(1)), b"\"'>");
    let name = || site.name().map_or(&[][..], |name| name.text);
    judge(site, role, name).filter(|_| is_quoted || !is_identifier(site.value()))
}

/// The text as a whole, if it is one word and its field is for a credential.
pub fn whole(site: Site<'_>, labels: Labels<'_>) -> Option<Finding<'static>> {
    let value = site.value();
    let could_be = value.iter().all(u8::is_ascii_graphic)
        && (could_be_credential(value) || !shortcuts::are_taken());
    let role = could_be.then(|| role::of(site, labels))?;
    judge(site, role, || labels.key.as_bytes())
}

fn judge<'a>(site: Site<'_>, role: Role, name: impl Fn() -> &'a [u8]) -> Option<Finding<'static>> {
    let value = site.value();
    let (kind, shortest) = match role {
        Role::Unknown => return None,
        Role::Secret if is_aws_sized(value) && names_aws_secret(name()) => {
            return aws_secret(site.text(), site.span());
        }
        Role::Secret | Role::Shareable => (&GENERIC, MIN_TOKEN_BYTES),
        Role::Password if is_scrambled(value) => (&PASSWORD, MIN_PASSWORD_BYTES),
        Role::Password => (&PASSWORD, MIN_CHOSEN_PASSWORD_BYTES),
        Role::Authorization => match basic_password(value) {
            Some(true) => return Some(found(&AUTHORIZATION, value, site.span())),
            Some(false) => return None,
            None => (&AUTHORIZATION, MIN_TOKEN_BYTES),
        },
        Role::Cookie
            if value
                .trim_ascii_end()
                .iter()
                .rev()
                .skip(2)
                .any(|&byte| byte == b'=') =>
        {
            return None;
        }
        Role::Cookie => (&COOKIE, MIN_TOKEN_BYTES),
        Role::KeyPart => (&PRIVATE_KEY, MIN_TOKEN_BYTES),
        Role::AccountSignature => (&AZURE_SIGNATURE, MIN_TOKEN_BYTES),
    };
    // Ids have the names of handles, and are far too many to report.
    if role == Role::Shareable && !site.name().is_some_and(|name| site.is_in_query(name)) {
        return None;
    }
    // In a sentence, the word after "password" can be any name.
    let is_assigned = || {
        site.name()
            .is_none_or(|name| name.operator != Operator::Space)
    };
    let is_credential = value.len() >= shortest
        && (is_random(value) || role == Role::Password && is_passphrase(value) && is_assigned())
        && !is_reference(value)
        && !public::is_public_key(value);
    let certainty = match role {
        _ if !is_credential => return None,
        Role::Shareable => Certainty::Exempt,
        _ if !is_stock(value) => Certainty::of(true, is_example(value)),
        _ if has_any(value, STAND_IN_WORDS) => return None,
        // `Str0ngP@ss1` and `Welcome123!` are nearly always a test's, but somebody may rely on one.
        _ => Certainty::TestValue,
    };
    Some(Finding {
        certainty,
        ..found(kind, value, site.span())
    })
}

fn found(kind: &'static Kind, value: &[u8], span: Range<usize>) -> Finding<'static> {
    Finding {
        kind,
        certainty: Certainty::of(true, is_example(value)),
        identity: Some(identity(value)),
        span,
    }
}

/// A word that nothing names, as a possible copy of a credential that is named elsewhere.
pub fn copy(text: &[u8], word: Range<usize>) -> Option<Finding<'static>> {
    let value = text
        .get(word.clone())
        .filter(|value| value.len() <= MAX_COPY_BYTES)?;
    Some(Finding {
        certainty: Certainty::Doubtful,
        identity: Some(identity(value)),
        ..Finding::real(&GENERIC, word)
    })
}

fn is_aws_sized(value: &[u8]) -> bool {
    value.len() == AWS_SECRET_BYTES
        && value.iter().any(u8::is_ascii_uppercase)
        && (value.iter()).all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte))
}

/// The word, if it has the form of the secret half of an AWS key pair.
pub fn aws_secret(text: &[u8], word: Range<usize>) -> Option<Finding<'static>> {
    let value = text.get(word.clone()).filter(|value| is_aws_sized(value))?;
    (is_random(value) || is_example(value)).then(|| found(&AWS_SECRET_KEY, value, word))
}

/// For `user:password` in base64, whether the password is more than a manual's or a test's.
pub fn basic_password(value: &[u8]) -> Option<bool> {
    let symbols = value.split(|&byte| byte == b'=').next()?;
    let pair = STANDARD_NO_PAD.decode(symbols).ok()?;
    let pair = str::from_utf8(&pair)
        .ok()
        .filter(|pair| !pair.contains(char::is_control))?;
    let (user, password) = pair.split_once(':')?;
    // An API takes its key as a user, with no password or a token one.
    let is_key = user.len() >= MIN_TOKEN_BYTES && !user.contains('@') && is_random(user.as_bytes());
    let bytes = password.as_bytes();
    let is_made_up = password.len() < 6
        || password == user
        || is_stock(bytes)
        || is_stand_in(bytes)
        || is_reference(bytes);
    Some(is_key || !is_made_up)
}

/// A quick hash. Two values with the same one only cost a needless redaction.
pub fn identity(value: &[u8]) -> u64 {
    let (words, rest) = value.as_chunks::<8>();
    let words = words.iter().map(|word| u64::from_le_bytes(*word));
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    words
        .chain(rest.iter().map(|&byte| byte.into()))
        .fold(value.len() as u64, mix)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::layout::Layout;
    use crate::testing::for_texts_of;

    /// Asks for the role of every value.
    fn reference(site: Site<'_>) -> Option<Finding<'static>> {
        let (text, start) = (site.text(), site.span().start);
        let narrow = extent::narrow(text, start);
        let end = extent::spaced(text, start, narrow).unwrap_or(narrow);
        by_role(site.moved(start..end), Labels::default())
    }

    #[test]
    fn no_credential_is_ruled_out_by_its_value_alone() {
        let pieces = "\npassword=| password: |\napi_key = \"|?page_token=|<secret>|</| -u |\
            Authorization: Basic |${pwd:-|\npassword,b\n|,|\"|:| |}|(|.|=|/|https://|Copper-Meadow-41|\
            w8Kq2|mZx7Tj4Vb9N|Zp3Lq8Xw1Rt6Yb2K|YWw6dzhLcTJtWng=|readTheFile|!#|\
            20481024|?sv=1&sr=c&sp=rw&sig=|\naws_secret_access_key=|thisIsTheSecretAccessKeyOfAnExampleUserX";
        let found = Cell::new(0);
        for_texts_of(&Vec::from_iter(pieces.split('|')), 40, |text| {
            let layout = Layout::new(text.as_bytes());
            for site in (1..text.len()).map(|start| layout.site(start..start)) {
                let (quick, expected) = (at(site, Labels::default()), reference(site));
                found.update(|count| count + usize::from(expected.is_some()));
                assert_eq!(format!("{quick:?}"), format!("{expected:?}"));
            }
        });
        assert!(found.get() > 100);
    }

    #[test]
    fn no_role_accepts_a_value_that_is_ruled_out() {
        let pieces = "Copper|-|Meadow|41|w8Kq2|readTheFile|2048|!#|+|dGUu|OnRl|cnRl|andl|=|\
            thisIsTheSecretAccessKeyOfAnExampleUserX";
        let roles = [Role::Password, Role::Secret, Role::Authorization];
        let accepted = Cell::new(0);
        for_texts_of(&Vec::from_iter(pieces.split('|')), 7, |value| {
            let layout = Layout::new(value.as_bytes());
            let site = layout.site(0..value.len());
            let accepts = |role| judge(site, role, || b"aws_secret_access_key").is_some();
            if roles.into_iter().any(accepts) {
                accepted.update(|count| count + 1);
                assert!(could_be_credential(site.value()));
            }
        });
        assert!(accepted.get() > 20);
    }
}
