//! `cargo xtask dist` and `image`: what users install.

mod deb;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::shell::{Run, build_binary, build_with, root};
use tree::Tree;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Binary {
    /// Pack this build of the agent [default: build the `dist` profile]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// The CPU that it is for
    #[arg(long, default_value = Arch::NATIVE.debian_name())]
    arch: Arch,
}

/// A build of the agent that is to be packed.
pub struct Agent {
    pub path: PathBuf,
    pub arch: Arch,
}

impl Binary {
    fn provide(self) -> Result<Agent> {
        let Self { binary, arch } = self;
        let Some(given) = binary else {
            let build = [
                "build",
                "--locked",
                "--profile=dist",
                "--package=guard-agent",
            ];
            let path = build_with(&mut arch.cargo(&build)?, "guard-agent")?;
            return Ok(Agent { path, arch });
        };
        let path = fs::canonicalize(&given).with_context(|| given.display().to_string())?;
        // One for another CPU cannot be asked. `strip` refuses it if it is not for that CPU.
        if arch.is_native() {
            let (says, expected) = (
                Command::new(&path).arg("--version").read()?,
                format!("guard-agent {VERSION}"),
            );
            ensure!(says == expected, "{} is not {expected}", given.display());
        }
        Ok(Agent { path, arch })
    }
}

impl Agent {
    /// A build that runs on this machine, to write the manual pages.
    fn runnable(&self) -> Result<PathBuf> {
        if self.arch.is_native() {
            return Ok(self.path.clone());
        }
        build_binary("guard-agent")
    }
}

#[derive(clap::Args)]
pub struct ImageOptions {
    #[command(flatten)]
    binary: Binary,
    /// The base image [default: the Containerfile's]
    #[arg(long, value_name = "IMAGE")]
    base: Option<String>,
    /// What to call the image
    #[arg(long, value_name = "NAME", default_value = concat!("guard-agent:", env!("CARGO_PKG_VERSION")))]
    tag: String,
    /// The command that builds it, with any options of its own
    #[arg(long, value_name = "WORDS", default_value = "podman")]
    engine: String,
}

pub fn packages(binary: Binary) -> Result<()> {
    let (binary, out) = (binary.provide()?, root().join("target/dist"));
    fs::create_dir_all(&out)?;
    let made = [
        deb(&binary, VERSION, &out, Packing::Small)?,
        tarball(&binary, &out, Packing::Small)?,
    ];
    // Of the other CPU's packages too, if they are there.
    let sums = Command::new("sh")
        .args(["-ec", "sha256sum guard-agent*"])
        .current_dir(&out)
        .read()?;
    fs::write(out.join("SHA256SUMS"), sums + "\n")?;
    for path in made {
        eprintln!("Wrote {}", path.display());
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub enum Packing {
    Small,
    /// For an emulated guest, which would spend minutes on unpacking.
    Plain,
}

pub use deb::build as deb;

pub fn tarball(binary: &Agent, out: &Path, packing: Packing) -> Result<PathBuf> {
    let name = format!("guard-agent-{VERSION}-{}-linux", binary.arch.name());
    let scratch = tempfile::tempdir()?;
    let tree = Tree::new(scratch.path().join(&name), "usr/local");
    tree.fill(binary)?;
    tree.copy("deploy/tarball/install.sh", "install.sh")?;
    tree.copy(
        "deploy/tarball/uninstall.sh",
        "usr/local/share/guard-agent/uninstall.sh",
    )?;
    tree.copy("LICENSE-APACHE", &tree.doc("LICENSE-APACHE"))?;
    tree.set_modes()?;
    let archive = out.join(match packing {
        Packing::Small => format!("{name}.tar.gz"),
        Packing::Plain => format!("{name}.tar"),
    });
    Command::new("tar")
        .args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner"])
        .arg(format!("--mtime=@{}", source_date()))
        .arg("-caf")
        .arg(&archive)
        .arg("-C")
        .arg(scratch.path())
        .arg(name)
        .run()?;
    Ok(archive)
}

pub fn image(options: ImageOptions) -> Result<()> {
    let (binary, context) = (options.binary.provide()?, tempfile::tempdir()?);
    let tree = Tree::new(context.path().into(), "");
    tree.copy("deploy/.", ".")?;
    tree.add_binary(&binary, "guard-agent")?;
    tree.set_modes()?;
    let mut engine = options.engine.split_whitespace();
    Command::new(engine.next().context("--engine names no command")?)
        .args(engine)
        .args(["build", "--tag", &options.tag, "--file"])
        .arg(context.path().join("container/Containerfile"))
        .args(
            (!binary.arch.is_native())
                .then(|| format!("--platform=linux/{}", binary.arch.debian_name())),
        )
        .args(options.base.map(|it| format!("--build-arg=BASE={it}")))
        .arg(context.path())
        .run()
}

/// The time on every packed file, so that the same inputs give the same archives.
fn source_date() -> String {
    let last_commit = || {
        let mut git = Command::new("git");
        git.args(["log", "-1", "--format=%ct"]).current_dir(root());
        git.read().ok()
    };
    let given = std::env::var("SOURCE_DATE_EPOCH").ok();
    given.or_else(last_commit).unwrap_or_else(|| "0".into())
}
