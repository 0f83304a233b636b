//! Receipts through crashes, rival writers and a full disk.

mod full_disk;
mod kills;

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::{
    Client, Launcher, Mock, POLICY, Process, State, Wire, eventually, scaled, shell,
};

fn auditing(keys: &str) -> State {
    State::new(&format!("{POLICY}audit: {{{keys}}}\n"))
}

fn close(mut wrap: Process, mut client: Client) {
    client.close_input();
    client.receive_to_eof();
    assert!(wrap.wait().success());
}

#[test]
fn kills_at_any_moment_leave_a_chain_that_verifies() {
    let (state, mock) = (auditing("rotate_size: 32KiB"), Mock::new());
    let calls: String = (0..30).map(message::denied_call).collect();
    let has_enough = || state.named("receipts-").len() > 3;
    // A slow machine writes less before each kill, so it gets more rounds.
    for round in (0..2000).take_while(|round| *round < scaled(20, 200) || !has_enough()) {
        let (mut wrap, mut client) = state.wrap(&mock);
        // One in four is killed as it starts, which is when keys are made and tails repaired.
        if round % 4 != 0 {
            client.ask(&calls);
        }
        thread::sleep(Duration::from_micros(round * 7919 % 9000));
        wrap.signal(Signal::KILL);
        wrap.wait();
    }
    state.verified();
    let (wrap, client) = state.wrap(&mock);
    close(wrap, client);
    let report = state.verified();
    assert_eq!(
        [&report["sealed"], &report["first_sequence"]],
        [&json!(true), &json!(1)]
    );
    assert!(
        has_enough(),
        "too few receipts were written to prove anything"
    );
}

#[test]
fn a_torn_line_is_set_aside_and_noted_and_a_half_done_rotation_is_finished() {
    let (state, mock) = (auditing(""), Mock::new());
    let run_once = || {
        let (wrap, client) = state.wrap(&mock);
        close(wrap, client);
    };
    run_once();
    let torn = r#"{"payload":{"action":"bl"#;
    File::options()
        .append(true)
        .open(state.current())
        .unwrap()
        .write_all(torn.as_bytes())
        .unwrap();
    assert_eq!(state.verified()["torn_tail"], true);
    run_once();
    assert_eq!(
        fs::read_to_string(&state.named("torn-")[0]).unwrap().trim(),
        torn
    );
    assert!(
        state.await_audit(&["--tool", "<gap>"], 1)[0]["detail"]
            .as_str()
            .unwrap()
            .contains("torn-4.txt")
    );

    let count = state.verified()["receipts"].as_u64().unwrap();
    fs::rename(
        state.current(),
        state.path.join(format!("receipts-{count:012}.jsonl")),
    )
    .unwrap();
    run_once();
    assert_eq!(state.verified()["receipts"], count + 5);
    assert_eq!(
        state.verify_files(&[state.current()], &[]).1["first_sequence"],
        count + 1
    );
}

#[test]
fn several_writers_share_one_chain_and_a_flood_loses_nothing() {
    // More than the 512 receipts that one user can have in the queue.
    let calls = scaled(700, 3000);
    let state = auditing("rotate_size: 512KiB");
    let mocks = [Mock::new(), Mock::new()];
    thread::scope(|threads| {
        for (wrap, mut client) in mocks.each_ref().map(|mock| state.wrap(mock)) {
            threads.spawn(|| {
                client.send(
                    (0..calls)
                        .map(|id| message::echo(id, "hello"))
                        .collect::<String>(),
                );
                close(wrap, client);
            });
        }
    });
    assert_eq!(state.verified()["sealed"], true);
    assert_eq!(state.audit(&["--tool", "echo"]).len(), 2 * calls);
}

#[test]
fn under_sync_a_call_that_ran_has_its_receipt_whenever_the_kill_comes() {
    let (state, mock) = (auditing("sync: true"), Mock::new());
    for _ in 0..20 {
        let (mut wrap, mut client) = state.wrap(&mock);
        client.ask(message::echo(1, "hello"));
        wrap.signal(Signal::KILL);
        wrap.wait();
    }
    assert_eq!(state.audit(&["--tool", "echo"]).len(), 20);
}

#[test]
fn what_a_killed_wrap_had_queued_is_signed_once_by_the_next() {
    let (state, mock) = (auditing(""), Mock::new());
    for round in 1..=3 {
        let (mut wrap, mut client) = state.wrap(&mock);
        client.sync();
        state.await_audit(&["--tool", "<session_start>"], round);
        // In odd rounds the signer waits for the chain, so every receipt is still queued.
        let chain = File::open(state.path.join(".receipts.lock")).unwrap();
        if round % 2 == 1 {
            chain.lock().unwrap();
        }
        (0..50).for_each(|id| drop(client.ask(message::echo(id, "hello"))));
        wrap.signal(Signal::KILL);
        wrap.wait();
        chain.unlock().unwrap();
    }
    let (wrap, client) = state.wrap(&mock);
    close(wrap, client);
    assert_eq!(state.audit(&["--tool", "echo"]).len(), 150);
    assert!(state.named(".receipts.queue").is_empty());
    assert_eq!(state.verified()["sealed"], true);
}

/// Evidence can find the disk full before the receipts do, and logs the same error.
const RECEIPTS_FULL: &str = "receipts.jsonl: No space left";

#[test]
fn what_a_wrap_that_is_killed_on_a_full_disk_could_not_keep_is_counted() {
    require!(Kernel);
    let mock = Mock::new();
    let (copy, state, mut wrap, mut client) = on_small_disk("", &mock);
    // The file system lasts for as long as something on it is open.
    let folder = File::open(&state.path).unwrap();
    (0..100).for_each(|id| drop(client.ask(message::echo(id, "hello"))));
    wrap.await_log(RECEIPTS_FULL);
    wrap.signal(Signal::KILL);
    wrap.wait();
    let left = State::at(format!("/proc/self/fd/{}", folder.as_raw_fd()).into());
    for file in left.named("").iter().filter(|file| file.is_file()) {
        fs::copy(file, copy.path.join(file.file_name().unwrap())).unwrap();
    }
    let (wrap, client) = copy.wrap(&mock);
    close(wrap, client);
    let gaps = copy.audit(&["--tool", "<gap>"]);
    let counts = (gaps.iter()).filter_map(|gap| gap["detail"].as_str()?.split_once("lost: "));
    let lost: usize = counts
        .map(|(_, count)| count.parse::<usize>().unwrap())
        .sum();
    let kept = copy.audit(&["--tool", "echo"]).len();
    assert!(lost > 0 && kept + lost == 100, "{kept} and {gaps:#?}");
}

/// `wrap` with its state on a small file system of its own, which is reached through procfs.
fn on_small_disk(keys: &str, mock: &Mock) -> (State, State, Process, Client) {
    let outside = auditing(keys);
    fs::create_dir(&outside.path).unwrap();
    let mut mount = shell(r#"mount -t tmpfs -o size=256k none "$1" && shift && exec "$@""#);
    mount.arg(&outside.path);
    let mut wrap = outside.command("wrap");
    wrap.args(["--server", "mock", "--"]);
    let mut unshare = Command::new("unshare");
    unshare.args(["--mount", "--propagation", "private"]);
    let (wrap, mut client) = Client::spawn(
        unshare.launching(&mount.launching(&wrap.launching(&mock.command()))),
        Wire::Pipes,
    );
    client.sync();
    let inside = State::at(
        format!(
            "/proc/{}/root{}",
            wrap.pid().as_raw_pid(),
            outside.path.display()
        )
        .into(),
    );
    inside.await_audit(&["--tool", "<session_start>"], 1);
    assert!(fs::write(inside.path.join("filler"), vec![0; 1 << 20]).is_err());
    (outside, inside, wrap, client)
}

#[test]
fn on_a_full_disk_calls_go_on_and_the_gap_is_recorded() {
    require!(Kernel);
    let mock = Mock::new();
    let (_outside, state, wrap, mut client) = on_small_disk("", &mock);
    (0..30).for_each(|id| assert_eq!(text_of(&client.ask(message::echo(id, "hello"))), "hello"));
    wrap.await_log(RECEIPTS_FULL);
    fs::remove_file(state.path.join("filler")).unwrap();
    assert!(
        state.await_audit(&["--tool", "<gap>"], 1)[0]["detail"]
            .as_str()
            .unwrap()
            .contains("could not be written")
    );
    state.await_audit(&["--tool", "echo"], 30);
    state.verified();
}

#[test]
fn on_a_full_disk_the_policy_can_refuse_calls_until_there_is_room() {
    require!(Kernel);
    for sync in [false, true] {
        let mock = Mock::new();
        let (_outside, state, _wrap, mut client) =
            on_small_disk(&format!("on_error: refuse, sync: {sync}"), &mock);
        let mut call_until = |is_error: bool| {
            eventually(|| {
                let reply = client.ask(message::echo(1, "hello"));
                if reply["result"]["isError"].is_boolean() == is_error {
                    Ok(reply)
                } else {
                    Err(reply.to_string())
                }
            })
        };
        assert_refused(&call_until(true), 1, "audit.unavailable");
        if sync {
            assert_eq!(state.audit(&["--tool", "echo"]).len(), mock.acted().len());
        }
        fs::remove_file(state.path.join("filler")).unwrap();
        call_until(false);
        state.await_audit(
            &["--tool", "echo", "--decision", "allow"],
            mock.acted().len(),
        );
        assert!(!state.audit(&["--rule", "audit.unavailable"]).is_empty());
        state.verified();
    }
}

#[test]
fn a_clock_that_jumps_ahead_deletes_no_receipt() {
    const JUMP: Duration = Duration::from_secs(400 * 86_400);
    let (state, mock) = (auditing("rotate_size: 4KiB"), Mock::new());
    let fill_files = || {
        let (wrap, mut client) = state.wrap(&mock);
        (0..20).for_each(|id| drop(client.ask(message::echo(id, "hello"))));
        close(wrap, client);
    };
    fill_files();
    // The clock cannot be set, so every date that the directory holds is put back in its place.
    for path in state.named("receipts") {
        let file = File::open(path).unwrap();
        let written = file.metadata().unwrap().modified().unwrap();
        file.set_modified(written - JUMP).unwrap();
    }
    for path in state.named(".receipts.clock") {
        let mut history: serde_json::Value = fs::read_to_string(&path).unwrap().parse().unwrap();
        let date = &mut history["last"]["date_ms"];
        *date = json!(date.as_u64().unwrap() - JUMP.as_millis() as u64);
        fs::write(path, history.to_string()).unwrap();
    }
    fill_files();
    assert_eq!(state.audit(&["--tool", "echo"]).len(), 40);
    assert!(state.audit(&["--tool", "<file_deletion>"]).is_empty());
}
