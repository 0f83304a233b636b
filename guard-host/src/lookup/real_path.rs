//! Where a path leads, in the calling process's own view.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
};

use guard_engine::Answer;

use crate::program::WorkingFolder;

/// The kernel's own limit for one path.
const MAX_SYMLINKS: usize = 40;

/// `home` is what a `~` stands for.
pub fn answer(path: &str, home: Option<PathBuf>, folder: WorkingFolder) -> Answer {
    let path = match Path::new(path).strip_prefix("~") {
        Ok(below) => home.map(|home| home.join(below)),
        // Some servers expand `~user`, and only they know to what.
        Err(_) if path.starts_with('~') && path.contains('/') => None,
        Err(_) => Some(PathBuf::from(path)),
    };
    let real = path.and_then(|path| real_path(&folder.absolute(&path).ok()?).ok());
    real.map_or(Answer::Failed, |real| {
        Answer::Path(real.to_string_lossy().into_owned())
    })
}

/// Like `canonicalize`, but the absolute path, or the target of a link in it, need not exist yet.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    let mut rest = path.to_owned();
    let mut real = PathBuf::new();
    let mut links = 0;
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else {
            return Ok(real);
        };
        let mut after = components.as_path().to_owned();
        if component == Component::ParentDir {
            real.pop();
        } else if component != Component::CurDir {
            real.push(component);
            // What cannot be read as a link here cannot be followed by the server either.
            if let Ok(target) = fs::read_link(&real) {
                links += 1;
                if links > MAX_SYMLINKS {
                    return Err(rustix::io::Errno::LOOP.into());
                }
                real.pop();
                after = target.join(after);
            }
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_even_to_what_does_not_exist() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("a/b")).unwrap();
        symlink("a/b", root.join("relative")).unwrap();
        symlink(root.join("missing/file"), root.join("dangling")).unwrap();
        symlink("loop", root.join("loop")).unwrap();

        assert_eq!(
            real_path(&root.join("relative/../new")).unwrap(),
            root.join("a/new")
        );
        assert_eq!(
            real_path(&root.join("dangling")).unwrap(),
            root.join("missing/file")
        );
        assert!(real_path(&root.join("loop")).is_err());
    }
}
