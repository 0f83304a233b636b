//! E-mail addresses.

use super::context::{Context, Labels, context, starts_with_filler};
use super::kind::kind;
use super::word_list::{WordList, is_listed};
use super::{Certainty, Finding, Kind, published};
use crate::detect::network::MAX_NAME_BYTES;
use crate::layout::{line_before, past_escape};
use crate::simd::{ByteSet, byte, run_end, run_start};

pub static EMAIL: Kind = kind!(Contact, "pii", "email", "an e-mail address");

const NAMES: &WordList = &WordList::new("email emails mail mailto recipient sender");

static LOCAL: ByteSet = ByteSet::alphanumeric_and(b"._%+-");
static DOMAIN: ByteSet = ByteSet::alphanumeric_and(b".-");

const MAX_LOCAL_BYTES: usize = 64;

/// The endings under which most mail is sent, apart from the countries'.
const CLASSIC_ENDINGS: &WordList = &WordList::new("com org net edu gov");
const OTHER_ENDINGS: &WordList = &WordList::new(
    "academy aero agency app art asia bank biz blog business cat center church city cloud club \
     codes company consulting coop corp design dev digital email engineering eus example expert \
     family finance foundation fun games global gmbh group guru health info int internal invalid \
     jobs lan law life link live llc local london ltd mail media mil mobi museum name network \
     news ninja nyc one online page photo pro pub rocks run school science services shop site \
     social software solutions space store studio systems team tech technology test today tools \
     top travel university vip website wiki work works world xyz zone",
);

/// Domains that manuals and tests use although nobody has reserved them.
const SAMPLE_NAMES: &WordList =
    &WordList::new("test domain yourdomain mydomain yourcompany mycompany");

/// Mailboxes that belong to no person (RFC 2142, and their like).
const ROLES: &WordList = &WordList::new(
    "noreply no-reply donotreply do-not-reply abuse security postmaster hostmaster webmaster noc \
     info support sales marketing help contact hello press privacy legal billing enterprise \
     feedback notifications opensource",
);

/// Two letters that end a file's name and are no country's.
const EXTENSIONS: &WordList = &WordList::new("js ts gz xz rb cs go db hs kt");

/// The address round the `@` at `sign`.
pub fn at(text: &[u8], sign: usize, labels: Labels<'_>) -> Option<Finding<'static>> {
    let end = run_end(text, sign + 1, MAX_NAME_BYTES, |b| DOMAIN.has(b));
    let end = run_start(text, end, end - sign - 1, |b| matches!(b, b'.' | b'-'));
    let domain = text.get(sign + 1..end)?;
    let (host, ending) = domain.split_at(domain.iter().rposition(|&b| b == b'.')?);
    let ending = ending.get(1..)?;
    let in_local = |b: u8| LOCAL.has(b);
    let word = run_start(text, sign, MAX_LOCAL_BYTES, in_local);
    let start = run_end(text, word, sign - word, |b| !b.is_ascii_alphanumeric());
    let start = past_escape(text, start);
    if start >= sign {
        return None;
    }
    let padding = (2..ending.len()).find(|&at| starts_with_filler(ending.iter().skip(at)));
    let end = end - padding.map_or(0, |at| ending.len() - at);
    let ending = ending.get(..padding.unwrap_or(ending.len()))?;

    let is_classic = CLASSIC_ENDINGS.has(ending);
    let is_version = host.first()?.is_ascii_digit() && !is_classic;
    let is_domain = ending.len() >= 2
        && ending.iter().all(u8::is_ascii_alphabetic)
        && !host.split(|&b| b == b'.').any(<[u8]>::is_empty)
        && !(is_version && (host.contains(&b'.') || host.len() <= 2));
    let before = byte(text, word.wrapping_sub(1));
    let after = byte(text, end);
    let in_userinfo = |byte: u8| in_local(byte) || b":@!$*~".contains(&byte);
    let authority = run_start(text, word, MAX_LOCAL_BYTES, in_userinfo);
    let is_location = text.get(..authority)?.ends_with(b"://")
        || text.get(start..sign)? == b"git"
        || (before == b'/' && (after == b'/' || !is_classic))
        || (after == b':' && is_remote_path(text, end + 1))
        || (before == b' ' && follows_remote_command(text, word))
        || matches!(after, b'(' | b'_') && padding.is_none();
    let has_known_ending = || match ending.len() {
        2 => !EXTENSIONS.has(ending),
        _ => OTHER_ENDINGS.has(ending),
    };
    let is_named = || context(text, start, labels, NAMES) == Context::Names;
    (is_domain && !is_location && (is_classic || has_known_ending() || is_named())).then(|| {
        Finding {
            certainty: Certainty::of(
                true,
                is_impersonal(text.get(start..end).unwrap_or_default())
                    || published::is_credit(text, start),
            ),
            ..Finding::real(&EMAIL, start..end)
        }
    })
}

/// Whether what follows a host and a colon is a path, as in `deploy@host:app/main.git`.
fn is_remote_path(text: &[u8], start: usize) -> bool {
    let end = run_end(text, start, MAX_LOCAL_BYTES, |byte| LOCAL.has(byte));
    matches!(byte(text, end), b'/' | b'~')
        || text
            .get(start..end)
            .is_some_and(|path| path.ends_with(b".git"))
}

fn follows_remote_command(text: &[u8], start: usize) -> bool {
    let mut words = line_before(text, start, 64)
        .rsplit(|byte| b" \"`".contains(byte))
        .skip(1);
    let is_option = |word: &&[u8]| {
        word.starts_with(b"-") || word.contains(&b'/') || word.iter().all(u8::is_ascii_digit)
    };
    let command = words.find(|word| !is_option(word)).unwrap_or_default();
    is_listed(command, "ssh sftp scp mosh ssh-copy-id")
}

/// Whether an address is under a name that is reserved for examples (RFC 2606), or is no person's.
fn is_impersonal(address: &[u8]) -> bool {
    let mut labels = address.rsplit(|byte| b".@".contains(byte));
    let ending = labels.next().unwrap_or_default();
    let name = labels.next().unwrap_or_default();
    let mailbox = address
        .split(|&byte| byte == b'@')
        .next()
        .unwrap_or_default();
    is_listed(ending, "example test invalid localhost")
        || is_listed(name, "example") && is_listed(ending, "com org net edu")
        || SAMPLE_NAMES.has(name)
        || ROLES.has(mailbox)
        || mailbox.starts_with(b"abuse")
        || labels
            .next()
            .is_some_and(|label| is_listed(label, "noreply"))
}
