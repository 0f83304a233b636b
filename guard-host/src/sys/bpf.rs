//! BPF links as plain descriptors, which another process can keep. aya does not give its own out.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use aya_obj::generated::{bpf_attach_type, bpf_cmd};

/// Attaches a program to the BTF tracepoint that it was loaded for.
pub fn link_tracepoint(program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    // The first two words are a null name.
    let attributes = [0, 0, number(program), 0];
    open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, attributes)
}

/// Attaches a program to a cgroup or a network namespace, beside any others.
pub fn link(
    program: BorrowedFd<'_>,
    target: BorrowedFd<'_>,
    hook: bpf_attach_type,
) -> io::Result<OwnedFd> {
    let attributes = [number(program), number(target), hook as u32, 0];
    open(bpf_cmd::BPF_LINK_CREATE, attributes)
}

/// Ends a link of [`link`] now, whoever else holds it.
pub fn detach(link: BorrowedFd<'_>) -> io::Result<()> {
    call(bpf_cmd::BPF_LINK_DETACH, [number(link), 0, 0, 0]).map(drop)
}

fn number(descriptor: BorrowedFd<'_>) -> u32 {
    descriptor.as_raw_fd() as u32
}

fn open(command: bpf_cmd, attributes: [u32; 4]) -> io::Result<OwnedFd> {
    let link = call(command, attributes)?;
    // SAFETY: both commands that come here return a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(link as i32) })
}

fn call(command: bpf_cmd, attributes: [u32; 4]) -> io::Result<libc::c_long> {
    let (command, size) = (command as libc::c_long, size_of_val(&attributes));
    // SAFETY: the kernel reads `size` bytes, which hold no pointer, and takes the rest as zero.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size) };
    Ok(nix::Error::result(result)?)
}
