//! What procfs says of one process.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::unix::ffi::OsStrExt,
};

use nix::{errno::Errno, unistd::Pid};
use procfs::{
    FromBufRead, FromRead, ProcResult,
    process::{LimitValue, Limits, Process, Stat, Status, Task},
};

/// The most that `execve` accepts for one variable, and for all of them. A process can later point
/// its `environ` at any amount of its memory.
const MAX_VARIABLE_BYTES: u64 = 128 * 1024;
const MAX_ENVIRONMENT_BYTES: u64 = 6 * 1024 * 1024;
const USUAL_FILE_BYTES: usize = 4096;

/// procfs's own reader refuses a name that is not UTF-8. The kernel cuts names at 15 bytes, even
/// inside a character.
struct AnyName(Status);

impl FromRead for AnyName {
    fn from_read<R: Read>(file: R) -> ProcResult<Self> {
        let bytes = read_whole(file)?;
        Status::from_buf_read(String::from_utf8_lossy(&bytes).as_bytes()).map(Self)
    }
}

/// One of the process's small files. They have no length, so `fs::read` would take many reads.
pub fn file(pid: Pid, name: &str) -> io::Result<Vec<u8>> {
    read_whole(File::open(format!("/proc/{pid}/{name}"))?)
}

fn read_whole(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(USUAL_FILE_BYTES);
    // Through `take`, a file is not first asked for its length and position.
    file.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn stat(pid: Pid) -> ProcResult<Stat> {
    Stat::from_read(&*file(pid, "stat")?)
}

/// Works whatever bytes the process's name has, unlike [`Process::status`].
pub fn status(pid: Pid) -> ProcResult<Status> {
    let file = File::open(format!("/proc/{pid}/status"))?;
    AnyName::from_read(file).map(|AnyName(status)| status)
}

pub fn status_of(process: &Process) -> ProcResult<Status> {
    process.read("status").map(|AnyName(status)| status)
}

/// Works whatever bytes the thread's name has, unlike [`Task::status`].
pub fn thread_status(thread: &Task) -> ProcResult<Status> {
    thread.read("status").map(|AnyName(status)| status)
}

/// The soft and the hard limit on its descriptors. Unlike `prlimit`, this needs no capability.
pub fn descriptor_limits(pid: Pid) -> io::Result<[u64; 2]> {
    let bytes = file(pid, "limits")?;
    // The file of a process that has exited is empty.
    if bytes.is_empty() {
        return Err(Errno::ESRCH.into());
    }
    let limit = Limits::from_buf_read(&*bytes)
        .map_err(io::Error::other)?
        .max_open_files;
    Ok(
        [limit.soft_limit, limit.hard_limit].map(|limit| match limit {
            LimitValue::Value(count) => count,
            LimitValue::Unlimited => u64::MAX,
        }),
    )
}

/// The variables whose names pass `is_wanted`.
pub fn environment(
    pid: Pid,
    is_wanted: impl Fn(&str) -> bool,
) -> ProcResult<HashMap<OsString, OsString>> {
    let file = Process::new(pid.as_raw())?.open_relative("environ")?;
    Ok(variables(file, is_wanted)?)
}

fn variables(
    file: impl Read,
    is_wanted: impl Fn(&str) -> bool,
) -> io::Result<HashMap<OsString, OsString>> {
    let mut file = BufReader::new(file.take(MAX_ENVIRONMENT_BYTES));
    let (mut found, mut entry) = (HashMap::new(), Vec::new());
    loop {
        entry.clear();
        (&mut file)
            .take(MAX_VARIABLE_BYTES)
            .read_until(0, &mut entry)?;
        let Some(whole) = entry.strip_suffix(b"\0") else {
            if file.skip_until(0)? == 0 {
                return Ok(found);
            }
            continue;
        };
        let mut parts = whole.splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        if let (Some(name), Some(value)) = (parts.next(), parts.next())
            && name.to_str().is_some_and(&is_wanted)
        {
            // Like `getenv`, which takes the first of a name.
            found.entry(name.into()).or_insert_with(|| value.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_is_cut_inside_a_character_is_read() {
        let named = std::thread::spawn(|| {
            nix::sys::prctl::set_name(c"mcp-文件服务器.py").unwrap();
            let process = Process::myself().unwrap();
            let thread = process.task_from_tid(nix::unistd::gettid().as_raw());
            thread_status(&thread.unwrap()).unwrap().name
        });
        assert_eq!(named.join().unwrap(), "mcp-文件服\u{fffd}");
    }

    #[test]
    fn the_descriptor_limits_are_those_that_the_process_itself_gets() {
        let own = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        let found = descriptor_limits(Pid::this()).unwrap();
        assert_eq!(found.map(Some), [own.current, own.maximum]);
    }

    #[test]
    fn an_endless_environment_is_read_only_in_part() {
        let long = format!("PATH={}\0", "x".repeat(MAX_VARIABLE_BYTES as usize));
        let start = format!("A=1\0{long}HOME=/first\0HOME=/second\0");
        let found = variables(start.as_bytes().chain(io::repeat(b'x')), |it| it != "A");
        assert_eq!(found.unwrap(), [("HOME".into(), "/first".into())].into());
    }
}
