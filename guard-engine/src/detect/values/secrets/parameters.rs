//! The handles that a server's own tool list shows it to expect back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::names::{Meaning, meaning};

const MAX_NAMES: usize = 256;
const MAX_NAME_BYTES: usize = 64;

/// The parameters of a server's tools that take a token of no known kind, such as `gizmo_token`.
/// What the server returns under such a name is a handle, whatever the noun.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct HandleNames(BTreeSet<String>);

impl HandleNames {
    pub fn learn(&mut self, parameter: &str) {
        let name = parameter.as_bytes();
        if self.0.len() < MAX_NAMES
            && name.len() <= MAX_NAME_BYTES
            && meaning(name) == Meaning::OtherToken
        {
            self.0.insert(folded(name));
        }
    }

    /// In a sentence, a name comes with the words before it.
    pub(super) fn has(&self, name: &[u8]) -> bool {
        let word_starts = memchr::memchr_iter(b' ', name).chain([0]);
        let mut endings = word_starts.filter_map(|start| name.get(start..));
        !self.0.is_empty() && endings.any(|ending| self.0.contains(&folded(ending)))
    }
}

/// The same for `gizmo_token`, `gizmoToken` and `Gizmo token`.
fn folded(name: &[u8]) -> String {
    let kept = name.iter().filter(|byte| byte.is_ascii_alphanumeric());
    kept.map(|byte| char::from(byte.to_ascii_lowercase()))
        .collect()
}
