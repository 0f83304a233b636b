//! The tools that a session's client was not shown because they are poisoned.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::cause::Cause;
use crate::model::Digest;
use crate::rules::ListedTool;

const MAX_HIDDEN: usize = 4096;

/// The tools that were taken out of the client's list as poisoned, so that calls to them are
/// refused.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HiddenTools {
    causes: HashMap<Digest, Cow<'static, Cause>>,
    /// Set once one did not fit. Any tool may then be that one, or a flood would clear its name.
    overflow: Option<Cow<'static, Cause>>,
}

impl HiddenTools {
    pub fn is_empty(&self) -> bool {
        self.causes.is_empty() && self.overflow.is_none()
    }

    pub fn cause(&self, name: Digest) -> Option<&Cause> {
        (self.causes.get(&name).or(self.overflow.as_ref())).map(Cow::as_ref)
    }

    /// Learns from one page. A name that it gives both a clean and a poisoned definition is hidden.
    pub fn learn(&mut self, page: &[ListedTool]) {
        self.learn_names(
            page.iter()
                .map(|listing| (listing.name, listing.hidden_for)),
        );
    }

    /// The same for anything that has a name, such as a skill.
    pub fn learn_names(
        &mut self,
        page: impl Iterator<Item = (Digest, Option<&'static Cause>)> + Clone,
    ) {
        for (name, _) in page.clone() {
            self.causes.remove(&name);
        }
        for (name, hidden_for) in page {
            match hidden_for.map(Cow::Borrowed) {
                Some(cause) if self.causes.len() >= MAX_HIDDEN => self.overflow = Some(cause),
                Some(cause) => drop(self.causes.insert(name, cause)),
                None => {}
            }
        }
    }
}
