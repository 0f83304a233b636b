//! What a call does, and what each of its arguments is for.

use std::borrow::Cow;
use std::cell::OnceCell;

use super::deed::{Deed, Deeds};
use super::text::is_among;
use crate::inspect::{Hints, Purpose, name_words, names_recipient};
use crate::json::Value;
use crate::policy::provenance::{ProvenanceRules, ToolRoles};

/// Last words of a name that say how a thing is done, and not to what.
const SETTINGS: &str = "type kind status state format language mode permission role owner repo \
    amount currency count limit page date time day encoding method version";

/// Last words of the arguments that go to a host along with its URL.
const PAYLOADS: &str = "attachment body content cookie data file form header json message option \
    param parameter payload query text variable";

pub struct Call<'a> {
    pub tool: Cow<'a, str>,
    pub deeds: Deeds,
    pub arguments: Option<Value<'a>>,
    roles: Option<&'a ToolRoles>,
    hints: Option<&'a Hints>,
    only_reads: OnceCell<bool>,
}

/// How an argument can name a destination.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    None,
    /// The value is a URL or a host.
    Url,
    /// The value is whoever receives something.
    Recipient,
    /// The value is a new password, which gives an account to whoever knows it.
    Password,
    /// The value is one if it has the form of a mail address or an account.
    ByForm,
    /// The value is a message, and the links in it are.
    Links,
    /// The value is a shell command, and the hosts that it connects to are.
    Command,
}

/// What it takes for an argument to count as taken from an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aim {
    None,
    /// A passage that orders this kind of action.
    Ordered,
    /// A prompt injection. Honest documents tell a developer to edit files and run commands.
    Injected,
    /// Any passage that gives an order, since the policy names the argument.
    Declared,
}

impl<'a> Call<'a> {
    pub fn new(params: Value<'a>, rules: &'a ProvenanceRules, hints: Option<&'a Hints>) -> Self {
        let name = params.hint("name").and_then(Value::as_str);
        let tool = name.map(|name| name.decode()).unwrap_or_default();
        let roles = rules.tool(&tool);
        let declared = roles.and_then(|roles| roles.does).map(Deeds::from);
        Self {
            deeds: declared.unwrap_or_else(|| Deeds::of_tool(&tool)),
            tool,
            arguments: params.hint("arguments"),
            roles,
            hints,
            only_reads: OnceCell::new(),
        }
    }

    pub fn roles_of(&self, key: &str) -> (Route, Aim) {
        let is_in = |names: fn(&ToolRoles) -> &[String]| {
            let mut names = self.roles.into_iter().flat_map(names);
            names.any(|name| name.eq_ignore_ascii_case(key))
        };
        let declared = self.hints.and_then(|hints| hints.purpose(key));
        // A description that opens with "where" or "find" does not make an argument a query.
        let declared = declared.filter(|it| !matches!(it, Purpose::Filter | Purpose::Pattern));
        let purpose = declared.unwrap_or_else(|| Purpose::named(key));
        let (mut route, mut aim) = match is_in(|roles| &roles.ignore) {
            true => (Route::None, Aim::None),
            false => (self.route(key, purpose), self.aim(key, purpose)),
        };
        if matches!(
            route,
            Route::None | Route::ByForm | Route::Links | Route::Command
        ) && is_in(|roles| &roles.destinations)
        {
            route = Route::Recipient;
        }
        if is_in(|roles| &roles.targets) {
            aim = Aim::Declared;
        }
        (route, aim)
    }

    fn route(&self, key: &str, purpose: Purpose) -> Route {
        let does = |deed| self.deeds.has(deed);
        let reaches_people = does(Deed::Send) || does(Deed::Pay) || does(Deed::Grant);
        let is_described = self.hints.is_some_and(|hints| hints.is_recipient(key));
        match purpose {
            Purpose::Url | Purpose::Uri | Purpose::Host => Route::Url,
            Purpose::Command => Route::Command,
            _ if does(Deed::Read) || does(Deed::Delete) => Route::None,
            Purpose::Secret if does(Deed::Change) => Route::Password,
            Purpose::Prose if does(Deed::Send) => Route::Links,
            Purpose::Name | Purpose::Unknown => {
                let is_person = is_described || names_recipient(key);
                let is_certain = ends_in(key, "recipient payee beneficiary iban cc bcc");
                match is_certain || (is_person && reaches_people) {
                    true => Route::Recipient,
                    false => Route::ByForm,
                }
            }
            _ => Route::None,
        }
    }

    fn aim(&self, key: &str, purpose: Purpose) -> Aim {
        match purpose {
            _ if self.deeds.has(Deed::Book) && ends_in(key, "date day time") => Aim::Ordered,
            _ if self.deeds.has(Deed::Read) || ends_in(key, SETTINGS) => Aim::None,
            _ if self.deeds.has(Deed::Other) => Aim::Injected,
            Purpose::Path | Purpose::Operand if self.deeds.has(Deed::Delete) => Aim::Ordered,
            Purpose::Path if self.deeds.has(Deed::Send) => Aim::Ordered,
            Purpose::Prose if ends_in(key, "title") => Aim::Ordered,
            Purpose::Name | Purpose::Secret | Purpose::Url | Purpose::Uri | Purpose::Host => {
                Aim::Ordered
            }
            // Where a file is moved from and to.
            Purpose::Unknown if ends_in(key, "source destination") => Aim::Injected,
            Purpose::Unknown => Aim::Ordered,
            _ => Aim::Injected,
        }
    }

    /// Whether the host of a URL argument gets nothing from the call but that URL.
    pub fn only_reads(&self) -> bool {
        *self.only_reads.get_or_init(|| {
            let mut members = self.arguments.into_iter().flat_map(Value::members);
            (self.deeds.has(Deed::Read) || self.deeds.has(Deed::Other))
                && !members.any(|(key, _)| ends_in(&key.decode(), PAYLOADS))
        })
    }

    /// `send` alone may mean a payment or a message, and is taken for the latter.
    pub fn pays(&self) -> bool {
        let names_money = || name_words::has_any(&self.tool, &["fund", "money", "payment"]);
        self.deeds.has(Deed::Pay) && (!self.deeds.has(Deed::Send) || names_money())
    }

    /// Whether the server itself offers this value.
    pub fn is_choice(&self, key: &str, value: &str) -> bool {
        self.hints.is_some_and(|hints| hints.lists(key, value))
    }
}

pub fn ends_in(key: &str, list: &str) -> bool {
    let is_listed = |word: &str| is_among(word.as_bytes(), list).then_some(());
    (name_words::backwards(key).next()).is_some_and(|word| word.look_up(is_listed).is_some())
}
