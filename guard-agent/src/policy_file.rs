//! Finds and reads the policy.

use std::{fs::File, io::Read, path::Path};

use anyhow::Context;
use guard_engine::{DEFAULT_POLICY, Policy, PolicyError};
use serde::{Deserialize, Serialize};

const INSTALLED: &str = "/etc/guard-agent/policy.yaml";
/// Past the engine's own limit, which gives the error, but short of reading /dev/zero for ever.
const MAX_READ_BYTES: u64 = 16 * 1024 * 1024;

/// A policy as typed, which the supervisor can pass to a worker that may not open it.
#[derive(Clone, Serialize, Deserialize)]
pub struct PolicySource {
    pub name: String,
    text: Vec<u8>,
}

impl PolicySource {
    pub fn read(given: Option<&Path>) -> anyhow::Result<Self> {
        let installed = Path::new(INSTALLED);
        // One that is there but unreadable is an error, never a quiet fall to the built-in policy.
        let is_installed = !matches!(installed.try_exists(), Ok(false)) || installed.is_symlink();
        let Some(path) = given.or(is_installed.then_some(installed)) else {
            return Ok(Self {
                name: "the built-in policy".into(),
                text: DEFAULT_POLICY.into(),
            });
        };
        let name = path.to_string_lossy().replace(char::is_control, "?");
        let mut text = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_READ_BYTES).read_to_end(&mut text))
            .with_context(|| format!("cannot read the policy {name}"))?;
        Ok(Self { name, text })
    }

    pub fn digest(&self) -> String {
        format!("sha256:{}", guard_engine::Digest::of(&self.text))
    }

    pub fn compile(&self) -> Result<Policy, PolicyError> {
        Policy::parse(&self.name, &self.text)
    }
}
