//! Memory that outlives the process which writes it.

use std::{
    io,
    num::NonZeroUsize,
    ops::Range,
    os::fd::{AsFd, OwnedFd},
    ptr::NonNull,
    slice,
    sync::atomic::{Ordering, compiler_fence},
};

use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, munmap};
use rustix::fs::{self, MemfdFlags, SealFlags};

/// The smallest page, and the unit in which the memory files are laid out on any machine.
pub const PAGE_BYTES: usize = 4096;

/// A mapping of a sealed memory file.
pub struct SharedMemory {
    start: NonNull<libc::c_void>,
    len: usize,
}

// SAFETY: the mapping belongs to the process, and every access to it needs `&mut self`.
unsafe impl Send for SharedMemory {}

impl SharedMemory {
    /// Makes a file of zeros whose size can never change. Untouched pages cost nothing.
    pub fn create_file(len: usize) -> io::Result<OwnedFd> {
        let file = fs::memfd_create(
            "guard-agent",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?;
        fs::ftruncate(&file, len as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(file)
    }

    pub fn map(file: impl AsFd) -> io::Result<Self> {
        if !fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::other("the memory file can shrink"));
        }
        let len = usize::try_from(fs::fstat(&file)?.st_size)
            .ok()
            .and_then(NonZeroUsize::new);
        let len = len.ok_or_else(|| io::Error::other("the memory file is empty"))?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks a free address, so no existing mapping is replaced.
        let start = unsafe { mmap(None, len, access, MapFlags::MAP_SHARED, file, 0) }?;
        Ok(Self {
            start,
            len: len.get(),
        })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the seal keeps all `len` bytes backed. Nothing else writes them: the supervisor
        // never maps the file, and hands it to a new worker only after the last one has died.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr().cast(), self.len) }
    }

    /// Writes after all that came before it, and before all that follows, wherever a kill falls.
    #[inline]
    pub fn put(&mut self, offset: usize, bytes: &[u8]) {
        compiler_fence(Ordering::SeqCst);
        if let Some(place) = self.bytes().get_mut(offset..offset + bytes.len()) {
            place.copy_from_slice(bytes);
        }
        compiler_fence(Ordering::SeqCst);
    }

    /// Zeroes a range, and gives its whole pages back.
    pub fn discard(&mut self, range: Range<usize>) {
        // rustix would ask the kernel, which the worker's sandbox refuses.
        // SAFETY: this name is always known, and the answer is positive.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let whole = range.start.next_multiple_of(page).min(range.end);
        let Some(bytes) = self.bytes().get_mut(range.clone()) else {
            return;
        };
        let (head, pages) = bytes.split_at_mut(whole - range.start);
        let (pages, tail) = pages.split_at_mut(pages.len() / page * page);
        let (len, start) = (pages.len(), NonNull::from(&mut *pages).cast());
        // SAFETY: these pages are borrowed exclusively, and stay mapped. They read as zeros afterwards.
        let remove = || unsafe { madvise(start, len, MmapAdvise::MADV_REMOVE) };
        if len > 0 && remove().is_err() {
            pages.fill(0);
        }
        head.fill(0);
        tail.fill(0);
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no slice of it outlives `self`.
        let _ = unsafe { munmap(self.start, self.len) };
    }
}
