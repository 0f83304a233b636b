//! What a relative path means to a process that looks at files for a server.

use std::{
    io,
    path::{Path, PathBuf},
};

/// Whether this process's working folder is the server's.
#[derive(Clone, Copy, Debug, Default)]
pub enum WorkingFolder {
    #[default]
    Entered,
    /// A relative path would be resolved against some other folder.
    Unreachable,
}

impl WorkingFolder {
    pub fn absolute(self, path: &Path) -> io::Result<PathBuf> {
        match self {
            Self::Unreachable if path.is_relative() => Err(io::Error::other(
                "the server's working folder cannot be entered",
            )),
            _ => std::path::absolute(path),
        }
    }
}
