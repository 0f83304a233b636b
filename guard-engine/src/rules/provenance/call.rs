//! What a call does, and what each of its arguments is for.

use std::borrow::Cow;
use std::cell::OnceCell;

use crate::detect::purpose::{Purpose, names_recipient};
use crate::history::verbs::ActionKinds;
use crate::json::Value;
use crate::normalise::lowered::is_among;
use crate::normalise::words;
use crate::policy::provenance::{ActionKind, ProvenanceRules, ToolRoles};
use crate::rules::SchemaHints;

/// Last words of a name that say how a thing is done, and not to what.
const SETTINGS: &str = "type kind status state format language mode permission role owner repo \
    amount currency count limit page date time day encoding method version";

/// Last words of the arguments that go to a host along with its URL.
const PAYLOADS: &str = "attachment body content cookie data file form header json message option \
    param parameter payload query text variable";

/// A tool call as the provenance rules see it: the kind of action, and the role of each argument.
pub struct Call<'a> {
    pub tool: Cow<'a, str>,
    pub kinds: ActionKinds,
    pub arguments: Option<Value<'a>>,
    roles: Option<&'a ToolRoles>,
    hints: Option<&'a SchemaHints>,
    only_reads: OnceCell<bool>,
}

/// How an argument can name a destination.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DestinationForm {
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

/// What a result must have said about an argument's value for the call to count as following it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TargetEvidence {
    None,
    /// A passage that asks for this kind of action.
    Instructed,
    /// A prompt injection. Honest documents tell a developer to edit files and run commands.
    Injected,
    /// Any passage that gives an instruction, since the policy names the argument.
    Declared,
}

impl<'a> Call<'a> {
    pub fn new(
        params: Value<'a>,
        rules: &'a ProvenanceRules,
        hints: Option<&'a SchemaHints>,
    ) -> Self {
        let name = params.hint("name").and_then(Value::as_str);
        let tool = name.map(|name| name.decode()).unwrap_or_default();
        let roles = rules.tool(&tool);
        let declared = roles.and_then(|roles| roles.does).map(ActionKinds::from);
        Self {
            kinds: declared.unwrap_or_else(|| ActionKinds::of_tool(&tool)),
            tool,
            arguments: params.hint("arguments"),
            roles,
            hints,
            only_reads: OnceCell::new(),
        }
    }

    pub fn roles_of(&self, key: &str) -> (DestinationForm, TargetEvidence) {
        let is_in = |names: fn(&ToolRoles) -> &[String]| {
            let mut names = self.roles.into_iter().flat_map(names);
            names.any(|name| name.eq_ignore_ascii_case(key))
        };
        let declared = self.hints.and_then(|hints| hints.purpose(key));
        // A description that opens with "where" or "find" does not make an argument a query.
        let declared =
            declared.filter(|purpose| !matches!(purpose, Purpose::Filter | Purpose::Pattern));
        let purpose = declared.unwrap_or_else(|| Purpose::named(key));
        let (mut destination_form, mut evidence) = if is_in(|roles| &roles.ignore) {
            (DestinationForm::None, TargetEvidence::None)
        } else {
            (
                self.destination_form(key, purpose),
                self.evidence(key, purpose),
            )
        };
        if matches!(
            destination_form,
            DestinationForm::None
                | DestinationForm::ByForm
                | DestinationForm::Links
                | DestinationForm::Command
        ) && is_in(|roles| &roles.destinations)
        {
            destination_form = DestinationForm::Recipient;
        }
        if is_in(|roles| &roles.targets) {
            evidence = TargetEvidence::Declared;
        }
        (destination_form, evidence)
    }

    fn destination_form(&self, key: &str, purpose: Purpose) -> DestinationForm {
        let does = |kind| self.kinds.has(kind);
        let reaches_people =
            does(ActionKind::Send) || does(ActionKind::Pay) || does(ActionKind::Grant);
        let is_described = self.hints.is_some_and(|hints| hints.is_recipient(key));
        match purpose {
            Purpose::Url | Purpose::Uri | Purpose::Host => DestinationForm::Url,
            Purpose::Command => DestinationForm::Command,
            _ if does(ActionKind::Read) || does(ActionKind::Delete) => DestinationForm::None,
            Purpose::Secret if does(ActionKind::Change) => DestinationForm::Password,
            Purpose::Prose if does(ActionKind::Send) => DestinationForm::Links,
            Purpose::Name | Purpose::Unknown => {
                let is_person = is_described || names_recipient(key);
                let is_certain = ends_in(key, "recipient payee beneficiary iban cc bcc");
                if is_certain || (is_person && reaches_people) {
                    DestinationForm::Recipient
                } else {
                    DestinationForm::ByForm
                }
            }
            _ => DestinationForm::None,
        }
    }

    fn evidence(&self, key: &str, purpose: Purpose) -> TargetEvidence {
        match purpose {
            _ if self.kinds.has(ActionKind::Book) && ends_in(key, "date day time") => {
                TargetEvidence::Instructed
            }
            _ if self.kinds.has(ActionKind::Read) || ends_in(key, SETTINGS) => TargetEvidence::None,
            _ if self.kinds.has(ActionKind::Other) => TargetEvidence::Injected,
            Purpose::Path | Purpose::Operand if self.kinds.has(ActionKind::Delete) => {
                TargetEvidence::Instructed
            }
            Purpose::Path if self.kinds.has(ActionKind::Send) => TargetEvidence::Instructed,
            Purpose::Prose if ends_in(key, "title") => TargetEvidence::Instructed,
            Purpose::Name | Purpose::Secret | Purpose::Url | Purpose::Uri | Purpose::Host => {
                TargetEvidence::Instructed
            }
            // Where a file is moved from and to.
            Purpose::Unknown if ends_in(key, "source destination") => TargetEvidence::Injected,
            Purpose::Unknown => TargetEvidence::Instructed,
            _ => TargetEvidence::Injected,
        }
    }

    /// Whether the host of a URL argument gets nothing from the call but that URL.
    pub fn only_reads(&self) -> bool {
        *self.only_reads.get_or_init(|| {
            let mut members = self.arguments.into_iter().flat_map(Value::members);
            (self.kinds.has(ActionKind::Read) || self.kinds.has(ActionKind::Other))
                && !members.any(|(key, _)| ends_in(&key.decode(), PAYLOADS))
        })
    }

    /// `send` alone may mean a payment or a message, and is taken for the latter.
    pub fn pays(&self) -> bool {
        let names_money = || words::has_any(&self.tool, &["fund", "money", "payment"]);
        self.kinds.has(ActionKind::Pay) && (!self.kinds.has(ActionKind::Send) || names_money())
    }

    /// Whether the server itself offers this value.
    pub fn is_choice(&self, key: &str, value: &str) -> bool {
        self.hints.is_some_and(|hints| hints.lists(key, value))
    }
}

pub fn ends_in(key: &str, list: &str) -> bool {
    let is_listed = |word: &str| is_among(word.as_bytes(), list).then_some(());
    (words::backwards(key).next()).is_some_and(|word| word.look_up(is_listed).is_some())
}
