//! What a survey looks for.

use std::array;

use fearless_simd::Simd;

use crate::simd::{Block, Shapes, all, any, bits, firsts};

/// All the shapes below, in one pass. Its classes and shapes are theirs, one group after the other,
/// except that [`Seeds`] takes two classes from [`Outlines`].
pub struct Everything;

/// Where each group starts among the shapes.
impl Everything {
    pub const OUTLINES: usize = 0;
    pub const CHANGES: usize = Self::OUTLINES + 6;
    pub const SEEDS: usize = Self::CHANGES + 1;
    pub const NEEDLES: usize = Self::SEEDS + 3;
}

const SHAPES: usize = Everything::NEEDLES + 3;

/// Where each group after the first starts among the classes.
const CHANGE_CLASSES: usize = 12;
const SEED_CLASSES: usize = CHANGE_CLASSES + 4;
const NEEDLE_CLASSES: usize = SEED_CLASSES + 3;
const CLASSES: usize = NEEDLE_CLASSES + 6;

impl Shapes<CLASSES, SHAPES> for Everything {
    #[inline(always)]
    fn classes<S: Simd>(block: Block<S>) -> [u64; CLASSES] {
        let [_symbols, _digits, of_seeds @ ..] = Seeds::classes(block);
        joined([
            &Outlines::classes(block),
            &Changes::classes(block),
            &of_seeds,
            &Needles::classes(block),
        ])
    }

    #[inline(always)]
    fn of(classes: [u64; CLASSES]) -> [u64; SHAPES] {
        let [digits, _, _, _, symbols] = part(classes, 0);
        let [first, not_second, first_in_hex] = part(classes, SEED_CLASSES);
        joined([
            &Outlines::of(part(classes, 0)),
            &Changes::of(part(classes, CHANGE_CLASSES)),
            &Seeds::of([symbols, digits, first, not_second, first_in_hex]),
            &Needles::of(part(classes, NEEDLE_CLASSES)),
        ])
    }
}

/// The `M` masks from `first` on.
#[inline(always)]
pub fn part<const N: usize, const M: usize>(masks: [u64; N], first: usize) -> [u64; M] {
    array::from_fn(|index| masks.get(first + index).copied().unwrap_or(0))
}

#[inline(always)]
fn joined<const N: usize>(parts: [&[u64]; 4]) -> [u64; N] {
    let mut masks = [0; N];
    let mut start = 0;
    for part in parts {
        if let Some(place) = masks.get_mut(start..start + part.len()) {
            place.copy_from_slice(part);
        }
        start += part.len();
    }
    debug_assert_eq!(start, N);
    masks
}

/// The places that have the outline of a value.
pub struct Outlines;

impl Shapes<12, 6> for Outlines {
    #[inline(always)]
    fn classes<S: Simd>(block: Block<S>) -> [u64; 12] {
        let spaced = block.is(b' ') | block.is(b'-') | block.digits();
        [
            bits(block.digits()),
            bits(block.letters()),
            bits(block.within(b'A', b'Z')),
            bits(block.is(b'-')),
            bits(block.symbols()),
            bits(spaced),
            bits(spaced | block.within(b'(', b')') | block.is(b'.')),
            bits(block.lowered().is(b's')),
            bits(block.lowered().is(b'w')),
            bits(block.is(b'@')),
            bits(block.within(b'#', b'~') & !block.is(b'\'') | block.is(b'!')),
            bits(block.is(b'`') | block.is(b'\\')),
        ]
    }

    #[inline(always)]
    fn of(classes: [u64; 12]) -> [u64; 6] {
        let [
            digit,
            letter,
            capital,
            dash,
            symbol,
            spaced,
            in_number,
            s,
            w,
            sign,
            unquoted,
            backtick_or_backslash,
        ] = classes;
        // A name in code has no digit, and no two capitals together except as short words.
        let unlike_name = digit | capital & capital >> 1 & all::<8>(letter);
        // Nor has a token now and then, but it has a prefix: `glpat-`, `hf_`, `hvs.`.
        let letters = all::<8>(letter) & all::<8>(letter) >> 6;
        let is_prefixed = any::<16>(dash) & any::<16>(capital) | !letter & letters >> 1;
        let is_dotted = s & (in_number & !spaced) >> 1 & letters >> 2;
        let long = all::<16>(symbol) & (any::<16>(unlike_name) | is_prefixed) | is_dotted;
        // A password can be short and hold punctuation, but it changes case as no word does.
        let small = letter & !capital;
        let scramble = digit & (unquoted & !symbol | letter) >> 1
            | capital & capital >> 1 & small >> 2
            | small & capital >> 1 & !(small >> 2);
        let scrambled = all::<8>(unquoted) & any::<8>(scramble);
        // The search for a token stops at a backtick or a backslash, so it starts again after one.
        let token = firsts(long) | firsts(scrambled) | scrambled & backtick_or_backslash << 1;

        let body = all::<8>(spaced | letter);
        let iban = all::<2>(letter) & all::<2>(digit) >> 2 & body >> 4;

        let printed = all::<4>(in_number);
        let is_dense = (any::<2>(digit >> 2) | digit >> 4) & any::<4>(digit >> 6);
        let digits = firsts(digit) & printed & printed >> 3 & is_dense;

        let armour = all::<4>(dash) & (spaced & !digit) >> 4 & capital >> 5;
        let password = all::<2>(s) & w >> 2;
        let at_sign = sign & symbol >> 1;
        [token, iban, digits, armour, password, at_sign]
    }
}

/// The bytes that could start a character which stands for another. Of a row outside ASCII, which
/// is read to its end, only the first counts.
pub struct Changes;

impl Shapes<4, 1> for Changes {
    #[inline(always)]
    fn classes<S: Simd>(block: Block<S>) -> [u64; 4] {
        let space = block.within(b'\t', b'\n') | block.is(b'\r');
        let control = block.within(0, 0x1f) & !space | block.is(0x7f);
        [
            bits(control | block.is(b'%') | block.is(b'\\')),
            bits(block.outside_ascii()),
            bits(block.is(b'&')),
            bits(block.is(b'#')),
        ]
    }

    #[inline(always)]
    fn of([odd, outside_ascii, ampersand, hash]: [u64; 4]) -> [u64; 1] {
        [odd | firsts(outside_ascii) | ampersand & hash >> 1]
    }
}

/// The heads of long runs with a digit, which text outside ASCII makes, and for each alphabet
/// the places that have the shape of encoded ASCII.
pub struct Seeds;

impl Shapes<5, 3> for Seeds {
    #[inline(always)]
    fn classes<S: Simd>(block: Block<S>) -> [u64; 5] {
        // A clear top bit in each byte leaves the first two symbols of a group only some values.
        let early = block.within(b'a', b'f');
        let first = early | block.within(b'I', b'Z');
        let not_second = early | block.within(b'I', b'P') | block.within(b'o', b'v');
        [
            bits(block.symbols()),
            bits(block.digits()),
            bits(first),
            bits(not_second),
            bits(block.within(b'2', b'7')),
        ]
    }

    #[inline(always)]
    fn of([symbols, digits, first, not_second, first_in_hex]: [u64; 5]) -> [u64; 3] {
        let long = all::<16>(symbols);
        let heads = firsts(symbols) & long & any::<16>(digits);
        let group = all::<4>(symbols) & first & !(not_second >> 1);
        let hex = long & every_second(first_in_hex);
        [heads, group & group >> 4 & group >> 8, hex]
    }
}

/// The positions from which every second one of sixteen bits is set.
#[inline(always)]
fn every_second(mask: u64) -> u64 {
    [2, 4, 8].iter().fold(mask, |mask, by| mask & mask >> by)
}

/// Each [`Needle`](super::Needle), in their order.
struct Needles;

impl Shapes<6, 3> for Needles {
    #[inline(always)]
    fn classes<S: Simd>(block: Block<S>) -> [u64; 6] {
        [
            bits(block.is(b'[')),
            bits(block.within(b'A', b'Z')),
            bits(block.is(b'"')),
            bits(block.is(b',')),
            bits(block.is(b'!')),
            bits(block.is(0xf3)),
        ]
    }

    #[inline(always)]
    fn of([bracket, capital, quote, comma, bang, tag]: [u64; 6]) -> [u64; 3] {
        [
            bracket & all::<8>(capital) >> 1,
            quote & comma >> 1,
            bang & bracket >> 1 | tag,
        ]
    }
}
