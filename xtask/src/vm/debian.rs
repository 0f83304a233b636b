//! Debian 12 with systemd, as disk images in the per-user cache.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::privilege::as_root;
use crate::shell::{Run, cache_dir};

struct Recipe {
    /// Change it when the rest, or [`MAKE`], changes.
    name: &'static str,
    packages: &'static str,
    size: &'static str,
}

const MINIMAL: Recipe = Recipe {
    name: "debian-12-systemd-1",
    packages: "systemd,systemd-sysv",
    size: "2G",
};

/// It has a kernel of its own, since containers need that one's modules.
const CONTAINER_HOST: Recipe = Recipe {
    name: "debian-12-containers-1",
    packages: "systemd,systemd-sysv,dbus,linux-image-cloud-amd64,apparmor,iproute2,openssl,\
        binutils,socat,docker.io,containerd,containernetworking-plugins",
    size: "6G",
};

/// Runs in a mount namespace of its own, so debootstrap's mounts can never outlive it.
const MAKE: &str = r#"
trap 'rm -rf --one-file-system "$1"' EXIT
debootstrap --variant=minbase --include="$4" bookworm "$1" >"$1.log" ||
    { tail "$1.log" >&2; exit 1; }
rm "$1"/var/cache/apt/archives/*.deb
[ ! -e "$1/vmlinuz" ] || cat "$1/vmlinuz" >"$3"
mke2fs -q -F -t ext4 -E lazy_itable_init=0 -d "$1" "$2" "$5"
"#;

pub fn disk() -> Result<PathBuf> {
    MINIMAL.provide()
}

/// The kernel and the disk of a host with Docker and containerd.
pub fn container_host() -> Result<(PathBuf, PathBuf)> {
    let disk = CONTAINER_HOST.provide()?;
    Ok((kernel_beside(&disk), disk))
}

fn kernel_beside(disk: &Path) -> PathBuf {
    disk.with_extension("vmlinuz")
}

impl Recipe {
    fn provide(&self) -> Result<PathBuf> {
        let (cache, file) = (cache_dir()?.join("disks"), format!("{}.ext4", self.name));
        let disk = cache.join(&file);
        if disk.exists() {
            return Ok(disk);
        }
        eprintln!("Making {}", disk.display());
        fs::create_dir_all(&cache)?;
        // Beside the image, so that a rename makes it appear whole or not at all.
        let scratch = tempfile::tempdir_in(&cache)?;
        let unfinished = scratch.path().join(file);
        let kernel = kernel_beside(&unfinished);
        // Made here, so that they do not belong to root.
        File::create(&unfinished)?;
        File::create(&kernel)?;
        as_root(Path::new("unshare"))
            .args(["--mount", "sh", "-ec"])
            .args([&format!("PATH=$PATH:/usr/sbin:/sbin{MAKE}"), "-"])
            .args([&scratch.path().join("root"), &unfinished, &kernel])
            .args([self.packages, self.size])
            .run()
            .context("the guest's disk needs root, debootstrap and e2fsprogs")?;
        if kernel.metadata()?.len() > 0 {
            fs::rename(kernel, kernel_beside(&disk))?;
        }
        fs::rename(unfinished, &disk)?;
        Ok(disk)
    }
}
