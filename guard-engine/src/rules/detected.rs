//! The sensitive values of one message, which evidence about that message must not repeat.

use crate::model::CallTargets;

const MAX_VALUES: usize = 256;
const MAX_BYTES: usize = 256 << 10;

/// Every value that a detector found in a message, whatever the policy does about it.
///
/// Many are known only by the key that they stand under, so a scan of one text would miss them.
#[derive(Debug, Default)]
pub struct DetectedValues {
    pub values: Vec<String>,
    bytes: usize,
    /// Some are encoded, or lie in several fields.
    pub is_incomplete: bool,
    /// Some did not fit. Since then, only those that stand in a target have been kept.
    pub has_overflowed: bool,
    /// Even those did not fit.
    pub may_lack_one_in_targets: bool,
    /// The targets' texts in small letters, once they are needed.
    target_texts: Option<String>,
}

impl DetectedValues {
    pub fn add(&mut self, value: &str, targets: &CallTargets) {
        if value.is_empty() || self.may_lack_one_in_targets {
            return;
        }
        if self.has_overflowed
            || self.values.len() >= MAX_VALUES
            || self.bytes + value.len() > MAX_BYTES
        {
            self.has_overflowed = true;
            let texts = self.target_texts.get_or_insert_with(|| {
                let texts = targets
                    .list
                    .iter()
                    .map(|target| target.text().to_ascii_lowercase());
                texts.collect::<Vec<_>>().join("\n")
            });
            if value.len() > texts.len() || !texts.contains(&value.to_ascii_lowercase()) {
                return;
            }
        }
        if !self.values.iter().any(|known| known == value) {
            self.bytes += value.len();
            self.values.push(value.into());
            self.may_lack_one_in_targets = self.values.len() >= 2 * MAX_VALUES;
        }
    }
}
