//! Debian's packages for a guest, unpacked into the per-user cache and never installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::shell::{Run, cache_dir};

/// The machine's apt. For another CPU it has package lists of its own, and nothing installed.
pub struct Apt {
    pub arch: Arch,
    folder: PathBuf,
}

impl Apt {
    pub fn of(arch: Arch) -> Result<Self> {
        let folder = cache_dir()?.join(format!("debian-{}", arch.debian_name()));
        let apt = Self { arch, folder };
        if !arch.is_native() {
            fs::create_dir_all(apt.folder.join("lists/partial"))?;
            apt.command("apt-get").args(["update", "-qq"]).run()?;
        }
        Ok(apt)
    }

    /// `apt-get` or `apt-cache`.
    pub fn command(&self, program: &str) -> Command {
        let (name, folder) = (self.arch.debian_name(), self.folder.display());
        let mut command = Command::new(program);
        if self.arch.is_native() {
            return command;
        }
        for option in [
            format!("APT::Architecture={name}"),
            format!("APT::Architectures={name}"),
            format!("Dir::State={folder}"),
            format!("Dir::Cache={folder}"),
            "Dir::State::Status=/dev/null".into(),
            "Debug::NoLocking=true".into(),
            // Its own user could not write there.
            "APT::Sandbox::User=root".into(),
        ] {
            command.args(["-o", &option]);
        }
        command
    }

    /// A folder that holds the files of these packages, and of all that they depend on.
    pub fn unpack(&self, packages: &[&str]) -> Result<PathBuf> {
        let root = self.folder.join(packages.join("_"));
        if root.exists() {
            return Ok(root);
        }
        // Beside it, so that a rename makes it appear whole or not at all.
        let scratch = tempfile::tempdir_in(&self.folder)?;
        let (archives, files) = (scratch.path(), scratch.path().join("root"));
        fs::create_dir(archives.join("partial"))?;
        self.command("apt-get")
            .args([
                "install",
                "-qq",
                "--download-only",
                "--no-install-recommends",
            ])
            .args([
                "-o",
                &format!("Dir::Cache::Archives={}", archives.display()),
            ])
            .args(packages)
            .run()
            .context("a guest with another CPU needs Debian 12's apt")?;
        for entry in fs::read_dir(archives)?.collect::<Result<Vec<_>, _>>()? {
            if entry.path().extension().is_some_and(|it| it == "deb") {
                extract(&entry.path(), &files)?;
            }
        }
        fs::rename(files, &root)?;
        Ok(root)
    }
}

pub fn extract(archive: &Path, folder: &Path) -> Result<()> {
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.arg("--extract").args([archive, folder]).run()
}
