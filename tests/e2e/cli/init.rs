//! `init` finds the servers in clients' configurations, and its policy names them when they run.

mod import;
mod rights;

use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::needs::installed;
use crate::harness::{Agent, Finished, Mock, Scratch, Wire, at_home, message, run_to_end};

fn command(home: &Scratch, args: &[&str], variables: &[(&str, &str)]) -> Command {
    let mut init = Command::new(env!("CARGO_BIN_EXE_guard-agent"));
    init.arg("init").args(args);
    for (name, folder) in variables {
        init.env(name, home.path(folder));
    }
    at_home(home, &init)
}

fn init(home: &Scratch, args: &[&str]) -> Finished {
    run_to_end(command(home, args, &[]), "")
}

fn parsed(run: Finished) -> Value {
    assert_eq!(run.code, Some(0), "{run:?}");
    serde_json::from_str(&run.stdout).unwrap()
}

fn report(home: &Scratch) -> Value {
    parsed(init(home, &["--json", "--out", "-"]))
}

fn names(list: &Value) -> Vec<&str> {
    let items = list.as_array().unwrap().iter();
    let mut names: Vec<_> = items.map(|it| it["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    names
}

fn entry(line: &str) -> Value {
    let words = shlex::split(line).unwrap();
    json!({"command": words[0], "args": words[1..]})
}

fn config(servers: &[(&str, &str)]) -> String {
    let servers = servers
        .iter()
        .map(|(name, line)| (name.to_string(), entry(line)));
    json!({"mcpServers": serde_json::Map::from_iter(servers)}).to_string()
}

#[test]
fn every_clients_files_are_found_and_none_is_changed() {
    const PLAIN: &str = r#"{"mcpServers": @}"#;
    const EDITOR: &str = "{\n// A comment.\n\"inputs\": [], \"servers\": @,\n}";
    const SETTINGS: &str = r#"{"mcp": {"servers": @}, /* more */ "editor.tabSize": 2}"#;
    const CODEX: &str =
        "model = 'x' # a comment\n[mcp_servers.NAME]\ncommand = 'npx'\nargs = ['NAME',]";
    const CONTINUE: &str = "mcpServers:\r\n  - name: NAME\r\n    command: npx\r\n    args: [NAME]";
    let home = Scratch::new();
    let installed = json!({"plugins": {"c@market": [{"installPath": home.path("plugin")}]}});
    home.write(
        ".claude/plugins/installed_plugins.json",
        installed.to_string(),
    );
    home.write(
        "plugin/.claude-plugin/plugin.json",
        r#"{"mcpServers": "./servers.json"}"#,
    );
    let projects = json!({"projects": {home.path("app").to_str().unwrap(): {"mcpServers": "@"}}});
    let projects = projects.to_string().replace("\"@\"", "@");
    let files = [
        (".claude.json", projects.as_str()),
        ("claude/.claude.json", PLAIN),
        (".mcp.json", PLAIN),
        ("app/.mcp.json", PLAIN),
        (".config/Claude/claude_desktop_config.json", PLAIN),
        (".cursor/mcp.json", PLAIN),
        ("app/.cursor/mcp.json", PLAIN),
        ("app/.vscode/mcp.json", EDITOR),
        ("app/.vscode/settings.json", SETTINGS),
        (
            "app/all.code-workspace",
            r#"{"settings": {"mcp": {"servers": @}}}"#,
        ),
        (".config/Code/User/mcp.json", EDITOR),
        (".config/Code/User/settings.json", SETTINGS),
        (".config/Code/User/profiles/-1a/mcp.json", EDITOR),
        ("xdg/Code - Insiders/User/mcp.json", EDITOR),
        (".vscode-server/data/User/mcp.json", EDITOR),
        (".vscode-server/data/Machine/settings.json", SETTINGS),
        (".codeium/windsurf/mcp_config.json", PLAIN),
        (".gemini/settings.json", PLAIN),
        (".gemini/extensions/x/gemini-extension.json", PLAIN),
        ("app/.gemini/settings.json", PLAIN),
        (".codex/config.toml", CODEX),
        ("codex/config.toml", CODEX),
        ("app/.codex/config.toml", CODEX),
        (".codex/work.config.toml", CODEX),
        (".copilot/mcp-config.json", PLAIN),
        ("copilot/mcp-config.json", PLAIN),
        (".kiro/settings/mcp.json", PLAIN),
        ("app/.kiro/settings/mcp.json", PLAIN),
        (".cline/data/settings/cline_mcp_settings.json", PLAIN),
        (
            ".config/Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
            PLAIN,
        ),
        (".config/zed/settings.json", r#"{"context_servers": @}"#),
        (
            "app/.zed/settings.json",
            r#"{"context_servers": {"NAME": {"command": {"path": "npx", "args": ["NAME"]}}}}"#,
        ),
        (
            ".config/opencode/opencode.json",
            r#"{"mcp": {"NAME": {"command": ["npx", "NAME"]}}}"#,
        ),
        (
            "app/opencode.jsonc",
            r#"{"mcp": {"servers": {"NAME": {"command": ["npx", "NAME"]}}}}"#,
        ),
        (
            ".config/goose/config.yaml",
            "extensions:\n  own: {type: builtin}\n  NAME: {cmd: npx, args: [NAME]}",
        ),
        (".continue/config.yaml", CONTINUE),
        ("app/.continue/mcpServers/a.yaml", CONTINUE),
        (".claude/plugins/cache/market/a/1.0/.mcp.json", "@"),
        (
            ".claude/plugins/cache/market/b/1.0/.claude-plugin/plugin.json",
            PLAIN,
        ),
        ("plugin/servers.json", PLAIN),
    ];
    let expected = Vec::from_iter((0..files.len()).map(|it| format!("s{it:02}")));
    let texts = files.iter().zip(&expected).map(|((path, shape), name)| {
        let servers = json!({name: entry(&format!("npx {name}"))});
        (
            path,
            shape
                .replace('@', &servers.to_string())
                .replace("NAME", name),
        )
    });
    let texts = Vec::from_iter(texts);
    texts
        .iter()
        .for_each(|(path, text)| drop(home.write(path, text)));
    let moved = [
        ("CLAUDE_CONFIG_DIR", "claude"),
        ("CODEX_HOME", "codex"),
        ("COPILOT_HOME", "copilot"),
        ("XDG_CONFIG_HOME", "xdg"),
    ];
    let found = parsed(run_to_end(command(&home, &["--json"], &moved), ""));
    assert_eq!(names(&found["servers"]), expected);
    assert_eq!(found["problems"], json!([]));
    assert!(
        texts
            .iter()
            .all(|(path, text)| home.read_text(path) == *text)
    );
    let policy = guard_engine::Policy::parse("", &home.read("policy.yaml")).unwrap();
    assert_eq!(
        (policy.mode().as_str(), policy.servers().count()),
        ("observe", files.len())
    );
}

#[test]
fn one_server_is_merged_and_two_of_one_name_stay_apart() {
    let home = Scratch::new();
    home.write(
        ".claude.json",
        config(&[("db", "npx -y pg@1.0.0"), ("time", "uvx clock")]),
    );
    home.write(
        ".cursor/mcp.json",
        config(&[("db", "uvx lite"), ("clock", "uvx clock==2")]),
    );
    let found = report(&home);
    let servers = found["servers"].as_array().unwrap().iter();
    let servers = servers.map(|it| json!([it["name"], it["match"], names(&it["sources"])]));
    let expected = json!([
        ["db", {"package": "pg"}, ["db"]],
        ["time", {"package": "clock"}, ["clock", "time"]],
        ["db-2", {"package": "lite"}, ["db"]],
    ]);
    assert_eq!(Value::from_iter(servers), expected);
}

#[test]
fn no_secret_is_copied_and_remote_servers_are_named() {
    let home = Scratch::new();
    let servers = json!({"mcpServers": {
        "a": {"command": "npx", "args": ["kit", "hunter2", "/a"], "env": {"K": "hunter2"}},
        "b": entry("npx kit --token /hunter2 pg://me:hunter2@db/hunter2"),
        "c": entry("sh -c 'KEY=hunter2 notes --key hunter2'"),
        "d": entry("npx mcp-remote https://one.example/hunter2?k=hunter2 --header X:hunter2"),
        "e": entry("node -e 'serve(\"hunter2\")'"),
        "far": {"serverUrl": "https://me:hunter2@far.example/hunter2", "headers": {"K": "hunter2"}},
        "near": {"httpUrl": "http://127.0.0.1:3000/mcp?k=hunter2"},
        "odd": {"command": 7, "args": ["hunter2"]},
    }});
    home.write(".mcp.json", servers.to_string());
    home.write(".codex/config.toml", "token = hunter2\n");
    home.write(".cursor/mcp.json", r#"{"token": hunter2}"#);
    let (found, text) = (report(&home), init(&home, &[]));
    let all = format!("{found} {text:?} {}", home.read_text("policy.yaml"));
    assert!(!all.contains("hunter2"), "{all}");
    assert_eq!(names(&found["servers"]), ["a", "b", "c", "d"]);
    assert_eq!(names(&found["unnamed"]), ["e", "far", "near"]);
    let far = "far (https://far.example): not guarded";
    assert!(
        text.stdout.contains(far) && text.stdout.contains("gateway"),
        "{text:?}"
    );
}

#[test]
fn names_stay_text() {
    let home = Scratch::new();
    let hostile = [
        "x\nmode: enforce",
        "\u{1b}[2J",
        "a + b",
        "",
        "null",
        "<<",
        "é\u{202e}\": {",
    ];
    let lines = Vec::from_iter((0..hostile.len()).map(|it| format!("npx p{it}")));
    let servers = Vec::from_iter(hostile.into_iter().zip(lines.iter().map(String::as_str)));
    home.write(
        ".gemini/extensions/\nlocked: true\u{1b}/gemini-extension.json",
        config(&servers),
    );
    let run = init(&home, &[]);
    assert!(!run.stdout.contains(['\u{1b}', '\u{202e}']), "{run:?}");
    let policy = guard_engine::Policy::parse("", &home.read("policy.yaml")).unwrap();
    let found = (
        policy.mode().as_str(),
        policy.is_locked(),
        policy.servers().count(),
    );
    assert_eq!(found, ("observe", false, hostile.len()));
}

#[test]
fn a_broken_file_is_named_and_the_rest_are_read() {
    let home = Scratch::new();
    home.write(".mcp.json", config(&[("good", "npx good")]));
    home.write(".claude.json", "{\n\"a\": 1\n\"b\": 2}");
    home.write(
        ".codex/config.toml",
        "\n\n[mcp_servers.bad]\ncommand = 'x'\nargs = 'y'\n",
    );
    home.write(".cursor/mcp.json", b"{\n\"caf\xe9\": 1}");
    home.write(".gemini/settings.json", b"\xff\xfe{\0}\0");
    home.write(".vscode/mcp.json", "{\"servers\": {\n\"bad\": {}}}");
    home.write(".vscode/settings.json", "[".repeat(100_000));
    nix::unistd::mkfifo(
        &home.path(".devcontainer.json"),
        nix::sys::stat::Mode::S_IRWXU,
    )
    .unwrap();
    let run = init(&home, &[]);
    assert_eq!(run.code, Some(0), "{run:?}");
    for expected in [
        "servers named: 1",
        ".claude.json:2: Expected comma",
        "config.toml:3: `bad` is left out: `args` must be a list",
        "mcp.json:2: invalid UTF-8",
        "settings.json:1: the file is UTF-16",
        "mcp.json:2: `bad` is left out: it has neither",
        ".vscode/settings.json:1: ",
        ".devcontainer.json: it is not a regular file",
    ] {
        assert!(run.stdout.contains(expected), "{expected}: {run:?}");
    }
    let named = init(&home, &["--out", "-", "--config", ".claude.json"]);
    assert_eq!((named.code, named.stdout.as_str()), (Some(2), ""));
}

/// The same text as Windows and other editors save it.
pub fn resaved(text: &str) -> [String; 3] {
    let spaced = format!("\n{}\n\n", text.replace('\n', " \t\n"));
    [
        text.replace('\n', "\r\n"),
        format!("\u{feff}{text}"),
        spaced,
    ]
}

#[test]
fn line_ends_marks_and_tabs_change_nothing() {
    let json = "{ // é\n\t\"mcpServers\": {\n\t\t\"café\": {\"command\": \"/opt/é/n\"},\n}}\n";
    let toml = "# é\n[mcp_servers.\"café\"]\n\tcommand = \"/opt/é/n\"\n";
    for (file, text) in [(".mcp.json", json), (".codex/config.toml", toml)] {
        let home = Scratch::new();
        home.write(file, text);
        let clean = report(&home);
        assert_eq!(names(&clean["servers"]), ["café"]);
        for variant in resaved(text) {
            home.write(file, &variant);
            assert_eq!(report(&home), clean, "{variant:?}");
        }
    }
}

#[test]
fn a_file_is_replaced_only_when_asked_and_a_configuration_never() {
    let (home, text) = (Scratch::new(), config(&[("a", "npx a")]));
    home.write(".mcp.json", &text);
    home.write("policy.yaml", "mine");
    let refused = init(&home, &[]);
    assert!(
        refused.code == Some(2) && refused.stderr.contains("--force"),
        "{refused:?}"
    );
    assert_eq!(home.read_text("policy.yaml"), "mine");
    assert_eq!(init(&home, &["--force"]).code, Some(0));
    assert_eq!(
        home.read_text("policy.yaml"),
        init(&home, &["--out", "-"]).stdout
    );
    assert_eq!(
        init(&home, &["--force", "--out", ".mcp.json"]).code,
        Some(2)
    );
    assert_eq!(home.read_text(".mcp.json"), text);
}

#[test]
fn the_policy_names_each_server_as_it_really_runs() {
    require!(Kernel, NodeSdk, Launchers);
    let (home, mock) = (Scratch::new(), Mock::new());
    let (node, root) = (installed("node"), home.root().display());
    symlink(node.join("node_modules"), home.path("node_modules")).unwrap();
    let (node, uv) = (node.display(), installed("launchers/bin/uv"));
    let server = "import sys\nfor _ in sys.stdin:\n print('{\"jsonrpc\":\"2.0\",\"id\":0,\"result\":{}}', flush=True)\n";
    for file in ["a/server.py", "b/server.py", "c/main.py"] {
        home.write(file, server);
    }
    let script = home.write(
        "start.sh",
        format!("#!/bin/sh\nexec python3 {root}/c/main.py \"$@\"\n"),
    );
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    let mock = mock.command();
    let mock = [mock.get_program()].into_iter().chain(mock.get_args());
    let npx = "npx --offline --no-update-notifier @modelcontextprotocol/server-filesystem";
    let uv = |folder| {
        format!(
            "{} --offline --directory {root}/{folder} run server.py",
            uv.display()
        )
    };
    let servers = [
        ("docs", format!("{npx} {root}/a")),
        ("code", format!("{npx} {root}/b")),
        (
            "all",
            format!("{node}/node_modules/.bin/mcp-server-everything"),
        ),
        ("one", uv("a")),
        ("two", uv("b")),
        ("script", format!("{root}/start.sh")),
        (
            "binary",
            format!(
                "env A=b {}",
                shlex::try_join(mock.map(|it| it.to_str().unwrap())).unwrap()
            ),
        ),
    ];
    let servers = Vec::from_iter(servers.iter().map(|(name, line)| (*name, line.as_str())));
    home.write(".mcp.json", config(&servers));
    let found = report(&home);
    let agent = Agent::guarding_cgroup(found["policy"].as_str().unwrap());
    for (name, line) in servers {
        let words = shlex::split(line).unwrap();
        let mut server = Command::new(&words[0]);
        server.args(&words[1..]);
        let (mut process, mut client) = agent.spawn(&at_home(&home, &server), Wire::Pipes);
        client.ask(message::initialize("2025-11-25"));
        assert_eq!(agent.session()["server"], name, "{}", found["policy"]);
        client.close_input();
        process.wait();
        agent.sessions(0);
    }
}

#[test]
fn a_file_that_is_not_understood_is_a_problem() {
    for (text, cause) in [
        (r#"{"tools": {"a": {"command": "npx"}}}"#, "no known client"),
        (r#"{"tools": {"a": {"run": "npx"}}}"#, "no list of servers"),
        (
            r#"{"context_servers": {"a": {"settings": {}}}}"#,
            "an extension",
        ),
    ] {
        let home = Scratch::new();
        let file = home.write("other.json", text);
        let found = parsed(init(&home, &["--json", "--config", file.to_str().unwrap()]));
        assert!(found["problems"].to_string().contains(cause), "{found}");
    }
}
