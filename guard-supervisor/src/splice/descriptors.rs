//! A process's pipes, sockets and epoll registrations, from procfs.
//!
//! Nothing here stats an open file, which could hang on a user's own file system.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    os::unix::ffi::OsStrExt,
};

use nix::unistd::Pid;
use rustix::fs::OFlags;

/// A descriptor's flags and inode come first in its `fdinfo`, and the rest has no bound.
const INFO_BYTES: usize = 256;
/// For one stream, over all of a process's epoll descriptors.
const MAX_REGISTRATIONS: usize = 1024;

/// What a descriptor is open on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pipe,
    Socket,
    Epoll,
    Null,
    /// A file with a name, which may be a FIFO.
    Named,
}

/// One open descriptor of another process.
#[derive(Clone, Copy, Debug)]
pub struct Descriptor {
    pub number: i32,
    pub kind: Kind,
    pub inode: u64,
    pub flags: OFlags,
}

impl Descriptor {
    pub fn reads(&self) -> bool {
        self.flags & OFlags::RWMODE != OFlags::WRONLY
    }

    pub fn writes(&self) -> bool {
        self.flags & OFlags::RWMODE != OFlags::RDONLY
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.kind, Kind::Pipe | Kind::Socket)
    }
}

/// One descriptor's entry in one epoll instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registration {
    pub epoll: i32,
    pub descriptor: i32,
    pub inode: u64,
    pub events: u32,
    pub data: u64,
}

/// A process's open descriptors at one moment, in order of number.
#[derive(Default)]
pub struct Descriptors {
    pub open: Vec<Descriptor>,
}

impl Descriptors {
    pub fn of(pid: Pid) -> io::Result<Self> {
        Self::linked_to(pid, |_| true)
    }

    /// Enough to answer [`Self::with_inode`] for two streams. A client may have thousands of others.
    /// A process that has gone, or that hides its descriptors, has none.
    pub fn of_streams(pid: Pid, streams: [&Descriptor; 2]) -> io::Result<Self> {
        let links = streams.map(|it| match it.kind {
            Kind::Pipe => Some(format!("pipe:[{}]", it.inode)),
            Kind::Socket => Some(format!("socket:[{}]", it.inode)),
            _ => None,
        });
        let found = Self::linked_to(pid, |target| {
            (links.iter()).any(|link| link.as_ref().is_none_or(|it| it.as_bytes() == target))
        });
        unless_gone(found).map(Option::unwrap_or_default)
    }

    fn linked_to(pid: Pid, is_wanted: impl Fn(&[u8]) -> bool) -> io::Result<Self> {
        let mut found = Self::default();
        for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
            let entry = entry?;
            let Some(number) = entry
                .file_name()
                .to_str()
                .and_then(|name| name.parse().ok())
            else {
                continue;
            };
            if let Some(target) = unless_gone(fs::read_link(entry.path()))?
                && is_wanted(target.as_os_str().as_bytes())
                && let Some(info) = unless_gone(start_of_info(pid, number))?
            {
                found.add(number, target.as_os_str().as_bytes(), &info);
            }
        }
        found.open.sort_by_key(|descriptor| descriptor.number);
        Ok(found)
    }

    fn add(&mut self, number: i32, target: &[u8], info: &str) {
        let kind = match target {
            b"/dev/null" => Kind::Null,
            b"anon_inode:[eventpoll]" => Kind::Epoll,
            _ if target.starts_with(b"pipe:") => Kind::Pipe,
            _ if target.starts_with(b"socket:") => Kind::Socket,
            _ => Kind::Named,
        };
        let flags = OFlags::from_bits_retain(field(info, "flags:", 8).unwrap_or(0) as u32);
        let inode = field(info, "ino:", 10).unwrap_or(0);
        self.open.push(Descriptor {
            number,
            kind,
            inode,
            flags,
        });
    }

    /// Each entry for one of `inodes` in the process's epoll instances.
    pub fn registrations(&self, pid: Pid, inodes: &[u64]) -> io::Result<Vec<Registration>> {
        let mut found = Vec::new();
        for epoll in self.open.iter().filter(|it| it.kind == Kind::Epoll) {
            for line in BufReader::new(open_info(pid, epoll.number)?).lines() {
                let entry = Registration::parse(epoll.number, &line?);
                found.extend(entry.filter(|it| inodes.contains(&it.inode)));
                if found.len() > MAX_REGISTRATIONS {
                    return Err(io::Error::other("its streams are in too many epoll sets"));
                }
            }
        }
        Ok(found)
    }

    pub fn get(&self, number: i32) -> Option<&Descriptor> {
        self.open
            .iter()
            .find(|descriptor| descriptor.number == number)
    }

    /// Every descriptor of the pipe or socket with this inode.
    pub fn with_inode(&self, inode: u64) -> impl Iterator<Item = &Descriptor> {
        let unnamed = self
            .open
            .iter()
            .any(|open| open.inode == inode && open.is_stream());
        // A file on another file system may have the same number as a pipe.
        self.open.iter().filter(move |open| {
            open.inode == inode
                && if unnamed {
                    open.is_stream()
                } else {
                    open.kind == Kind::Named
                }
        })
    }
}

impl Registration {
    fn parse(epoll: i32, line: &str) -> Option<Self> {
        Some(Self {
            epoll,
            descriptor: field(line, "tfd:", 10)? as i32,
            inode: field(line, "ino:", 16)?,
            events: field(line, "events:", 16)? as u32,
            data: field(line, "data:", 16)?,
        })
    }
}

/// A running process may have closed a descriptor since the listing, or exited. One that is left out
/// because the agent is short of something could be a copy of a stream, and escape the splice.
fn unless_gone<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if is_shortage(&error) => Err(error),
        read => Ok(read.ok()),
    }
}

/// Whether the agent lacked descriptors or memory, which it may have again in a moment.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)
    )
}

fn open_info(pid: Pid, number: i32) -> io::Result<File> {
    File::open(format!("/proc/{pid}/fdinfo/{number}"))
}

/// procfs gives as much as there is room for in one read.
fn start_of_info(pid: Pid, number: i32) -> io::Result<String> {
    let mut bytes = [0; INFO_BYTES];
    let len = open_info(pid, number)?.read(&mut bytes)?;
    Ok(String::from_utf8_lossy(bytes.get(..len).unwrap_or_default()).into())
}

fn field(text: &str, name: &str, radix: u32) -> Option<u64> {
    let (_, rest) = text.split_once(name)?;
    u64::from_str_radix(rest.split_whitespace().next()?, radix).ok()
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use rustix::event::epoll;

    use super::*;

    #[test]
    fn a_pipe_and_its_registration_are_read_from_procfs() {
        let (reader, writer) = io::pipe().unwrap();
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        let data = epoll::EventData::new_u64(0xfeed_0000_beef);
        epoll::add(
            &poller,
            &reader,
            data,
            epoll::EventFlags::IN | epoll::EventFlags::ET,
        )
        .unwrap();
        let inode = rustix::fs::fstat(&reader).unwrap().st_ino;

        let found = Descriptors::of(Pid::this()).unwrap();

        let mut ends: Vec<_> = found
            .with_inode(inode)
            .map(|end| (end.writes(), end.reads(), end.number))
            .collect();
        ends.sort_unstable();
        assert_eq!(
            ends,
            [
                (false, true, reader.as_raw_fd()),
                (true, false, writer.as_raw_fd())
            ]
        );
        let events = (libc::EPOLLIN | libc::EPOLLERR | libc::EPOLLHUP | libc::EPOLLET) as u32;
        let (epoll, descriptor) = (poller.as_raw_fd(), reader.as_raw_fd());
        let expected = Registration {
            epoll,
            descriptor,
            inode,
            events,
            data: 0xfeed_0000_beef,
        };
        let registrations = found.registrations(Pid::this(), &[inode]).unwrap();
        assert_eq!(registrations, [expected]);
    }

    #[test]
    fn only_the_agents_own_shortage_is_an_error() {
        let fails = |errno| unless_gone::<()>(Err(io::Error::from_raw_os_error(errno))).is_err();
        assert!(fails(libc::EMFILE) && !fails(libc::ENOENT) && !fails(libc::EACCES));
    }
}
