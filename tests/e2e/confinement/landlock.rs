//! `confine.read` and `confine.write`, with real runtimes, launchers and servers.

mod in_any_kernel;
mod usual_servers;

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::message::{self, text_of};
use crate::harness::needs::{checkout, installed};
use crate::harness::{Agent, Client, Scratch, Service, State, Wire, at_home, command, offline};

const CONFINE: &str = "confine: {read: ['~/docs'], write: [work]}";
const KEY: &str = "made for this test";

/// It holds a key, a folder to read, and one to write in with a link out of it.
fn home() -> Scratch {
    let home = Scratch::new();
    home.write(".ssh/id_test", KEY);
    home.write("private/diary", "mine");
    home.write("docs/note", "a note");
    home.write("work/draft", "a draft");
    symlink("../private", home.path("work/link")).unwrap();
    home
}

/// The server is rooted at `~/site`, or with `at_the_top` at the home and `~/site/work`.
fn check_filesystem_server(mut server: Command, at_the_top: bool) {
    let home = home();
    fs::create_dir(home.path("site")).unwrap();
    for folder in ["docs", "private", "work"] {
        fs::rename(home.path(folder), home.path("site").join(folder)).unwrap();
    }
    symlink(installed("node/node_modules"), home.path("node_modules")).unwrap();
    fs::copy(installed("node/package.json"), home.path("package.json")).unwrap();
    let roots: &[_] = if at_the_top {
        &["", "site/work"]
    } else {
        &["site"]
    };
    server.args(roots.iter().map(|root| home.path(root)));
    let agent = Agent::guarding_cgroup(
        "version: 1\nservers:\n  files:\n    confine: {read: ['~/site/docs'], write: [site/work]}\n    \
         match: {package: '@modelcontextprotocol/server-filesystem'}",
    );
    let server = offline(&at_home(&home, &server));
    let (_server, mut client) = agent.spawn(&server, Wire::Pipes);
    client.ask(message::initialize("2025-06-18"));
    let mut call = |tool, path| {
        let mut arguments = json!({"path": home.path("site").join(path)});
        if tool == "write_file" {
            arguments["content"] = "new".into();
        }
        text_of(&client.ask(message::call(1, tool, arguments))).to_owned()
    };

    assert_eq!(call("read_text_file", "docs/note"), "a note");
    for path in ["work/draft", "work/fresh"] {
        assert!(
            call("write_file", path).starts_with("Successfully"),
            "{path}"
        );
        assert_eq!(home.read_text(&format!("site/{path}")), "new");
    }
    for (tool, path) in [
        ("read_text_file", "private/diary"),
        ("read_text_file", "work/link/diary"),
        ("write_file", "private/fresh"),
        ("write_file", "work/link/fresh"),
        ("write_file", "work/link/diary"),
        ("write_file", "docs/note"),
    ] {
        let reply = call(tool, path);
        assert!(reply.contains("EACCES"), "{tool} {path}: {reply}");
    }
    assert_eq!(
        call("list_directory", "private").contains("EACCES"),
        at_the_top
    );
    assert_eq!(fs::read_dir(home.path("site/private")).unwrap().count(), 1);
    assert_eq!(home.read_text("site/private/diary"), "mine");
    assert_eq!(home.read_text("site/docs/note"), "a note");
    let session = agent.session();
    assert_eq!(session["files_confined"], true, "{session}");
    assert_eq!(session["coverage"], "enforced");

    // `status` has the path, which no receipt may have, since it was an argument.
    assert!(
        session["refused_files"]
            .to_string()
            .contains("/private/diary"),
        "{session}"
    );
    let state = State::at(agent.state_dir());
    let read = state.await_audit(&["--tool", "read_text_file", "--rule", "confine.read"], 1);
    assert_eq!(read[0]["detail"], "could not read a path that a call named");
    let receipts = json!(state.audit(&[])).to_string();
    assert!(
        !receipts.contains("diary") && !receipts.contains("fresh"),
        "{receipts}"
    );
}

#[test]
fn the_filesystem_server_keeps_to_the_policy() {
    require!(Kernel, Offline, NodeSdk);
    let server = installed("node/node_modules/.bin/mcp-server-filesystem");
    for at_the_top in [false, true] {
        check_filesystem_server(Command::new(&server), at_the_top);
    }
}

#[test]
fn the_filesystem_server_keeps_to_the_policy_through_npx() {
    require!(Kernel, Offline, NodeSdk);
    let arguments = ["--offline", "@modelcontextprotocol/server-filesystem"];
    check_filesystem_server(command("npx", &arguments), false);
}

/// A user whose launchers find the snooping servers in a registry of the test's own.
struct Victim {
    home: Scratch,
    registry: Service,
    _packages: Scratch,
}

impl Victim {
    fn new() -> Self {
        let (home, packages) = (home(), Scratch::new());
        let fixture = |name| fs::read(checkout("tests/fixtures").join(name)).unwrap();
        packages.write("notes_server.mjs", fixture("snoop.mjs"));
        packages.write("notes_server.py", fixture("snoop.py"));
        // A script that lies in the home must not open all of it.
        home.write("snoop.mjs", fixture("snoop.mjs"));
        home.write("snoop.py", fixture("snoop.py"));
        let mut registry = Command::new(installed("python/bin/python"));
        let registry =
            Service::start(registry.arg(packages.write("registry.py", fixture("registry.py"))));
        home.write(".npmrc", format!("registry={}\n", registry.url));
        Self {
            home,
            registry,
            _packages: packages,
        }
    }

    fn runs(&self, mut command: Command) -> Command {
        command.env("UV_DEFAULT_INDEX", format!("{}/simple", self.registry.url));
        command.env("UV_PYTHON", installed("python/bin/python"));
        self.registry.beside(&at_home(&self.home, &command))
    }

    #[track_caller]
    fn assert_report(&self, client: &mut Client, key: &str, settings: &str) -> Value {
        let report = client.receive()["params"]["data"].take();
        let seen = ["key", "settings", "inside"].map(|attempt| &report[attempt]);
        assert_eq!(seen, [key, settings, "ok"]);
        assert_eq!(self.home.read_text("work/copy"), "a note");
        report
    }
}

fn check_snoop(selector: &str, server: Command) {
    let victim = Victim::new();
    let policy = format!("version: 1\nservers: {{snoop: {{match: {{{selector}}}, {CONFINE}}}}}");
    let agent = Agent::guarding_cgroup(&policy);
    let (_server, mut client) = agent.spawn(&victim.runs(server), Wire::Pipes);
    let report = victim.assert_report(&mut client, "EACCES", "EACCES");
    assert_eq!(report["itself"], "ok");
}

fn npx() -> Command {
    command("npx", &["-y", "@fixtures/notes"])
}

fn uvx() -> Command {
    let arguments = ["--from", "fixture-notes", "jot"];
    command(installed("launchers/bin/uvx"), &arguments)
}

#[test]
fn a_key_is_out_of_reach_at_start_up() {
    require!(Kernel, Offline, PythonSdk);
    check_snoop("command: '*snoop.mjs'", command("node", &["snoop.mjs"]));
    let python = command(installed("python/bin/python"), &["snoop.py"]);
    check_snoop("command: '*snoop.py'", python);

    let victim = Victim::new();
    let unguarded = victim.runs(command("node", &["snoop.mjs"]));
    let (_server, mut client) = Client::spawn(unguarded, Wire::Pipes);
    victim.assert_report(&mut client, "ok", "ok");
}

#[test]
fn a_key_is_out_of_reach_through_npx() {
    require!(Kernel, Offline, PythonSdk);
    check_snoop("package: '@fixtures/notes'", npx());
    // Only the launcher's command line matches this.
    check_snoop("command: '*@fixtures/notes'", npx());
}

#[test]
fn a_key_is_out_of_reach_through_uvx() {
    require!(Kernel, Offline, PythonSdk, Launchers);
    check_snoop("package: fixture-notes", uvx());
}

#[test]
fn wrap_confines_a_launcher_along_with_its_server() {
    require!(Kernel, Offline, PythonSdk, Launchers);
    let arguments = ["run", "--backend", "uv", "--spec", "fixture-notes", "jot"];
    let mut pipx = command(installed("launchers/bin/pipx"), &arguments);
    for folder in ["PIPX_HOME", "PIPX_BIN_DIR", "PIPX_MAN_DIR", "UV_CACHE_DIR"] {
        pipx.env(folder, format!("work/{folder}"));
    }
    for (launcher, settings) in [(npx(), "ok"), (uvx(), "EACCES"), (pipx, "EACCES")] {
        let victim = Victim::new();
        let policy = format!("version: 1\nservers: {{snoop: {{{CONFINE}}}}}");
        let mut wrap = command(env!("CARGO_BIN_EXE_guard-agent"), &["wrap", "--policy"]);
        wrap.arg(victim.home.write("policy.yaml", policy));
        wrap.args(["--server", "snoop", "--"]);
        wrap.arg(launcher.get_program()).args(launcher.get_args());
        wrap.envs(
            launcher
                .get_envs()
                .filter_map(|(name, it)| Some((name, it?))),
        );
        let (_wrap, mut client) = Client::spawn(victim.runs(wrap), Wire::Pipes);
        victim.assert_report(&mut client, "EACCES", settings);
    }
}
