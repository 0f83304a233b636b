//! Reads the stretches of a text that could hold a credential, each once. A stretch is a run of
//! [`UNQUOTED`] bytes.

use std::collections::VecDeque;
use std::ops::Range;

use fearless_simd::Simd;

use super::extent::UNQUOTED;
use super::named::{self, MIN_PASSWORD_BYTES, MIN_TOKEN_BYTES};
use super::{extent, prefixed, private_key, public, shaped};
use crate::detect::values::{Certainty, Finding, Labels};
use crate::layout::{Layout, past_escape};
use crate::shortcuts;
use crate::simd::{Block, Cursor, Shapes, all, bits, byte, is_any, run_end, run_start};

/// How far after a key id an AWS secret needs no name.
const AWS_PAIR_BYTES: usize = 64;

/// The two shapes by which a stretch is read.
struct Stops;

/// The byte before each place in a stretch that needs a look: its end, a long word, or a value.
const BEFORE_STOP: usize = 0;
/// Each byte that no token is made of.
const OUTSIDE_WORD: usize = 1;

impl Shapes<5, 2> for Stops {
    #[inline(always)]
    fn classes<S: Simd>(block: Block<S>) -> [u64; 5] {
        let excluded = block.is(b'"') | block.is(b'\'') | block.is(b'`') | block.is(b'\\');
        let list = block.is(b',') | block.is(b';') | block.is(b'|');
        [
            bits(block.within(b'!', b'~') & !excluded),
            bits(block.symbols() | block.is(b'.') | block.is(b'~')),
            bits(block.is(b':') | block.within(b'=', b'>')),
            bits(list | block.is(b'(') | block.is(b'[')),
            bits(block.is(b')') | block.is(b']') | block.is(b':')),
        ]
    }

    #[inline(always)]
    fn of([stretch, word, operator, before_item, after_item]: [u64; 5]) -> [u64; 2] {
        let long_item = all::<8>(stretch & !before_item & !after_item);
        let stop = (!stretch | all::<16>(word)) >> 1 | operator | before_item & long_item >> 1;
        [stop, !word]
    }
}

type Report<'r> = &'r mut dyn FnMut(Finding<'static>);

/// The search for credentials in one text, from its start to its end.
pub struct Tokens<'a> {
    layout: &'a Layout<'a>,
    text: &'a [u8],
    labels: Labels<'a>,
    stops: Cursor<'a, Stops, 5, 2>,
    read: usize,
    has_tried_whole: bool,
    /// What was found ahead of the scan, in order.
    ahead: VecDeque<Range<usize>>,
    /// Where the last AWS key id ended. Its secret often comes next, with no name.
    aws_key_end: Option<usize>,
}

impl<'a> Tokens<'a> {
    pub fn new(layout: &'a Layout<'a>, labels: Labels<'a>) -> Self {
        let text = layout.site(0..0).text();
        Self {
            layout,
            text,
            labels,
            stops: Cursor::new(text),
            read: 0,
            has_tried_whole: false,
            ahead: VecDeque::new(),
            aws_key_end: None,
        }
    }

    /// Whether a credential has been found that has a byte at `at`, which never goes back.
    #[inline]
    pub fn covers(&mut self, at: usize) -> bool {
        while self.ahead.pop_front_if(|span| span.end <= at).is_some() {}
        self.ahead.front().is_some_and(|span| span.start <= at)
    }

    /// Leaves out what another detector has found.
    pub fn skip_to(&mut self, end: usize) {
        self.read = self.read.max(end);
    }

    /// Reports the text as a whole, if its field is for a credential.
    pub fn whole(&mut self, report: Report<'_>) {
        if !std::mem::replace(&mut self.has_tried_whole, true) {
            let site = self.layout.site(0..self.text.trim_ascii_end().len());
            let finding = named::whole(site, self.labels);
            if let Some(finding) = finding.filter(|finding| !self.has_format(finding.span.clone()))
            {
                self.accept(finding, report);
            }
        }
    }

    /// Reports the value that is assigned to the `password` whose `ssw` is at `at`. People choose
    /// passwords that nothing else would draw the scan to.
    pub fn after_password(&mut self, at: usize, report: Report<'_>) {
        let name_end = run_end(self.text, at, 8, |byte| byte.is_ascii_alphabetic());
        let value = run_end(self.text, name_end, 48, |byte| {
            is_any(byte, b" \t\"'\\]=:>")
        });
        if value > name_end {
            self.at(value, report);
        }
    }

    /// Reports the credentials in the stretch that has a byte at `inside`.
    pub fn at(&mut self, inside: usize, report: Report<'_>) {
        self.whole(report);
        if inside < self.read {
            return;
        }
        let text = self.text;
        let start = run_start(text, inside, inside - self.read, |byte| UNQUOTED.has(byte));
        let mut at = past_escape(text, start);
        if let Some(end) = end_of_number(text, at) {
            self.read = end;
            return;
        }
        let first = at;
        while UNQUOTED.has(byte(text, at)) {
            let word = at..self.stops.next(OUTSIDE_WORD, at).unwrap_or(text.len());
            // What follows a URL's scheme is no value, though a token may be a part of it.
            let is_location = starts_with_host(text, at);
            if !is_location && (at == first || is_any(byte(text, at - 1), b"=:>,;|([")) {
                self.value(at, word.end, report);
            }
            if word.len() >= MIN_TOKEN_BYTES && self.read <= at {
                self.formats(word.clone(), report);
                if !is_location && self.read <= at {
                    self.copy(word.clone(), report);
                }
            }
            at = self.next_stop(self.read.max(word.end).max(at + 1));
        }
        self.read = self.read.max(at);
    }

    /// `from` is not 0.
    #[inline]
    fn next_stop(&mut self, from: usize) -> usize {
        if !UNQUOTED.has(byte(self.text, from)) {
            return from;
        }
        let before = self.stops.next(BEFORE_STOP, from - 1);
        before.map_or(self.text.len(), |before| before + 1)
    }

    /// Reports the value that starts here, if its shape or its surroundings give it away.
    fn value(&mut self, start: usize, word_end: usize, report: Report<'_>) {
        let text = self.text;
        let is_in_value = |byte: u8| byte.is_ascii_graphic() && byte != b'"';
        if run_end(text, start, MIN_PASSWORD_BYTES, is_in_value) < start + MIN_PASSWORD_BYTES
            || [start.wrapping_sub(1), start].map(|at| byte(text, at)) == *b"::"
        {
            return;
        }
        let named = |start| named::at(self.layout.site(start..start), self.labels);
        // `-p` takes its value with no space, and `:-` is an operator.
        let attached = || match text.get(start.wrapping_sub(1)..) {
            Some([b' ', b'-', b'p', ..]) => named(start + 2),
            Some([b':', b'-', ..]) if text.get(..start).is_some_and(extent::is_in_braces) => {
                named(start + 1)
            }
            _ => None,
        };
        let finding =
            (private_key::bare(text, start..run_end(text, word_end, 2, |byte| byte == b'=')))
                .or_else(|| shaped::at(text, start))
                .or_else(|| {
                    attached()
                        .or_else(|| named(start))
                        .filter(|finding| !self.has_format(finding.span.clone()))
                });
        if let Some(finding) = finding {
            self.accept(finding, report);
        }
    }

    /// Reports the credentials in a word that have a prefix.
    fn formats(&mut self, word: Range<usize>, report: Report<'_>) {
        prefixed::find(self.text, word, &mut |mut finding| {
            if public::is_shareable(
                &finding,
                self.layout.site(finding.span.clone()),
                self.labels,
            ) {
                finding.certainty = Certainty::Exempt;
            }
            self.accept(finding, report);
        });
    }

    /// Reports a word that nothing names: as a key id's secret, or as a possible copy.
    fn copy(&mut self, word: Range<usize>, report: Report<'_>) {
        let text = self.text;
        let end = run_start(text, word.end, word.len(), |byte| byte == b'.');
        let span = word.start..run_end(text, end, 2, |byte| byte == b'=');
        let follows_key_id =
            (self.aws_key_end).is_some_and(|end| span.start <= end + AWS_PAIR_BYTES);
        match follows_key_id
            .then(|| named::aws_secret(text, span.clone()))
            .flatten()
        {
            Some(secret) => self.accept(secret, report),
            None => named::copy(text, span).into_iter().for_each(report),
        }
    }

    /// Whether a known format is in a span. That says more than the span's name does.
    fn has_format(&self, span: Range<usize>) -> bool {
        let mut is_found = shaped::at(self.text, span.start).is_some();
        prefixed::find(self.text, span, &mut |_| is_found = true);
        is_found
    }

    fn accept(&mut self, finding: Finding<'static>, report: Report<'_>) {
        self.read = self.read.max(finding.span.end);
        if finding.kind.name == "aws_key" && finding.certainty != Certainty::Exempt {
            self.aws_key_end = Some(finding.span.end);
        }
        self.ahead.push_back(finding.span.clone());
        report(finding);
    }
}

/// The end of the stretch that starts here, if it is short and has no letter, as in `(#1604)`. Such
/// a one holds no credential, unless a quote lets its value go on.
#[inline]
fn end_of_number(text: &[u8], start: usize) -> Option<usize> {
    let is_inside = |byte: u8| UNQUOTED.has(byte) & !byte.is_ascii_alphabetic();
    let end = run_end(text, start, MIN_TOKEN_BYTES - 1, is_inside);
    let is_quoted = extent::is_quote(byte(text, start.wrapping_sub(1)));
    (!UNQUOTED.has(byte(text, end)) && !is_quoted && shortcuts::are_taken()).then_some(end)
}

/// Whether `//`, after a colon, starts a name with a dot here.
#[inline]
fn starts_with_host(text: &[u8], at: usize) -> bool {
    const MAX_LABEL_BYTES: usize = 63;
    let in_label = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    matches!(text.get(at.wrapping_sub(1)..), Some([b':', b'/', b'/', ..])) && {
        let dot = run_end(text, at + 2, MAX_LABEL_BYTES, in_label);
        byte(text, dot) == b'.' && in_label(byte(text, dot + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::ByteSet;
    use crate::testing::for_texts_of;

    #[test]
    fn the_next_stop_is_that_of_a_plain_search() {
        let pieces = [
            "a", "0x1b", "w8Kq2mZx", "-._~", ",", ";|", "(", "[", ")]", ":", "=", ">", "#é", "\\",
            "\" ",
        ];
        for_texts_of(&pieces, 60, |text| {
            let text = text.as_bytes();
            let run = |at, limit, has: &dyn Fn(u8) -> bool| run_end(text, at, limit, has) - at;
            let word = ByteSet::alphanumeric_and(b"+/-_.~");
            let in_item = |byte| UNQUOTED.has(byte) && !is_any(byte, b",;|([)]:");
            let is_stop = |&at: &usize| {
                !UNQUOTED.has(byte(text, at))
                    || run(at, 16, &|byte| word.has(byte)) == MIN_TOKEN_BYTES
                    || is_any(text[at - 1], b"=:>")
                    || is_any(text[at - 1], b",;|([") && run(at, 8, &in_item) == MIN_PASSWORD_BYTES
            };
            let layout = Layout::new(text);
            let mut tokens = Tokens::new(&layout, Labels::default());
            for from in 1..text.len() {
                assert_eq!(Some(tokens.next_stop(from)), (from..).find(is_stop));
            }
        });
    }
}
