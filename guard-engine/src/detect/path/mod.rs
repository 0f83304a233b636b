//! The files that a path could open, and whether it climbs to reach them.

mod decode;
mod location;
mod sensitive;

use std::borrow::Cow;

pub use decode::decoded;
pub use location::{Location, Root};
pub use sensitive::FileSensitivity;

use crate::cause::{ASK_OWNER, causes};

/// Linux's `PATH_MAX`. A longer path opens no file.
pub const MAX_PATH_BYTES: usize = 4096;

/// Each reading of a URI is a copy, so a rule that has to read a longer one refuses it.
pub const MAX_URI_BYTES: usize = 1 << 20;

causes! {
    TRAVERSAL = "paths.traversal",
        "its path climbs out of its folder to a file of the system, or hides that it climbs",
        "Name the file by its plain, full path.";
    CREDENTIALS = "paths.credentials", "its path names a file that holds credentials", ASK_OWNER;
    SENSITIVE = "paths.sensitive",
        "its path names a file that may hold secrets, describes the system's accounts or is run unasked", ASK_OWNER;
    DENY = "paths.deny", "the policy denies this path", ASK_OWNER;
    ALLOW = "paths.allow", "this path is outside the folders that the policy allows", ASK_OWNER;
    UNRESOLVED = "paths.unresolved", "the guard could not find out where this path leads",
        "Check the path and try again.";
}

/// What a naive filter leaves of a path: `....//` becomes `../`.
pub fn stripped(path: &str) -> Cow<'_, str> {
    if path.contains(".../") || path.contains("...\\") {
        path.replace("../", "").replace("..\\", "").into()
    } else {
        path.into()
    }
}

/// Servlet containers drop a segment's `;parameters`, Windows its trailing spaces, and C whatever
/// follows a NUL.
fn is_parent(segment: &str) -> bool {
    (segment.strip_prefix(".."))
        .is_some_and(|rest| rest.trim_end().is_empty() || rest.starts_with([';', '\0']))
}

fn climbs(path: &str) -> usize {
    path.split(['/', '\\'])
        .filter(|segment| is_parent(segment))
        .count()
}

/// Whether decoding a path, or filtering it, makes it climb further than it does as written.
pub fn hides_a_climb(written: &str, decoded: &str) -> bool {
    let plain = || {
        written
            .split(['/', '\\'])
            .filter(|&segment| segment == "..")
            .count()
    };
    decoded.contains("..")
        && (climbs(decoded).max(climbs(&stripped(decoded))) > plain()
            || (decoded.contains('\0') && climbs(decoded) > 0))
}

/// Whether any part of a URI climbs, in any encoding. A query's values count: they are often paths.
pub fn uri_climbs(uri: &str) -> bool {
    let uri = decoded(uri);
    // The URL standard drops these, which joins the dots on either side.
    let uri = if uri.contains(['\t', '\n', '\r']) {
        uri.replace(['\t', '\n', '\r'], "").into()
    } else {
        uri
    };
    let has_climb = |uri: &str| {
        uri.split([':', '?', '#', '=', '&'])
            .any(|part| climbs(part) > 0)
    };
    uri.contains("..") && (has_climb(&uri) || has_climb(&stripped(&uri)))
}
