//! Carries decoded text from the detectors to the history, which may learn only after the verdict.

use std::fmt;
use std::ops::Range;

use memchr::memchr;

use super::secrets;
use crate::json::{self, Leaf, Value};
use crate::mcp::{Region, Segment, Text, Token};
use crate::normalise::{lowered, readings};

/// A shorter string is read again at less cost than keeping it.
const MIN_BYTES: usize = 64;

/// What one stretch of an [`Extracted`] holds.
#[derive(Clone, Copy)]
enum Part {
    /// One reading, folded.
    Reading,
    Secret,
    /// Nothing, since the string at this earlier offset has the same text.
    Repeat(usize),
}

/// Text and credentials that the detectors have decoded from a result, kept so that the history
/// need not decode them again.
#[derive(Default)]
pub struct Extracted {
    bytes: Vec<u8>,
    /// Each with the offset of its string in the line, in the order of the line.
    parts: Vec<(usize, Part, Range<usize>)>,
    taken: usize,
}

/// It holds the text of a result, which must never reach a log.
impl fmt::Debug for Extracted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Extracted").finish_non_exhaustive()
    }
}

impl Extracted {
    /// The offset of a server's text, if it is worth keeping.
    #[inline]
    pub fn place_of(text: &Text<'_>) -> Option<usize> {
        let Token::String(string) = &text.token else {
            return None;
        };
        // Only object members are kept: a key can mark its value as a secret, and only there do the
        // detectors and the history see the same key.
        let is_kept = text.decoded.len() >= MIN_BYTES
            && matches!(text.region, Region::Text | Region::Structured)
            && matches!(text.path.upwards().next(), Some(Segment::Key(_)));
        is_kept.then(|| string.span().start)
    }

    pub fn add_reading(&mut self, place: usize, reading: &str) {
        self.add(place, Part::Reading, |to| lowered::fold_into(to, reading));
    }

    pub fn add_repeat(&mut self, place: usize, earlier: usize) {
        self.add(place, Part::Repeat(earlier), |_| {});
    }

    pub fn add_credential(&mut self, place: usize, credential: &str) {
        if let Some(secret) = secrets::telling_part(credential) {
            self.add(place, Part::Secret, |to| to.extend_from_slice(secret));
        }
    }

    fn add(&mut self, place: usize, part: Part, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.parts.push((place, part, start..self.bytes.len()));
    }

    /// Shows each credential in a reply, and each reading of its texts, folded. What the detectors
    /// have not left here is decoded now.
    pub(super) fn visit(
        &mut self,
        reply: Value<'_>,
        on_secret: &mut dyn FnMut(&[u8]),
        on_reading: &mut dyn FnMut(&mut [u8]),
    ) {
        let mut folded = Vec::new();
        json::leaves("", reply, &mut |key, leaf| {
            if is_envelope(key, leaf) {
                return;
            }
            let mut is_extracted = false;
            while let Leaf::String(string) = leaf
                && let Some((part, bytes)) = self.take(string.span().start)
            {
                is_extracted = true;
                match part {
                    Part::Reading => on_reading(bytes),
                    Part::Secret => on_secret(bytes),
                    // The history has not read a copy that stands elsewhere in the message.
                    Part::Repeat(earlier) => is_extracted = earlier >= reply.start(),
                }
            }
            if !is_extracted {
                let text = leaf.text();
                readings(&text, |reading| {
                    folded.clear();
                    lowered::fold_into(&mut folded, reading.text);
                    on_reading(&mut folded);
                });
                secrets::find(key, &text, on_secret);
            }
        });
    }

    /// The next part of the string at `place`. Places must be asked for in rising order.
    fn take(&mut self, place: usize) -> Option<(Part, &mut [u8])> {
        loop {
            let (at, part, span) = self.parts.get(self.taken).filter(|part| part.0 <= place)?;
            self.taken += 1;
            if *at == place {
                return Some((*part, self.bytes.get_mut(span.clone())?));
            }
        }
    }
}

/// Whether a string is the protocol's own, or an image.
fn is_envelope(key: &str, leaf: Leaf<'_>) -> bool {
    let is_binary = |text: &str| text.len() > 1024 && memchr(b' ', text.as_bytes()).is_none();
    match key {
        "type" => matches!(&*leaf.text(), "text" | "image" | "audio" | "resource"),
        "data" | "blob" => is_binary(&leaf.text()),
        _ => false,
    }
}
