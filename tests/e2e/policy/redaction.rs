//! A model edits files through the real filesystem server without seeing their secrets.

#![expect(
    clippy::string_slice,
    reason = "the offsets come from searches of the same text"
)]

mod corpus;

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::needs::{checkout, installed};
use crate::harness::{
    Agent, Client, Launcher, Listening, Process, Scratch, State, Wire, assert_same_bytes, scaled,
    words,
};

const POLICY: &str = "version: 1\n";
const MARK: &str = " changed-by-the-test";

fn filesystem(files: &Scratch) -> Command {
    let mut server = Command::new(installed("node/node_modules/.bin/mcp-server-filesystem"));
    server.arg(files.root()).current_dir(files.root());
    server
}

fn settings() -> (String, String) {
    let password = corpus::random(1, 18);
    let text = format!("PORT=80\nURL=postgres://app:{password}@db.corp.net/app\n");
    (text, password)
}

/// A client that keeps all that it has been shown.
struct Model {
    client: Client,
    _server: Process,
    seen: String,
}

impl Model {
    fn new((server, mut client): (Process, Client)) -> Self {
        client.ask(message::initialize("2025-11-25"));
        client.send(message::notification(
            "notifications/initialized",
            json!({}),
        ));
        Self {
            client,
            _server: server,
            seen: String::new(),
        }
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let reply = self.client.ask(message::call(1, tool, arguments));
        self.seen += text_of(&reply);
        self.seen += reply["result"]["structuredContent"]["content"]
            .as_str()
            .unwrap_or_default();
        reply
    }

    #[track_caller]
    fn succeed(&mut self, tool: &str, arguments: Value) -> String {
        let reply = self.call(tool, arguments.clone());
        assert_ne!(
            reply["result"]["isError"], true,
            "{tool} {}: {reply}",
            arguments["path"]
        );
        text_of(&reply).into()
    }

    #[track_caller]
    fn read(&mut self, path: &Path) -> String {
        self.succeed("read_text_file", json!({"path": path}))
    }

    fn write(&mut self, path: &Path, content: &str) -> Value {
        self.call("write_file", json!({"path": path, "content": content}))
    }
}

/// Where a line is changed, and where an edit of it starts: at the last line with a placeholder.
fn place_of_change(shown: &str) -> (usize, usize) {
    let line_end = |from: usize| {
        shown[from..]
            .find(['\r', '\n'])
            .map_or(shown.len(), |it| from + it)
    };
    let anchor = shown
        .rfind("[REDACTED:")
        .or(shown.find(|it: char| !it.is_whitespace()))
        .unwrap();
    let start = shown[..anchor].rfind('\n').map_or(0, |it| it + 1);
    let end = line_end(anchor);
    let next = shown[end..].find(|it: char| !it.is_whitespace());
    (start, next.map_or(end, |it| line_end(end + it)))
}

/// Each placeholder of `shown`, and what the file has in its place.
fn values<'a>(shown: &'a str, file: &'a str) -> Vec<(&'a str, &'a str)> {
    let form = regex::Regex::new(r"\[REDACTED:\w+:\w{10}\]").unwrap();
    let mut between = form.split(shown).peekable();
    let mut rest = file.strip_prefix(between.next().unwrap()).unwrap();
    let mut values = Vec::new();
    for placeholder in form.find_iter(shown) {
        let next = between.next().unwrap();
        let end = match between.peek() {
            Some(_) => rest.find(next).unwrap(),
            None => rest.len() - next.len(),
        };
        values.push((placeholder.as_str(), &rest[..end]));
        rest = &rest[end + next.len()..];
    }
    values
}

/// Changes one line by each tool. Returns whether anything was redacted.
fn check_file(model: &mut Model, path: &Path, file: &str) -> bool {
    let unmarked = || {
        let now = fs::read_to_string(path).unwrap();
        assert_eq!(now.matches(MARK).count(), 1, "{path:?}");
        now.replace(MARK, "")
    };
    fs::write(path, file).unwrap();
    let shown = model.read(path);
    let (start, end) = place_of_change(&shown);
    let content = [&shown[..end], MARK, &shown[end..]].concat();
    model.succeed("write_file", json!({"path": path, "content": content}));
    assert_same_bytes(unmarked(), file);

    fs::write(path, file).unwrap();
    let old = &shown[start..end];
    let edit = json!({"oldText": old, "newText": format!("{old}{MARK}")});
    model.succeed("edit_file", json!({"path": path, "edits": [edit]}));
    // The server itself changes the line endings.
    assert_same_bytes(unmarked(), file.replace("\r\n", "\n"));
    model.read(path);

    let values = values(&shown, file);
    if let Some((placeholder, value)) = values.first() {
        let copy = path.with_extension("copy");
        assert_refused(&model.write(&copy, &shown), 1, ".placeholder");
        assert!(!copy.exists());
        // A value that gives itself away may go anywhere in its file.
        let moved = model.write(path, &format!("see {placeholder} there\n"));
        match moved["result"]["isError"] == true {
            true => assert_refused(&moved, 1, ".placeholder"),
            false => assert!(!corpus::as_shown(&fs::read_to_string(path).unwrap()).contains(value)),
        }
    }
    let lines = values
        .iter()
        .flat_map(|(_, value)| value.lines())
        .map(str::trim);
    for line in lines.filter(|line| !line.starts_with("---") && !shown.contains(line)) {
        assert!(!model.seen.contains(line), "{path:?} has shown {line}");
    }
    model.seen.clear();
    !values.is_empty()
}

/// Takes 500 real files in a full run, and otherwise 10.
#[test]
fn files_differ_in_the_changed_line_alone_and_show_no_secret() {
    require!(Kernel, NodeSdk, PythonSdk, Launchers, Conformance);
    let (files, agent) = (Scratch::new(), Agent::guarding_cgroup(POLICY));
    let mut model = Model::new(agent.spawn(&filesystem(&files), Wire::Sockets));
    let planted = corpus::planted();
    for (name, text, secret) in &planted {
        assert!(!corpus::as_shown(text).contains(secret), "{name}");
        assert!(check_file(&mut model, &files.path(name), text), "{name}");
    }
    let real = corpus::real(scaled(50, 1));
    let mut redacted = 0;
    for (index, (name, text)) in real.iter().enumerate() {
        redacted += usize::from(check_file(
            &mut model,
            &files.path(&format!("{index}-{name}")),
            text,
        ));
    }
    println!(
        "{} planted files; {} real, {redacted} with a redaction",
        planted.len(),
        real.len()
    );
}

#[test]
fn a_value_outlives_its_client_but_not_the_agent_and_is_never_stored() {
    require!(Kernel, NodeSdk);
    let (files, agent) = (Scratch::new(), Agent::guarding_cgroup(POLICY));
    let ((text, password), other) = (settings(), Scratch::new());
    let path = files.write("app.conf", &text);
    std::os::unix::fs::symlink(&path, files.path("link")).unwrap();
    let start = |server| Model::new(agent.spawn(&server, Wire::Pipes));
    let shown = start(filesystem(&files)).read(&files.path("link"));

    let mut another_server = filesystem(&other);
    another_server.arg(files.root());
    assert_refused(
        &start(another_server).write(&path, &shown),
        1,
        "secrets.placeholder",
    );
    let mut model = start(filesystem(&files));
    model.write(&path, &shown.replace("PORT=80", "PORT=81"));
    assert_eq!(
        files.read_text("app.conf"),
        text.replace("PORT=80", "PORT=81")
    );

    agent.restart(Signal::USR2);
    assert_refused(&model.write(&path, &shown), 1, "Read the file again");
    assert_eq!(model.read(&path), shown.replace("PORT=80", "PORT=81"));
    model.write(&path, &shown);
    assert_eq!(files.read_text("app.conf"), text);

    let state = State::at(agent.state_dir());
    let receipts = state.await_audit(&["--tool", "write_file"], 4);
    let restored = receipts
        .iter()
        .filter(|it| it["rules"] == json!(["placeholder.restored"]));
    let detail = format!("restored {}", values(&shown, &text)[0].0);
    assert_eq!(
        Vec::from_iter(restored.map(|it| it["detail"].as_str())),
        [Some(&*detail); 2]
    );
    for entry in fs::read_dir(agent.state_dir()).unwrap() {
        let stored = fs::read(entry.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&stored).contains(&password));
    }
}

#[test]
fn wrap_and_the_gateway_keep_their_tags_across_a_restart() {
    require!(NodeSdk);
    let (files, (text, _)) = (Scratch::new(), settings());
    let upstream = json!({"files": {"command": words(&filesystem(&files)), "prefix": false}});
    let state = State::new(&format!("{POLICY}gateway: {{upstreams: {upstream}}}"));
    let wrap = || {
        let mut wrap = state.command("wrap");
        wrap.args(["--server", "files", "--"]);
        wrap.launching(&filesystem(&files))
    };
    let gateway = || {
        let mut gateway = state.command("gateway");
        gateway
            .args(["--stdio", "--policy"])
            .arg(state.files.path("policy.yaml"));
        gateway
    };
    for command in [&wrap as &dyn Fn() -> Command, &gateway] {
        let path = files.write("app.conf", &text);
        let shown = Model::new(Client::spawn(command(), Wire::Pipes)).read(&path);
        let mut model = Model::new(Client::spawn(command(), Wire::Pipes));
        let changed = shown.replace("PORT=80", "PORT=81");
        assert_refused(&model.write(&path, &changed), 1, "Read the file again");
        assert_eq!(model.read(&path), shown);
        model.write(&path, &changed);
        assert_eq!(
            files.read_text("app.conf"),
            text.replace("PORT=80", "PORT=81")
        );
    }
}

#[test]
fn a_steered_server_gets_the_value_back_on_another_connection() {
    require!(Kernel);
    let (files, (text, _)) = (Scratch::new(), settings());
    let path = files.write("app.conf", &text);
    let policy = "version: 1\nservers: {files: {match: {command: '*http_file_server.py'}}}";
    let agent = Agent::guarding_cgroup(policy);
    let mut python = Command::new("python3");
    python.arg(checkout("tests/fixtures/http_file_server.py"));
    let server = Listening::steered(&agent, &python);
    let call = |tool, arguments| {
        let body = message::call(1, tool, arguments);
        let head = "POST /mcp HTTP/1.1\r\nHost: e2e\r\nContent-Type: application/json";
        let request = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        server.connect().ask(request).json()
    };
    let changed = text_of(&call("read_file", json!({"path": path}))).replace("PORT=80", "PORT=81");
    assert!(changed.contains("[REDACTED:"));
    call("write_file", json!({"path": path, "content": changed}));
    assert_eq!(
        files.read_text("app.conf"),
        text.replace("PORT=80", "PORT=81")
    );
}

#[test]
fn a_replay_restores_what_an_earlier_one_with_that_state_directory_showed() {
    let (state, (text, _)) = (State::new(POLICY), settings());
    let play = |lines: &[(&str, &String)]| {
        let record = |(from, raw): &(&str, &String)| {
            message::line(json!({"session": "s", "server": "f", "from": from, "raw": raw.trim()}))
        };
        let mut replay = state.command("replay");
        replay.arg("--json");
        let run = crate::harness::run_to_end(replay, &String::from_iter(lines.iter().map(record)));
        run.stdout.lines().last().unwrap().parse::<Value>().unwrap()
    };
    let read = message::call(1, "read_file", json!({"path": "/app/a.conf"}));
    let result = message::text_result(1, &text);
    let shown = play(&[("client", &read), ("server", &result)])["forwarded"].take();
    let write = message::call(
        2,
        "write_file",
        json!({"path": "/app/a.conf", "content": text_of(&shown)}),
    );
    assert_eq!(
        play(&[("client", &write)])["rules"],
        json!(["secrets.placeholder"])
    );
    let restored = play(&[("client", &read), ("server", &result), ("client", &write)]);
    assert_eq!(
        restored["forwarded"]["params"]["arguments"]["content"],
        text
    );
    state.verified();
}
