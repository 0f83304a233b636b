//! Changes the system's files, and keeps a list of what it did.

use std::{
    fmt,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown, symlink},
    path::Path,
};

use anyhow::Context;
use serde::Serialize;

/// One thing that `trust` has done.
#[derive(Serialize)]
pub struct Change {
    /// `created`, `edited`, `deleted` or `ran`.
    action: &'static str,
    path: String,
    detail: String,
}

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}: {}", self.action, self.path, self.detail)
    }
}

/// Each method does nothing if the file is already as it should be.
#[derive(Default)]
pub struct Changes(Vec<Change>);

impl Changes {
    pub fn all(&self) -> &[Change] {
        &self.0
    }

    pub fn note(&mut self, action: &'static str, path: &Path, detail: &str) {
        self.0.push(Change {
            action,
            path: path.to_string_lossy().into(),
            detail: detail.into(),
        });
    }

    /// A file that exists keeps its owner and its mode. A new one can be read by all.
    pub fn write(&mut self, path: &Path, content: &[u8], detail: &str) -> anyhow::Result<()> {
        let old = read(path)?;
        if old.as_deref() != Some(content) {
            replace(path, content).with_context(|| format!("cannot write {}", path.display()))?;
            self.note(old.map_or("created", |_| "edited"), path, detail);
        }
        Ok(())
    }

    pub fn link(&mut self, path: &Path, target: &Path) -> anyhow::Result<()> {
        if !fs::read_link(path).is_ok_and(|old| old == target) {
            symlink(target, path).with_context(|| format!("cannot create {}", path.display()))?;
            self.note("created", path, &format!("a link to {}", target.display()));
        }
        Ok(())
    }

    pub fn delete(&mut self, path: &Path, detail: &str) -> anyhow::Result<()> {
        match fs::remove_file(path) {
            Ok(()) => self.note("deleted", path, detail),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            failed => failed.with_context(|| format!("cannot delete {}", path.display()))?,
        }
        Ok(())
    }
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        content => (content.map(Some)).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// All at once, since any program may be reading the file. A link to it stays a link.
fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = &path.canonicalize().unwrap_or_else(|_| path.into());
    let draft = path.with_file_name(format!(".guard-agent-{}", std::process::id()));
    let mut file = File::create_new(&draft)?;
    let mut fill = || {
        let old = path.metadata().ok();
        if let Some(old) = &old {
            fchown(&file, Some(old.uid()), Some(old.gid()))?;
        }
        file.set_permissions(old.map_or(Permissions::from_mode(0o644), |old| old.permissions()))?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    match fill().inspect_err(|_| drop(fs::remove_file(&draft))) {
        // A file that is mounted by itself, as in a container, cannot be replaced.
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => fs::write(path, content),
        outcome => outcome,
    }
}
