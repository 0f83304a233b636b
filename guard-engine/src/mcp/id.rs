//! Request ids.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use smallvec::SmallVec;

use crate::json::{Document, Kind, Value};

/// A request's id exactly as it was written: a JSON string or number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawId {
    json: SmallVec<[u8; 16]>,
    likeness: u64,
}

impl RawId {
    pub(crate) fn of(value: Value<'_>) -> Option<Self> {
        let raw = value.raw();
        let likeness = match value.kind() {
            Kind::Number => likeness(raw),
            _ => likeness(&value.as_str()?.decode()),
        };
        Some(Self {
            json: SmallVec::from_slice(raw.as_bytes()),
            likeness,
        })
    }

    pub(crate) fn parse(json: &[u8]) -> Option<Self> {
        Self::of(Document::parse(json).ok()?.root())
    }

    /// Whether a client would take one for the other: `3`, `3.0` and `"3"` are alike.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.likeness == other.likeness
    }
}

/// Numbers go through `f64`, because a JavaScript peer echoes a large id rounded.
fn likeness(text: &str) -> u64 {
    match text.trim().parse::<f64>() {
        // Adding zero turns -0 into 0.
        Ok(number) if number.is_finite() => (number + 0.0).to_bits(),
        _ => crate::snapshot::digest(text.as_bytes()),
    }
}

impl AsRef<[u8]> for RawId {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

impl Serialize for RawId {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&self.json)
    }
}

impl<'de> Deserialize<'de> for RawId {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(&bytes::Bytes::deserialize(from)?).ok_or_else(|| Error::custom("not an id"))
    }
}
