//! The guest's whole file system, as an initramfs.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, str};

use anyhow::{Context, Result};

use super::apt::Apt;
use super::selection::Selection;
use crate::arch::Arch;
use crate::shell::Run;

/// What the tests run, where busybox's applet would behave differently. It supplies the rest.
pub const TOOLS: [&str; 8] = [
    "sh", "cat", "perl", "grep", "sed", "mount", "setpriv", "unshare",
];

pub struct Programs {
    pub agent: PathBuf,
    pub mock_server: PathBuf,
    pub tests: PathBuf,
}

pub fn build(
    scratch: &Path,
    apt: &Apt,
    programs: &Programs,
    selection: &Selection,
    has_runtimes: bool,
) -> Result<PathBuf> {
    let tree = Tree::new(scratch.join("root"));
    // The agent's path is compiled into the tests.
    for (program, in_guest) in [
        (&programs.agent, programs.agent.as_path()),
        (&programs.mock_server, Path::new("/usr/bin/mock-server")),
        (&programs.tests, Path::new("/usr/bin/e2e")),
    ] {
        tree.add_stripped_for(apt.arch, program, in_guest)?;
        if apt.arch.is_native() {
            tree.add_libraries(program)?;
        }
    }
    if apt.arch.is_native() {
        add_own_tools(&tree, has_runtimes)?;
    } else {
        super::foreign::add(&tree, apt, has_runtimes)?;
    }
    fs::write(tree.place("/scoped-tests")?, selection.scoped.join("\n"))?;
    fs::write(tree.place("/host-tests")?, selection.host.join("\n"))?;
    let init = tree.place("/init")?;
    fs::write(&init, include_str!("init.sh"))?;
    fs::set_permissions(init, Permissions::from_mode(0o755))?;

    let archive = scratch.join("initramfs.cpio");
    tree.pack(&archive)?;
    Ok(archive)
}

fn add_own_tools(tree: &Tree, has_runtimes: bool) -> Result<()> {
    tree.add_program(&find_on_path("busybox")?, "/bin/busybox")?;
    for tool in TOOLS {
        tree.add_program(&find_on_path(tool)?, format!("/usr/bin/{tool}"))?;
    }
    if has_runtimes {
        super::runtimes::add(tree)?;
    }
    Ok(())
}

/// The folder that becomes the guest's root.
pub struct Tree(PathBuf);

impl Tree {
    pub fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// Where a path of the guest is on this machine. Its parent exists.
    pub fn place(&self, in_guest: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.0.join(in_guest.as_ref().strip_prefix("/")?);
        fs::create_dir_all(path.parent().unwrap_or(&self.0))?;
        Ok(path)
    }

    pub fn add_program(&self, program: &Path, in_guest: impl AsRef<Path>) -> Result<()> {
        self.add_stripped(program, in_guest)?;
        self.add_libraries(program)
    }

    /// Without its libraries.
    pub fn add_stripped(&self, program: &Path, in_guest: impl AsRef<Path>) -> Result<()> {
        self.add_stripped_for(Arch::NATIVE, program, in_guest.as_ref())
    }

    fn add_stripped_for(&self, arch: Arch, program: &Path, in_guest: &Path) -> Result<()> {
        arch.tool("strip")
            .args(["--strip-debug", "-o"])
            .args([&self.place(in_guest)?, program])
            .run()
    }

    pub fn add_libraries(&self, program: &Path) -> Result<()> {
        for library in libraries(program)? {
            fs::copy(&library, self.place(&library)?)?;
        }
        Ok(())
    }

    fn pack(&self, archive: &Path) -> Result<()> {
        // Whatever the umask, the tests' other users must be able to run the programs.
        Command::new("sh")
            .arg("-ec")
            .arg("chmod -R a+rX .; find . | busybox cpio -o -H newc -R 0:0")
            .current_dir(&self.0)
            .stdout(File::create(archive)?)
            .read()
            .map(drop)
    }
}

/// The shared libraries of a program, with its loader.
fn libraries(program: &Path) -> Result<Vec<PathBuf>> {
    // The status is no use: ldd fails on a static program, which needs nothing.
    let listing = Command::new("ldd").arg(program).output();
    let listing = listing.context("cannot start `ldd`")?.stdout;
    let words = str::from_utf8(&listing)?.split_whitespace();
    let paths = words.filter(|word| word.starts_with('/'));
    Ok(paths.map(PathBuf::from).collect())
}

pub fn find_on_path(name: &str) -> Result<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .with_context(|| format!("the guest needs `{name}`, which is not on PATH"))
}
