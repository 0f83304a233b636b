//! The words for which a definition was found poisoned.

use super::excerpt::masked_part;
use super::mask::Masker;
use crate::json::Value;
use crate::model::{RawSign, SignEvidence};
use crate::rules::definition_strings;

const MAX_BYTES: usize = 200;

/// A sign has no words if they could not be made safe.
pub fn of(definition: Value<'_>, signs: &[RawSign], masker: &Masker<'_>) -> Vec<SignEvidence> {
    let unworded = |sign: &RawSign| SignEvidence {
        sign: sign.name.into(),
        words: Vec::new(),
    };
    let mut shown: Vec<_> = signs.iter().map(unworded).collect();
    if signs.is_empty() || !masker.is_complete {
        return shown;
    }
    let mut string = 0;
    definition_strings(definition, &mut |text, _| {
        let pairs = signs.iter().zip(&mut shown);
        for (sign, shown) in pairs.filter(|(sign, _)| sign.string == string) {
            let words = sign.spans.iter().filter_map(|span| {
                let part = span.start..span.end.min(span.start + MAX_BYTES);
                Some(masked_part(text, part, None, masker)?.trim().to_owned())
            });
            shown.words = words.collect();
            shown.words.dedup();
        }
        string += 1;
    });
    shown
}
