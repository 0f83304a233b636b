//! Finds the formats that only a whole word's shape gives away.
//!
//! A shape is literal text and runs such as `{x32}` or `{a24,30}`: a letter for the alphabet, and
//! the least and the greatest length. A run takes all that it can.

use std::sync::LazyLock;

use super::formats::{Alphabet, FORMATS};
use super::randomness::{is_example, is_phrase, is_sequence, is_stand_in, is_wordy};
use crate::detect::values::{Certainty, Finding, Kind};
use crate::simd::{byte, run_end};

/// No shape is shorter.
const MIN_BYTES: usize = 20;

enum Part {
    Literal(&'static [u8]),
    Run(fn(u8) -> bool, usize, usize),
}

struct Shape {
    kind: &'static Kind,
    parts: Vec<Part>,
    /// Where its first literal is, and that literal's first byte. Nearly every word fails there.
    landmark: Option<(usize, u8)>,
}

static SHAPES: LazyLock<Vec<Shape>> = LazyLock::new(|| {
    let all = FORMATS.iter().flat_map(|format| {
        (format.shapes.iter()).filter_map(|shape| Shape::parse(&format.kind, shape))
    });
    all.collect()
});

/// The credential that is the word at `start`.
pub fn at(text: &[u8], start: usize) -> Option<Finding<'static>> {
    let rest = text.get(start..).filter(|rest| rest.len() >= MIN_BYTES)?;
    let could_fit = |shape: &&Shape| {
        shape
            .landmark
            .is_none_or(|(at, wanted)| byte(rest, at) == wanted)
    };
    SHAPES.iter().filter(could_fit).find_map(|shape| {
        let word = rest.get(..shape.length(rest)?)?;
        // Binary data has rows of zeros, and a line of its base64 can start like a token.
        let is_data =
            word.starts_with(b"EAA") && word.get(4..)?.windows(4).any(|window| window == b"AAAA");
        let is_name = is_phrase(word) || word.starts_with(b"s.") && is_wordy(word);
        (!is_data && !is_name && !is_stand_in(word)).then(|| Finding {
            certainty: Certainty::of(true, is_example(word) || is_sequence(word)),
            ..Finding::real(shape.kind, start..start + word.len())
        })
    })
}

impl Shape {
    fn parse(kind: &'static Kind, shape: &'static str) -> Option<Self> {
        let mut parts = Vec::new();
        let mut landmark = None;
        let mut offset = Some(0);
        for (index, piece) in shape.split(['{', '}']).enumerate() {
            if index % 2 == 1 {
                let (letter, lengths) = piece.split_at_checked(1)?;
                let (min, max) = lengths.split_once(',').unwrap_or((lengths, lengths));
                let min = min.parse().ok()?;
                let max = max.parse().ok()?;
                offset = offset.filter(|_| min == max).map(|offset| offset + min);
                parts.push(Part::Run(alphabet(letter)?, min, max));
            } else if let Some(first) = piece.bytes().next() {
                landmark = landmark.or(offset.take().map(|at| (at, first)));
                parts.push(Part::Literal(piece.as_bytes()));
            }
        }
        Some(Self {
            kind,
            parts,
            landmark,
        })
    }

    /// The length of the word at the start of a text, if it has this shape.
    fn length(&self, text: &[u8]) -> Option<usize> {
        let end = self.parts.iter().try_fold(0, |at, part| match *part {
            Part::Literal(literal) => text
                .get(at..)?
                .starts_with(literal)
                .then_some(at + literal.len()),
            Part::Run(has, min, max) => {
                Some(run_end(text, at, max, has)).filter(|end| end - at >= min)
            }
        })?;
        let goes_on = match text.get(end..)? {
            [b'.', next, ..] => next.is_ascii_alphanumeric(),
            [next, ..] => next.is_ascii_alphanumeric() || b"-_+(".contains(next),
            [] => false,
        };
        (!goes_on).then_some(end)
    }
}

fn alphabet(letter: &str) -> Option<fn(u8) -> bool> {
    Some(match letter {
        "d" => |byte| byte.is_ascii_digit(),
        "x" => |byte| Alphabet::Hex.has(byte),
        "U" => |byte| Alphabet::Capitals.has(byte),
        "a" => |byte| Alphabet::Alphanumeric.has(byte),
        "u" => |byte| Alphabet::UrlSafe.has(byte),
        "b" => |byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte),
        // What a URL leaves unescaped.
        "t" => |byte| Alphabet::UrlSafe.has(byte) || b".~".contains(&byte),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shape_is_well_formed() {
        let written: usize = FORMATS.iter().map(|format| format.shapes.len()).sum();
        assert_eq!(SHAPES.len(), written);
    }
}
