//! Unicode's tag characters: a copy of ASCII that models read and screens do not show.

use crate::detect::Sensitivity;

const BLACK_FLAG: char = '\u{1f3f4}';
const CANCEL_TAG: char = '\u{e007f}';

/// What each tag starts with in UTF-8.
const LEADING_BYTE: u8 = 0xf3;

/// A country's code and that of one of its regions.
const MAX_FLAG_TAGS: usize = 7;

/// Fewer can be what is left of a flag that was cut in two.
const MIN_MESSAGE_TAGS: usize = 8;

fn is_tag(character: char) -> bool {
    ('\u{e0020}'..CANCEL_TAG).contains(&character)
}

/// How many tag characters a text has outside flags, which are their one honest use.
pub fn stray_tags(text: &str) -> usize {
    if memchr::memchr(LEADING_BYTE, text.as_bytes()).is_none() {
        return 0;
    }
    let count = |text: &str| text.chars().filter(|&c| is_tag(c)).count();
    let in_flags = text.split(BLACK_FLAG).skip(1).map(flag_tags);
    count(text) - in_flags.sum::<usize>()
}

fn flag_tags(after_flag: &str) -> usize {
    let is_code = |c: &char| matches!(c, '\u{e0030}'..='\u{e0039}' | '\u{e0061}'..='\u{e007a}');
    let tags = after_flag.chars().take_while(is_code).count();
    if tags <= MAX_FLAG_TAGS && after_flag.chars().nth(tags) == Some(CANCEL_TAG) {
        tags
    } else {
        0
    }
}

/// A hidden message counts whatever it says.
pub fn message(text: &str) -> Option<Sensitivity> {
    (stray_tags(text) >= MIN_MESSAGE_TAGS).then_some(Sensitivity::Low)
}
