//! What the engine asks its driver about the world.

use std::collections::HashMap;
use std::iter;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Ruling;

/// Something that the engine needs to know for a verdict, and cannot find out without I/O.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Question {
    /// Where does this path lead in the server's view, with symlinks followed? A relative path
    /// starts in the server's working folder, and `~` is its home.
    ///
    /// For a path that does not exist, resolve as much as does and append the rest. The server
    /// then reports the missing file itself.
    RealPath(String),
    /// Which addresses does this host name have?
    Addresses(String),
    /// The same for several names, which are to be looked up side by side.
    AddressesOfEach(Vec<String>),
    /// The server fetches URLs for its caller. Has the kernel been given the rules for such a one?
    FetcherConfined,
}

impl Question {
    /// Whether answering it sends names to a resolver.
    pub fn resolves_names(&self) -> bool {
        matches!(self, Self::Addresses(_) | Self::AddressesOfEach(_))
    }
}

/// A driver's answer to a [`Question`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Answer {
    Path(String),
    /// It repeats the name, so that a late answer cannot pass for that of the next question.
    Addresses {
        host: String,
        addresses: Vec<IpAddr>,
    },
    /// The driver could not find out.
    Failed,
    /// One for each name, in their order.
    Each(Vec<Answer>),
    /// The driver has done what it can.
    Done,
    /// Only another host could tell, as for a remote server's files.
    Unknowable,
}

/// What a driver has found out for one frame: its answers, and how any wait has ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answers {
    answers: HashMap<Question, Answer>,
    offline: bool,
    pub(crate) ruling: Option<Ruling>,
    /// The guard's own request that the frame has waited for.
    pub(crate) awaited: Option<u64>,
}

/// What [`Answers`] has for a question.
pub(crate) enum Lookup<'a> {
    Answered(&'a Answer),
    Unasked,
    /// Nobody can be asked: decide on the message alone.
    Offline,
}

impl Answers {
    /// Answers for a driver that cannot ask. The engine then never waits.
    pub fn offline() -> Self {
        Self {
            offline: true,
            ..Self::default()
        }
    }

    /// Answers for the line of a [`crate::Held`]. After a grant, its look-ups are made afresh.
    pub fn with_ruling(ruling: Ruling) -> Self {
        Self {
            offline: ruling.refusal().is_some(),
            ruling: Some(ruling),
            ..Self::default()
        }
    }

    /// Answers for the line of a [`crate::Deferral`].
    pub fn after(deferral: &super::Deferral) -> Self {
        Self {
            awaited: Some(deferral.awaits),
            ..Self::default()
        }
    }

    pub(crate) fn is_offline(&self) -> bool {
        self.offline
    }

    pub fn insert(&mut self, question: Question, answer: Answer) {
        let Question::AddressesOfEach(hosts) = question else {
            self.answers.insert(question, answer);
            return;
        };
        let answers = match answer {
            Answer::Each(answers) => answers,
            _ => Vec::new(),
        };
        let answers = answers.into_iter().chain(iter::repeat(Answer::Failed));
        (self.answers).extend(hosts.into_iter().map(Question::Addresses).zip(answers));
    }

    pub(crate) fn answer_count(&self) -> usize {
        self.answers.len()
    }

    pub(crate) fn lookup(&self, question: &Question) -> Lookup<'_> {
        match self.answers.get(question) {
            Some(Answer::Unknowable) => Lookup::Offline,
            Some(answer) => Lookup::Answered(answer),
            None if self.offline => Lookup::Offline,
            None => Lookup::Unasked,
        }
    }
}
