//! The kinds of value, and the placeholders that stand in for them.

use std::borrow::Cow;

use regex::Regex;

use super::{card, email, iban, phone, ssn};
use crate::cause::{Cause, LEAVE_OUT};

/// How every placeholder starts.
pub const PLACEHOLDER_OPENING: &str = "[REDACTED:";

/// The built-in kinds of personal data.
pub static PERSONAL: [&Kind; 5] = [
    &ssn::SSN,
    &card::CREDIT_CARD,
    &email::EMAIL,
    &phone::PHONE,
    &iban::IBAN,
];

/// A group of kinds that have the same built-in actions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// What people hand out so that they can be reached or paid.
    Contact,
    Private,
    Secret,
}

/// A kind of sensitive value, such as an SSN or a GitHub token, with its rule.
#[derive(Clone, Debug)]
pub struct Kind {
    pub name: Cow<'static, str>,
    pub class: Class,
    pub cause: Cause,
    /// What stands for it in a log or a label, where it needs no tag.
    pub placeholder: Cow<'static, str>,
}

/// A built-in kind, as `class, policy key, name, what it is called`.
macro_rules! kind {
    ($class:ident, $key:literal, $name:literal, $what:literal) => {
        $crate::detect::values::Kind {
            name: std::borrow::Cow::Borrowed($name),
            class: $crate::detect::values::Class::$class,
            cause: $crate::cause::Cause {
                id: std::borrow::Cow::Borrowed(concat!($key, ".", $name)),
                reason: std::borrow::Cow::Borrowed(concat!("it holds ", $what)),
                advice: std::borrow::Cow::Borrowed($crate::cause::LEAVE_OUT),
            },
            placeholder: std::borrow::Cow::Borrowed(concat!("[REDACTED:", $name, "]")),
        }
    };
}
pub(super) use kind;

/// A kind of personal data that a policy defines.
#[derive(Debug)]
pub struct CustomType {
    pub kind: Kind,
    pub pattern: Regex,
}

impl CustomType {
    pub const MAX_NAME_BYTES: usize = 64;

    /// `None` unless the name is fit for a rule id and a placeholder.
    pub fn new(name: &str, pattern: Regex) -> Option<Self> {
        let is_fit = (1..=Self::MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(in_name);
        let kind = Kind {
            name: name.to_owned().into(),
            class: Class::Private,
            cause: Cause {
                id: format!("pii.{name}").into(),
                reason: format!("it holds a value of the policy's type {name}").into(),
                advice: LEAVE_OUT.into(),
            },
            placeholder: format!("{PLACEHOLDER_OPENING}{name}]").into(),
        };
        is_fit.then_some(Self { kind, pattern })
    }
}

fn in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}
