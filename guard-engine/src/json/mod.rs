//! JSON read where it lies: one validating pass, then cursors over the original bytes.

mod edit;
mod ends;
mod key;
mod key_filter;
mod leaves;
pub mod lenient;
mod long;
mod string;
mod validate;
mod value;
mod write;

pub use edit::Rewriter;
pub use key::{Ambiguous, KeyStack, lax_eq, text_of};
pub use leaves::{Leaf, leaves};
pub use string::Str;
pub use validate::{Document, Invalid};
pub use value::{Kind, Value};
pub use write::{array, edited, quoted, with_member};

/// The byte order mark, which some writers put before a message.
pub const BOM: &[u8] = "\u{feff}".as_bytes();

/// A line without its LF or CRLF.
pub fn without_terminator(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

/// Whether a line holds only white space.
pub fn is_blank(line: &[u8]) -> bool {
    let line = line.strip_prefix(BOM).unwrap_or(line);
    line.iter().all(u8::is_ascii_whitespace)
}
