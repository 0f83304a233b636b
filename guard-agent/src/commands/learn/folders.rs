//! From the paths that calls have named to the few folders that cover them.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use super::usage::Support;
use crate::glob::is_whole;

/// An entry for one of these, or for a home, would allow far more than any call has needed.
const BROAD: &[&str] = &[
    "/", "/dev", "/etc", "/home", "/media", "/mnt", "/opt", "/proc", "/root", "/run", "/srv",
    "/sys", "/tmp", "/usr", "/var", "/var/lib", "/var/tmp", "~",
];

/// A path that a call has named, without its dots.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct PathUse {
    path: PathBuf,
    /// The caller's home, if the path is in it.
    home: Option<PathBuf>,
}

/// `None` if it cannot be told where the path leads.
pub fn place(written: &str, working_folder: Option<&str>, user: &str) -> Option<PathUse> {
    let home = PathBuf::from(match user {
        "root" => "/root".into(),
        _ => format!("/home/{user}"),
    });
    let whole = match Path::new(written).strip_prefix("~") {
        Ok(below) => Path::new("~").join(below),
        Err(_) if written.starts_with('/') => written.into(),
        Err(_) => Path::new(working_folder?).join(written),
    };
    let mut path = PathBuf::new();
    for component in whole.components() {
        match component {
            Component::ParentDir => path.pop().then_some(())?,
            other => path.push(other),
        }
    }
    // A policy reads a backslash as a slash.
    let is_usable = path.to_str().is_some_and(is_whole)
        && (path.has_root() || path.starts_with("~"))
        && !written.contains(['\\', '\0']);
    is_usable.then(|| PathUse {
        home: path.starts_with(&home).then_some(home),
        path,
    })
}

pub fn is_broad(folder: &Path) -> bool {
    BROAD.iter().any(|broad| folder == Path::new(broad))
        || folder.parent() == Some(Path::new("/home"))
}

/// The folders to allow, none of which is below another that is not broad. With `is_local`, this
/// host's files tell which paths are folders and where they lead.
pub fn cover(paths: &BTreeMap<PathUse, Support>, is_local: bool) -> BTreeMap<PathBuf, Support> {
    let mut folders = BTreeMap::<PathBuf, Support>::new();
    for (used, support) in paths {
        let PathUse { path, home } = used;
        let found = path.metadata().ok().filter(|_| is_local && path.has_root());
        // Where that is in doubt the path itself is listed, which covers it either way.
        let is_file = found.map_or(path.extension().is_some(), |found| found.is_file());
        // A list is applied to where a path leads, too.
        let real = real_path(path).filter(|real| is_local && path.has_root() && real != path);
        for path in [path].into_iter().chain(&real) {
            let folder =
                (path.parent().filter(|parent| is_file && !is_broad(parent))).unwrap_or(path);
            let in_home = home
                .as_ref()
                .and_then(|home| folder.strip_prefix(home).ok());
            let entry = in_home.map_or(folder.into(), |below| Path::new("~").join(below));
            folders
                .entry(entry.components().collect())
                .or_default()
                .merge(support);
        }
    }
    let mut cover = BTreeMap::<PathBuf, Support>::new();
    // A folder sorts before all that is below it.
    for (folder, support) in folders {
        let above = folder
            .ancestors()
            .find(|above| !is_broad(above) && cover.contains_key(*above));
        cover
            .entry(above.unwrap_or(&folder).into())
            .or_default()
            .merge(&support);
    }
    cover
}

/// `None` if a link on the way belongs to another user, who could have repointed it since the call.
fn real_path(path: &Path) -> Option<PathBuf> {
    const MAX_LINKS: usize = 8;
    let trusted = [0, nix::unistd::getuid().as_raw()];
    let mut rest = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Some(link) = rest.ancestors().filter(|above| above.is_symlink()).last() else {
            return rest.canonicalize().ok();
        };
        trusted
            .contains(&link.symlink_metadata().ok()?.uid())
            .then_some(())?;
        let target = link.parent()?.join(link.read_link().ok()?);
        rest = target
            .join(rest.strip_prefix(link).ok()?)
            .components()
            .collect();
    }
    None
}
