//! Rules out the names that no object of a document has. Most that the rules look up are absent.

/// A bit for the first letter and the length of each key.
#[derive(Debug, Default)]
pub(super) struct KeyFilter([u64; 4]);

/// It is the same for a capital and a small letter, since some parsers ignore case.
#[inline(always)]
fn bit_of(key: &[u8]) -> (usize, u64) {
    let first = key.first().map_or(0, |first| first & 31);
    let bit = (usize::from(first) + 37 * key.len()) % 256;
    (bit / 64, 1 << (bit % 64))
}

impl KeyFilter {
    /// Takes a key as it is written, without its quotes.
    #[inline]
    pub fn add(&mut self, key: &[u8]) {
        let (word, bit) = bit_of(key);
        // Only with an escape or a letter outside ASCII can it pass for a name of another length.
        let is_odd = |any, &byte: &u8| any | (byte == b'\\') | !byte.is_ascii();
        if key.iter().fold(false, is_odd) {
            self.0 = [u64::MAX; _];
        } else if let Some(word) = self.0.get_mut(word) {
            *word |= bit;
        }
    }

    /// False only if no parser would take any key for this name.
    #[inline(always)]
    pub fn may_have(&self, name: &str) -> bool {
        let (word, bit) = bit_of(name.as_bytes());
        self.0.get(word).is_some_and(|word| word & bit != 0)
    }
}

#[cfg(test)]
mod tests {
    use crate::json::{Document, lax_eq};
    use crate::testing::for_texts_of;

    #[test]
    fn no_key_is_ruled_out_that_some_parser_takes_for_the_name() {
        let pieces = [
            "s", "S", "k", "K", "\u{17f}", "\u{212a}", r"\u0073", r"\u0000",
        ];
        for_texts_of(&pieces, 4, |key| {
            let line = format!(r#"{{"{key}":1}}"#);
            let document = Document::parse(line.as_bytes()).unwrap();
            let (decoded, _) = document.root().members().next().unwrap();
            for name in ["s", "k", "sk", "ks"] {
                let is_absent = matches!(document.root().field(name), Ok(None));
                assert_eq!(is_absent, !lax_eq(&decoded.decode(), name));
            }
        });
    }
}
