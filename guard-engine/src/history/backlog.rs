//! What messages have yet to add to a history's index.
//!
//! A message's own verdict does not depend on that, so the search for places and passages can wait
//! until it has been forwarded, and run on another thread.

use smallvec::SmallVec;

/// A backlog's cost is counted in bytes of a result. This much takes about as long as waking a
/// thread.
const QUICK_COST: usize = 16 << 10;
const FULL_COST: usize = 256 << 10;

/// Each value that was sent is looked up in the index.
const SENT_VALUE_COST: usize = 1 << 10;
/// For what even an empty reading, or an empty update, takes.
const READING_COST: usize = 32;
const UPDATE_COST: usize = 128;

/// Updates in the order of their messages.
#[derive(Default)]
pub struct Backlog {
    updates: SmallVec<[Update; 1]>,
    cost: usize,
}

impl Backlog {
    pub fn push(&mut self, update: Update) {
        self.cost += UPDATE_COST + update.cost();
        self.updates.push(update);
    }

    pub fn is_empty(&self) -> bool {
        self.updates.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.cost > FULL_COST
    }

    pub fn take(&mut self) -> impl Iterator<Item = Update> + use<> {
        std::mem::take(self).updates.into_iter()
    }

    pub fn take_if_quick(&mut self) -> Option<impl Iterator<Item = Update> + use<>> {
        (self.cost <= QUICK_COST).then(|| self.take())
    }
}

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
        /// Its position among the history's servers.
        server: usize,
        readings: Texts,
        echoes: Vec<Vec<u8>>,
    },
    /// The values in a call.
    Sent(Texts),
}

impl Update {
    fn cost(&self) -> usize {
        match self {
            Self::Result {
                readings, echoes, ..
            } => {
                readings.bytes.len()
                    + readings.count() * READING_COST
                    + echoes.iter().map(Vec::len).sum::<usize>()
            }
            Self::Sent(values) => values.bytes.len() + values.count() * SENT_VALUE_COST,
        }
    }
}
