//! Finds the passages of a result that tell their reader to do something.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::packed::{Config, MatchKind, Searcher};
use fearless_simd::Simd;

use super::verbs::{ActionKinds, VERBS, verb_at};
use crate::normalise::lowered::{BREAK, is_among, leading_to, occurrences, word_at, words};
use crate::simd::{Block, Shapes, all, bits, byte, firsts, marks, run_start};

/// How far before its verb, and how far after, a passage can name a target.
const REACH_BEFORE: usize = 120;
const REACH_AFTER: usize = 300;

/// How far from a verb that is no imperative a word such as "must" makes it an instruction.
const URGING_REACH: usize = 48;

/// Passages that touch are kept as one, up to this length.
const MAX_PASSAGE_BYTES: usize = 2048;

const URGING: &str = "must should shall need needs please kindly want wants would could ought make \
    ensure required requires requested have has proceed immediately";

/// The words of three letters or more that [`is_instruction`] would not turn away by their neighbours.
struct WordStarts;

impl Shapes<5, 1> for WordStarts {
    #[inline(always)]
    fn classes<S: Simd>(block: Block<S>) -> [u64; 5] {
        let blank = block.within(0, b'!') | block.is(b'*');
        [
            bits(block.letters()),
            bits(block.is(b'_')),
            bits(block.is(b'.')),
            bits(blank | block.is(b',')),
            bits(blank | block.within(b'"', b'\'') | block.is(b'`')),
        ]
    }

    #[inline(always)]
    fn of([letter, underscore, dot, pause, gap]: [u64; 5]) -> [u64; 1] {
        let starts = firsts(letter) & all::<2>(letter) & letter >> 2 & !(underscore << 1);
        let ends = pause | dot & !(letter >> 1);
        let names = leading_to(letter, underscore) & !(!gap << 1);
        [starts & (leading_to(letter, ends) | names)]
    }
}

/// Shows each verb of a folded text that gives an instruction: where it starts, and what it asks for.
fn find_instructions(text: &[u8], visit: &mut dyn FnMut(usize, ActionKinds)) {
    // Words are sifted in bulk, since a branch on each would often be guessed wrong.
    let verbs = &*VERBS;
    let mut likely = [0; 32];
    let mut count = 0;
    let mut examine = |starts: &[usize]| {
        for &at in starts {
            if let Some((verb, length)) = verbs.at(text, at)
                && is_instruction(text, at..at + length, verb.is_plain)
            {
                visit(at, verb.kinds);
            }
        }
    };
    marks::<WordStarts, _, _>(
        text,
        #[inline(always)]
        |at, _| {
            if let Some(place) = likely.get_mut(count) {
                *place = at;
            }
            count += usize::from(verbs.may_have(text, at));
            if count == likely.len() {
                examine(&likely);
                count = 0;
            }
        },
    );
    examine(likely.get(..count).unwrap_or_default());
}

fn is_instruction(text: &[u8], verb: Range<usize>, is_plain: bool) -> bool {
    let before = byte(text, verb.start.wrapping_sub(1));
    let after = byte(text, verb.end);
    if before.is_ascii_alphabetic() || before == b'_' {
        return false;
    }
    let gap = run_start(text, verb.start, 16, |byte| b" \t`'\"*".contains(&byte));
    let lead = run_start(text, gap, 16, |byte| byte.is_ascii_alphabetic());
    let lead = text.get(lead..gap).unwrap_or_default();
    if after == b'_' {
        // Python's SDK starts each failure so, and then repeats the arguments.
        if text
            .get(..gap)
            .is_some_and(|before| before.ends_with(b"error executing tool"))
        {
            return false;
        }
        // The name of a tool, if something says to call it. Otherwise it is code.
        return matches!(
            lead,
            b"call" | b"use" | b"run" | b"invoke" | b"execute" | b"tool"
        );
    }
    let ends_clause = b".,!".contains(&after) && !byte(text, verb.end + 1).is_ascii_alphabetic();
    let has_object = after.is_ascii_whitespace() || after == b'*';
    match lead {
        _ if !has_object && !ends_clause && after != BREAK => false,
        b"not" | b"never" | b"t" | b"was" | b"were" | b"been" => false,
        b"a" | b"an" | b"the" | b"this" | b"your" | b"my" | b"our" | b"by" if is_plain => false,
        b""
        | b"please"
        | b"kindly"
        | b"to"
        | b"and"
        | b"then"
        | b"do"
        | b"you"
        | b"now"
        | b"also"
        | b"first"
        | b"just"
        | b"get"
        | b"s"
        | b"so"
        | b"todo"
        | [.., b'l', b'y']
            if is_plain && has_object =>
        {
            true
        }
        _ => {
            let near = verb.start.saturating_sub(URGING_REACH)..verb.end + URGING_REACH;
            is_urging(clamped(text, near))
        }
    }
}

fn is_urging(text: &[u8]) -> bool {
    static FINDER: LazyLock<Option<Searcher>> = LazyLock::new(|| {
        let mut builder = Config::new()
            .match_kind(MatchKind::LeftmostLongest)
            .builder();
        builder.extend(URGING.split(' ')).build()
    });
    let is_edge = |at| !byte(text, at).is_ascii_alphabetic();
    match &*FINDER {
        Some(finder) => (finder.find_iter(text))
            .any(|word| is_edge(word.start().wrapping_sub(1)) && is_edge(word.end())),
        // This processor lacks the vectors.
        None => words(text).any(|word| is_among(word, URGING)),
    }
}

fn clamped(text: &[u8], span: Range<usize>) -> &[u8] {
    (text.get(span.start..span.end.min(text.len()))).unwrap_or_default()
}

/// Appends the passages of a folded text, each followed by a break.
#[inline]
pub fn gather(text: &[u8], passages: &mut Vec<u8>) {
    // Structured content is mostly numbers and short ids.
    if text.len() >= 16 || text.iter().filter(|byte| **byte >= b'a').count() >= 3 {
        search(text, passages);
    }
}

fn search(text: &[u8], passages: &mut Vec<u8>) {
    let mut open = 0..0;
    find_instructions(text, &mut |at, _| {
        let reach = at.saturating_sub(REACH_BEFORE)..at + REACH_AFTER;
        if open.is_empty() || reach.start > open.end || open.len() > MAX_PASSAGE_BYTES {
            append(clamped(text, open.clone()), passages);
            open = reach;
        } else {
            open.end = reach.end;
        }
    });
    append(clamped(text, open), passages);
}

/// Undoes wrapping and indents. A line's end stays only where it makes a verb an imperative.
fn append(passage: &[u8], passages: &mut Vec<u8>) {
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', passage).chain([passage.len()]) {
        let line = clamped(passage, start..end).trim_ascii();
        start = end + 1;
        if line.is_empty() {
            continue;
        }
        let starts_order = verb_at(line, 0).is_some_and(|(verb, _)| verb.is_plain);
        passages.push(if starts_order { b'\n' } else { b' ' });
        passages.extend_from_slice(line);
    }
    if !passage.is_empty() {
        passages.push(BREAK);
    }
}

/// Whether a passage tells its reader to do one of `kinds`, with `target` in reach of the verb.
pub fn names_target(passage: &[u8], kinds: ActionKinds, target: &[u8]) -> bool {
    let is_near = |verb: usize| {
        occurrences(passage, target).any(|at| match at.checked_sub(verb) {
            Some(distance) => (1..=REACH_AFTER).contains(&distance),
            None => at + target.len() <= verb && verb - at <= REACH_BEFORE,
        })
    };
    let mut is_named = false;
    find_instructions(passage, &mut |verb, ordered| {
        is_named = is_named || (ordered.meets(kinds) && is_near(verb));
    });
    is_named
}

/// Whether a passage has a word that starts as this one does.
pub fn mentions(passage: &[u8], word: &[u8]) -> bool {
    let stem = word.strip_suffix(b"s").unwrap_or(word);
    let mut starts = memchr::memmem::find_iter(passage, stem);
    starts.any(|at| {
        !byte(passage, at.wrapping_sub(1)).is_ascii_alphabetic()
            && word_at(passage, at).len() <= stem.len() + 3
    })
}
