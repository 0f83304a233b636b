//! Why a call is refused, and which refusal counts when there are several.

use std::cell::{Cell, OnceCell};

use super::TOO_LARGE;
use crate::cause::Cause;
use crate::detect::values::Class;
use crate::placeholder::{Restored, Source};
use crate::policy::Trigger;
use crate::rules::Inspector;

/// Why a call is refused, and whether over a credential or over personal data.
#[derive(Clone, Copy)]
pub struct Refusal {
    pub cause: &'static Cause,
    pub is_secret: bool,
}

impl Refusal {
    /// Refuses these values, if there are any. One credential among them makes it a refusal over
    /// credentials, which no exception for personal data covers.
    pub fn over<'v>(
        values: impl IntoIterator<Item = &'v Restored<'v>>,
        cause: &'static Cause,
    ) -> Result<(), Self> {
        let mut values = values.into_iter().peekable();
        if values.peek().is_none() {
            return Ok(());
        }
        let is_secret = values.any(|value| value.secret.kind.class == Class::Secret);
        Err(Self { cause, is_secret })
    }

    pub fn of(cause: &'static Cause) -> Self {
        let is_secret = true;
        Self { cause, is_secret }
    }

    pub fn too_large() -> Self {
        Self::of(TOO_LARGE)
    }

    pub fn into_cause(self) -> Cause {
        let mut cause = self.cause.clone();
        if !self.is_secret {
            cause.id = "pii.placeholder".into();
        }
        cause
    }
}

/// Sets aside the refusals over personal data that the policy excepts or only observes. The call
/// would pass, so the rest of it still has to be checked.
pub struct Waiver<'a> {
    inspector: Inspector<'a>,
    first: OnceCell<Refusal>,
    touches_credential: Cell<bool>,
}

impl<'a> Waiver<'a> {
    pub fn new(inspector: Inspector<'a>) -> Self {
        Self {
            inspector,
            first: OnceCell::new(),
            touches_credential: Cell::new(false),
        }
    }

    pub fn covers(&self, refusal: Refusal) -> bool {
        !refusal.is_secret && !(self.inspector).acts_on(&refusal.into_cause(), Trigger::default())
    }

    /// Passes on any refusal that ends the checks.
    pub fn apply(&self, outcome: Result<(), Refusal>) -> Result<(), Refusal> {
        match outcome {
            Err(refusal) if self.covers(refusal) => {
                self.first.get_or_init(|| refusal);
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// For each source that the call may change or take a value from.
    pub fn note_source(&self, source: &Source) {
        (self.touches_credential).update(|touches| touches || source.has_credential());
    }

    /// The first refusal that was set aside. Its call would go on with no value put back, and so
    /// not as it was checked. No credential may depend on that.
    pub fn finish(&self) -> Result<(), Refusal> {
        self.first.get().map_or(Ok(()), |&first| {
            Err(Refusal {
                is_secret: self.touches_credential.get(),
                ..first
            })
        })
    }
}
