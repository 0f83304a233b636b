//! Reads paths: from a process's memory, and from the kernel's tree of folders and mounts.

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel_str, bpf_probe_read_user_str};
use guard_common::{Field, NAME_BYTES, cpu, syscalls::AT_FDCWD};

use crate::kernel::{Task, member, read};

/// A file or folder as one mount shows it: the addresses of a `mount` and a `dentry`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Place {
    mount: u64,
    dentry: u64,
}

impl Place {
    /// From the address of a `struct path`, which points into the middle of its `mount`.
    #[inline(always)]
    fn at(path: u64) -> Self {
        let public: u64 = read(path, Field::PathMount);
        Self {
            mount: public.wrapping_sub(member(0, Field::MountPublic)),
            dentry: read(path, Field::PathDentry),
        }
    }

    #[inline(always)]
    fn own(which: Field) -> u64 {
        member(read(Task::current().address(), Field::TaskFolders), which)
    }

    /// What a descriptor of the current process, or `AT_FDCWD`, stands for.
    #[inline(always)]
    pub fn of_folder(descriptor: i32) -> Self {
        Self::at(match descriptor {
            AT_FDCWD => Self::own(Field::FoldersWorking),
            _ => member(Task::current().file(descriptor as u32), Field::FilePath),
        })
    }

    /// Whether it is the current process's `/`.
    #[inline(always)]
    pub fn is_root(self) -> bool {
        self == Self::at(Self::own(Field::FoldersRoot))
    }

    /// The folder that it covers, if it is the top of a mount.
    #[inline(always)]
    pub fn mount_point(self) -> Option<Self> {
        (self.dentry == read(self.mount, Field::MountRoot)).then(|| Self {
            mount: read(self.mount, Field::MountParent),
            dentry: read(self.mount, Field::MountPoint),
        })
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        let dentry = read(self.dentry, Field::DentryParent);
        Self { dentry, ..self }
    }

    /// Returns the length, with the NUL.
    #[inline(always)]
    pub fn copy_name(self, into: &mut [u8; NAME_BYTES]) -> Option<u32> {
        let name: u64 = read(self.dentry, Field::DentryName);
        let start = into.as_mut_ptr().cast();
        // SAFETY: `into` has room for that many bytes, and the helper checks the address.
        let len = unsafe { bpf_probe_read_kernel_str(start, NAME_BYTES as u32, name as _) };
        (len > 0).then_some(len as u32)
    }
}

/// Copies a string of the current process's, and returns its length with the NUL.
#[inline(always)]
pub fn copy_user_text<const N: usize>(address: u64, into: &mut [u8; N]) -> Option<u32> {
    let address = cpu::untagged(address);
    // SAFETY: `into` has room for `N` bytes, and the helper checks the address.
    let len = unsafe { bpf_probe_read_user_str(into.as_mut_ptr().cast(), N as u32, address as _) };
    (len > 0).then_some(len as u32)
}
