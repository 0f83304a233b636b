//! Finds and reads the policy's layers.

mod reader;

use std::path::{Path, PathBuf};

use guard_engine::{Digest, Layer, Policy, PolicyError};
use reader::Reader;
use serde::{Deserialize, Serialize};

/// A policy as typed, which the supervisor can pass to a worker that may not open it.
#[derive(Clone, Serialize, Deserialize)]
pub struct PolicySource {
    /// That of the host's file.
    pub name: String,
    first: Layer,
    later: Vec<Layer>,
}

impl PolicySource {
    /// A layer that is not valid is no error here: [`Self::compile`] says what is wrong with it.
    pub fn read(given: Option<&Path>) -> anyhow::Result<Self> {
        Reader::for_host().host(given)
    }

    /// The bases, the host's file, then the drop-ins.
    pub fn layers(&self) -> impl Iterator<Item = &Layer> {
        [&self.first].into_iter().chain(&self.later)
    }

    pub fn digest(&self) -> String {
        digest_of(self.layers())
    }

    pub fn compile(&self) -> Result<Policy, PolicyError> {
        Policy::stack(&self.first, &self.later)
    }
}

/// Where the user with this home keeps their own layer.
pub fn user_policy_path(home: &Path) -> PathBuf {
    home.join(".config/guard-agent/policy.yaml")
}

/// Reads a user's own layer with the caller's rights. `None` if there is no such file.
pub fn read_user_layer(path: &Path) -> anyhow::Result<Option<Layer>> {
    Reader::for_user().user(path)
}

/// Covers what the files hold and not where they are, so that hosts can be compared.
fn digest_of<'a>(layers: impl Iterator<Item = &'a Layer>) -> String {
    let layers: Vec<_> = layers.collect();
    let digest = match layers[..] {
        [only] if only.files.is_empty() => Digest::of(&only.text),
        _ => Digest::of(layers.into_iter().map(manifest).collect::<String>()),
    };
    format!("sha256:{digest}")
}

fn manifest(layer: &Layer) -> String {
    let files = layer.files.values().map(|content| match content {
        Ok(bytes) => format!("file {}\n", Digest::of(bytes)),
        Err(_) => "unread\n".into(),
    });
    let text = format!("layer {}\n", Digest::of(&layer.text));
    [text].into_iter().chain(files).collect()
}
