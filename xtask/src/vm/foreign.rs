//! The tools and runtimes of a guest whose CPU is not this machine's, from Debian's packages.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::apt::Apt;
use super::image::{TOOLS, Tree};
use super::runtimes::{copy_folder, copy_to};
use crate::arch::Arch;
use crate::fixtures;
use crate::shell::{Run, root};

/// Those of [`TOOLS`], with busybox and the library that Rust's programs need.
const PACKAGES: [&str; 9] = [
    "busybox-static",
    "coreutils",
    "dash",
    "grep",
    "libgcc-s1",
    "mount",
    "perl-base",
    "sed",
    "util-linux",
];
const PYTHON: &str = "python3.11";
const LEFT_OUT: [&str; 4] = [
    "./etc",
    "./usr/share/doc",
    "./usr/share/locale",
    "./usr/share/man",
];

pub fn add(tree: &Tree, apt: &Apt, has_runtimes: bool) -> Result<()> {
    let runtimes = has_runtimes.then_some(["nodejs", PYTHON]);
    let packages = Vec::from_iter(PACKAGES.into_iter().chain(runtimes.into_iter().flatten()));
    let unpacked = apt.unpack(&packages)?;
    copy_to(&unpacked, &tree.place("/")?, &LEFT_OUT)?;
    // The packages still put some in /bin, which an installed system links to /usr/bin.
    for tool in TOOLS {
        let older = unpacked.join("bin").join(tool);
        if older.exists() {
            fs::copy(older, tree.place(format!("/usr/bin/{tool}"))?)?;
        }
    }
    if has_runtimes {
        copy_folder(tree, &fixtures::source_dir(), &[])?;
        let place = tree.place(root().join("target/fixtures/node"))?;
        copy_to(&fixtures::install_node_packages()?, &place, &[])?;
        add_python_sdk(tree, apt.arch)?;
    }
    Ok(())
}

/// A virtual environment, where the tests look for it.
fn add_python_sdk(tree: &Tree, arch: Arch) -> Result<()> {
    let (requirements, name) = ("requirements.txt", format!("python-{}", arch.name()));
    let python = fixtures::install_python_packages()?.join("bin/python");
    let packages = fixtures::install_unless_current(&name, &[requirements], |folder| {
        let platform = |glibc| format!("--platform=manylinux_2_{glibc}_{}", arch.name());
        Command::new(python)
            .args(["-m", "pip", "install", "--quiet", "--only-binary=:all:"])
            .args([17, 28, 34].map(platform))
            .arg(PYTHON.replace("python", "--python-version="))
            .arg("--requirement")
            .arg(fixtures::source_dir().join(requirements))
            .arg("--target")
            .arg(folder)
            .run()
            .context("cannot get the Python SDK for the guest")
    })?;
    let place = |path: &str| tree.place(root().join("target/fixtures/python").join(path));
    copy_to(
        &packages,
        &place(&format!("lib/{PYTHON}/site-packages"))?,
        &[],
    )?;
    // Its scripts name the Python that installed them, which has this very path.
    copy_to(&packages.join("bin"), &place("bin")?, &[])?;
    symlink(Path::new("/usr/bin").join(PYTHON), place("bin/python")?)?;
    fs::write(place("pyvenv.cfg")?, "home = /usr/bin\n")?;
    Ok(fs::write(place("installed")?, "")?)
}
