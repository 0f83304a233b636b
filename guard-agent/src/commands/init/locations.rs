//! Where each client keeps its servers on Linux.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use guard_host::program::package_files::children;

pub const CLAUDE_CODE: &str = "Claude Code";
const CODEX: &str = "Codex";
const CURSOR: &str = "Cursor";
const GEMINI: &str = "Gemini CLI";
const VS_CODE: &str = "VS Code";
const WINDSURF: &str = "Windsurf";

const IN_HOME: [(&str, &str); 4] = [
    (CURSOR, ".cursor/mcp.json"),
    (WINDSURF, ".codeium/windsurf/mcp_config.json"),
    (WINDSURF, ".codeium/windsurf-next/mcp_config.json"),
    (WINDSURF, ".codeium/mcp_config.json"),
];
const IN_PROJECT: [(&str, &str); 8] = [
    (CLAUDE_CODE, ".mcp.json"),
    (CURSOR, ".cursor/mcp.json"),
    (VS_CODE, ".vscode/mcp.json"),
    (VS_CODE, ".vscode/settings.json"),
    (VS_CODE, ".devcontainer/devcontainer.json"),
    (VS_CODE, ".devcontainer.json"),
    (GEMINI, ".gemini/settings.json"),
    (CODEX, ".codex/config.toml"),
];
const OF_HOST: [(&str, &str); 3] = [
    (CLAUDE_CODE, "/etc/claude-code/managed-mcp.json"),
    (GEMINI, "/etc/gemini-cli/settings.json"),
    (CODEX, "/etc/codex/config.toml"),
];

/// A file in which a client may list its servers.
pub struct Location {
    pub client: &'static str,
    pub path: PathBuf,
    /// The project or the extension that it belongs to.
    pub folder: Option<PathBuf>,
}

fn at(client: &'static str, path: PathBuf) -> Location {
    Location {
        client,
        path,
        folder: None,
    }
}

pub fn named(path: PathBuf) -> Location {
    at("--config", path)
}

pub fn of_host() -> impl Iterator<Item = Location> {
    OF_HOST
        .into_iter()
        .map(|(client, path)| at(client, path.into()))
}

/// A folder that a variable has moved may still be in use by a client that was started without it.
pub fn of_user(home: &Path, variables: &BTreeMap<String, String>) -> Vec<Location> {
    let both = |variable: &str, usual: PathBuf| {
        let moved = variables.get(variable).filter(|it| !it.is_empty());
        moved.map(PathBuf::from).into_iter().chain([usual])
    };
    let mut found = Vec::new();
    for folder in both("CLAUDE_CONFIG_DIR", home.into()) {
        found.push(at(CLAUDE_CODE, folder.join(".claude.json")));
    }
    for folder in both("CODEX_HOME", home.join(".codex")) {
        found.push(at(CODEX, folder.join("config.toml")));
    }
    for folder in both("GEMINI_CLI_HOME", home.into()) {
        found.push(at(GEMINI, folder.join(".gemini/settings.json")));
        for extension in sorted(&folder.join(".gemini/extensions")) {
            found.push(Location {
                folder: Some(extension.clone()),
                ..at(GEMINI, extension.join("gemini-extension.json"))
            });
        }
    }
    found.extend(IN_HOME.map(|(client, path)| at(client, home.join(path))));
    let mut editors = Vec::new();
    for folder in both("XDG_CONFIG_HOME", home.join(".config")) {
        found.push(at(
            "Claude Desktop",
            folder.join("Claude/claude_desktop_config.json"),
        ));
        found.push(at(WINDSURF, folder.join("devin/mcp_config.json")));
        editors.extend(
            ["Code", "Code - Insiders", "Code - OSS", "VSCodium"].map(|it| folder.join(it)),
        );
    }
    editors.extend([".vscode-server/data", ".vscode-server-insiders/data"].map(|it| home.join(it)));
    for editor in editors {
        let profiles = sorted(&editor.join("User/profiles"));
        for folder in ["User", "Machine"]
            .map(|it| editor.join(it))
            .into_iter()
            .chain(profiles)
        {
            found.extend(["mcp.json", "settings.json"].map(|it| at(VS_CODE, folder.join(it))));
        }
    }
    found
}

pub fn of_project(folder: &Path) -> Vec<Location> {
    let mut workspaces = sorted(folder);
    workspaces.retain(|it| it.extension().is_some_and(|it| it == "code-workspace"));
    let files = IN_PROJECT.map(|(client, path)| (client, folder.join(path)));
    let files = files
        .into_iter()
        .chain(workspaces.into_iter().map(|it| (VS_CODE, it)));
    let within = |(client, path)| Location {
        folder: Some(folder.into()),
        ..at(client, path)
    };
    files.map(within).collect()
}

/// The folder, and those above it in its repository.
pub fn with_parents(folder: &Path) -> impl Iterator<Item = &Path> {
    let depth = folder.ancestors().position(|it| it.join(".git").exists());
    folder.ancestors().take(depth.unwrap_or(0) + 1)
}

fn sorted(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = children(folder).collect();
    paths.sort();
    paths
}
