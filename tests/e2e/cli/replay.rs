//! `replay` decides on a recording as the relay would.

use serde_json::{Value, json};

use crate::harness::message::{self, SSN, assert_refused};
use crate::harness::{Finished, POLICY, Scratch, guard_agent, run_to_end};

fn replay(args: &[&str], input: &str) -> Finished {
    let files = Scratch::new();
    let mut command = guard_agent("replay");
    command
        .arg("--policy")
        .arg(files.write("policy.yaml", POLICY));
    command.args(args);
    run_to_end(command, input)
}

fn verdicts(run: &Finished) -> Vec<Value> {
    run.stdout.lines().map(parse).collect()
}

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap()
}

fn record(from: &str, line: &str) -> String {
    message::line(json!({"session": "s", "server": "files", "from": from, "message": parse(line)}))
}

#[test]
fn each_line_gets_one_verdict() {
    let allowed = message::echo(1, "hello");
    let result = message::text_result(1, &format!("SSN {SSN}"));
    let recording = [
        record("client", &allowed),
        record("server", &result),
        record("client", &message::denied_call(2)),
        record("client", &message::echo(3, "SSN 123-45-6789")),
    ];
    let run = replay(&["--json"], &recording.concat());
    assert_eq!(run.code, Some(0), "{run:?}");
    let [allow, redact, block, warn] = verdicts(&run).try_into().unwrap();

    assert_eq!(allow["decision"], "allow");
    assert_eq!(allow["rules"], json!([]));
    assert_eq!(allow["forwarded"], parse(&allowed));
    assert_eq!(allow.get("reply"), Some(&Value::Null));

    assert_eq!(redact["decision"], "redact");
    assert_eq!(redact["rules"], json!(["pii.ssn"]));
    assert_eq!(
        parse(&message::untagged(redact["forwarded"].to_string())),
        parse(&result.replace(SSN, "[REDACTED:ssn]"))
    );

    assert_eq!(block["decision"], "block");
    assert_eq!(block["rules"], json!(["tools.deny"]));
    assert_eq!(block.get("forwarded"), Some(&Value::Null));
    assert_refused(&block["reply"], 2, "tools.deny");

    assert_eq!(warn["decision"], "warn");
}

#[test]
fn a_raw_line_is_judged_as_it_stands() {
    let raw = message::echo(1, "").replace(r#""name""#, r#""name":"write_file","name""#);
    let line = json!({"session": "s", "server": "files", "from": "client", "raw": raw.trim_end()});
    let verdict = &verdicts(&replay(&["--json"], &message::line(line)))[0];
    assert_eq!(verdict["decision"], "block");
    assert!(verdict["rules"][0].as_str().unwrap().starts_with("frame."));
}

#[test]
fn a_malformed_line_is_reported_in_place_and_exits_2() {
    let call = message::denied_call(1);
    let recording = [
        "not json\n".into(),
        record("nobody", &call),
        record("client", &call),
    ];
    let run = replay(&["--json"], &recording.concat());
    assert_eq!(run.code, Some(2), "{run:?}");
    let [not_json, bad_sender, good] = verdicts(&run).try_into().unwrap();
    assert!(not_json.get("error").is_some(), "{not_json}");
    assert!(bad_sender.get("error").is_some(), "{bad_sender}");
    assert_eq!(good["decision"], "block");
}

#[test]
fn a_file_is_read_and_reported_for_people() {
    let files = Scratch::new();
    let path = files.write(
        "recording.jsonl",
        record("client", &message::denied_call(1)),
    );
    let run = replay(&[path.to_str().unwrap()], "");
    assert_eq!(run.code, Some(0), "{run:?}");
    assert!(
        run.stdout.contains("block") && run.stdout.contains("tools.deny"),
        "{run:?}"
    );
}

#[test]
fn a_missing_file_exits_2() {
    let run = replay(&["/nonexistent/recording.jsonl"], "");
    assert_eq!(run.code, Some(2), "{run:?}");
    assert!(run.stderr.contains("recording.jsonl"), "{run:?}");
}

#[test]
fn a_server_s_rules_apply_in_any_case_of_its_name() {
    let files = Scratch::new();
    let policy = "version: 1\nservers: {Files: {tools: {deny: [write_file]}}, db: {}, DB: {}}";
    let mut command = guard_agent("replay");
    command
        .arg("--policy")
        .arg(files.write("policy.yaml", policy));
    let call = record("client", &message::denied_call(1));
    let recording = [" FILES", "other", "db", "Db"].map(|name| call.replace("files", name));
    assert_eq!(
        run_to_end(command, &recording.concat()).stdout,
        "1: block tools.deny\n2: allow\n3: allow\n4: error: `server` could be any of `db`, `DB`\n"
    );
}
