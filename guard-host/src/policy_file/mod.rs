//! Finds and reads the policy's layers.

mod bundle;
pub mod compiler;
pub mod fetch;
mod freshness;
mod loader;
mod reader;
mod remote;
pub mod user_child;
mod users;
mod watch;

use std::path::{Path, PathBuf};

use anyhow::Context;
pub use bundle::{MAX_BUNDLE_BYTES, is_bundle_or_absent};
pub use compiler::Compiled;
use guard_engine::{Digest, Layer, Policy, PolicyError};
pub use loader::{Loaded, Loader, Reloader, Update};
use reader::Reader;
pub use reader::{is_absent, name_of};
use remote::Bases;
pub use remote::FetchFailure;
use serde::{Deserialize, Serialize};
pub use user_child::{TRIAL_STACK_BYTES, UserPolicyPath};
pub use users::{UserFiles, UserPolicy, UserPolicySink};
pub(crate) use watch::Watch;

use crate::state::StateDir;

const MAX_CAUSE_CHARS: usize = 500;

/// A policy as typed, which the supervisor can pass to a worker that may not open it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicySource {
    /// That of the host's file.
    pub name: String,
    first: Layer,
    later: Vec<Layer>,
}

impl PolicySource {
    /// A layer that is not valid is no error here: [`Self::compile`] says what is wrong with it.
    pub fn read(given: Option<&Path>) -> anyhow::Result<Self> {
        let mut bases = Bases::new(StateDir::of_caller(None).ok(), true, Policy::OUTLINER);
        Reader::for_host(&mut Watch::default(), Policy::OUTLINER).host(given, &mut bases)
    }

    /// Reads it without keeping anything. If it has a remote base, also says whether the server
    /// gives a good one now, which a kept copy would hide.
    pub fn examine(
        given: Option<&Path>,
        state: Option<StateDir>,
    ) -> anyhow::Result<(Self, Option<anyhow::Result<()>>)> {
        let mut bases = Bases::new(state, false, Policy::OUTLINER);
        let source =
            Reader::for_host(&mut Watch::default(), Policy::OUTLINER).host(given, &mut bases)?;
        let base = bases.wanted.clone().map(|remote| {
            let download = fetch::fetch(&remote.url);
            (bases.offer(remote, download).map(drop)).map_err(|(_, error)| error)
        });
        Ok((source, base))
    }

    pub fn of(name: String, layers: Vec<Layer>) -> anyhow::Result<Self> {
        let mut layers = layers.into_iter();
        Ok(Self {
            name,
            first: layers.next().context("the policy has no layer")?,
            later: layers.collect(),
        })
    }

    /// The bases, the host's file, then the drop-ins.
    pub fn layers(&self) -> impl Iterator<Item = &Layer> {
        [&self.first].into_iter().chain(&self.later)
    }

    /// Compiles it in this process.
    #[expect(
        clippy::disallowed_methods,
        reason = "the supervisor's own lints ban this method"
    )]
    pub fn compile(&self) -> Result<Policy, PolicyError> {
        // A fault in `extends` shows only in the outline, and has left the base out.
        for layer in self.layers() {
            if layer.outline()?.locked {
                break;
            }
        }
        Policy::stack(&self.first, &self.later)
    }

    pub fn digest(&self) -> String {
        digest_of(self.layers())
    }

    /// The digest of this policy with a user's layer over it.
    pub fn digest_with(&self, user: &Layer) -> String {
        digest_of(self.layers().chain([user]))
    }
}

/// Where the user with this home keeps their own layer.
pub fn user_policy_path(home: &Path) -> PathBuf {
    home.join(".config/guard-agent/policy.yaml")
}

/// Reads a user's own layer with the caller's rights. `None` if there is no such file.
pub fn read_user_layer(path: &Path) -> anyhow::Result<Option<Layer>> {
    Reader::for_user(&mut Watch::default()).user(path)
}

/// A valid policy with the files that it extends and names, to be published.
pub fn bundle(path: &Path, serial: u64) -> anyhow::Result<bundle::Bundle> {
    let layers = Reader::for_host(&mut Watch::default(), Policy::OUTLINER).chain(path, None)?;
    PolicySource::of(String::new(), layers.clone())?.compile()?;
    bundle::Bundle::new(serial, layers)
}

/// For a cause that a child gives, which a user or a server may have worded.
fn one_line(cause: &str) -> String {
    let kept = cause.chars().take(MAX_CAUSE_CHARS);
    kept.map(|character| guard_engine::printable(character.encode_utf8(&mut [0; 4])))
        .collect()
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
