//! Reading members by name, so that the guard and the peer cannot read different ones.

use smallvec::SmallVec;

use super::{Str, Value};

/// Parsers would disagree on which member a name means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ambiguous;

/// Whether a lax parser would take `text` for the ASCII `name`.
///
/// Go folds case, which takes in the Kelvin sign and the long s. C stops at a NUL.
#[inline]
pub fn lax_eq(text: &str, name: &str) -> bool {
    if let (Some(first), Some(wanted)) = (text.bytes().next(), name.bytes().next())
        && first.is_ascii()
        && !first.eq_ignore_ascii_case(&wanted)
    {
        return false;
    }
    let folded = text.chars().take_while(|&c| c != '\0').map(|c| match c {
        '\u{212a}' => 'k',
        '\u{17f}' => 's',
        _ => c.to_ascii_lowercase(),
    });
    text.len() >= name.len() && folded.eq(name.bytes().map(|b| char::from(b.to_ascii_lowercase())))
}

impl<'a> Value<'a> {
    /// The members with these names, in one pass. Anything but an object has none.
    #[inline(always)]
    pub fn fields<const N: usize>(self, names: [&str; N]) -> Result<[Option<Self>; N], Ambiguous> {
        if names.iter().any(|name| self.line_may_have(name)) {
            self.search(names)
        } else {
            Ok([None; N])
        }
    }

    fn search<const N: usize>(self, names: [&str; N]) -> Result<[Option<Self>; N], Ambiguous> {
        let mut found = [None; N];
        let mut member = self.first_member();
        while let Some((key, value)) = member {
            member = self.member_after(value.end());
            let first = key.encoded().bytes().next();
            let first = first.filter(|&byte| byte.is_ascii() && byte != b'\\');
            for (name, slot) in names.iter().zip(&mut found) {
                // Most keys differ from the name at once, and need no decoding.
                let firsts = first.zip(name.bytes().next());
                if firsts.is_some_and(|(first, wanted)| !first.eq_ignore_ascii_case(&wanted)) {
                    continue;
                }
                let key = key.decode();
                if key == *name {
                    if slot.replace(value).is_some() {
                        return Err(Ambiguous);
                    }
                } else if lax_eq(&key, name) {
                    return Err(Ambiguous);
                }
            }
        }
        Ok(found)
    }

    #[inline]
    pub fn field(self, name: &str) -> Result<Option<Self>, Ambiguous> {
        self.fields([name]).map(|[value]| value)
    }

    /// A member that no decision rests on: an ambiguous one counts as absent.
    #[inline]
    pub fn hint(self, name: &str) -> Option<Self> {
        self.field(name).ok().flatten()
    }
}

/// The keys of the objects that a walk is inside, eight bytes each, for finding duplicates.
#[derive(Default)]
pub struct KeyStack {
    /// A hash of the decoded key, and its offset.
    keys: SmallVec<[(u32, u32); 32]>,
}

impl KeyStack {
    /// Starts an object. The mark goes to [`Self::close`].
    pub fn open(&self) -> usize {
        self.keys.len()
    }

    pub fn push(&mut self, key: Str<'_>, decoded: &str) {
        let hash = decoded.bytes().fold(0x811c_9dc5u32, |hash, byte| {
            (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
        });
        // A frame is far smaller than 4 GiB.
        self.keys.push((hash, key.span().start as u32));
    }

    /// Ends an object. Sorting, with the text to break ties, leaves crafted hashes nothing to gain.
    pub fn close(&mut self, mark: usize, object: Value<'_>) -> Result<(), Ambiguous> {
        let text = |at: u32| object.key_at(at as usize).decode();
        let order =
            |a: &(u32, u32), b: &(u32, u32)| a.0.cmp(&b.0).then_with(|| text(a.1).cmp(&text(b.1)));
        let keys = self.keys.get_mut(mark..).unwrap_or_default();
        keys.sort_unstable_by(order);
        let distinct = keys.is_sorted_by(|a, b| order(a, b).is_lt());
        self.keys.truncate(mark);
        if distinct { Ok(()) } else { Err(Ambiguous) }
    }
}

/// The decoded string under a key that no decision rests on.
pub fn text_of(object: Value<'_>, key: &str) -> Option<String> {
    Some(object.hint(key)?.as_str()?.decode().into())
}
