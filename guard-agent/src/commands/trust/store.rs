//! The system's trust store, in Debian's layout or Red Hat's.

use std::{
    collections::BTreeSet,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};
use guard_engine::{Digest, visible};
use guard_host::{policy_file::is_absent, program::package_files::children};

use super::changes::{self, Changes};

const PREFIX: &str = "guard-agent-root-";
const DEBIAN_LINKS: &str = "/etc/ssl/certs";
const RED_HAT_TOOL: &str = "update-ca-trust";
/// Leaves room for the rest of a file's name.
const MAX_HOST_CHARS: usize = 200;

/// Where a distribution keeps the roots that its administrator adds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SystemStore {
    /// Its bundle and links are edited in place. `update-ca-certificates` would also drop what has
    /// been appended to the bundle by hand, which nothing could undo. A later run keeps the roots.
    Debian,
    /// `update-ca-trust` makes its bundles, which are in several formats.
    RedHat,
}

/// A root as a file in the store.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Anchor {
    /// It differs between two terms of a root, so that both can be there for a moment.
    stem: String,
    pem: Vec<u8>,
}

impl Anchor {
    pub fn new(host: &str, pem: &str) -> Self {
        let digest = Digest::of(pem);
        let stem = format!("{PREFIX}{host:.MAX_HOST_CHARS$}-{:.8}", digest.to_string());
        let pem = pem.into();
        Self { stem, pem }
    }

    fn position_in(&self, bundle: &[u8]) -> Option<usize> {
        memchr::memmem::find(bundle, &self.pem).filter(|_| !self.pem.is_empty())
    }

    /// Whether this is a link that leads to it, directly or through its `.pem` link.
    fn is_behind(&self, link: &Path) -> bool {
        fs::read_link(link).is_ok_and(|target| target.file_stem() == Some(self.stem.as_ref()))
    }
}

impl SystemStore {
    pub const ALL: [Self; 2] = [Self::Debian, Self::RedHat];

    pub fn find() -> anyhow::Result<Self> {
        // Fedora has a link in the place of Debian's bundle.
        let bundle = fs::symlink_metadata(Self::Debian.bundle());
        if bundle.is_ok_and(|found| found.is_file()) {
            return Ok(Self::Debian);
        }
        ensure!(
            Self::RedHat.folder().is_dir(),
            "this host has neither Debian's trust store ({}) nor Red Hat's ({}): install the \
             ca-certificates package",
            Self::Debian.bundle().display(),
            Self::RedHat.folder().display()
        );
        Ok(Self::RedHat)
    }

    /// The file with all the roots.
    pub fn bundle(self) -> &'static Path {
        Path::new(match self {
            Self::Debian => "/etc/ssl/certs/ca-certificates.crt",
            Self::RedHat => "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        })
    }

    fn folder(self) -> &'static Path {
        Path::new(match self {
            Self::Debian => "/usr/local/share/ca-certificates",
            Self::RedHat => "/etc/pki/ca-trust/source/anchors",
        })
    }

    pub fn path_of(self, anchor: &Anchor) -> PathBuf {
        self.folder().join(format!("{}.crt", anchor.stem))
    }

    /// Every root that `trust install` has put there, with whatever state directory.
    pub fn anchors(self) -> anyhow::Result<BTreeSet<Anchor>> {
        let mut anchors = BTreeSet::new();
        for path in children(self.folder()) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let stem = name.strip_suffix(".crt");
            if let Some(stem) = stem.filter(|stem| stem.starts_with(PREFIX)) {
                let (stem, pem) = (stem.into(), changes::read(&path)?.unwrap_or_default());
                anchors.insert(Anchor { stem, pem });
            }
        }
        Ok(anchors)
    }

    /// Whether programs that start now trust it.
    pub fn has(self, anchor: &Anchor) -> anyhow::Result<bool> {
        let bundle = changes::read(self.bundle())?.unwrap_or_default();
        Ok(anchor.position_in(&bundle).is_some())
    }

    pub fn add(self, anchors: &BTreeSet<Anchor>, changes: &mut Changes) -> anyhow::Result<()> {
        if is_absent(self.folder()) {
            fs::create_dir_all(self.folder())
                .and_then(|()| fs::set_permissions(self.folder(), Permissions::from_mode(0o755)))
                .with_context(|| format!("cannot create {}", self.folder().display()))?;
            changes.note("created", self.folder(), "the folder for local roots");
        }
        let mut is_stale = false;
        for anchor in anchors {
            changes.write(&self.path_of(anchor), &anchor.pem, "a root")?;
            if self == Self::Debian {
                self.link(anchor, changes)?;
                self.append(anchor, changes)?;
            }
            is_stale |= !self.has(anchor)?;
        }
        if is_stale && self == Self::RedHat {
            extract(changes)?;
        }
        for anchor in anchors {
            let (path, bundle) = (self.path_of(anchor), self.bundle().display());
            ensure!(
                self.has(anchor)?,
                "{} did not get into {bundle}",
                path.display()
            );
        }
        Ok(())
    }

    pub fn remove(self, anchors: &BTreeSet<Anchor>, changes: &mut Changes) -> anyhow::Result<()> {
        let mut is_stale = false;
        for anchor in anchors {
            if self == Self::Debian {
                self.cut(anchor, changes)?;
                for link in children(DEBIAN_LINKS.as_ref()).filter(|link| anchor.is_behind(link)) {
                    changes.delete(&link, "a link to a root")?;
                }
            }
            changes.delete(&self.path_of(anchor), "a root")?;
            is_stale |= self.has(anchor)?;
        }
        if is_stale
            && self == Self::RedHat
            && let Err(error) = extract(changes)
        {
            // Their files are how the next attempt finds them.
            for anchor in anchors {
                changes.write(
                    &self.path_of(anchor),
                    &anchor.pem,
                    "a root that is still trusted",
                )?;
            }
            return Err(error);
        }
        Ok(())
    }

    fn append(self, anchor: &Anchor, changes: &mut Changes) -> anyhow::Result<()> {
        let mut bundle = changes::read(self.bundle())?.unwrap_or_default();
        if anchor.position_in(&bundle).is_none() {
            // It must start a line, and a newline that was added could not be told apart later.
            let end = if bundle.ends_with(b"\n") {
                bundle.len()
            } else {
                0
            };
            bundle.splice(end..end, anchor.pem.iter().copied());
        }
        changes.write(self.bundle(), &bundle, &format!("added {}", anchor.stem))
    }

    fn cut(self, anchor: &Anchor, changes: &mut Changes) -> anyhow::Result<()> {
        let Some(mut bundle) = changes::read(self.bundle())? else {
            return Ok(());
        };
        while let Some(start) = anchor.position_in(&bundle) {
            bundle.drain(start..start + anchor.pem.len());
        }
        changes.write(self.bundle(), &bundle, &format!("took out {}", anchor.stem))
    }

    /// OpenSSL finds a root in a folder by the hash of its name and a number, up to the first gap.
    fn link(self, anchor: &Anchor, changes: &mut Changes) -> anyhow::Result<()> {
        let (folder, file) = (Path::new(DEBIAN_LINKS), self.path_of(anchor));
        let name = PathBuf::from(format!("{}.pem", anchor.stem));
        changes.link(&folder.join(&name), &file)?;
        let mut openssl = Command::new("openssl");
        let hash = run(openssl.args(["x509", "-hash", "-noout", "-in"]).arg(&file))?;
        let mut places = (0..=u8::MAX).map(|number| folder.join(format!("{hash}.{number}")));
        let place =
            places.find(|place| anchor.is_behind(place) || place.symlink_metadata().is_err());
        changes.link(&place.context("too many roots have one name")?, &name)?;
        for later in places.filter(|place| anchor.is_behind(place)) {
            changes.delete(&later, "a link that has moved up")?;
        }
        Ok(())
    }
}

fn extract(changes: &mut Changes) -> anyhow::Result<()> {
    run(Command::new(RED_HAT_TOOL).arg("extract"))?;
    let detail = "it rewrites /etc/pki/ca-trust/extracted";
    changes.note("ran", RED_HAT_TOOL.as_ref(), detail);
    Ok(())
}

/// Returns what the program has printed.
fn run(command: &mut Command) -> anyhow::Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let complaint = visible(String::from_utf8_lossy(&output.stderr).trim());
    ensure!(output.status.success(), "{program} failed: {complaint}");
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
