//! Which files a stdio upstream is kept from: the gateway's own, and other upstreams' credentials.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::Context;
use guard_engine::{SecretSource, SinkAddress, SinkKind, Upstream};
use guard_host::{isolate::HiddenFiles, program::invocation::Invocation, sync::lock};
use guard_worker::{sandbox::outside, session::SharedState};
use tokio::process::Command;

/// The files to hide from each stdio upstream that is started.
pub struct Isolation {
    state_dir: Option<PathBuf>,
    hidden: Arc<Mutex<HiddenFiles>>,
}

impl Isolation {
    pub fn new(state_dir: Option<PathBuf>) -> Self {
        Self {
            state_dir,
            hidden: Arc::default(),
        }
    }

    /// Makes `command` start isolated, unless the policy says otherwise.
    pub fn apply(
        &self,
        shared: &SharedState,
        config: &Upstream,
        words: &[String],
        mut command: Command,
    ) -> anyhow::Result<Command> {
        // The runtime does that, and a rootless one cannot work in another's user namespace.
        if !config.is_isolated || Invocation::parse(words).runs_container {
            return Ok(command);
        }
        let secrets = secret_files(shared);
        let policy = PathBuf::from(shared.policy_path());
        let (own, state_dir) = (Vec::from_iter(files_of(config)), self.state_dir.clone());
        let hidden = Arc::clone(&self.hidden);
        let isolated = outside(move || {
            let mut hidden = lock(&hidden);
            state_dir.iter().for_each(|path| hidden.add_state(path));
            // It may hold credentials as plain text.
            hidden.add_file(&policy);
            hidden.add_secrets(&secrets);
            hidden.isolate(command.as_std_mut(), &own).map(|()| command)
        });
        isolated.context("cannot isolate it")
    }
}

fn files_of(config: &Upstream) -> impl Iterator<Item = PathBuf> {
    (config.settings.iter()).filter_map(|setting| match &setting.secret {
        Some(SecretSource::File(path)) => Some(path.into()),
        _ => None,
    })
}

fn secret_files(shared: &SharedState) -> Vec<PathBuf> {
    let policy = shared.policy();
    let mut files = Vec::new();
    if let Some(gateway) = policy.gateway() {
        files.extend(gateway.upstreams.iter().flat_map(files_of));
        files.extend(gateway.access.tls.iter().map(|tls| PathBuf::from(&tls.key)));
    }
    for sink in policy.sinks() {
        if let SinkAddress::File(path) = &sink.address {
            files.push(path.into());
        }
        if let SinkKind::Otlp { headers_file } = &sink.kind {
            files.extend(headers_file.iter().map(PathBuf::from));
        }
    }
    files
}
