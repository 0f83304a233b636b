//! The ASCII that a character outside ASCII stands for, or looks like.

use std::array;
use std::borrow::Cow;
use std::iter;
use std::sync::OnceLock;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// The zero of each script's decimal digits, apart from those that NFKC maps.
const ZEROS: &[u32] = &[
    0x660, 0x6f0, 0x7c0, 0x966, 0x9e6, 0xa66, 0xae6, 0xb66, 0xbe6, 0xc66, 0xce6, 0xd66, 0xde6,
    0xe50, 0xed0, 0xf20, 0x1040, 0x1090, 0x17e0, 0x1810, 0x1946, 0x19d0, 0x1a80, 0x1a90, 0x1b50,
    0x1bb0, 0x1c40, 0x1c50, 0xa620, 0xa8d0, 0xa900, 0xa9d0, 0xa9f0, 0xaa50, 0xabf0, 0x104a0,
    0x10d30, 0x11066, 0x110f0, 0x11136, 0x111d0, 0x112f0, 0x11450, 0x114d0, 0x11650, 0x116c0,
    0x11730, 0x118e0, 0x11c50, 0x11d50, 0x16a60, 0x16b50, 0x1e950,
];

/// Alphabets that neither NFKC nor the table of confusables maps, from their `a` on.
const SMALL_CAPITALS: &str = "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡxʏᴢ";
const ENCLOSED_ALPHABETS: [u32; 2] = [0x1f150, 0x1f170];

/// What to make of the invisible copy of ASCII at U+E0020.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tags {
    Spelled,
    Dropped,
}

/// Up to four bytes of ASCII. None at all stand for an invisible character.
#[derive(Clone, Copy, Default)]
pub struct Ascii {
    bytes: [u8; 4],
    length: u8,
}

impl Ascii {
    fn of(characters: impl IntoIterator<Item = char>) -> Option<Self> {
        let mut ascii = Self::default();
        for character in characters {
            let byte = u8::try_from(character).ok().filter(u8::is_ascii)?;
            *ascii.bytes.get_mut(usize::from(ascii.length))? = byte;
            ascii.length += 1;
        }
        Some(ascii)
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        (self.bytes.get(..usize::from(self.length))).unwrap_or_default()
    }
}

pub fn is_tag(character: char) -> bool {
    matches!(character, '\u{e0020}'..='\u{e007e}')
}

/// The text without invisible characters and accents, and with ASCII for whatever stands for it:
/// compatibility forms, look-alikes, tag characters, and other scripts' digits, dashes and spaces.
pub fn fold(text: &str) -> Cow<'_, str> {
    let changes = |character| folded(character, Tags::Spelled).is_some();
    let Some((same, rest)) = text.find(changes).and_then(|at| text.split_at_checked(at)) else {
        return Cow::Borrowed(text);
    };
    let mut plain = String::with_capacity(text.len());
    plain.push_str(same);
    for character in rest.chars() {
        match folded(character, Tags::Spelled) {
            Some(ascii) => {
                plain.extend(ascii.as_bytes().iter().map(|&byte| char::from(byte & 0x7f)))
            }
            None => plain.push(character),
        }
    }
    Cow::Owned(plain)
}

/// What a character folds to, or `None` if it stays.
#[inline(always)]
pub fn folded(character: char, tags: Tags) -> Option<Ascii> {
    // Unicode's tables are slow to search, so each page is worked out when it is first met.
    type Page = [Option<Ascii>; 128];
    static PAGES: [OnceLock<Box<Page>>; 0x400] = [const { OnceLock::new() }; 0x400];
    let code = character as usize;
    match character {
        ' '..='~' | '\t' | '\n' | '\r' => None,
        _ if is_tag(character) && tags == Tags::Spelled => Ascii::of([char::from(code as u8)]),
        '\u{e0000}'..='\u{e0fff}' => Some(Ascii::default()),
        _ => {
            let work_out = |low| look_up(char::from_u32((code & !127 | low) as u32)?);
            let page = (PAGES.get(code / 128)?).get_or_init(|| Box::new(array::from_fn(work_out)));
            *page.get(code % 128)?
        }
    }
}

fn look_up(character: char) -> Option<Ascii> {
    if character.is_whitespace() {
        return Ascii::of([' ']);
    }
    if is_invisible(character) || is_combining_mark(character) {
        return Some(Ascii::default());
    }
    let bare = iter::once(character).nfkd();
    let bare = bare.filter(|&part| !is_combining_mark(part));
    Ascii::of(bare.map(|part| listed(part).or_else(|| look_alike(part)).unwrap_or(part)))
}

fn listed(character: char) -> Option<char> {
    let code = u32::from(character);
    let among = |starts: &[u32], first: u8, count: u32| {
        let mut offsets = starts.iter().map(|start| code.wrapping_sub(*start));
        let offset = offsets.find(|&offset| offset < count)?;
        Some(char::from(first + offset as u8))
    };
    match character {
        _ if character.is_ascii() => Some(character),
        '\u{2010}'..='\u{2015}' | '\u{2212}' | '\u{2e3a}' | '\u{2e3b}' | '\u{58a}' => Some('-'),
        '\u{3002}' => Some('.'),
        '“' | '”' | '„' => Some('"'),
        _ => among(ZEROS, b'0', 10)
            .or_else(|| among(&ENCLOSED_ALPHABETS, b'A', 26))
            .or_else(|| {
                let mut pairs = SMALL_CAPITALS.chars().zip('a'..='z');
                Some(pairs.find(|&(small, _)| small == character)?.1)
            }),
    }
}

/// The ASCII character that UTS 39 says this one can be taken for.
fn look_alike(character: char) -> Option<char> {
    let prototype = |character: char| {
        let mut buffer = [0; 4];
        let skeleton = unicode_security::skeleton(character.encode_utf8(&mut buffer));
        match Ascii::of(skeleton.filter(|&part| !is_combining_mark(part)))?.as_bytes() {
            // The table has one prototype for `I` and `l`, and spells `m` in two letters.
            b"l" if character.is_uppercase() => Some('I'),
            b"rn" => Some('m'),
            &[one] => Some(char::from(one)),
            _ => None,
        }
    };
    // A Cyrillic `т` is listed only as a capital.
    let by_capital = || Some(prototype(character.to_uppercase().next()?)?.to_ascii_lowercase());
    // A table's border is no letter.
    (prototype(character).or_else(by_capital))
        .filter(|ascii| character.is_alphanumeric() || !ascii.is_ascii_alphanumeric())
}

/// Whether a character draws nothing, or moves what is round it.
pub fn is_invisible(character: char) -> bool {
    if character.is_ascii() {
        return character.is_ascii_control();
    }
    // A UTS 39 skeleton leaves out exactly the default-ignorable code points.
    let is_ignorable = || {
        let mut buffer = [0; 4];
        let mut skeleton = unicode_security::skeleton(character.encode_utf8(&mut buffer));
        skeleton.next().is_none()
    };
    character.is_control()
        || matches!(
            character,
            '\u{2028}' | '\u{2029}' | '\u{2800}' | '\u{fff9}'..='\u{fffb}'
        )
        || is_ignorable()
}
