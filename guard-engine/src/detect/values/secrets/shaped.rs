//! Finds the formats that only a whole word's shape gives away.
//!
//! A shape is literal text and runs such as `{x32}` or `{a24,30}`: a letter for the alphabet, and
//! the least and the greatest length. A run takes all that it can.

use std::ops::Range;
use std::sync::LazyLock;

use super::formats::{Alphabet, FORMATS};
use super::randomness::{is_example, is_phrase, is_sequence, is_stand_in, is_wordy};
use crate::detect::values::{Certainty, Finding, Kind};
use crate::simd::{ByteSet, ones, run_end};

/// No shape is shorter.
const MIN_BYTES: usize = 20;

enum Part {
    Literal(&'static [u8]),
    Run(Box<ByteSet>, usize, usize),
}

struct Shape {
    kind: &'static Kind,
    parts: Vec<Part>,
}

struct Shapes {
    all: Vec<Shape>,
    /// For each place in a word and each ASCII byte, a bit for each shape that could have it there.
    admitting: Box<[[u64; 128]; MIN_BYTES]>,
}

static SHAPES: LazyLock<Shapes> = LazyLock::new(|| {
    let all = Vec::from_iter(FORMATS.iter().flat_map(|format| {
        (format.shapes.iter()).filter_map(|shape| Shape::parse(&format.kind, shape))
    }));
    let mut admitting = Box::new([[0; 128]; MIN_BYTES]);
    for (index, shape) in all.iter().enumerate() {
        shape.each_admitted(|places, byte| {
            let rows = admitting.iter_mut().take(places.end).skip(places.start);
            (rows.filter_map(|row| row.get_mut(usize::from(byte))))
                .for_each(|it| *it |= 1 << index);
        });
    }
    Shapes { all, admitting }
});

/// The credential that is the word at `start`.
#[inline]
pub fn at(text: &[u8], start: usize) -> Option<Finding<'static>> {
    let Shapes { all, admitting } = &*SHAPES;
    let head = text.get(start..)?.first_chunk::<MIN_BYTES>()?;
    let admitted = |(row, byte): (&[u64; 128], &u8)| row.get(usize::from(byte & 127)).copied();
    let rows = admitting.iter().zip(head).filter_map(admitted);
    ones(rows.fold(u64::MAX, |possible, admitted| possible & admitted))
        .find_map(|index| all.get(index)?.at(text, start))
}

impl Shape {
    fn parse(kind: &'static Kind, shape: &'static str) -> Option<Self> {
        let mut parts = Vec::new();
        for (index, piece) in shape.split(['{', '}']).enumerate() {
            if index % 2 == 1 {
                let (letter, lengths) = piece.split_at_checked(1)?;
                let (min, max) = lengths.split_once(',').unwrap_or((lengths, lengths));
                parts.push(Part::Run(
                    Box::new(ByteSet::of(alphabet(letter)?)),
                    min.parse().ok()?,
                    max.parse().ok()?,
                ));
            } else if !piece.is_empty() {
                parts.push(Part::Literal(piece.as_bytes()));
            }
        }
        Some(Self { kind, parts })
    }

    /// Shows each byte of each part, with the places in a word where it could be.
    fn each_admitted(&self, mut show: impl FnMut(Range<usize>, u8)) {
        let (mut earliest, mut latest) = (0, 0);
        for part in &self.parts {
            match *part {
                Part::Literal(literal) => {
                    for &byte in literal {
                        show(earliest..latest + 1, byte);
                        (earliest, latest) = (earliest + 1, latest + 1);
                    }
                }
                Part::Run(ref set, min, max) => {
                    let bytes = (0..128).filter(|&byte| set.has(byte));
                    bytes.for_each(|byte| show(earliest..latest + max, byte));
                    (earliest, latest) = (earliest + min, latest + max);
                }
            }
        }
    }

    #[inline(never)]
    fn at(&self, text: &[u8], start: usize) -> Option<Finding<'static>> {
        let rest = text.get(start..)?;
        let word = rest.get(..self.length(rest)?)?;
        // Binary data has rows of zeros, and a line of its base64 can start like a token.
        let is_data =
            word.starts_with(b"EAA") && word.get(4..)?.windows(4).any(|window| window == b"AAAA");
        let is_name = is_phrase(word) || word.starts_with(b"s.") && is_wordy(word);
        (!is_data && !is_name && !is_stand_in(word)).then(|| Finding {
            certainty: Certainty::of(true, is_example(word) || is_sequence(word)),
            ..Finding::real(self.kind, start..start + word.len())
        })
    }

    /// The length of the word at the start of a text, if it has this shape.
    fn length(&self, text: &[u8]) -> Option<usize> {
        let end = self.parts.iter().try_fold(0, |at, part| match *part {
            Part::Literal(literal) => text
                .get(at..)?
                .starts_with(literal)
                .then_some(at + literal.len()),
            Part::Run(ref set, min, max) => {
                Some(run_end(text, at, max, |byte| set.has(byte))).filter(|end| end - at >= min)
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
        assert_eq!(SHAPES.all.len(), written);
        assert!(written <= u64::BITS as usize);
    }

    #[test]
    fn the_table_rules_out_no_word_that_has_a_shape() {
        let mut random = (1..).map(|count: u32| crate::snapshot::digest(&count.to_le_bytes()));
        let mut below = |bound: usize| random.next().unwrap() as usize % bound;
        let mut found = 0;
        for shape in SHAPES.all.iter().cycle().take(20 * SHAPES.all.len()) {
            let mut word = Vec::new();
            for part in &shape.parts {
                match *part {
                    Part::Literal(literal) => word.extend(literal),
                    Part::Run(ref set, min, max) => {
                        let alphabet = Vec::from_iter((0..128).filter(|&byte| set.has(byte)));
                        let length = min + below(max - min + 1);
                        word.extend((0..length).map(|_| alphabet[below(alphabet.len())]));
                    }
                }
            }
            let expected = SHAPES.all.iter().find_map(|shape| shape.at(&word, 0));
            found += usize::from(expected.is_some());
            assert_eq!(format!("{:?}", at(&word, 0)), format!("{expected:?}"));
        }
        assert!(found > 15 * SHAPES.all.len());
    }
}
