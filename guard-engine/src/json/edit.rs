//! Span edits on the original bytes.

use std::ops::Range;

/// Copies part of a line while replacing spans of it.
///
/// Edits are applied as they arrive, so a million of them cost no more memory than the result.
/// With no edit nothing is copied.
pub struct Rewriter<'a> {
    line: &'a [u8],
    /// What is still to be copied.
    rest: Range<usize>,
    output: Option<Vec<u8>>,
}

impl<'a> Rewriter<'a> {
    pub fn new(line: &'a [u8], part: Range<usize>) -> Self {
        Self {
            line,
            rest: part,
            output: None,
        }
    }

    /// Replaces a span that lies after every earlier one.
    pub fn replace(&mut self, span: Range<usize>, with: &str) {
        let capacity = self.rest.len() + with.len() + 1;
        let output = self
            .output
            .get_or_insert_with(|| Vec::with_capacity(capacity));
        output.extend_from_slice(
            self.line
                .get(self.rest.start..span.start)
                .unwrap_or_default(),
        );
        output.extend_from_slice(with.as_bytes());
        self.rest.start = self.rest.start.max(span.end);
    }

    /// The edited bytes, if there was an edit.
    pub fn finish(self) -> Option<Vec<u8>> {
        let mut output = self.output?;
        output.extend_from_slice(self.line.get(self.rest).unwrap_or_default());
        Some(output)
    }
}
