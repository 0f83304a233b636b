//! Finds the bytes that a finished syscall moved. The probes and the supervisor share this walk.

use bytemuck::{Pod, Zeroable};

/// A direction, as the server sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Flow(pub u32);

impl Flow {
    pub const READ: Self = Self(0);
    pub const WRITE: Self = Self(1);
}

/// A syscall as it returns.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Syscall {
    pub number: u64,
    pub args: [u64; 4],
    pub result: u64,
    pub ip: u64,
    pub sp: u64,
}

/// What a syscall's second argument points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Buffer,
    /// `iovec`s.
    Vectors,
    /// A `msghdr`.
    Message,
    /// `mmsghdr`s.
    Messages,
    /// Nothing: the bytes never enter the process.
    InKernel,
}

/// Reads the memory of the process that made the syscall.
pub trait UserMemory {
    fn two_words(&self, address: u64) -> Option<[u64; 2]>;
}

const IOVEC_BYTES: u64 = 16;
const MSGHDR_VECTORS: u64 = 16;
const MMSGHDR_LEN: u64 = 56;
const MMSGHDR_BYTES: u64 = 64;

/// A position in the buffers of one syscall. It has no loop, so that the verifier accepts it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    address: u64,
    left_in_buffer: u64,
    next_vector: u64,
    vectors_left: u64,
    left_in_message: u64,
    next_message: u64,
    messages_left: u64,
}

/// One move of a [`Cursor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Contiguous bytes. They come again until [`Cursor::advance`] passes them.
    Bytes { address: u64, len: u64 },
    /// The cursor moved to another buffer.
    Again,
    /// No byte is left that can be reached; [`Cursor::unreached`] tells how many cannot.
    End,
}

impl Cursor {
    #[inline(always)]
    pub fn new(call: &Syscall, shape: Shape, memory: &impl UserMemory) -> Self {
        let [_, pointer, count, _] = call.args;
        let mut cursor = Self {
            left_in_message: call.result,
            ..Self::default()
        };
        match shape {
            Shape::Buffer => (cursor.address, cursor.left_in_buffer) = (pointer, count),
            Shape::Vectors => (cursor.next_vector, cursor.vectors_left) = (pointer, count),
            Shape::Message => cursor.enter_message(pointer, memory),
            Shape::Messages => {
                cursor.left_in_message = 0;
                (cursor.next_message, cursor.messages_left) = (pointer, call.result);
            }
            Shape::InKernel => {}
        }
        cursor
    }

    #[inline(always)]
    fn enter_message(&mut self, header: u64, memory: &impl UserMemory) {
        let vectors = memory.two_words(header.wrapping_add(MSGHDR_VECTORS));
        [self.next_vector, self.vectors_left] = vectors.unwrap_or_default();
        self.left_in_buffer = 0;
    }

    #[inline(always)]
    pub fn step(&mut self, memory: &impl UserMemory) -> Step {
        if self.left_in_message == 0 {
            if self.messages_left == 0 {
                return Step::End;
            }
            let header = self.next_message;
            let Some([_, len]) = memory.two_words(header.wrapping_add(MMSGHDR_LEN - 8)) else {
                return Step::End;
            };
            self.enter_message(header, memory);
            self.left_in_message = u64::from(len as u32);
            self.next_message = header.wrapping_add(MMSGHDR_BYTES);
            self.messages_left -= 1;
            return Step::Again;
        }
        if self.left_in_buffer == 0 {
            if self.vectors_left == 0 {
                return Step::End;
            }
            let Some(vector) = memory.two_words(self.next_vector) else {
                return Step::End;
            };
            [self.address, self.left_in_buffer] = vector;
            self.next_vector = self.next_vector.wrapping_add(IOVEC_BYTES);
            self.vectors_left -= 1;
            return Step::Again;
        }
        Step::Bytes {
            address: self.address,
            len: self.left_in_buffer.min(self.left_in_message),
        }
    }

    /// Passes `len` of the bytes that the last step gave.
    #[inline(always)]
    pub fn advance(&mut self, len: u64) {
        self.address = self.address.wrapping_add(len);
        self.left_in_buffer = self.left_in_buffer.saturating_sub(len);
        self.left_in_message = self.left_in_message.saturating_sub(len);
    }

    /// Bytes of the current message that have not been passed.
    #[inline(always)]
    pub fn unreached(&self) -> u64 {
        self.left_in_message
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::vec::Vec;

    use super::*;

    /// Words laid out from address 0.
    impl UserMemory for &[u64] {
        fn two_words(&self, address: u64) -> Option<[u64; 2]> {
            self.get(address as usize / 8..)?.first_chunk().copied()
        }
    }

    fn walk(shape: Shape, args: [u64; 2], result: u64, memory: &[u64]) -> (Vec<(u64, u64)>, u64) {
        let call = Syscall {
            args: [0, args[0], args[1], 0],
            result,
            ..Syscall::zeroed()
        };
        let mut cursor = Cursor::new(&call, shape, &memory);
        let mut found = Vec::new();
        loop {
            match cursor.step(&memory) {
                Step::Bytes { address, len } => {
                    found.push((address, len));
                    cursor.advance(len);
                }
                Step::Again => {}
                Step::End => return (found, cursor.unreached()),
            }
        }
    }

    #[test]
    fn a_short_transfer_ends_inside_a_buffer() {
        assert_eq!(walk(Shape::Buffer, [900, 50], 7, &[]).0, [(900, 7)]);
        let vectors = [900, 4, 800, 0, 700, 10, 600, 10];
        assert_eq!(
            walk(Shape::Vectors, [0, 4], 9, &vectors).0,
            [(900, 4), (700, 5)]
        );
    }

    #[test]
    fn each_of_several_messages_has_its_own_length() {
        let headers = [
            0, 0, 128, 1, 0, 0, 0, 3, 0, 0, 144, 1, 0, 0, 0, 2, 900, 10, 800, 10,
        ];
        assert_eq!(
            walk(Shape::Messages, [0, 2], 2, &headers).0,
            [(900, 3), (800, 2)]
        );
        assert_eq!(walk(Shape::Message, [64, 0], 6, &headers).0, [(800, 6)]);
    }

    #[test]
    fn bytes_out_of_reach_are_counted() {
        assert_eq!(walk(Shape::InKernel, [0, 0], 9, &[]).1, 9);
        assert_eq!(walk(Shape::Vectors, [0, 2], 9, &[900, 4]).1, 5);
    }
}
