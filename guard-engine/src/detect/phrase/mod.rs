//! Finds phrases by the kinds of word that they are made of.
//!
//! A regex with gaps between its parts takes long to compile, and hostile text can drive it to its
//! slowest engine. Here each word costs one walk down a trie and a look at the steps that use it.
//!
//! A grammar is a text of classes and rules. An indented line continues the one before it.
//!
//! ```text
//! drop = ignore, pay no attention to, ignorier*
//! override 3: !$talk:4 $drop ~2 [previous, above] ~2 [instructions, $rules]
//! ```
//!
//! | Syntax | Meaning |
//! |---|---|
//! | `name = a, b c, d*` | A class of terms. Case and separators do not count; `*` takes any ending |
//! | `topic 3: …` | A rule, which gives that weight to the topic when its steps follow each other |
//! | `$name`, `[a, $name]` | A step: any term of the class or list |
//! | `@name` | In a class or list, a mark: punctuation (see `reader`) or a token of the caller's |
//! | `~2` | Up to two words may come between. The end of a sentence counts as eight |
//! | `?$name:4`, `!$name:4` | One of these must, or must not, end within four words before the next step |

mod gram_filter;
mod grammar;
mod prefilter;
mod progress;
mod reader;
mod trie;

pub use grammar::{Grammar, Mark};
pub use prefilter::Prefilter;
pub use progress::Weights;

pub use reader::Reader;

/// The distance that a word takes up. A lone letter takes less, so that spaced-out text fits a gap.
const WORD: usize = 4;

/// Hands on the bytes by which a letter is compared: lower case, with digits read as in `1gn0r3`.
#[inline]
fn spell(letter: char, mut each: impl FnMut(u8)) {
    match letter {
        _ if letter.is_ascii() => each(spell_ascii(letter as u8)),
        _ if is_ideograph(letter) => letter.encode_utf8(&mut [0; 4]).bytes().for_each(each),
        _ => {
            let lower = letter.to_lowercase().next().unwrap_or(letter);
            lower.encode_utf8(&mut [0; 4]).bytes().for_each(each);
        }
    }
}

#[inline]
#[expect(clippy::indexing_slicing, reason = "each byte has its place")]
fn spell_ascii(letter: u8) -> u8 {
    static SPELLINGS: [u8; 256] = {
        let mut spellings = [0; 256];
        let mut index = 0;
        while index < spellings.len() {
            spellings[index] = match index as u8 {
                digit @ b'0'..=b'7' => b"oi2eas6t"[(digit - b'0') as usize],
                letter => letter.to_ascii_lowercase(),
            };
            index += 1;
        }
        spellings
    };
    SPELLINGS[usize::from(letter)]
}

/// Chinese, Japanese and Korean put no space round a word, so each of their letters counts as one.
#[inline]
fn is_ideograph(letter: char) -> bool {
    matches!(letter, '\u{3041}'..='\u{9fff}' | '\u{ac00}'..='\u{d7a3}')
}
