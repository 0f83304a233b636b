//! The other ways that a text can be read, each mapped back to where it came from.
//!
//! Two decoders take turns. `characters` undoes whatever stands for one character: escapes,
//! percent-encoding, look-alikes. `runs` undoes base64 and hex. Each shows only a window round
//! what it changed, so a clean text costs only its survey.

mod characters;
pub mod lowered;
mod runs;
pub mod spelling;
mod unicode;
mod window;
pub mod words;

use std::ops::Range;

use unicode::Tags;
pub use unicode::{fold, is_invisible};
use window::{Map, Window};

use crate::survey::Survey;

/// How many layers of encoding are removed.
const MAX_DEPTH: usize = 4;

/// A text, or a decoded part of it.
pub struct Reading<'a> {
    pub text: &'a str,
    pub(crate) survey: &'a Survey<'a>,
    origin: Option<Origin<'a>>,
}

/// The reading that another was decoded from.
struct Origin<'a> {
    parent: &'a Reading<'a>,
    map: &'a Map,
    depth: usize,
}

impl Reading<'_> {
    /// Whether this is the given text itself.
    pub fn is_original(&self) -> bool {
        self.origin.is_none()
    }

    /// The span of the given text that a span of this reading came from.
    pub fn source(&self, span: Range<usize>) -> Range<usize> {
        match &self.origin {
            Some(origin) => origin.parent.source(origin.map.source(span)),
            None => span,
        }
    }

    /// Whether a span holds or touches anything that no earlier reading showed. The rest of a
    /// window is there as context, and may start or end in the middle of a word.
    pub fn is_new(&self, span: Range<usize>) -> bool {
        (self.origin.as_ref()).is_none_or(|origin| origin.map.is_decoded(span))
    }
}

/// Shows `visit` the text itself, and then every part of it that decodes to something else.
///
/// Readings can overlap, and come in no order. Their total length is linear in the text's.
#[inline]
pub fn readings(text: &str, mut visit: impl FnMut(&Reading<'_>)) {
    let original = Reading {
        text,
        survey: &Survey::of(text),
        origin: None,
    };
    visit(&original);
    if original.survey.may_be_encoded() {
        descend(&original, &mut visit);
    }
}

fn descend(parent: &Reading<'_>, visit: &mut dyn FnMut(&Reading<'_>)) {
    let depth = parent.origin.as_ref().map_or(0, |origin| origin.depth) + 1;
    let mut show = |text: &str, map: &Map| {
        let reading = Reading {
            text,
            survey: &Survey::of(text),
            origin: Some(Origin { parent, map, depth }),
        };
        visit(&reading);
        if depth < MAX_DEPTH && reading.survey.may_be_encoded() {
            descend(&reading, visit);
        }
    };
    let mut window = Window::new(&mut show);
    // Tag characters can spell a hidden text, or only break up a visible one.
    if characters::decode(parent.survey, Tags::Spelled, &mut window) {
        characters::decode(parent.survey, Tags::Dropped, &mut window);
    }
    runs::decode(parent, &mut window);
}
