//! The Debian package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::tree::{Tree, compress};
use super::{Agent, Packing, source_date};
use crate::shell::{Run, numbers_in, root};

pub fn build(binary: &Agent, version: &str, out: &Path, packing: Packing) -> Result<PathBuf> {
    // To dpkg, only a tilde makes a pre-release come before its release.
    let version = version.replace('-', "~");
    let scratch = tempfile::tempdir()?;
    let tree = Tree::new(scratch.path().into(), "usr");
    tree.fill(binary)?;
    tree.copy("deploy/debian/copyright", &tree.doc("copyright"))?;
    let template = fs::read_to_string(root().join("deploy/debian/control"))?;
    add_changelog(&tree, &template, &version)?;

    let in_tree = |script| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&tree.top).read()
    };
    let arch = binary.arch.debian_name();
    let control = template
        .replace("@ARCH@", arch)
        .replace("@VERSION@", &version)
        .replace("@KIBIBYTES@", &in_tree("du -sk --apparent-size | cut -f1")?)
        .replace("@GLIBC@", &needed_glibc(binary)?);
    tree.write("DEBIAN/control", &control)?;
    let sums = in_tree("find usr -type f | LC_ALL=C sort | xargs md5sum")?;
    tree.write("DEBIAN/md5sums", &(sums + "\n"))?;
    for name in ["conffiles", "postinst", "postrm", "prerm"] {
        tree.copy(&format!("deploy/debian/{name}"), &format!("DEBIAN/{name}"))?;
    }
    tree.set_modes()?;

    let archive = out.join(format!("guard-agent_{version}_{arch}.deb"));
    Command::new("dpkg-deb")
        .arg(match packing {
            Packing::Small => "-Zxz",
            Packing::Plain => "-Znone",
        })
        .args(["--root-owner-group", "--build"])
        .args([&tree.top, &archive])
        .env("SOURCE_DATE_EPOCH", source_date())
        .read()?;
    Ok(archive)
}

fn add_changelog(tree: &Tree, control: &str, version: &str) -> Result<()> {
    let maintainer = control
        .lines()
        .find_map(|line| line.strip_prefix("Maintainer: "));
    let maintainer = maintainer.context("the control file names no maintainer")?;
    let date = Command::new("date")
        .args(["-uR", &format!("--date=@{}", source_date())])
        .read()?;
    let entry = format!(
        "guard-agent ({version}) stable; urgency=medium\n\n  \
         * Release {version}.\n\n -- {maintainer}  {date}\n"
    );
    tree.write(&tree.doc("changelog"), &entry)?;
    compress(&tree.top.join(tree.doc("changelog")))
}

fn needed_glibc(binary: &Agent) -> Result<String> {
    let headers = binary
        .arch
        .tool("objdump")
        .arg("-p")
        .arg(&binary.path)
        .read()?;
    let newest = newest_glibc(&headers).context("the binary is not linked against glibc")?;
    Ok(newest.into())
}

fn newest_glibc(headers: &str) -> Option<&str> {
    let words = headers.split_whitespace();
    let versions = words.filter_map(|word| word.strip_prefix("GLIBC_"));
    versions.max_by_key(|version| numbers_in(version))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_symbol_version_is_the_one_needed() {
        let headers =
            "04 GLIBC_2.9\n05 GLIBC_2.34\n06 GLIBC_2.2.5\n07 GCC_4.2.0\n08 GLIBC_ABI_DT_RELR";
        assert_eq!(newest_glibc(headers), Some("2.34"));
    }
}
