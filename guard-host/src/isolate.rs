//! Keeps a child of the gateway from chosen files and from other processes, and from nothing else.
//!
//! The files are covered in a mount namespace of the child's own. Landlock keeps it from undoing
//! that, and from reading another process's memory or environment. Where the kernel gives no
//! namespace, Landlock hides the files too.

use std::{
    env, fs, io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    process::Command,
    sync::{LazyLock, Once},
};

use rustix::fs::{Mode, OFlags};

use crate::sys::{
    landlock::{self, MAKE_DEVICES, READ_FILE, REFER, TRUNCATE, WRITE_FILE},
    namespace::{self, Separation},
};

const CONTENT: u64 = READ_FILE | WRITE_FILE | TRUNCATE;

static HAS_NAMESPACES: LazyLock<bool> = LazyLock::new(namespace::is_available);

/// Files and folders, held open so that a child which renames one does not uncover it for the next.
#[derive(Default)]
pub struct HiddenFiles(Vec<fs::File>);

impl HiddenFiles {
    /// A state directory that the child has to work in is hidden only as far as it holds keys.
    pub fn add_state(&mut self, folder: &Path) {
        if is_needed(folder) {
            let paths = entries(folder);
            let keys = paths.filter(|path| path.extension().is_some_and(|end| end == "key"));
            keys.for_each(|key| self.add_file(&key));
        } else {
            self.add(folder, fs::Metadata::is_dir);
        }
    }

    pub fn add_file(&mut self, path: &Path) {
        self.add(path, fs::Metadata::is_file);
    }

    /// A file that is replaced loses its cover, so a folder that holds only secrets is hidden whole.
    /// Kubernetes marks such a volume with the link `..data`.
    pub fn add_secrets(&mut self, files: &[PathBuf]) {
        let is_for_secrets = |folder: &&Path| {
            folder.join("..data").is_symlink() || entries(folder).all(|path| files.contains(&path))
        };
        for file in files.iter().filter(|file| file.exists()) {
            self.add_file(file);
            let folder = file.parent().filter(is_for_secrets);
            if let Some(folder) = folder.filter(|folder| !is_needed(folder)) {
                self.add(folder, fs::Metadata::is_dir);
            }
        }
    }

    fn add(&mut self, path: &Path, is_fit: fn(&fs::Metadata) -> bool) {
        if let Ok(file) = open(path, OFlags::empty()).map(fs::File::from)
            && let Ok(found) = file.metadata()
            && is_fit(&found)
        {
            self.0.retain(|old| {
                (old.metadata()).is_ok_and(|old| old.nlink() > 0 && inode(&old) != inode(&found))
            });
            self.0.push(file);
        }
    }

    /// The child may still read its `own` files, unless they lie in a hidden folder.
    pub fn isolate(&self, command: &mut Command, own: &[PathBuf]) -> io::Result<()> {
        let own = Vec::from_iter(own.iter().filter_map(|path| path.canonicalize().ok()));
        let paths = (self.0.iter())
            .filter_map(|file| fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok());
        let mut paths = Vec::from_iter(paths.filter(|path| path.exists() && !own.contains(path)));
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        // A kernel that does not know `REFER` refuses every move between two folders.
        let rights = landlock::handled_rights().ok();
        let rights = rights.filter(|rights| rights & REFER != 0);
        let ruleset = match (rights, *HAS_NAMESPACES) {
            (None, _) => None,
            (Some(_), true) => Some(allowing_all()?),
            (Some(rights), false) => Some(allowing_all_but(&paths, rights)?),
        };
        static WARNING: Once = Once::new();
        WARNING.call_once(|| warn_of_limits(ruleset.is_some(), *HAS_NAMESPACES));
        let covered = HAS_NAMESPACES.then_some(paths.as_slice());
        Separation::new(covered, ruleset)?.before_exec(command);
        Ok(())
    }
}

fn warn_of_limits(has_landlock: bool, has_namespaces: bool) {
    match (has_landlock, has_namespaces) {
        (false, false) => log::warn!(
            "this kernel gives no namespace and no Landlock, so upstreams can read the gateway's \
             keys and each other's credentials"
        ),
        (true, false) => log::info!(
            "this kernel gives no namespace, so an upstream cannot open what is made, after its \
             start, in a folder above the gateway's state, policy or secrets"
        ),
        (false, true) if rustix::process::geteuid().is_root() => log::warn!(
            "this kernel's Landlock is missing or too old, so root's upstreams can read each \
             other's credentials: run the gateway as another user"
        ),
        (_, true) => {}
    }
}

/// Whether a child would lose its working folder, its home or its temporary files with `folder`.
fn is_needed(folder: &Path) -> bool {
    let needed = [
        env::current_dir().ok(),
        env::home_dir(),
        Some(env::temp_dir()),
    ];
    let mut needed = (needed.into_iter().flatten()).filter_map(|path| path.canonicalize().ok());
    (folder.canonicalize()).is_ok_and(|folder| needed.any(|path| path.starts_with(&folder)))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

fn inode(file: &fs::Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

fn open(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?)
}

/// Any ruleset over files forbids changes to mounts, and tracing a process outside it.
fn allowing_all() -> io::Result<OwnedFd> {
    ruleset_handling(0)
}

fn ruleset_handling(rights: u64) -> io::Result<OwnedFd> {
    let ruleset = landlock::create_ruleset(rights | MAKE_DEVICES | REFER, false)?;
    let root = open(Path::new("/"), OFlags::empty())?;
    landlock::allow(ruleset.as_fd(), root.as_fd(), REFER)?;
    Ok(ruleset)
}

/// Landlock can only allow, so this allows everything beside the way to each hidden path.
fn allowing_all_but(hidden: &[PathBuf], known_rights: u64) -> io::Result<OwnedFd> {
    let rights = CONTENT & known_rights;
    if hidden.is_empty() {
        return allowing_all();
    }
    let ruleset = ruleset_handling(rights)?;
    // By inode, as rules are: a hard link beside a hidden file would otherwise open it.
    let closed = hidden.iter().flat_map(|path| path.ancestors());
    let closed = Vec::from_iter(closed.filter_map(|path| Some(inode(&path.metadata().ok()?))));
    let mut folders = Vec::from_iter(hidden.iter().flat_map(|path| path.ancestors().skip(1)));
    folders.sort();
    folders.dedup();
    for path in folders.into_iter().flat_map(entries) {
        if let Ok(file) = open(&path, OFlags::NOFOLLOW).map(fs::File::from)
            && (file.metadata())
                .is_ok_and(|found| !found.is_symlink() && !closed.contains(&inode(&found)))
        {
            // Some file systems take no rule.
            let _ = landlock::allow(ruleset.as_fd(), file.as_fd(), rights);
        }
    }
    Ok(ruleset)
}
