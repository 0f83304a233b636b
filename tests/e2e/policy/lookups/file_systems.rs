//! Servers whose files root cannot reach, or that are slow to come.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::needs::checkout;
use crate::harness::port::Port;
use crate::harness::{
    Agent, Launcher, Mock, POLICY, Scratch, Wire, command, eventually, run_to_end, shell,
};

const USER: &str = "61021";
const SERVER: &str = r#"
    require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
        const result = { content: [{ type: "text", text: "done" }] };
        console.log(JSON.stringify({ jsonrpc: "2.0", id: JSON.parse(line).id, result }));
    });
"#;
const BY_PACKAGE: &str =
    "version: 1\nservers: {notes: {match: {package: notes-srv}, tools: {deny: [write_file]}}}\n";
/// Says which of its arguments it can read.
const SNOOP: &str = r#"for file; do if cat "$file" >/dev/null 2>&1; then echo "$file"; fi; done"#;

/// Its `source` folder shows on a FUSE mount at `mount`.
struct Mirror(Scratch);

impl Mirror {
    fn new() -> Self {
        let files = Scratch::new();
        files.write("source/package.json", r#"{"name": "notes-srv"}"#);
        files.write("source/main.cjs", SERVER);
        files.write("source/key", "");
        files.write("outside", "");
        files.write("snoop.sh", SNOOP);
        fs::create_dir(files.path("mount")).unwrap();
        fs::set_permissions(files.root(), Permissions::from_mode(0o755)).unwrap();
        Self(files)
    }

    fn mounted(&self, at: &str, uid: &str, options: &str, inner: &Command) -> Command {
        let mut mount = command("unshare", &["--mount", "python3"]);
        mount.arg(checkout("tests/fixtures/fuse_mirror.py"));
        mount.args([self.0.path("source"), self.0.path(at)]);
        mount.args([uid, options]);
        mount.launching(inner)
    }

    /// Runs `inner` as the mount's user, in a folder that only they can enter.
    fn privately(&self, inner: &Command) -> Command {
        let user = ["--reuid", USER, "--regid", USER, "--clear-groups"];
        let mut enter = shell(r#"cd "$1" && shift && exec "$@""#);
        enter.arg(self.0.path("mount"));
        let inner = command("setpriv", &user).launching(&enter.launching(inner));
        self.mounted("mount", USER, "", &inner)
    }

    fn await_stalled(&self, name: &str) {
        let mark = self.0.path(&format!("source/{name}.waiting"));
        eventually(|| {
            mark.exists()
                .then_some(())
                .ok_or(format!("nobody opens {name}"))
        });
    }

    fn snoop(&self) -> Command {
        let mut snoop = Command::new("sh");
        snoop.args([self.0.path("snoop.sh"), self.0.path("outside")]);
        snoop
    }
}

#[test]
fn a_relative_grant_is_the_working_folder_and_never_everything() {
    require!(Kernel, PythonSdk, Fuse);
    let policy = "version: 1\nservers: {snoop: {confine: {write: [., '~']}}}\n";
    let (agent, mirror) = (Agent::guarding_cgroup(policy), Mirror::new());
    let readable = |snoop: Command| run_to_end(agent.scope().enter(&snoop), "").stdout;
    let mut snoop = mirror.snoop();
    snoop.arg("key").env("HOME", "/nonexistent");
    assert_eq!(readable(mirror.privately(&snoop)), "key\n");

    let mut at_the_top = shell(r#"cd / && HOME=/ exec "$@""#).launching(&mirror.snoop());
    at_the_top.arg("etc/passwd");
    assert_eq!(readable(at_the_top), "etc/passwd\n");
    (agent.process).await_log("snoop gets no access to .: it stands for the whole file system");
}

#[test]
fn a_script_and_a_path_are_found_in_a_folder_that_root_cannot_enter() {
    require!(Kernel, PythonSdk, NodeSdk, Fuse);
    let mirror = Mirror::new();
    let policy = format!(
        "{BY_PACKAGE}defaults: {{paths: {{deny: [{:?}]}}}}",
        mirror.0.path("mount/key")
    );
    let agent = Agent::guarding_cgroup(&policy);
    let server = mirror.privately(&command("node", &["main.cjs"]));
    let (_server, mut client) = agent.spawn(&server, Wire::Pipes);
    assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
    let mut read = |path| client.ask(message::call(1, "read", json!({"path": path})));
    assert_refused(&read("key"), 1, "paths.deny");
    assert_eq!(text_of(&read("main.cjs")), "done");
}

#[test]
fn a_slow_look_up_does_not_drop_the_server_s_rules() {
    require!(Kernel, PythonSdk, NodeSdk, Fuse);
    let (agent, mirror) = (Agent::guarding_cgroup(BY_PACKAGE), Mirror::new());
    // Node has started, and has no more use for the file, by the time that it is looked up.
    mirror
        .0
        .write("source/main.cjs", format!("{SERVER} console.error('up');"));
    let server = mirror.privately(&command("node", &["main.cjs"]));
    let (server, mut client) = agent.spawn(&server, Wire::Pipes);
    server.await_log("up");
    let stall = mirror.0.write("source/package.json.stall", "");
    client.send(message::denied_call(1));
    mirror.await_stalled("package.json");
    thread::sleep(Duration::from_millis(2500));
    fs::remove_file(stall).unwrap();
    assert_refused(&client.receive(), 1, "tools.deny");
}

#[test]
fn a_resolv_conf_that_hangs_holds_up_no_other_server() {
    require!(Kernel, PythonSdk, Fuse);
    let policy = format!("{POLICY}servers: {{mock-server: {{}}}}\n");
    let (agent, mirror) = (Agent::guarding_cgroup(&policy), Mirror::new());
    mirror
        .0
        .write("source/resolv.conf", "nameserver 127.0.0.53\n");
    mirror.0.write("source/resolv.conf.stall", "");
    let launch = |server: &Command| {
        agent
            .scope()
            .enter(&mirror.mounted("/etc", "0", ",allow_other", server))
    };
    let stuck = Port::start(Mock::new(), "127.0.0.1:0", launch);
    mirror.await_stalled("resolv.conf");
    let other = Port::open(agent.scope(), "127.0.0.1:0");
    agent.reload_and_wait(&policy);
    for port in [&stuck, &other] {
        assert_refused(&port.call().ask(message::denied_call(1)), 1, "tools.deny");
    }
}
