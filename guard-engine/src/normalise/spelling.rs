//! The other names that a name could be taken for, by a lax server or by a person.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::normalise::is_invisible;

/// How many layers of percent-encoding are removed.
const MAX_DECODINGS: usize = 4;

/// Normalising can make text 18 times longer, so longer text outside ASCII is not read.
const MAX_UNICODE_BYTES: usize = 16 << 10;

/// Removes every layer of percent-encoding, up to a limit.
pub fn fully_decoded(text: &str) -> String {
    let mut text = text.to_owned();
    for _ in 0..MAX_DECODINGS {
        let decoded = percent_decode_str(&text).decode_utf8_lossy();
        if decoded == text {
            break;
        }
        text = decoded.into_owned();
    }
    text
}

/// A decoded name without its padding, invisible characters, accents and compatibility forms.
/// `None` if what is left is too long to read.
pub fn bare(name: &str) -> Option<String> {
    let is_drawn =
        |&c: &char| !(c.is_whitespace() || c == char::REPLACEMENT_CHARACTER || is_invisible(c));
    let mut unicode_bytes = 0;
    let mut drawn = String::new();
    for character in name.chars().filter(is_drawn) {
        if !character.is_ascii() {
            unicode_bytes += character.len_utf8();
            (unicode_bytes <= MAX_UNICODE_BYTES).then_some(())?;
        }
        drawn.push(character);
    }
    if unicode_bytes == 0 {
        return Some(drawn);
    }
    let letters = drawn.nfkd().filter(|&c| !is_combining_mark(c));
    Some(letters.filter(is_drawn).nfc().collect())
}

/// One text for a name and the spellings that a lax server would take for it.
pub fn name_key(name: &str) -> String {
    if name
        .bytes()
        .all(|byte| byte.is_ascii_graphic() && byte != b'%')
    {
        return name.to_ascii_lowercase();
    }
    let decoded = fully_decoded(name);
    let name = bare(decoded.split('\0').next().unwrap_or_default()).unwrap_or_default();
    let [_, lowered_first] = latinised(&name);
    lowered_first
}

/// A bare name with each character outside ASCII replaced by the one that it looks like.
///
/// ASCII stays as it is, or the glob `ls*` would deny `Issues`.
pub fn latinised(name: &str) -> [String; 2] {
    in_both_cases(name, |name| {
        let mut latin = String::with_capacity(name.len());
        for character in name.chars() {
            if character.is_ascii() {
                latin.push(character)
            } else {
                // The prototype of every m is "rn".
                latin.push_str(&prototypes(&character.to_string()).replace("rn", "m"))
            }
        }
        latin
    })
}

/// The UTS 39 skeletons of a bare name, in which `1`, `I` and `l` are the same too.
pub fn skeletons(name: &str) -> [String; 2] {
    // Lowering an M makes an m, which needs mapping again.
    in_both_cases(name, prototypes).map(|skeleton| prototypes(&skeleton))
}

fn prototypes(text: &str) -> String {
    // Every call's name comes through here, so ASCII is looked up once and for all.
    static ASCII: LazyLock<Vec<String>> = LazyLock::new(|| {
        let characters = ('\0'..='\x7f').map(String::from);
        characters.map(|one| look_up_prototypes(&one)).collect()
    });
    if !text.is_ascii() {
        return look_up_prototypes(text);
    }
    let mut mapped = String::with_capacity(2 * text.len());
    let known = text.bytes().filter_map(|byte| ASCII.get(usize::from(byte)));
    known.for_each(|prototype| mapped.push_str(prototype));
    mapped
}

fn look_up_prototypes(text: &str) -> String {
    let skeleton = unicode_security::skeleton(text);
    skeleton.filter(|&c| !is_combining_mark(c)).collect()
}

/// Maps a name before and after lowering it: a letter's two cases can look like different ones.
fn in_both_cases(name: &str, map: impl Fn(&str) -> String) -> [String; 2] {
    [map(name), map(&name.to_lowercase())].map(|mapped| mapped.to_lowercase())
}
