//! How a supervisor was started, so that a sentinel can start the next one alike.

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    process::Command,
};

use nix::unistd::Pid;
use rustix::io::{FdFlags, fcntl_setfd};

use super::{CHANNEL_VARIABLE, INIT_VARIABLE, channel::Channel};
use crate::store;

/// The program's path and its arguments. The folder and the environment are inherited.
#[derive(Clone)]
pub struct LaunchCommand(Vec<OsString>);

impl LaunchCommand {
    /// The path is kept as it was typed, since an upgrade may point a link elsewhere.
    pub fn own() -> io::Result<Self> {
        let mut words = Vec::from_iter(env::args_os());
        if let Some(bare) = words
            .first_mut()
            .filter(|it| !it.as_bytes().contains(&b'/'))
        {
            let path = env::current_exe()?.into_os_string();
            let replaced = path.as_bytes().strip_suffix(b" (deleted)");
            *bare = replaced.map_or(&*path, OsStr::from_bytes).into();
        }
        Ok(Self(words))
    }

    pub fn to_file(&self) -> io::Result<OwnedFd> {
        store::memory_file("guard-recipe", self.0.join(OsStr::new("\0")).as_bytes())
    }

    pub fn from_file(file: &OwnedFd) -> io::Result<Self> {
        let bytes = store::read_all(file)?;
        let words = bytes.split(|byte| *byte == 0).map(OsStr::from_bytes);
        Ok(Self(words.map(Into::into).collect()))
    }

    /// With `own_binary` it runs this very file, whatever is at the path by now.
    pub fn start(&self, own_binary: bool, from_init: bool) -> io::Result<(Pid, Channel)> {
        let (path, args) = self.0.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(if own_binary {
            "/proc/self/exe".as_ref()
        } else {
            &**path
        });
        let (channel, their_end) = Channel::pair()?;
        fcntl_setfd(&their_end, FdFlags::empty())?;
        command.arg0(path).args(args);
        command.env(CHANNEL_VARIABLE, their_end.as_raw_fd().to_string());
        if from_init {
            command.env(INIT_VARIABLE, "1");
        } else {
            command.env_remove(INIT_VARIABLE).process_group(0);
        }
        Ok((Pid::from_raw(command.spawn()?.id() as i32), channel))
    }
}
