//! Cookies that keep a user signed in.

use super::randomness::has_any;
use super::role::{self, Role};
use crate::detect::values::Labels;
use crate::layout::{Name, Operator, Record, Site, TableCell};
use crate::simd::{is_any, run_start};

const MAX_HEADER_BYTES: usize = 1024;

/// Parts of the names of such cookies.
const SESSIONS: &[&[u8]] = &[
    b"sess",
    b"sid",
    b"auth",
    b"token",
    b"login",
    b"logged",
    b"remember",
    b"jwt",
    b"identity",
    b"sso",
];

fn names_session(name: &[u8]) -> bool {
    has_any(name, SESSIONS) && !has_any(name, &[b"csrf", b"xsrf"])
}

/// Whether this is such a cookie in a `Cookie` or `Set-Cookie` header.
pub fn is_credential(site: Site<'_>, name: Name<'_>, labels: Labels<'_>) -> bool {
    if name.operator != Operator::Equals || site.value().len() < 16 || !names_session(name.text) {
        return false;
    }
    let text = site.text();
    let start = run_start(text, name.start, MAX_HEADER_BYTES, |byte| {
        !is_any(byte, b"\"'\n")
    });
    let header = text.get(start..name.start).unwrap_or_default();
    let is_named = || match site.moved(start..start).name() {
        Some(name) if name.text.ends_with(b"-b") => true,
        // Without its own value, the header counts as one cookie.
        _ => role::of(site.moved(start..start), labels) == Role::Cookie,
    };
    has_any(header, &[b"cookie"])
        || is_named()
        || has_any(name.text, &[b"sessionid", b"sessid"])
            && name.text.iter().all(u8::is_ascii_uppercase)
}

/// Whether a record with this name is such a cookie, as a browser exports it.
pub fn is_stored(record: &Record<'_>, name: &[u8]) -> bool {
    names_session(name) && record.has(&["domain", "httpOnly", "expires"], |_| true)
}

/// Whether a cell is the value of such a cookie in a file of curl's: after a flag, a time and a name.
pub fn is_in_jar(cell: &TableCell<'_>) -> bool {
    matches!(cell.left, [Some(name), _, Some(b"TRUE" | b"FALSE")] if names_session(name))
}
