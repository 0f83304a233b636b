//! `approvals`: who may let a held message through, and how long it waits.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::error::Fault;
use super::typed::Spanned;
use super::units::{ABOVE_ZERO, DAY, time};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const MAX_TIMEOUT: Duration = DAY;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ApprovalsSource {
    /// Its members may grant other users' calls. Root may grant any.
    group: Option<Spanned<String>>,
    /// How long a message waits before it is refused, such as `10min`.
    timeout: Option<Spanned<String>>,
}

/// The `approvals` section: who may let a held message through, and how long it waits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Approvals {
    pub group: Option<String>,
    pub timeout: Duration,
}

impl Default for Approvals {
    fn default() -> Self {
        Self {
            group: None,
            timeout: DEFAULT_TIMEOUT,
        }
    }
}

impl Approvals {
    pub(super) fn overlay(&mut self, source: &ApprovalsSource) -> Result<(), Fault> {
        self.group = source.group.as_ref().map(|group| group.value.clone());
        self.timeout = timeout(source)?.unwrap_or(self.timeout);
        Ok(())
    }

    /// A later layer may shorten the wait. Other approvers could grant what the first would not.
    pub(super) fn tighten(&mut self, source: &ApprovalsSource) -> Result<(), Fault> {
        let group = source.group.as_ref();
        if let Some(group) = group.filter(|group| Some(&group.value) != self.group.as_ref()) {
            return Err(Fault::at(group, "only the first layer names the approvers"));
        }
        self.timeout = self.timeout.min(timeout(source)?.unwrap_or(MAX_TIMEOUT));
        Ok(())
    }
}

fn timeout(source: &ApprovalsSource) -> Result<Option<Duration>, Fault> {
    let parse = |text: &Spanned<String>| {
        let timeout = time(&text.value, ABOVE_ZERO..=MAX_TIMEOUT);
        timeout.ok_or_else(|| Fault::at(text, "expected a time of up to a day, such as `10min`"))
    };
    source.timeout.as_ref().map(parse).transpose()
}
