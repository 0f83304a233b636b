//! The first three bytes of every prefix, which rule out nearly each place in a long word.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::formats::FORMATS;
use super::jwt;

pub static HEADS: LazyLock<Heads> = LazyLock::new(Heads::new);

/// The set of the first three bytes of every credential prefix.
pub struct Heads {
    exact: BTreeSet<[u8; 3]>,
    /// For each pair of bytes, those that can follow. Five bits of a byte count, and not its case.
    followers: [u32; 1 << 10],
}

fn prefixes() -> impl Iterator<Item = &'static [u8]> {
    let forms = FORMATS.iter().flat_map(|format| format.forms);
    let prefixes = forms.flat_map(|form| form.prefixes.split(' '));
    prefixes.chain(jwt::PREFIXES).map(str::as_bytes)
}

#[inline]
fn pair(first: u8, second: u8) -> usize {
    usize::from(first & 31) << 5 | usize::from(second & 31)
}

impl Heads {
    fn new() -> Self {
        let mut followers = [0; _];
        for prefix in prefixes() {
            if let [first, second, rest @ ..] = prefix
                && let Some(followers) = followers.get_mut(pair(*first, *second))
            {
                *followers |= rest.first().map_or(u32::MAX, |third| 1 << (third & 31));
            }
        }
        let exact = prefixes()
            .filter_map(<[u8]>::first_chunk)
            .copied()
            .collect();
        Self { exact, followers }
    }

    #[inline]
    fn could_be(&self, &[first, second, third]: &[u8; 3]) -> bool {
        (self.followers.get(pair(first, second))).is_some_and(|all| all >> (third & 31) & 1 == 1)
    }

    /// The first place in a word where a prefix, with more after it, could start.
    #[inline]
    pub fn find(&self, word: &[u8]) -> Option<usize> {
        word.array_windows().position(|head| self.could_be(head))
    }
}

/// Whether a word starts with the first three bytes of any prefix.
pub fn starts_like_token(word: &[u8]) -> bool {
    (word.first_chunk()).is_some_and(|head| HEADS.could_be(head) && HEADS.exact.contains(head))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_prefix_is_found_in_either_case() {
        for prefix in prefixes() {
            for spelling in [prefix.to_ascii_lowercase(), prefix.to_ascii_uppercase()] {
                assert_eq!(HEADS.find(&[b"zz", &spelling[..], b"7"].concat()), Some(2));
            }
        }
    }
}
