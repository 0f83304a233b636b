//! State on its way to another process, which may run a later release.
//!
//! Each part is MessagePack with named fields, and is read on its own. A new field needs a default.
//! A part whose meaning changes takes a new name, so that the old one is reported and not misread.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::Hasher;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

const VERSION: u32 = 1;

/// The state of a [`crate::Session`] or a [`crate::Ledger`], for another process to restore. It
/// holds text from messages.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    version: u32,
    parts: BTreeMap<String, Bytes>,
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Saved").finish_non_exhaustive()
    }
}

impl Snapshot {
    pub(crate) fn new() -> Self {
        Self {
            version: VERSION,
            parts: BTreeMap::new(),
        }
    }

    /// A part that cannot be written is left empty, for the reader to report.
    pub(crate) fn with(mut self, name: &str, part: &impl Serialize) -> Self {
        let bytes = rmp_serde::to_vec_named(part).unwrap_or_default();
        self.parts.insert(name.into(), bytes.into());
        self
    }

    /// `None` if it is absent or cannot be read.
    pub(crate) fn take<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        let bytes = self.parts.get(name).filter(|_| self.version == VERSION)?;
        let part = rmp_serde::from_slice(bytes).ok()?;
        self.parts.remove(name);
        Some(part)
    }

    pub(crate) fn put_back<T: DeserializeOwned>(&mut self, name: &str, place: &mut T) {
        if let Some(part) = self.take(name) {
            *place = part;
        }
    }

    /// The names of the parts that were not taken.
    pub(crate) fn unread(self) -> Vec<String> {
        self.parts.into_keys().collect()
    }
}

/// How many bytes `part` would be saved in.
pub(crate) fn size_of(part: &impl Serialize) -> usize {
    struct Counter(usize);

    impl std::io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    let mut counter = Counter(0);
    // A part that cannot be written counts as far as it got.
    let _ = rmp_serde::encode::write_named(&mut counter, part);
    counter.0
}

/// For digests that are saved: the standard library's may change with the compiler.
pub(crate) fn hasher() -> impl Hasher {
    SipHasher13::new()
}

pub(crate) fn digest(bytes: &[u8]) -> u64 {
    SipHasher13::new().hash(bytes)
}

/// Writes a `Vec<u8>` in one piece, where serde would write a number for each byte.
pub(crate) mod blob {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(bytes)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        bytes::Bytes::deserialize(from).map(Vec::from)
    }
}
