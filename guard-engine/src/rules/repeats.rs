//! Spares the detectors the second copy of a result's text. Many servers send it both as a content
//! block and as `structuredContent`.

use super::values::labels;
use crate::mcp::{Region, Segment, Text, Token};
use crate::shortcuts;

/// A shorter text is read again at about the cost of comparing it.
const MIN_BYTES: usize = 128;

/// The last text of a message in which nothing was found.
pub struct Repeats<'a> {
    line: &'a [u8],
    /// Its offset in the line, and how it is written there.
    clean: Option<(usize, &'a [u8])>,
}

impl<'a> Repeats<'a> {
    pub fn new(line: &'a [u8]) -> Self {
        Self { line, clean: None }
    }

    /// The offset of an earlier copy of this text, if reading it would find nothing again.
    #[inline]
    pub fn clean_copy(&self, text: &Text<'_>) -> Option<usize> {
        let (offset, written) = self.clean?;
        (self.comparable(text)? == written).then_some(offset)
    }

    /// Takes the outcome of reading a text.
    #[inline]
    pub fn note(&mut self, text: &Text<'_>, has_finding: bool) {
        if has_finding {
            // The clean text may hold the value that was found, with no name to give it away.
            self.clean = None;
        } else if let Some(written) = self.comparable(text) {
            self.clean = Some((text.offset(), written));
        }
    }

    /// A key such as `phone` changes what is found under it, so only these places are alike.
    #[inline]
    fn comparable(&self, text: &Text<'_>) -> Option<&'a [u8]> {
        let Token::String(string) = &text.token else {
            return None;
        };
        let is_comparable = shortcuts::are_taken()
            && text.decoded.len() >= MIN_BYTES
            && matches!(text.region, Region::Text | Region::Structured)
            && matches!(
                text.path.upwards().next(),
                Some(Segment::Key("text" | "content" | "result"))
            )
            && matches!(labels(text).outer_key, "" | "content");
        self.line.get(string.span()).filter(|_| is_comparable)
    }
}
