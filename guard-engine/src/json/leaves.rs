//! Visits every string and number in a value.

use std::borrow::Cow;

use super::{Kind, Str, Value};

/// A string or a number.
#[derive(Clone, Copy)]
pub enum Leaf<'a> {
    String(Str<'a>),
    Number(&'a str),
}

impl<'a> Leaf<'a> {
    #[inline]
    pub fn text(self) -> Cow<'a, str> {
        match self {
            Self::String(string) => string.decode(),
            Self::Number(digits) => digits.into(),
        }
    }
}

/// Shows `visit` each leaf of a value, with the key that it stands under. Returns the value's end,
/// so that no byte is read twice.
pub fn leaves(key: &str, value: Value<'_>, visit: &mut impl FnMut(&str, Leaf<'_>)) -> usize {
    let mut at = value.start() + 1;
    match (value.kind(), value.as_str()) {
        (Kind::Array, _) => {
            while let Some(element) = value.element_after(at) {
                at = leaves(key, element, visit);
            }
        }
        (Kind::Object, _) => {
            while let Some((key, member)) = value.member_after(at) {
                at = leaves(&key.decode(), member, visit);
            }
        }
        (_, Some(string)) => {
            visit(key, Leaf::String(string));
            return string.span().end;
        }
        (Kind::Number, _) => {
            let digits = value.raw();
            visit(key, Leaf::Number(digits));
            return value.start() + digits.len();
        }
        _ => return value.end(),
    }
    value.next_token(at) + 1
}
