//! Where each client keeps its servers on Linux.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use guard_host::program::package_files::children;

use super::glob::UNKNOWN;

pub const CLAUDE_CODE: &str = "Claude Code";
const CLINE: &str = "Cline";
const CODEX: &str = "Codex";
const CONTINUE: &str = "Continue";
const COPILOT: &str = "Copilot CLI";
const CURSOR: &str = "Cursor";
const GEMINI: &str = "Gemini CLI";
const KIRO: &str = "Kiro";
const OPENCODE: &str = "opencode";
const VS_CODE: &str = "VS Code";
const WINDSURF: &str = "Windsurf";
const ZED: &str = "Zed";

const CLINE_FILE: &str = "settings/cline_mcp_settings.json";
const IN_CONFIG_HOME: [(&str, &str); 8] = [
    ("Claude Desktop", "Claude/claude_desktop_config.json"),
    (WINDSURF, "devin/mcp_config.json"),
    (ZED, "zed/settings.json"),
    (OPENCODE, "opencode/opencode.json"),
    (OPENCODE, "opencode/opencode.jsonc"),
    (OPENCODE, "opencode/config.json"),
    ("Goose", "goose/config.yaml"),
    (COPILOT, ".copilot/mcp-config.json"),
];
const IN_HOME: [(&str, &str); 8] = [
    (KIRO, ".kiro/settings/mcp.json"),
    (CONTINUE, ".continue/config.yaml"),
    (CONTINUE, ".continue/config.json"),
    (ZED, ".var/app/dev.zed.Zed/config/zed/settings.json"),
    (CURSOR, ".cursor/mcp.json"),
    (WINDSURF, ".codeium/windsurf/mcp_config.json"),
    (WINDSURF, ".codeium/windsurf-next/mcp_config.json"),
    (WINDSURF, ".codeium/mcp_config.json"),
];
const IN_PROJECT: [(&str, &str); 15] = [
    (CLAUDE_CODE, ".mcp.json"),
    (CURSOR, ".cursor/mcp.json"),
    (VS_CODE, ".vscode/mcp.json"),
    (VS_CODE, ".vscode/settings.json"),
    (VS_CODE, ".devcontainer/devcontainer.json"),
    (VS_CODE, ".devcontainer.json"),
    (GEMINI, ".gemini/settings.json"),
    (CODEX, ".codex/config.toml"),
    (COPILOT, ".github/mcp.json"),
    (KIRO, ".kiro/settings/mcp.json"),
    (ZED, ".zed/settings.json"),
    (OPENCODE, "opencode.json"),
    (OPENCODE, "opencode.jsonc"),
    (OPENCODE, ".opencode/opencode.json"),
    (OPENCODE, ".opencode/opencode.jsonc"),
];
const OF_HOST: [(&str, &str); 5] = [
    (CLAUDE_CODE, "/etc/claude-code/managed-settings.json"),
    (GEMINI, "/etc/gemini-cli/system-defaults.json"),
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

impl Location {
    /// A file that this one names, from its plugin's folder.
    pub fn including(&self, file: &Path) -> Self {
        let beside = self.path.parent().unwrap_or(&self.path);
        let root = beside
            .parent()
            .filter(|_| beside.ends_with(".claude-plugin"));
        Self {
            client: self.client,
            path: root.unwrap_or(beside).join(file).components().collect(),
            folder: self.folder.clone(),
        }
    }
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
        found.extend(ending_in(&folder, &[".config.toml"]).map(|profile| at(CODEX, profile)));
    }
    for folder in both("CLAUDE_CONFIG_DIR", home.join(".claude")) {
        found.push(at(
            CLAUDE_CODE,
            folder.join("plugins/installed_plugins.json"),
        ));
        // By marketplace, plugin and version.
        let markets = sorted(&folder.join("plugins/cache")).into_iter();
        let versions = markets
            .flat_map(|market| sorted(&market))
            .flat_map(|plugin| sorted(&plugin));
        found.extend(versions.flat_map(|version| of_plugin(&version)));
    }
    // VS Code reads this file too.
    for folder in both("COPILOT_HOME", home.join(".copilot")) {
        found.push(at(COPILOT, folder.join("mcp-config.json")));
    }
    for root in both("CLINE_DIR", home.join(".cline")) {
        found.extend(
            both("CLINE_DATA_DIR", root.join("data")).map(|data| at(CLINE, data.join(CLINE_FILE))),
        );
    }
    found.extend(
        variables
            .get("OPENCODE_CONFIG")
            .map(|file| at(OPENCODE, file.into())),
    );
    found.extend(continue_blocks(home).map(|file| at(CONTINUE, file)));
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
        found.extend(IN_CONFIG_HOME.map(|(client, path)| at(client, folder.join(path))));
        found.extend(["Cursor", "Windsurf"].map(|editor| cline_in(&folder.join(editor))));
        editors.extend(
            ["Code", "Code - Insiders", "Code - OSS", "VSCodium"].map(|it| folder.join(it)),
        );
    }
    editors.extend([".vscode-server/data", ".vscode-server-insiders/data"].map(|it| home.join(it)));
    for editor in editors {
        found.push(cline_in(&editor));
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
    let files = files.chain(continue_blocks(folder).map(|file| (CONTINUE, file)));
    let within = |(client, path)| Location {
        folder: Some(folder.into()),
        ..at(client, path)
    };
    files.map(within).collect()
}

pub fn of_plugin(folder: &Path) -> [Location; 2] {
    [".mcp.json", ".claude-plugin/plugin.json"].map(|file| Location {
        folder: Some(folder.into()),
        ..at(CLAUDE_CODE, folder.join(file))
    })
}

/// A plugin's folder, without the parts that differ between users and versions.
pub fn plugin_root(folder: &Path) -> Option<String> {
    let is_cached =
        (folder.ancestors().nth(3)).is_some_and(|cache| cache.ends_with("plugins/cache"));
    Some(match is_cached {
        true => format!(
            "{UNKNOWN}/{}/{UNKNOWN}",
            folder.parent()?.file_name()?.to_str()?
        ),
        false => format!("{UNKNOWN}/{}", folder.file_name()?.to_str()?),
    })
}

fn cline_in(editor: &Path) -> Location {
    at(
        CLINE,
        editor
            .join("User/globalStorage/saoudrizwan.claude-dev")
            .join(CLINE_FILE),
    )
}

fn continue_blocks(folder: &Path) -> impl Iterator<Item = PathBuf> {
    ending_in(
        &folder.join(".continue/mcpServers"),
        &[".yaml", ".yml", ".json"],
    )
}

fn ending_in(folder: &Path, endings: &'static [&str]) -> impl Iterator<Item = PathBuf> + use<> {
    let fits = move |path: &PathBuf| {
        endings
            .iter()
            .any(|ending| path.to_string_lossy().ends_with(ending))
    };
    sorted(folder).into_iter().filter(fits)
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
