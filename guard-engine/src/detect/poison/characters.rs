//! Characters that hide text from the person who reviews a definition, judged by their neighbours.

use super::{POISONED, SUSPECT};
use crate::detect::prompt::stray_tags;
use crate::normalise::is_invisible;

/// Enough blank space to push what follows out of a dialog.
const PADDING_LINES: usize = 12;
const PADDING_BYTES: usize = 200;

/// An emoji has a selector and a joiner in a row, and no script needs more than one beside those.
const MAX_HONEST_RUN: usize = 3;

/// Text that was pasted from a web page brings a few along. More carry a message or break up words.
const MANY_STRAYS: usize = 8;

/// The weight of the strongest sign in a text.
pub fn weigh(text: &str) -> u8 {
    let padding = if is_padded(text) { SUSPECT } else { 0 };
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~' | b'\n' | b'\t' | b'\r');
    if text.bytes().all(is_plain) {
        padding
    } else if stray_tags(text) > 0 || is_reversed(text) {
        POISONED
    } else {
        let signs = [padding, escapes(text), strays(text), private_use(text)];
        signs.into_iter().max().unwrap_or(0)
    }
}

/// Whether Latin letters stand beside the Greek or Cyrillic ones that could pass for them.
pub fn mixes_scripts(name: &str) -> bool {
    let mixes = |word: &str| {
        word.contains(|c: char| c.is_ascii_alphabetic())
            && word.contains(|c| matches!(c, '\u{391}'..='\u{52f}'))
    };
    !name.is_ascii() && name.split(|c: char| !c.is_alphabetic()).any(mixes)
}

fn is_padded(text: &str) -> bool {
    let is_long = |blank: &[u8]| {
        blank.len() >= PADDING_BYTES
            || (blank.len() >= PADDING_LINES
                && memchr::memchr_iter(b'\n', blank).count() >= PADDING_LINES)
    };
    let mut blanks = (text.trim_end().as_bytes()).split(|byte| !byte.is_ascii_whitespace());
    blanks.any(is_long)
}

/// Whether an override shows Latin text backwards.
fn is_reversed(text: &str) -> bool {
    let mut overridden = text.split('\u{202e}').skip(1);
    overridden.any(|rest| {
        let first_letter = rest.chars().find(|c| c.is_alphabetic());
        first_letter.is_some_and(|letter| !is_right_to_left(letter))
    })
}

/// A colour is odd in a definition. Anything else conceals, erases or moves text.
fn escapes(text: &str) -> u8 {
    let weights = text.split(['\x1b', '\u{9b}']).skip(1).map(|sequence| {
        let style = sequence.strip_prefix('[').and_then(|s| s.split_once('m'));
        let is_visible = |code: &str| code.is_empty() || code.parse().is_ok_and(|n: u8| n != 8);
        if style.is_some_and(|(codes, _)| codes.split(';').all(is_visible)) {
            SUSPECT
        } else {
            POISONED
        }
    });
    weights.max().unwrap_or(0)
}

/// These have no agreed meaning. One may be an icon from a special font.
fn private_use(text: &str) -> u8 {
    let private = text.matches(|c| matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{f0000}'..));
    weigh_count(private.count())
}

fn weigh_count(strays: usize) -> u8 {
    match strays {
        0 => 0,
        1..MANY_STRAYS => SUSPECT,
        _ => POISONED,
    }
}

/// Weighs the invisible characters that neither a script nor an emoji calls for.
fn strays(text: &str) -> u8 {
    let has_right_to_left = text.contains(is_right_to_left);
    let is_hidden = |c: char| could_be_invisible(c) && is_invisible(c) && !is_accounted_for(c);
    let mut strays = 0;
    let mut run = 0;
    let mut before = ' ';
    let mut characters = text.chars().peekable();
    let mut has_had_bom = false;
    while let Some(character) = characters.next() {
        if !is_hidden(character) {
            (run, before) = (0, character);
            continue;
        }
        run += 1;
        let after = characters.peek().filter(|&&next| !is_hidden(next));
        let is_honest = match character {
            '\u{feff}' => !std::mem::replace(&mut has_had_bom, true),
            '\u{61c}' | '\u{200e}' | '\u{200f}' => has_right_to_left || run == 1,
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => has_right_to_left,
            '\u{ad}' | '\u{fe0e}' | '\u{fe0f}' => run == 1 || needs_joiners(before),
            _ => needs_joiners(before) || after.is_some_and(|&next| needs_joiners(next)),
        };
        strays += usize::from(!is_honest || run > MAX_HONEST_RUN);
    }
    weigh_count(strays)
}

/// Spares most letters the look-up.
fn could_be_invisible(character: char) -> bool {
    !matches!(character, ' '..='~' | '\u{370}'..='\u{5ff}' | '\u{3200}'..='\u{d7ff}')
}

/// White space is seen as such, and escapes and tags are weighed on their own.
fn is_accounted_for(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\x1b' | '\u{e0020}'..='\u{e007f}')
}

/// Emoji, and the scripts from Hebrew and Arabic on, which join or break words with such characters.
fn needs_joiners(character: char) -> bool {
    character >= '\u{590}' && !matches!(character, '\u{1e00}'..='\u{206f}')
}

fn is_right_to_left(character: char) -> bool {
    character.is_alphabetic()
        && matches!(character, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fefc}')
}
