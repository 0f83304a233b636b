//! A trie that its user walks a byte at a time, at the cost of one multiplication and one load.
//!
//! The edges lie in one hash table, and a node is the slot of the edge that leads to it.

/// A place in a trie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Node(u32);

impl Node {
    pub const ROOT: Self = Self(u32::MAX >> 9);

    fn edge(self, byte: u8) -> u32 {
        1 << 31 | self.0 << 8 | u32::from(byte)
    }
}

#[derive(Clone, Copy, Default)]
struct Slot<T> {
    /// The parent and the byte, or 0 if the slot is free.
    edge: u32,
    value: T,
}

/// A map from byte strings to small values, which is searched one byte at a time.
pub(super) struct Trie<T> {
    slots: Vec<Slot<T>>,
}

impl<T: Copy + Default> Trie<T> {
    /// Makes room for keys of so many bytes in all. Half stays free, which keeps searches short.
    pub fn with_capacity(bytes: usize) -> Self {
        Self {
            slots: vec![Slot::default(); (2 * bytes + 1).next_power_of_two()],
        }
    }

    /// The value of a key. The keys must fit the capacity.
    pub fn entry(&mut self, key: &[u8]) -> Option<&mut T> {
        let mut node = Node::ROOT;
        for &byte in key {
            let edge = node.edge(byte);
            let (index, _) = self.search(edge)?;
            self.slots.get_mut(index)?.edge = edge;
            node = Node(index as u32);
        }
        Some(&mut self.slots.get_mut(node.0 as usize)?.value)
    }

    #[inline]
    pub fn child(&self, node: Node, byte: u8) -> Option<(Node, T)> {
        let (index, slot) = self.search(node.edge(byte))?;
        (slot.edge != 0).then_some((Node(index as u32), slot.value))
    }

    /// The slot that holds an edge, or else the one that would.
    #[inline]
    fn search(&self, edge: u32) -> Option<(usize, &Slot<T>)> {
        let mut index = (u64::from(edge).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
        loop {
            index &= self.slots.len() - 1;
            let slot = self.slots.get(index)?;
            if slot.edge == edge || slot.edge == 0 {
                return Some((index, slot));
            }
            index += 1;
        }
    }
}
