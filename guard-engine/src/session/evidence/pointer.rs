//! Turns offsets in a line into JSON pointers (RFC 6901).

use std::collections::BTreeMap;

use super::mask::Masker;
use crate::json::Value;

/// A deeper value gets the pointer of the container that it is in.
const MAX_POINTER_BYTES: usize = 256;

/// Where a finding is in its message.
pub struct Place<'a> {
    pub pointer: String,
    /// The value that starts at the offset. `None` for a key.
    pub value: Option<Value<'a>>,
}

/// Places every offset in one pass, since a container can be huge.
pub fn locate<'a>(
    message: Value<'a>,
    mut offsets: Vec<usize>,
    masker: &Masker<'_>,
) -> BTreeMap<usize, Place<'a>> {
    offsets.sort_unstable();
    let mut places = BTreeMap::new();
    descend(message, "", &offsets, masker, &mut places);
    places
}

/// `offsets` are in order, and lie in `value` or in its key.
fn descend<'a>(
    value: Value<'a>,
    pointer: &str,
    mut offsets: &[usize],
    masker: &Masker<'_>,
    places: &mut BTreeMap<usize, Place<'a>>,
) {
    for &offset in offsets {
        let place = Place {
            pointer: pointer.into(),
            value: Some(value).filter(|value| value.start() == offset),
        };
        places.insert(offset, place);
    }
    offsets = offsets
        .split_at(offsets.partition_point(|&at| at <= value.start()))
        .1;
    // Below the protocol's own keys, one could be a value that is not known.
    if masker.has_overflowed && pointer.matches('/').count() >= 2 {
        return;
    }
    let members = value.members().map(|(key, member)| (Some(key), member));
    let children = members.chain(value.elements().map(|element| (None, element)));
    for (index, (key, child)) in children.enumerate() {
        if offsets.is_empty() || pointer.len() > MAX_POINTER_BYTES {
            return;
        }
        let end = child.end();
        let (inside, later) = offsets.split_at(offsets.partition_point(|&at| at < end));
        offsets = later;
        if !inside.is_empty() {
            let step = key.map_or(index.to_string(), |key| masker.mask_name(&key.decode()));
            let step = step.replace('~', "~0").replace('/', "~1");
            descend(child, &format!("{pointer}/{step}"), inside, masker, places);
        }
    }
}
