//! What the tests are made of. Everything here cleans up when dropped, and nothing waits forever.

mod agent;
mod busy;
mod cgroup;
mod client;
pub mod editor;
pub mod guest;
mod inbox;
pub mod internet;
mod listening;
pub mod message;
mod metrics;
mod mock;
pub mod needs;
mod offline;
pub mod port;
mod process;
mod receipts;
mod scratch;
mod server;
mod session;
mod site;
mod terminal;

use std::thread;
use std::time::{Duration, Instant};

pub use agent::{Agent, POLICY, guard_agent, observing};
pub use busy::Busy;
pub use cgroup::Cgroup;
pub use client::{Client, Wire};
pub use inbox::Inbox;
pub use listening::{Listening, Reply};
pub use metrics::Metrics;
pub use mock::Mock;
pub use offline::{Service, at_home, offline};
pub use process::{
    Finished, Launcher, Process, command, copied, copy_program, run_to_end, shell, words,
};
pub use receipts::State;
pub use scratch::Scratch;
pub use server::Server;
pub use session::{Session, Via};
pub use site::Site;
pub use terminal::Terminal;

/// Only a hang takes this long, even on a busy or emulated machine.
fn deadline() -> Duration {
    // An emulated CPU takes over a minute to start npx.
    static IS_SLOW: std::sync::LazyLock<bool> = std::sync::LazyLock::new(needs::is_test_guest);
    Duration::from_secs(if *IS_SLOW { 240 } else { 60 })
}

pub const MIB: usize = 1024 * 1024;

/// Leaves the test, loudly, unless every [`needs::Need`] is met.
macro_rules! require {
    ($($need:ident),+) => {
        if !($($crate::harness::needs::Need::$need.is_met())&&+) {
            return;
        }
    };
}

/// Turns each `fn name(via: Via)` into one test for every way of guarding a server.
///
/// `run -- CMD` has the same relay as `run --cgroup`, so only a full run includes it. Tests of how
/// the command starts and ends say `always:` before their names.
macro_rules! test_every_way {
    (always: $($name:ident),+ $(,)?) => {$(
        test_every_way!(@one $name);
    )+};
    ($($name:ident),+ $(,)?) => {$(
        test_every_way!(@one $name #[ignore = "only with --full"]);
    )+};
    (@one $name:ident $(#[$on_command:meta])?) => {
        mod $name {
            use $crate::harness::Via;

            #[test]
            fn wrap() {
                super::$name(Via::Wrap);
            }

            #[test]
            $(#[$on_command])?
            fn run_command() {
                require!(Kernel);
                super::$name(Via::RunCommand);
            }

            #[test]
            fn run_cgroup() {
                require!(Kernel);
                super::$name(Via::RunCgroup);
            }
        }
    };
}

/// Whether `cargo xtask test --full` has asked for the long repetition counts.
pub fn is_full_run() -> bool {
    std::env::var_os("GUARD_TEST_FULL").is_some()
}

/// How often to repeat something: `full` times in a full run, and otherwise a twentieth of that.
pub fn rounds(full: u32) -> u32 {
    scaled(full.div_ceil(20), full)
}

/// `full` in a full run, and otherwise `usual`.
pub fn scaled<T>(usual: T, full: T) -> T {
    if is_full_run() { full } else { usual }
}

/// Retries `attempt` until it succeeds, and fails with its last complaint at the deadline.
#[track_caller]
pub fn eventually<T>(attempt: impl FnMut() -> Result<T, String>) -> T {
    within(deadline(), attempt)
}

#[track_caller]
fn within<T>(patience: Duration, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    let mut pause = Duration::from_micros(200);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(complaint) => assert!(start.elapsed() < patience, "gave up: {complaint}"),
        }
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

/// Like `assert_eq!`, but shows only the first difference, as the inputs may be huge.
#[track_caller]
pub fn assert_same_bytes(actual: impl AsRef<[u8]>, expected: impl AsRef<[u8]>) {
    let (actual, expected) = (actual.as_ref(), expected.as_ref());
    if actual != expected {
        let common = actual.iter().zip(expected).take_while(|(a, b)| a == b);
        let from = common.count().saturating_sub(40);
        panic!(
            "got {} bytes, expected {}; from byte {from}:\n     got {}\nexpected {}",
            actual.len(),
            expected.len(),
            excerpt(&actual[from..]),
            excerpt(&expected[from..]),
        );
    }
}

fn excerpt(bytes: &[u8]) -> String {
    bytes[..bytes.len().min(300)].escape_ascii().to_string()
}
