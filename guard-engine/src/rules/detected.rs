//! The sensitive values of one message, which evidence about that message must not repeat.

const MAX_VALUES: usize = 256;
const MAX_BYTES: usize = 256 << 10;

/// Every value that a detector found in a message, whatever the policy does about it.
///
/// Many are known only by the key that they stand under, so a scan of one text would miss them.
#[derive(Debug, Default)]
pub struct DetectedValues {
    pub values: Vec<String>,
    bytes: usize,
    /// Some did not fit, or lay in several fields.
    pub is_incomplete: bool,
}

impl DetectedValues {
    pub fn add(&mut self, value: &str) {
        if self.values.len() >= MAX_VALUES || self.bytes + value.len() > MAX_BYTES {
            self.is_incomplete = true;
        } else if !value.is_empty() && !self.values.iter().any(|known| known == value) {
            self.bytes += value.len();
            self.values.push(value.into());
        }
    }
}
