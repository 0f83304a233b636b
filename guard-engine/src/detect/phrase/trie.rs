//! A double-array trie, which its user walks a byte at a time, at the cost of one load.
//!
//! A node's child is at the node's base plus the byte. Nodes are placed depth first, so the end of
//! a word, where there is no choice, lies in one cache line.

use std::collections::BTreeMap;

/// A place in a trie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Node {
    index: u16,
    base: u16,
}

/// The parent of a free slot. No node has this index.
const FREE: u16 = u16::MAX;

#[derive(Clone, Copy)]
struct Slot<T> {
    parent: u16,
    base: u16,
    value: T,
}

/// A map from byte strings to small values, which is searched one byte at a time.
pub(super) struct Trie<T> {
    slots: Vec<Slot<T>>,
    root: Node,
    /// While it is built: how many of the first slots are all taken.
    filled: usize,
}

impl<T: Copy + Default> Trie<T> {
    /// A prefix that is no key has the default value. `None` if the keys need too many nodes.
    pub fn of(entries: &BTreeMap<Vec<u8>, T>) -> Option<Self> {
        let index = FREE - 1;
        let mut trie = Self {
            slots: Vec::new(),
            root: Node { index, base: 0 },
            filled: 0,
        };
        let entries = Vec::from_iter(entries.iter().map(|(key, value)| (&**key, *value)));
        trie.root.base = trie.add_children(index, 0, &entries)?;
        trie.slots.shrink_to_fit();
        Some(trie)
    }

    /// Returns the base of the parent, whose `depth` bytes all these sorted keys start with.
    fn add_children(&mut self, parent: u16, depth: usize, entries: &[(&[u8], T)]) -> Option<u16> {
        let groups = entries.chunk_by(|(one, _), (other, _)| one.get(depth) == other.get(depth));
        let children = groups.filter_map(|group| Some((*group.first()?.0.get(depth)?, group)));
        let children = Vec::from_iter(children);
        let base = self.free_base(&Vec::from_iter(children.iter().map(|(byte, _)| *byte)))?;
        for &(byte, group) in &children {
            let index = usize::from(base.wrapping_add(byte.into()));
            let free = Slot {
                parent: FREE,
                base: 0,
                value: T::default(),
            };
            self.slots.resize(self.slots.len().max(index + 1), free);
            let own = group.first().filter(|(key, _)| key.len() == depth + 1);
            *self.slots.get_mut(index)? = Slot {
                parent,
                value: own.map_or(free.value, |(_, value)| *value),
                ..free
            };
        }
        for (byte, group) in children {
            let index = base.wrapping_add(byte.into());
            self.slots.get_mut(usize::from(index))?.base =
                self.add_children(index, depth + 1, group)?;
        }
        Some(base)
    }

    /// A base from which the slot of each of these rising bytes is free.
    fn free_base(&mut self, bytes: &[u8]) -> Option<u16> {
        let is_free = |index: usize| self.slots.get(index).is_none_or(|it| it.parent == FREE);
        let least = bytes.first().copied().unwrap_or(0);
        self.filled = (self.filled..).find(|&index| is_free(index))?;
        let mut firsts = self.filled..usize::from(self.root.index) - usize::from(u8::MAX);
        let fits =
            |first: &usize| (bytes.iter()).all(|byte| is_free(first + usize::from(byte - least)));
        Some((firsts.find(fits)? as u16).wrapping_sub(least.into()))
    }

    #[inline]
    pub fn root(&self) -> Node {
        self.root
    }

    #[inline]
    pub fn child(&self, node: Node, byte: u8) -> Option<(Node, T)> {
        let index = node.base.wrapping_add(byte.into());
        let slot = self.slots.get(usize::from(index))?;
        let base = slot.base;
        (slot.parent == node.index).then_some((Node { index, base }, slot.value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::for_texts_of;

    #[test]
    fn it_has_each_key_and_its_prefixes_and_nothing_else() {
        for_texts_of(
            &["a", "b", "z", "\0", "é", "字", "\u{10ffff}", " ", " "],
            200,
            |text| {
                let words = Vec::from_iter(text.split(' ').map(str::as_bytes));
                let keys = words.iter().step_by(2).map(|word| word.to_vec());
                let entries = BTreeMap::from_iter(keys.zip(1..));
                let trie = Trie::<u32>::of(&entries).unwrap();
                for word in words.into_iter().filter(|word| !word.is_empty()) {
                    let step = |(node, _), &byte| trie.child(node, byte);
                    let found = word.iter().try_fold((trie.root(), 0), step);
                    let is_prefix = entries.keys().any(|key| key.starts_with(word));
                    let expected = is_prefix.then(|| entries.get(word).copied().unwrap_or(0));
                    assert_eq!(found.map(|(_, value)| value), expected);
                }
            },
        );
    }

    #[test]
    fn too_many_keys_are_refused() {
        let keys = (0..40_000u32).map(|number| (number.to_le_bytes().to_vec(), true));
        assert!(Trie::of(&keys.collect()).is_none());
    }
}
