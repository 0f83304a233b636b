//! Node, Python and the installed fixtures, at the paths that they have on this machine.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::image::{Tree, find_on_path};
use crate::fixtures;
use crate::shell::{Run, root};

/// Large, and of no use to a server.
const LEFT_OUT: [&str; 3] = ["@oven", "@pnpm", "config-3*"];
const LEFT_OUT_OF_PYTHON: [&str; 3] = ["./site-packages", "./test", "*.opt-?.pyc"];

pub fn add(tree: &Tree) -> Result<()> {
    for tool in ["env", "nsenter", "node"] {
        tree.add_program(&find_on_path(tool)?, format!("/usr/bin/{tool}"))?;
    }
    let npx = fs::canonicalize(find_on_path("npx")?)?;
    copy_folder(
        tree,
        npx.ancestors().nth(2).context("npx is not part of npm")?,
        &[],
    )?;
    symlink(npx, tree.place("/usr/bin/npx")?)?;

    let installed = root().join("target/fixtures");
    for folder in ["node", "python", "launchers"].map(|name| installed.join(name)) {
        ensure!(
            folder.is_dir(),
            "{} is missing: run `cargo xtask test` first",
            folder.display()
        );
        copy_folder(tree, &folder, &[])?;
    }
    copy_folder(tree, &fixtures::source_dir(), &[])?;
    tree.add_libraries(&installed.join("launchers/bin/uv"))?;
    add_python(tree, &installed.join("python/bin/python"))
}

fn add_python(tree: &Tree, python: &Path) -> Result<()> {
    let ask = |value: &str| {
        let script = format!("import sys, sysconfig; print({value})");
        Command::new(python)
            .args(["-c", &script])
            .read()
            .map(PathBuf::from)
    };
    let (real, library) = (
        fs::canonicalize(python)?,
        ask("sysconfig.get_path('stdlib')")?,
    );
    tree.add_program(&real, &real)?;
    // The name by which a virtual environment links to it.
    let linked = fs::read_link(python.with_file_name("python3"))?;
    if linked.is_absolute() && linked != real {
        symlink(&real, tree.place(linked)?)?;
    }
    copy_folder(tree, &library, &LEFT_OUT_OF_PYTHON)?;
    for module in fs::read_dir(library.join("lib-dynload"))? {
        tree.add_libraries(&module?.path())?;
    }
    Ok(())
}

pub fn copy_folder(tree: &Tree, folder: &Path, left_out: &[&str]) -> Result<()> {
    copy_to(folder, &tree.place(folder)?, left_out)
}

pub fn copy_to(folder: &Path, copy: &Path, left_out: &[&str]) -> Result<()> {
    fs::create_dir_all(copy)?;
    Command::new("bash")
        .args([
            "-eo",
            "pipefail",
            "-c",
            r#"tar -c "${@:3}" -C "$1" . | tar -x -C "$2""#,
            "-",
        ])
        .args([folder, copy])
        .args(
            LEFT_OUT
                .iter()
                .chain(left_out)
                .map(|it| format!("--exclude={it}")),
        )
        .run()
}
