//! Reads layers and the files that they name, within limits.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use guard_engine::{DEFAULT_POLICY, Extends, Layer, LayerOutline, MAX_POLICY_BYTES, Policy};

use super::{
    PolicySource,
    compiler::{Compiled, Outliner},
    remote::Bases,
    watch::Watch,
};

const INSTALLED: &str = "/etc/guard-agent/policy.yaml";
pub const BUILT_IN: &str = "the built-in policy";
const MAX_CHAIN: usize = 8;
const MAX_DROP_INS: usize = 256;
/// For all layers with their named files.
pub const MAX_HOST_BYTES: usize = 16 << 20;
const MAX_USER_BYTES: usize = 256 << 10;

/// One reading of a policy's files. It adds each path that it opens to a watch.
pub struct Reader<'a> {
    watch: &'a mut Watch,
    outliner: Outliner,
    /// The file on the command line may be a pipe, which can be read only once.
    takes_pipe: bool,
    limit: usize,
    taken: usize,
    /// A layer that has been read says that later ones are ignored.
    locked: bool,
}

impl<'a> Reader<'a> {
    pub fn for_host(watch: &'a mut Watch, outliner: Outliner) -> Self {
        Self {
            takes_pipe: true,
            ..Self::for_reload(watch, outliner)
        }
    }

    pub fn for_reload(watch: &'a mut Watch, outliner: Outliner) -> Self {
        Self {
            watch,
            outliner,
            takes_pipe: false,
            limit: MAX_HOST_BYTES,
            taken: 0,
            locked: false,
        }
    }

    /// It runs with that user's rights, so it parses the file itself.
    pub fn for_user(watch: &'a mut Watch) -> Self {
        Self {
            limit: MAX_USER_BYTES,
            ..Self::for_reload(watch, Policy::OUTLINER)
        }
    }

    pub fn host(
        &mut self,
        given: Option<&Path>,
        bases: &mut Bases,
    ) -> anyhow::Result<PolicySource> {
        let path = given.unwrap_or(Path::new(INSTALLED));
        self.watch.add(path);
        // One that is there but unreadable is an error, never a quiet fall to the built-in policy.
        let (name, mut layers) = if given.is_none() && is_absent(path) {
            let layer = Layer::new(BUILT_IN, DEFAULT_POLICY.as_bytes());
            (BUILT_IN.into(), vec![layer])
        } else {
            (name_of(path), self.chain(path, Some(bases))?)
        };
        self.add_drop_ins(&path.with_extension("d"), &mut layers)?;
        PolicySource::of(name, layers)
    }

    pub fn user(&mut self, path: &Path) -> anyhow::Result<Option<Layer>> {
        self.watch.add(path);
        if is_absent(path) {
            return Ok(None);
        }
        Ok(Some(self.layer(path, false)?.0))
    }

    /// A file and all that it extends, the furthest base first.
    pub fn chain(&mut self, path: &Path, bases: Option<&mut Bases>) -> anyhow::Result<Vec<Layer>> {
        let (mut path, mut layers, mut seen) = (path.to_owned(), Vec::<Layer>::new(), Vec::new());
        loop {
            let real = path.canonicalize().unwrap_or_else(|_| path.clone());
            let name = name_of(&path);
            ensure!(
                !seen.contains(&real),
                "`extends` goes in a circle, back to {name}"
            );
            ensure!(
                seen.len() < MAX_CHAIN,
                "`extends` joins more than {MAX_CHAIN} files, at {name}"
            );
            seen.push(real);
            let (layer, extends) = match layers.first() {
                None => self.layer(&path, self.takes_pipe)?,
                Some(naming) => (self.layer(&path, false))
                    .with_context(|| format!("cannot load the base of {}", naming.name))?,
            };
            layers.insert(0, layer);
            match extends {
                None => return Ok(layers),
                Some(Extends::Path(base)) => path = beside(&path, &base),
                Some(Extends::Remote(remote)) => {
                    let bases = bases
                        .with_context(|| format!("{name} extends a URL, which a bundle cannot"))?;
                    let base = bases.layers(&remote)?;
                    for layer in &base {
                        self.locked |=
                            (self.outliner)(layer)?.is_some_and(|outline| outline.locked);
                    }
                    return Ok([base, layers].concat());
                }
            }
        }
    }

    fn add_drop_ins(&mut self, folder: &Path, layers: &mut Vec<Layer>) -> anyhow::Result<()> {
        if self.locked {
            return Ok(());
        }
        self.watch.add_drop_ins(folder);
        let paths = drop_ins(folder).with_context(|| format!("cannot read {}", name_of(folder)))?;
        for path in paths {
            let (layer, extends) = self.layer(&path, false)?;
            ensure!(
                extends.is_none(),
                "{}: a drop-in cannot have `extends`: put it in the host's file",
                layer.name
            );
            layers.push(layer);
            if self.locked {
                break;
            }
        }
        Ok(())
    }

    fn layer(&mut self, path: &Path, may_wait: bool) -> anyhow::Result<(Layer, Option<Extends>)> {
        let name = name_of(path);
        let text = self.bytes(path, may_wait);
        let text = text.with_context(|| format!("cannot read the policy {name}"))?;
        let mut layer = Layer::new(&name, &text);
        let Some(LayerOutline {
            extends,
            files,
            locked,
            ..
        }) = (self.outliner)(&layer)?
        else {
            return Ok((layer, None));
        };
        self.locked |= locked;
        for file in files {
            let content = self.bytes(&beside(path, &file), false);
            let content = content.map_err(|error| error.to_string());
            layer.files.insert(file, content);
        }
        Ok((layer, extends))
    }

    fn bytes(&mut self, path: &Path, may_wait: bool) -> io::Result<Vec<u8>> {
        self.watch.add(path);
        let flags = libc::O_NOCTTY | if may_wait { 0 } else { libc::O_NONBLOCK };
        let file = File::options().read(true).custom_flags(flags).open(path)?;
        if !may_wait && !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // One byte past the engine's own limit, which gives the error.
        let most = MAX_POLICY_BYTES.min(self.limit.saturating_sub(self.taken)) + 1;
        let mut bytes = Vec::new();
        file.take(most as u64).read_to_end(&mut bytes)?;
        self.taken += bytes.len();
        if self.taken > self.limit {
            let limit = self.limit >> 10;
            let cause = format!("the policy's files together are larger than {limit} KiB");
            return Err(io::Error::other(cause));
        }
        Ok(bytes)
    }
}

fn drop_ins(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    if is_absent(folder) {
        return Ok(paths);
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if is_drop_in(entry.file_name().as_bytes()) {
            paths.push(entry.path());
        }
        if paths.len() > MAX_DROP_INS {
            let cause = format!("it has more than {MAX_DROP_INS} drop-ins");
            return Err(io::Error::other(cause));
        }
    }
    paths.sort();
    Ok(paths)
}

/// Editors and package managers leave hidden files, and copies with other endings.
pub fn is_drop_in(name: &[u8]) -> bool {
    !name.starts_with(b".") && (name.ends_with(b".yaml") || name.ends_with(b".yml"))
}

/// A link that leads nowhere is not absent.
pub fn is_absent(path: &Path) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound};
    (path.symlink_metadata()).is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
}

fn beside(naming: &Path, named: &str) -> PathBuf {
    naming.parent().unwrap_or(naming).join(named)
}

pub fn name_of(path: &Path) -> String {
    path.to_string_lossy().replace(char::is_control, "?")
}
