//! Picks out what a history keeps of one result.

use memchr::memmem;

use super::{instructions, recent_text};
use crate::detect::destinations;
use crate::snapshot::digest;

/// No instruction is shorter, and no destination.
const MIN_TEXT_BYTES: usize = 4;
const PLACES_AT_ONCE: usize = 1024;

/// The parts of one result that go into a history.
#[derive(Default)]
pub struct Summary {
    pub recent: Vec<u8>,
    pub passages: Vec<u8>,
    /// Digests of addresses, hosts and accounts.
    pub places: Vec<u64>,
    last_place: Vec<u8>,
}

impl Summary {
    /// Adds a folded text, without the `echoes` of the call that it answers. `take_places` has to
    /// empty the list of places, which would otherwise grow with the result.
    pub fn add(
        &mut self,
        text: &mut [u8],
        echoes: &[Vec<u8>],
        take_places: &mut dyn FnMut(&mut Vec<u64>),
    ) {
        if text.len() >= MIN_TEXT_BYTES {
            echoes.iter().for_each(|echo| blank(text, echo));
            destinations::find(text, &mut |_, place| {
                // Links in a row mostly lead to one host.
                if *self.last_place != *place {
                    self.last_place.clear();
                    self.last_place.extend_from_slice(place);
                    self.places.push(digest(place));
                }
                if self.places.len() == PLACES_AT_ONCE {
                    take_places(&mut self.places);
                }
            });
            instructions::gather(text, &mut self.passages);
        }
        recent_text::append_ends(&mut self.recent, text);
    }
}

fn blank(text: &mut [u8], echo: &[u8]) {
    // A search first reads all of its needle, however short the text.
    if echo.len() > text.len() {
        return;
    }
    let found = memmem::find(text, echo);
    if let Some(copy) = found.and_then(|at| text.get_mut(at..at + echo.len())) {
        copy.fill(b' ');
    }
}
