//! Reads and writes another process's memory, with that process's own page permissions.

use std::io::{IoSlice, IoSliceMut};

use guard_common::{Cursor, Flow, Step, Syscall, UserMemory, syscalls};
use nix::{
    sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev},
    unistd::Pid,
};

use super::{Error, Result};

/// The address space of one process.
#[derive(Clone, Copy)]
pub struct Memory(pub Pid);

impl Memory {
    /// Fills as much of `into` as is mapped, and says how much that was.
    pub fn read_some(self, address: u64, into: &mut [u8]) -> Result<usize> {
        let remote = RemoteIoVec {
            base: address as usize,
            len: into.len(),
        };
        Ok(process_vm_readv(
            self.0,
            &mut [IoSliceMut::new(into)],
            &[remote],
        )?)
    }

    pub fn read<T: bytemuck::Pod>(self, address: u64) -> Result<T> {
        let mut value = T::zeroed();
        let len = self.read_some(address, bytemuck::bytes_of_mut(&mut value))?;
        (len == size_of::<T>())
            .then_some(value)
            .ok_or(Error::Interfered)
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> Result<()> {
        let remote = RemoteIoVec {
            base: address as usize,
            len: bytes.len(),
        };
        let len = process_vm_writev(self.0, &[IoSlice::new(bytes)], &[remote])?;
        (len == bytes.len()).then_some(()).ok_or(Error::Interfered)
    }

    /// The address and length of each buffer of `call`, up to `call.result` bytes in all.
    pub fn buffers(self, call: &Syscall, flow: Flow) -> Vec<(u64, usize)> {
        // The kernel's limit on buffers and on messages alike, squared, bounds a hostile list.
        const MAX_STEPS: usize = 1 << 21;
        let Some((_, shape)) = syscalls::transfer(call, flow) else {
            return Vec::new();
        };
        let mut cursor = Cursor::new(call, shape, &self);
        let mut buffers = Vec::new();
        for _ in 0..MAX_STEPS {
            match cursor.step(&self) {
                Step::Bytes { address, len } => {
                    buffers.push((address, len as usize));
                    cursor.advance(len);
                }
                Step::Again => {}
                Step::End => break,
            }
        }
        buffers
    }

    /// The bytes that `call` moved.
    pub fn transferred(self, call: &Syscall, flow: Flow) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for (address, len) in self.buffers(call, flow) {
            let start = bytes.len();
            if len > guard_engine::MAX_FRAME_BYTES.saturating_sub(start) {
                return Err(Error::Interfered);
            }
            bytes.resize(start + len, 0);
            if self.read_some(address, bytes.get_mut(start..).unwrap_or_default())? != len {
                return Err(Error::Interfered);
            }
        }
        Ok(bytes)
    }
}

impl UserMemory for Memory {
    fn two_words(&self, address: u64) -> Option<[u64; 2]> {
        self.read(address).ok()
    }
}
