//! A handle on `tests/mock-server`: how to start it, and what it did.

use std::cell::Cell;
use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use mock_server::{ACTED, Options, RECEIVED, Step};
use serde_json::{Value, json};

use super::needs::checkout;
use super::{Scratch, message};

static BINARY: LazyLock<PathBuf> =
    LazyLock::new(|| env::var_os("GUARD_MOCK_SERVER").map_or_else(build, PathBuf::from));

pub struct Mock {
    pub options: Options,
    pub files: Scratch,
    outputs: Cell<u32>,
}

impl Mock {
    /// The name that the agent gives it.
    pub const NAME: &str = "mock-server";

    pub fn new() -> Self {
        let files = Scratch::new();
        files.write(RECEIVED, "");
        files.write(ACTED, "");
        Self {
            options: Options::default(),
            files,
            outputs: Cell::new(0),
        }
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&*BINARY);
        command.arg(self.files.root());
        command.arg(serde_json::to_string(&self.options).unwrap());
        command
    }

    /// The same as another user, from a copy of the program that has this mode.
    pub fn command_as(&self, uid: u32, mode: u32) -> Command {
        for record in [mock_server::RECEIVED, mock_server::ACTED] {
            let open = std::os::unix::fs::PermissionsExt::from_mode(0o666);
            std::fs::set_permissions(self.files.path(record), open).unwrap();
        }
        let mut setpriv = Command::new("setpriv");
        setpriv.args([format!("--reuid={uid}"), format!("--regid={uid}")]);
        setpriv.arg("--clear-groups");
        super::Launcher::launching(setpriv, &super::copied(&self.command(), &self.files, mode))
    }

    /// Every byte that the server has read.
    pub fn received(&self) -> Vec<u8> {
        self.files.read(RECEIVED)
    }

    /// The tools that the server has run, in order.
    pub fn acted(&self) -> Vec<String> {
        let record = self.files.read_text(ACTED);
        record.lines().map(String::from).collect()
    }

    pub fn clear_records(&self) {
        self.files.write(RECEIVED, "");
        self.files.write(ACTED, "");
    }

    /// Stores bytes for the server to emit.
    pub fn output(&self, bytes: impl AsRef<[u8]>) -> PathBuf {
        let number = self.outputs.replace(self.outputs.get() + 1);
        self.files.write(&format!("output-{number}"), bytes)
    }

    /// A call that makes the server take these steps. It adds no reply of its own.
    pub fn perform(id: impl Into<Value>, steps: &[Step]) -> String {
        message::call(id, "perform", json!({"steps": steps}))
    }
}

/// Cargo builds no binary of a dev-dependency, so under plain `cargo test` it is done here.
fn build() -> PathBuf {
    let output = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--package", "mock-server"])
        .arg("--message-format=json-render-diagnostics")
        .current_dir(checkout(""))
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .find_map(|message| Some(message.ok()?["executable"].as_str()?.into()))
        .expect("cargo builds the mock server")
}
