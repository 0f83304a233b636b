//! Finds the destinations that can be told by their form: mail addresses, hosts and accounts.

use std::borrow::Cow;
use std::ops::Range;

use fearless_simd::Simd;

use crate::detect::network::MAX_NAME_BYTES;
use crate::normalise::lowered::{fold, is_among, leading_to, squeeze};
use crate::simd::{
    Block, ByteSet, Shapes, all, any, bits, byte, first_of, firsts, marks, run_end, run_start,
};

const MAX_LOCAL_BYTES: usize = 64;
const ACCOUNT_BYTES: std::ops::RangeInclusive<usize> = 14..=34;

/// The kind of destination that a piece of text looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Address,
    Host,
    Account,
}

/// A place in each run that [`dotted`] could accept, and the starts of accounts.
struct Outlines;

impl Shapes<9, 2> for Outlines {
    #[inline(always)]
    fn classes<S: Simd>(block: Block<S>) -> [u64; 9] {
        [
            bits(block.digits()),
            bits(block.letters()),
            bits(block.is(b'.')),
            bits(block.is(b'/')),
            bits(block.is(b'(') | block.is(b'_')),
            bits(block.is(b'-')),
            bits(block.is(b':')),
            bits(block.is(b'@')),
            bits(block.is(b'w')),
        ]
    }

    #[inline(always)]
    fn of([digit, letter, dot, slash, in_code, dash, colon, sign, w]: [u64; 9]) -> [u64; 2] {
        let alphanumeric = letter | digit;
        let two = all::<2>(letter);
        let goes_on = alphanumeric | in_code;
        let short = two & (!goes_on >> 2 | letter >> 2 & !goes_on >> 3);
        let long = all::<8>(letter) & all::<8>(letter) >> 7;
        let pathed = two & leading_to(letter, slash) | long;
        let octet = digit & (dot >> 1 | digit >> 1 & (dot >> 2 | digit >> 2 & dot >> 3));
        let by_ending = dot & (short | pathed | octet) >> 1;
        let label = all::<8>(alphanumeric | dash);
        // What stands before a block is not known, and so may be the rest of a `://`.
        let scheme = slash & !(!slash << 1) & !(!colon << 2);
        let opener = (scheme | sign) & (any::<16>(dot) | label >> 1 & label >> 8);
        let by_start = opener | all::<2>(w) & dot >> 2;
        let account = firsts(alphanumeric) & two & all::<2>(digit) >> 2;
        [by_ending | by_start, account]
    }
}

/// Reports each destination in a folded text, in its canonical spelling.
#[inline]
pub fn find(text: &[u8], report: &mut dyn FnMut(Form, &[u8])) {
    if text.len() >= *ACCOUNT_BYTES.start() || first_of(text, b".").is_some() {
        search(text, report);
    }
}

fn search(text: &[u8], report: &mut dyn FnMut(Form, &[u8])) {
    let mut read = 0;
    marks::<Outlines, _, _>(text, |at, [is_dotted, _]| {
        if is_dotted && at >= read {
            let inside = at + usize::from(!in_host(byte(text, at)));
            let start = run_start(text, inside, MAX_NAME_BYTES, in_host);
            read = run_end(text, inside, MAX_NAME_BYTES, in_host);
            if let Some((form, place)) = dotted(text, start, read)
                && has_dot(text, start..read)
            {
                report(form, place);
            }
        } else if !is_dotted
            && let Some(account) = account(text, at)
            && !has_dot(text, run_start(text, at, MAX_NAME_BYTES, in_host)..at + 1)
        {
            report(Form::Account, &account);
        }
    });
}

#[inline]
fn in_host(byte: u8) -> bool {
    static BYTES: ByteSet = ByteSet::alphanumeric_and(b".-");
    BYTES.has(byte)
}

/// Whether a dot starts a label in this span.
fn has_dot(text: &[u8], span: Range<usize>) -> bool {
    let mut pairs = text.get(span).unwrap_or_default().array_windows();
    pairs.any(|&[dot, next]| dot == b'.' && next.is_ascii_alphanumeric())
}

fn dotted(text: &[u8], start: usize, end: usize) -> Option<(Form, &[u8])> {
    if byte(text, end) == b'@' {
        return None;
    }
    let is_stop = |byte| matches!(byte, b'.' | b'-');
    let start = run_end(text, start, end - start, is_stop);
    let end = run_start(text, end, end - start, is_stop);
    let before = text.get(..start)?;
    let host = text.get(start..end)?;
    let ending = host.get(host.iter().rposition(|&byte| byte == b'.')? + 1..)?;
    let is_named = ending.len() >= 2 && ending.iter().all(u8::is_ascii_alphabetic);
    if before.ends_with(b"@") && is_named {
        let in_local = |byte: u8| in_host(byte) || b"_%+".contains(&byte);
        let local = run_start(text, start - 1, MAX_LOCAL_BYTES, in_local);
        let local = run_end(text, local, start - 1 - local, is_stop);
        return Some((Form::Address, text.get(local..end)?));
    }
    // Most dotted words are code or the names of files.
    let is_host = before.ends_with(b"://")
        || host.starts_with(b"www.")
        || (matches!(
            ending,
            b"com" | b"org" | b"net" | b"io" | b"edu" | b"gov" | b"xyz"
        ) && !matches!(byte(text, end), b'(' | b'_'))
        || (is_named && byte(text, end) == b'/' && !before.ends_with(b"/"))
        || (!is_named && is_ipv4(host));
    is_host.then(|| (Form::Host, without_www(host)))
}

fn is_ipv4(host: &[u8]) -> bool {
    // Most dotted numbers are versions.
    host.iter().filter(|&&byte| byte == b'.').count() == 3
        && str::from_utf8(host).is_ok_and(|host| host.parse::<std::net::Ipv4Addr>().is_ok())
}

fn without_www(host: &[u8]) -> &[u8] {
    host.strip_prefix(b"www.").unwrap_or(host)
}

/// Anything shaped like an IBAN, bare or in groups of four. A bank checks the digits, not this.
fn account(text: &[u8], start: usize) -> Option<Cow<'_, [u8]>> {
    if byte(text, start.wrapping_sub(1)).is_ascii_alphanumeric() {
        return None;
    }
    let run_at = |at| text.get(at..run_end(text, at, 40, |byte| byte.is_ascii_alphanumeric()));
    let mut account = Cow::Borrowed(run_at(start)?);
    let mut last = account.len();
    let mut end = start + account.len();
    while last == 4 && byte(text, end) == b' ' && account.len() < *ACCOUNT_BYTES.end() {
        let group = run_at(end + 1)?;
        let is_bank_code = account.len() == 4;
        if group.len() > 4 || !(is_bank_code || group.iter().any(u8::is_ascii_digit)) {
            break;
        }
        account.to_mut().extend(group);
        (last, end) = (group.len(), end + 1 + group.len());
    }
    let digits = account.iter().filter(|byte| byte.is_ascii_digit()).count();
    (ACCOUNT_BYTES.contains(&account.len()) && digits + 8 >= account.len()).then_some(account)
}

/// The host that a URL leads to, with or without its scheme. `None` for this machine's own.
pub fn host_of(url: &str) -> Option<Vec<u8>> {
    let url = url.trim();
    let parsed = url::Url::parse(url).ok();
    let parsed = parsed.filter(|url| url.has_host() || url.scheme() == "file");
    let is_path = url.starts_with(['/', '.', '~']) && !url.starts_with("//");
    let parsed = parsed.or_else(|| url::Url::parse(&format!("http://{url}")).ok())?;
    let host = fold(parsed.host_str()?.trim_end_matches('.'));
    (!is_path && !is_local(&host)).then(|| without_www(&host).to_vec())
}

pub fn is_local(host: &[u8]) -> bool {
    is_among(host, "localhost 127.0.0.1 0.0.0.0 [::1]")
}

/// The spelling in which an entry of a list is compared.
pub fn canonical(entry: &str) -> Vec<u8> {
    let folded = squeeze(&fold(entry));
    if let Some(domain) = folded.strip_prefix(b"*") {
        return domain.to_vec();
    }
    let mut first = None;
    find(&folded, &mut |_, place| {
        first.get_or_insert_with(|| place.to_vec());
    });
    first.unwrap_or_else(|| bare_name(&folded).to_vec())
}

/// A user or a channel without its sigil.
pub fn bare_name(name: &[u8]) -> &[u8] {
    match name {
        [b'@' | b'#', rest @ ..] => rest,
        _ => name,
    }
}
