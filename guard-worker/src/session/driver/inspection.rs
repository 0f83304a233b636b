//! One frame on its way to a verdict, and what comes of it.

use bytes::Bytes;
use guard_engine::{Answer, Answers, Cleared, Delivery, Frame, Mode, Question, Unjudged, Verdict};
use serde::{Deserialize, Serialize};

/// A frame to judge, with the answers that the engine has had about it so far.
#[derive(Serialize, Deserialize)]
pub struct Inspection {
    pub frame: Frame,
    /// How many of the frame's first bytes were passed on before its verdict.
    pub released: usize,
    #[serde(rename = "facts")]
    pub(super) answers: Answers,
    /// What the engine still needs to know. They are asked from the last to the first.
    pub(super) questions: Vec<Question>,
    #[serde(skip)]
    pub(super) origin: Origin,
}

/// How a frame came to be judged, which decides the mode that applies to it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Origin {
    Message,
    Stream,
    /// The engine has seen the frame before, and asked a question or held it.
    #[default]
    Resumed,
}

/// How far [`SessionDriver::judge`](super::SessionDriver::judge) got with a frame.
#[expect(
    clippy::large_enum_variant,
    reason = "a box would allocate for every frame"
)]
pub enum Attempt {
    /// Answer [`Inspection::question`], and judge it again.
    Waiting(Inspection),
    Judged(Judged),
}

/// What to send for a frame, and the verdict behind that.
pub struct Judged {
    pub delivery: Delivery,
    /// Absent if another session in the same chain of wrappers judges the frame.
    pub verdict: Option<Verdict>,
    /// Whether the verdict is acted on.
    pub mode: Mode,
    /// How many of the frame's first bytes were passed on before its verdict.
    pub released: usize,
}

impl Inspection {
    /// A whole message, of which nothing has been passed on.
    pub fn of_message(frame: Frame) -> Self {
        Self::new(frame, 0, Origin::Message)
    }

    /// A line of a stream. The reader has applied observe mode to it, by releasing all its bytes.
    pub fn of_stream(frame: Frame, released: usize) -> Self {
        Self::new(frame, released, Origin::Stream)
    }

    /// A held line, with the outcome of its wait in `answers`.
    pub(super) fn of_hold(line: Bytes, answers: Answers) -> Self {
        Self {
            answers,
            ..Self::new(Frame::Line(line), 0, Origin::Resumed)
        }
    }

    fn new(frame: Frame, released: usize, origin: Origin) -> Self {
        Self {
            frame,
            released,
            answers: Answers::default(),
            questions: Vec::new(),
            origin,
        }
    }

    /// The question to answer next.
    pub fn question(&self) -> Option<&Question> {
        self.questions.last()
    }

    pub fn answer(&mut self, answer: Answer) {
        if let Some(question) = self.questions.pop() {
            self.answers.insert(question, answer);
        }
    }

    /// A frame that was kept back stays enforced, even if the session's mode has changed since.
    fn mode(&self, session_mode: Mode) -> Mode {
        match self.origin {
            Origin::Message => session_mode,
            _ if self.released == self.frame.len() => Mode::Observe,
            _ => Mode::Enforce,
        }
    }

    pub(super) fn waiting_for(self, questions: Vec<Question>) -> Attempt {
        Attempt::Waiting(Self {
            questions,
            origin: Origin::Resumed,
            ..self
        })
    }

    pub(super) fn decided(self, verdict: Verdict, session_mode: Mode) -> Attempt {
        let mode = self.mode(session_mode);
        Attempt::Judged(Judged {
            delivery: verdict.delivery(mode),
            verdict: Some(verdict),
            mode,
            released: self.released,
        })
    }

    pub(super) fn judged_in_chain(self, session_mode: Mode) -> Attempt {
        let clear = |line: &Bytes| Cleared::unjudged(line.clone(), Unjudged::JudgedInChain);
        Attempt::Judged(Judged {
            delivery: Delivery {
                onward: self.frame.bytes().map(clear),
                is_original: true,
                reply: None,
            },
            verdict: None,
            mode: self.mode(session_mode),
            released: self.released,
        })
    }
}
