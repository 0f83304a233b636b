//! What is recorded, and the commands that check and search it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::message::{self, SSN, text_of};
use crate::harness::needs::checkout;
use crate::harness::{
    Agent, Cgroup, Client, Mock, POLICY, Session, State, Via, Wire, eventually, guard_agent,
    observing, run_to_end,
};

test_every_way!(a_session_is_recorded_from_start_to_seal);

fn a_session_is_recorded_from_start_to_seal(via: Via) {
    let mut session = Session::open(via);
    let state = State::at(session.agent.state_dir());
    session.client.ask(message::echo(1, "hello"));
    let refusal = session.client.ask(message::denied_call(2));
    session.server_says(3, message::text_result(3, &format!("SSN {SSN}")));
    session.client.receive();
    session.finish();
    if via == Via::RunCgroup {
        session.agent.stop();
    }

    assert_eq!(state.verified()["sealed"], true);
    let receipts = state.audit(&[]);
    let summary: Vec<_> = receipts
        .iter()
        .map(|r| format!("{} {} {}", r["tool_name"], r["decision"], r["rules"]).replace('"', ""))
        .collect();
    assert_eq!(
        summary,
        [
            "<policy_load> allow []",
            "<session_start> allow []",
            "echo allow []",
            "write_file deny [tools.deny]",
            "perform allow []",
            "perform allow [pii.ssn]",
            "<session_end> allow []",
            "<checkpoint> allow []",
        ]
    );
    let denial = &receipts[3];
    assert!(
        text_of(&refusal).contains(denial["receipt_id"].as_str().unwrap()),
        "{refusal}"
    );
    assert_eq!(
        [&denial["server"], &denial["mode"]],
        [Mock::NAME, "enforce"]
    );
    assert_eq!(
        denial["policy_digest"],
        format!("sha256:{}", guard_engine::Digest::of(POLICY))
    );
    for key in ["host", "user", "client", "arguments_digest", "session"] {
        assert!(
            denial[key].as_str().is_some_and(|text| !text.is_empty()),
            "{key} in {denial}"
        );
    }
    for private in [state.current(), state.path.join("signing.key")] {
        assert_eq!(
            private.metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
}

/// A sealed chain of replayed calls: `echo` by ada, `write_file` by bob, and so on.
fn replayed(policy: &str, calls: usize) -> State {
    let state = State::new(policy);
    replay_into(&state, calls);
    state
}

fn replay_into(state: &State, calls: usize) {
    let line = |number: usize| {
        let (user, tool) = [("ada", "echo"), ("bob", "write_file")][number % 2];
        let message: Value = message::call(number, tool, json!({"n": number}))
            .parse()
            .unwrap();
        message::line(
            json!({"session": user, "user": user, "server": "files é\u{1b}[2J\u{202e}", "from": "client", "message": message}),
        )
    };
    assert_eq!(
        run_to_end(
            state.command("replay"),
            &(0..calls).map(line).collect::<String>()
        )
        .code,
        Some(0)
    );
}

#[test]
fn a_verifier_in_another_language_agrees() {
    require!(NodeSdk);
    let state = replayed(POLICY, 4);
    let check = || {
        let mut node = Command::new("node");
        node.arg(checkout("tests/fixtures/verify_receipts.mjs"))
            .arg(state.path.join("signing.pub"))
            .arg(state.current());
        run_to_end(node, "")
    };
    assert_eq!(
        state.verified()["head"],
        format!("6:{}", check().stdout.trim())
    );
    fs::write(
        state.current(),
        fs::read_to_string(state.current())
            .unwrap()
            .replacen("deny", "allow", 1),
    )
    .unwrap();
    assert_eq!(check().code, Some(1));
}

#[test]
fn verify_names_the_first_bad_line_and_why() {
    let state = replayed(POLICY, 4);
    let text = fs::read_to_string(state.current()).unwrap();
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let strangers = fs::read_to_string(replayed(POLICY, 4).current()).unwrap();
    let pick = |order: &[usize]| order.iter().map(|index| lines[*index]).collect::<String>();
    for (tampered, line, words) in [
        (text.replacen("\"deny\"", "\"allow\"", 1), 3, "edited"),
        (pick(&[0, 1, 3, 4, 5]), 3, "removed"),
        (pick(&[1, 2, 3, 4, 5]), 1, "start was removed"),
        (pick(&[0, 2, 1, 3, 4, 5]), 2, "moved"),
        (pick(&[0, 1, 1, 2]), 3, "repeated"),
        (
            pick(&[0, 1]) + &strangers.split_inclusive('\n').skip(2).collect::<String>(),
            3,
            "another key",
        ),
        (text.clone() + "rubbish", 7, "not JSON"),
    ] {
        let (finished, report) = state.verify_files(&[state.files.write("copy", tampered)], &[]);
        assert_eq!(
            (finished.code, &report["error"]["line"]),
            (Some(1), &json!(line)),
            "{report}"
        );
        assert!(
            report["error"]["cause"].as_str().unwrap().contains(words),
            "{report}"
        );
    }

    let cut = [state.files.write("cut", pick(&[0, 1, 2]))];
    let (finished, report) = state.verify_files(&cut, &[]);
    assert_eq!((finished.code, &report["sealed"]), (Some(0), &json!(false)));
    let (head, copy) = (
        state.verified()["head"].clone(),
        state.files.write("checkpoint", lines[5]),
    );
    for checkpoint in [head.as_str().unwrap(), copy.to_str().unwrap()] {
        assert_eq!(
            state
                .verify_files(&[state.current()], &["--checkpoint", checkpoint])
                .0
                .code,
            Some(0)
        );
        assert!(
            state
                .verify_files(&cut, &["--checkpoint", checkpoint])
                .0
                .stdout
                .contains("tail was cut")
        );
    }
    assert_eq!(
        state
            .verify_files(&[state.files.write("empty", "")], &[])
            .0
            .code,
        Some(1)
    );
    assert_eq!(
        state
            .verify_files(&[state.files.path("missing")], &[])
            .0
            .code,
        Some(2)
    );
}

#[test]
fn the_chain_runs_across_files_restarts_and_keys() {
    let state = replayed(&format!("{POLICY}audit: {{rotate_size: 8KiB}}\n"), 40);
    assert_eq!(run_to_end(state.command("rotate-key"), "").code, Some(0));
    replay_into(&state, 40);
    let mut files = state.named("receipts");
    assert!(
        files.len() > 5
            && files
                .iter()
                .rev()
                .skip(1)
                .all(|path| path.extension().unwrap() == "gz"),
        "{files:?}"
    );
    assert_eq!(state.verified()["receipts"], state.audit(&[]).len());
    assert_eq!(state.audit(&["--tool", "echo"]).len(), 40);
    assert_eq!(state.audit(&["--tool", "<key_rotation>"]).len(), 1);

    let mut new_key_alone = guard_agent("verify");
    new_key_alone
        .arg("--key")
        .arg(state.path.join("signing.pub"))
        .args(&files);
    assert_eq!(run_to_end(new_key_alone, "").code, Some(1));
    assert!(
        state.verify_files(&files[2..], &[]).1["first_sequence"]
            .as_u64()
            .unwrap()
            > 1
    );
    files.reverse();
    assert_eq!(state.verify_files(&files, &[]).0.code, Some(0));
    files.remove(2);
    assert_eq!(state.verify_files(&files, &[]).0.code, Some(1));
}

#[test]
fn old_files_are_rotated_by_age_and_deleted_on_record() {
    let state = replayed(
        &format!("{POLICY}audit: {{rotate_age: 1s, retention: 30d}}\n"),
        2,
    );
    let archives = |count| {
        eventually(|| {
            replay_into(&state, 1);
            let found = state.named("receipts-");
            if found.len() >= count {
                Ok(found)
            } else {
                Err("no rotation".into())
            }
        })
    };
    let oldest = archives(1).remove(0);
    fs::File::open(&oldest)
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    archives(2);
    assert!(!oldest.exists());
    assert_eq!(state.audit(&["--tool", "<file_deletion>"]).len(), 1);
    assert!(state.verified()["first_sequence"].as_u64().unwrap() > 1);
}

#[test]
fn audit_filters_follows_and_shows_no_control_character() {
    let state = replayed(&format!("{POLICY}audit: {{rotate_size: 4KiB}}\n"), 6);
    let denial = state.audit(&["--decision", "deny"]).remove(0);
    for (flags, count) in [
        (&["--user", "ada"][..], 3),
        (
            &[
                "--server",
                denial["server"].as_str().unwrap(),
                "--rule",
                "tools",
            ],
            3,
        ),
        (&["--decision", "block", "--tool", "echo"], 0),
        (&["--rule", "tool"], 0),
        (&["--receipt", denial["receipt_id"].as_str().unwrap()], 1),
        (
            &["--since", "1h", "--until", "2999-01-01", "--user", "bob"],
            3,
        ),
        (&["--until", "2001-01-01T00:00:00Z"], 0),
    ] {
        assert_eq!(state.audit(flags).len(), count, "{flags:?}");
    }
    let table = run_to_end(state.command("audit"), "").stdout;
    assert!(
        table.contains(r"files é\u{1b}[2J\u{202e}") && table.contains("tools.deny"),
        "{table}"
    );

    let mut follow = state.command("audit");
    follow.args(["--follow", "--json", "--tool", "echo"]);
    let (_follower, mut shown) = Client::spawn(follow, Wire::Pipes);
    let mut sequences: Vec<_> = (0..3)
        .map(|_| shown.receive()["payload"]["sequence"].clone())
        .collect();
    replay_into(&state, 30);
    sequences.extend((0..15).map(|_| shown.receive()["payload"]["sequence"].clone()));
    assert_eq!(
        sequences,
        state
            .audit(&["--tool", "echo"])
            .iter()
            .map(|r| r["sequence"].clone())
            .collect::<Vec<_>>()
    );
}

#[test]
fn a_running_agent_exports_checkpoints_copies_receipts_and_takes_up_a_new_key() {
    require!(Kernel);
    let policy = format!("{POLICY}audit: {{checkpoint_interval: 1s, copy: [stdout]}}\n");
    let (state, scope, home, mock) = (
        State::new(&policy),
        Cgroup::new(),
        Cgroup::new(),
        Mock::new(),
    );
    let mut run = state.command("run");
    run.arg("--policy")
        .arg(state.files.path("policy.yaml"))
        .args(["--metrics", "127.0.0.1:0", "--cgroup"])
        .arg(scope.path());
    let (agent, mut copies) = Client::spawn(home.enter(&run), Wire::Pipes);
    let metrics = Agent::metrics_of(&agent);
    metrics.wait_until_ready();
    assert_eq!(run_to_end(state.command("rotate-key"), "").code, Some(0));
    let (_server, mut client) = Client::spawn(scope.enter(&mock.command()), Wire::Pipes);
    client.ask(message::denied_call(1));

    while copies.receive()["payload"]["tool_name"] != "write_file" {}
    let checkpoint = copies.receive();
    assert_eq!(checkpoint["payload"]["event"], "checkpoint");
    let head = state.verified()["head"].as_str().unwrap().to_owned();
    let (count, hash) = head.split_once(':').unwrap();
    metrics.assert_count("receipt_checkpoint", &[], count.parse().unwrap());
    let part = |part: u8| metrics.count("receipt_checkpoint_hash", &[("part", &part.to_string())]);
    let parts: String = (0..8).map(|index| format!("{:08x}", part(index))).collect();
    assert_eq!(format!("sha256:{parts}"), hash);
    assert!(!metrics.page().contains(&parts));
    assert_eq!(
        checkpoint["signature"]["kid"],
        state.audit(&["--tool", "<key_rotation>"])[0]["issuer_id"]
    );
}

#[test]
fn observed_sessions_gaps_reloads_and_launches_are_recorded() {
    require!(Kernel);
    let (agent, mut mock) = (Agent::guarding_cgroup(&observing(POLICY)), Mock::new());
    let state = State::at(agent.state_dir());
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    client.ask(message::denied_call(1));
    assert_eq!(
        state.await_audit(&["--decision", "deny"], 1)[0]["mode"],
        "observe"
    );
    assert!(
        state.audit(&["--tool", "<session_start>"])[0]["detail"]
            .as_str()
            .unwrap()
            .starts_with("observed: ")
    );

    agent.reload_and_wait(&format!("{POLICY}on_failure: observe\n"));
    mock.options.quirks = vec![mock_server::Quirk::AtHardLimit];
    let (_unspliced, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    client.sync();
    assert!(
        state.await_audit(&["--tool", "<gap>"], 1)[0]["detail"]
            .as_str()
            .unwrap()
            .contains("splice failed")
    );

    agent.reload_and_wait(&format!(
        "{POLICY}servers: {{mock-server: {{launch: deny}}}}\n"
    ));
    let _denied = agent.spawn(&mock.command(), Wire::Pipes);
    state.await_audit(&["--tool", "<launch>", "--decision", "deny"], 1);
    assert_eq!(state.audit(&["--tool", "<policy_load>"]).len(), 3);
}

#[test]
fn what_a_command_did_last_is_recorded_under_observe() {
    require!(Kernel);
    let mock = Mock::new();
    let (mut agent, mut client) = Agent::running(&observing(POLICY), &mock.command());
    client.send((0..100).map(message::denied_call).collect::<String>());
    client.close_input();
    client.receive_to_eof();
    assert!(agent.process.wait().success());
    assert_eq!(
        State::at(agent.state_dir())
            .audit(&["--tool", "write_file"])
            .len(),
        100
    );
}

#[test]
fn receipts_take_the_host_s_name_from_the_environment() {
    let own = nix::unistd::gethostname().unwrap().into_string().unwrap();
    let node = "ip-10-120-201-234.eu-west-1.compute.internal";
    for (given, expected) in [(node, node), ("", &own)] {
        let state = State::new(POLICY);
        let mut wrap = state.command("wrap");
        wrap.env("GUARD_AGENT_HOST", given);
        wrap.args(["--server", "mock", "--", "true"]);
        assert_eq!(run_to_end(wrap, "").code, Some(0));
        assert_eq!(state.audit(&[])[0]["host"], expected);
    }
}
