//! Pinned Node and Python packages, installed under `target/fixtures`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{Run, root};

pub fn source_dir() -> PathBuf {
    root().join("tests/fixtures")
}

pub fn install_node_packages() -> Result<PathBuf> {
    // Scripts are copied too, because Node resolves imports from a script's own folder.
    let files = [
        "package.json",
        "package-lock.json",
        "client.mjs",
        "echo_server.mjs",
        "http_server.mjs",
    ];
    install_with_npm("node", &files)
}

pub fn install_memory_server() -> Result<PathBuf> {
    let files = ["memory/package.json", "memory/package-lock.json"];
    install_with_npm("memory", &files)
}

pub fn install_app_servers() -> Result<PathBuf> {
    install_with_npm("apps", &["apps/package.json", "apps/package-lock.json"])
}

pub fn install_ai_clients() -> Result<PathBuf> {
    let files = ["clients/package.json", "clients/package-lock.json"];
    install_with_npm("clients", &files)
}

/// The official suite and its server. If the machine's Node is too old, `runtime/bin` has a newer.
pub fn install_conformance_suite() -> Result<PathBuf> {
    let files = [
        "conformance/package.json",
        "conformance/package-lock.json",
        "conformance/server.mjs",
        "conformance/tools.mjs",
    ];
    install_unless_current("conformance", &files, |folder| {
        fill_with_npm(folder, &files)?;
        let is_recent = "process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)";
        if Command::new("node")
            .args(["-e", is_recent])
            .status()?
            .success()
        {
            return Ok(());
        }
        Command::new("micromamba")
            .args([
                "create",
                "--yes",
                "--quiet",
                "--channel",
                "conda-forge",
                "--prefix",
            ])
            .arg(folder.join("runtime"))
            .arg("nodejs=22")
            .run()
            .context("the conformance suite needs Node.js 22 or later, or micromamba to fetch it")
    })
}

pub fn install_grafana_schema() -> Result<PathBuf> {
    let files = [
        "grafana/package.json",
        "grafana/package-lock.json",
        "grafana/check.mjs",
        "grafana/dashboard.ts",
    ];
    install_with_npm("grafana", &files)
}

/// Puts `prometheus` and `promtool` in `usr/bin`: the machine's own, or else Debian's. That package
/// is only unpacked, since installing it would start a service.
pub fn install_prometheus() -> Result<PathBuf> {
    const SCRIPT: &str = r#"
        if server=$(command -v prometheus) && tool=$(command -v promtool); then
            mkdir -p usr/bin && ln -s "$server" "$tool" usr/bin
        else
            apt-get download -qq prometheus && dpkg-deb --extract ./*.deb . && rm ./*.deb
        fi"#;
    install_unless_current("prometheus", &[], |folder| {
        Command::new("sh")
            .args(["-c", SCRIPT])
            .current_dir(folder)
            .run()
            .context("the tests need prometheus and promtool, or apt to fetch them")
    })
}

fn install_with_npm(name: &str, files: &[&str]) -> Result<PathBuf> {
    install_unless_current(name, files, |folder| fill_with_npm(folder, files))
}

fn fill_with_npm(folder: &Path, files: &[&str]) -> Result<()> {
    for file in files.iter().map(Path::new) {
        let copy = folder.join(file.file_name().unwrap_or_default());
        fs::copy(source_dir().join(file), copy)?;
    }
    Command::new("npm")
        .args([
            "ci",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--loglevel=error",
        ])
        .current_dir(folder)
        .run()
        .context("the tests need Node.js 20 or later, with npm")
}

/// Apart from the SDK, so that what they launch cannot come from their own environment.
pub fn install_python_launchers() -> Result<PathBuf> {
    let requirements = "requirements-launchers.txt";
    install_unless_current("launchers", &[requirements], |folder| {
        fill_virtualenv(folder, requirements)?;
        // pipx installs a pip of its own, and the tests have no network.
        Command::new(folder.join("bin/python"))
            .args(["-m", "pip", "download", "--quiet", "pip", "--constraint"])
            .arg(source_dir().join(requirements))
            .arg("--dest")
            .arg(folder.join("wheels"))
            .run()
    })
}

pub fn install_python_packages() -> Result<PathBuf> {
    install_virtualenv("python", "requirements.txt")
}

/// Apart from the SDK, whose version they need not share.
pub fn install_python_servers() -> Result<PathBuf> {
    install_virtualenv("servers", "requirements-servers.txt")
}

pub fn install_otlp_definitions() -> Result<PathBuf> {
    install_virtualenv("otlp", "requirements-otlp.txt")
}

/// Returns the folder that holds `ruff` and `shellcheck`.
pub fn install_linters() -> Result<PathBuf> {
    Ok(install_virtualenv("linters", "requirements-lint.txt")?.join("bin"))
}

fn install_virtualenv(name: &str, requirements: &str) -> Result<PathBuf> {
    install_unless_current(name, &[requirements], |folder| {
        fill_virtualenv(folder, requirements)
    })
}

fn fill_virtualenv(folder: &Path, requirements: &str) -> Result<()> {
    Command::new("python3")
        .args(["-m", "venv"])
        .arg(folder)
        .run()
        .context("this task needs Python 3.11 or later, with its venv module")?;
    Command::new(folder.join("bin/python"))
        .args(["-m", "pip", "install", "--quiet", "--requirement"])
        .arg(source_dir().join(requirements))
        .run()
}

/// Installs into an empty folder, unless the last complete install had the same `inputs`.
pub fn install_unless_current(
    name: &str,
    inputs: &[&str],
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let all = root().join("target/fixtures");
    fs::create_dir_all(&all)?;
    // Resolved, so that several checkouts can link to one set of fixtures.
    let folder = fs::canonicalize(all)?.join(name);
    // The path counts too: a virtualenv breaks when it moves.
    let mut wanted = format!("{}\n", folder.display());
    for input in inputs {
        wanted += &fs::read_to_string(source_dir().join(input))?;
    }
    let stamp = folder.join("installed");
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(folder);
    }

    eprintln!("Installing {}", folder.display());
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    install(&folder)?;
    fs::write(stamp, wanted)?;
    Ok(folder)
}
