//! Reading standard input with a chosen system call.

use std::fs::File;
use std::io::{IoSliceMut, stdin};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::thread;

use anyhow::{Result, anyhow};
use mock_server::ReadStyle;
use nix::sys::socket::{MsgFlags, MultiHeaders, recvmmsg};
use rustix::event::epoll;
use rustix::io::{self, Errno, ReadWriteFlags};
use rustix::net::{self, RecvAncillaryBuffer, RecvFlags};

const BUFFER_SIZE: usize = 64 * 1024;
const FIRST_VECTOR_SIZE: usize = 5;
/// Tells `preadv2` to use the file's own position, as a pipe needs.
pub const CURRENT_POSITION: u64 = u64::MAX;

/// Hands each chunk to `consume`, up to the end of the input.
///
/// Nothing is retried on EINTR: no signal has a handler here, so it can only be the guard's fault.
pub fn read_all(
    style: ReadStyle,
    descriptor: Option<i32>,
    consume: impl FnMut(&[u8]) -> Result<()> + Send,
) -> Result<()> {
    if let Some(number) = descriptor {
        let copy = io::fcntl_dupfd_cloexec(stdin(), number)?;
        io::read(File::open("/dev/zero")?, &mut [0])?;
        return drain(|buffer| read_once(style, copy.as_fd(), buffer), consume);
    }
    match style {
        ReadStyle::EpollThread => thread::scope(|scope| {
            let reader = scope.spawn(|| read_with_epoll(consume));
            reader.join().map_err(|_| anyhow!("the reader panicked"))?
        }),
        _ => drain(|buffer| read_once(style, stdin().as_fd(), buffer), consume),
    }
}

fn drain(
    mut read: impl FnMut(&mut [u8]) -> io::Result<usize>,
    mut consume: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut buffer = vec![0; BUFFER_SIZE];
    loop {
        match read(&mut buffer)? {
            0 => return Ok(()),
            length => consume(buffer.split_at(length).0)?,
        }
    }
}

pub fn read_once(style: ReadStyle, fd: BorrowedFd, buffer: &mut [u8]) -> io::Result<usize> {
    match style {
        ReadStyle::Read | ReadStyle::EpollThread => io::read(fd, buffer),
        ReadStyle::ByteAtATime => io::read(fd, buffer.split_at_mut(1).0),
        ReadStyle::Readv => io::readv(fd, &mut vectors(buffer)),
        ReadStyle::Preadv2 => {
            let flags = ReadWriteFlags::empty();
            io::preadv2(fd, &mut vectors(buffer), CURRENT_POSITION, flags)
        }
        ReadStyle::Recv => Ok(net::recv(fd, buffer, RecvFlags::empty())?.0),
        ReadStyle::Recvmmsg => receive_two(fd, buffer),
        ReadStyle::Recvmsg => {
            let mut control = RecvAncillaryBuffer::default();
            Ok(net::recvmsg(fd, &mut vectors(buffer), &mut control, RecvFlags::empty())?.bytes)
        }
    }
}

/// The second message gets bytes only if the first is full, so the two are contiguous.
fn receive_two(fd: BorrowedFd, buffer: &mut [u8]) -> io::Result<usize> {
    let (first, rest) = buffer.split_at_mut(1);
    let mut messages = [[IoSliceMut::new(first)], [IoSliceMut::new(rest)]];
    let mut headers = MultiHeaders::<()>::preallocate(2, None);
    let received = recvmmsg(
        fd.as_raw_fd(),
        &mut headers,
        &mut messages,
        MsgFlags::MSG_WAITFORONE,
        None,
    );
    let received = received.map_err(|errno| Errno::from_raw_os_error(errno as i32))?;
    Ok(received.map(|message| message.bytes).sum())
}

fn vectors(buffer: &mut [u8]) -> [IoSliceMut<'_>; 2] {
    let (head, tail) = buffer.split_at_mut(FIRST_VECTOR_SIZE);
    [IoSliceMut::new(head), IoSliceMut::new(tail)]
}

fn read_with_epoll(consume: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let wire = io::dup(stdin())?;
    io::ioctl_fionbio(&wire, true)?;
    let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    let token = epoll::EventData::new_u64(0);
    epoll::add(&poller, &wire, token, epoll::EventFlags::IN)?;
    let read = |buffer: &mut [u8]| loop {
        let mut events = Vec::with_capacity(1);
        epoll::wait(&poller, rustix::buffer::spare_capacity(&mut events), None)?;
        match io::read(&wire, &mut *buffer) {
            Err(Errno::AGAIN) => {}
            outcome => return outcome,
        }
    };
    drain(read, consume)
}
