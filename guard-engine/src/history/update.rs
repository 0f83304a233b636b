//! What one message adds to a history.
//!
//! The message's own verdict does not depend on that, so the search for places and passages can
//! wait until it has been forwarded.

/// Several texts in one buffer.
#[derive(Default)]
pub struct Texts {
    bytes: Vec<u8>,
    lengths: Vec<usize>,
}

impl Texts {
    pub fn push(&mut self, text: &[u8]) {
        self.bytes.extend_from_slice(text);
        self.lengths.push(text.len());
    }

    pub fn count(&self) -> usize {
        self.lengths.len()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let mut rest = self.bytes.as_mut_slice();
        (self.lengths.iter()).map_while(move |&length| rest.split_off_mut(..length))
    }
}

/// A message's text, folded and not yet searched.
pub enum Update {
    Result {
        /// Its index in the history.
        server: usize,
        readings: Texts,
        echoes: Vec<Vec<u8>>,
    },
    /// The values in a call.
    Sent(Texts),
}
