//! Where a policy's YAML and Cedar are parsed: in this process, or for root in a helper child.

use std::{fmt, time::Duration};

use anyhow::{Context, anyhow};
use guard_engine::{Layer, LayerOutline, Policy, ProcessPolicy};
use serde::{Deserialize, Serialize};

use super::{PolicySource, reader::MAX_HOST_BYTES};
use crate::{
    account,
    child::{self, Helper},
    ipc::{self, Message},
};

/// The largest policy takes seconds, and the host may be very busy.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Finds what a layer extends and which files it names. `None` if the layer is not valid, which
/// compiling it will explain.
pub type Outliner = fn(&Layer) -> anyhow::Result<Option<LayerOutline>>;

/// A form in which a process holds the policy.
pub trait Compiled: Sized + Send + Sync + 'static {
    const OUTLINER: Outliner;

    fn compile(source: &PolicySource) -> anyhow::Result<Self>;
}

/// For the processes that judge messages.
#[expect(
    clippy::disallowed_methods,
    reason = "the supervisor holds only a `ProcessPolicy`"
)]
impl Compiled for Policy {
    const OUTLINER: Outliner = |layer| Ok(layer.outline().ok());

    fn compile(source: &PolicySource) -> anyhow::Result<Self> {
        Ok(source.compile()?)
    }
}

/// For the supervisor.
impl Compiled for ProcessPolicy {
    const OUTLINER: Outliner = |layer| Ok(ask::<Outlined>(&Task::Outline(layer.clone()))?.0);

    fn compile(source: &PolicySource) -> anyhow::Result<Self> {
        let Summary(summary) = ask(&Task::Compile(source.clone()))?;
        summary.map_err(|cause| anyhow!(cause))
    }
}

#[derive(Serialize, Deserialize)]
enum Task {
    Outline(Layer),
    Compile(PolicySource),
}

#[derive(Serialize, Deserialize)]
struct Outlined(Option<LayerOutline>);

#[derive(Serialize, Deserialize)]
struct Summary(Result<ProcessPolicy, String>);

impl Message for Task {
    const MAX_BYTES: usize = 4 * MAX_HOST_BYTES;
}

impl Message for Outlined {
    const MAX_BYTES: usize = MAX_HOST_BYTES;
}

impl Message for Summary {
    /// Each server has its own copy of the rules that it takes from `defaults`.
    const MAX_BYTES: usize = 16 * MAX_HOST_BYTES;
}

/// Marks an error that is not the policy's fault, such as a failed `fork`, so a retry may succeed.
#[derive(Debug)]
pub(super) struct HelperFailed;

impl fmt::Display for HelperFailed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("cannot parse the policy without privileges")
    }
}

fn ask<A: Message>(task: &Task) -> anyhow::Result<A> {
    let answer = Helper::new("__compile", TIMEOUT).ask(task);
    answer.context(HelperFailed)
}

/// The helper child.
pub fn serve() -> anyhow::Result<()> {
    if nix::unistd::geteuid().is_root() {
        account::drop_privileges(c"guard-compile")?;
    }
    let socket = child::parent()?;
    match child::receive(&socket)?.0 {
        Task::Outline(layer) => ipc::send(&socket, &Outlined(Policy::OUTLINER(&layer)?), &[])?,
        Task::Compile(source) => {
            let summary = source.compile().map(|policy| ProcessPolicy::clone(&policy));
            ipc::send(
                &socket,
                &Summary(summary.map_err(|error| error.to_string())),
                &[],
            )?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use guard_engine::Launch;

    use super::*;

    const HOST: &str = "
version: 1
mode: enforce
audit: {retention: 30d}
servers:
  old: {match: {package: notes, version: '<2'}, launch: deny}
  files:
    match: {command: '*server-filesystem*'}
    confine: {read: [/srv], connect: ['10.0.0.0/8:443', '::1']}
roles:
  interns:
    groups: ['intern-*']
    servers: {files: {confine: {connect: ['10.1.0.0/16']}}}
";

    #[test]
    fn root_gets_from_the_child_all_that_the_policy_says_of_processes() {
        let layer = Layer::new("host", HOST.as_bytes());
        let policy = PolicySource::of("host".into(), vec![layer])
            .unwrap()
            .compile()
            .unwrap();
        let sent = postcard::to_stdvec(&ProcessPolicy::clone(&policy)).unwrap();
        let received: ProcessPolicy = postcard::from_bytes(&sent).unwrap();
        assert_eq!(
            (received.mode(), received.audit()),
            (policy.mode(), policy.audit())
        );
        assert_eq!(received.launch("old", "ada", &[]), Launch::Deny);
        let selectors = Vec::from_iter(received.servers().filter_map(|server| server.selector()));
        assert_eq!(selectors[0].matches_version(Some("2.1")), Some(false));
        assert!(selectors[1].matches_command("node /x/server-filesystem/index.js"));
        let connect = |group: &str| {
            let confinement = received.confinement("files", "ann", &[group.into()]);
            Vec::from_iter(confinement.connect.unwrap().iter().map(ToString::to_string))
        };
        assert_eq!(connect("staff"), ["10.0.0.0/8:443", "::1/128"]);
        assert_eq!(connect("intern-2027"), ["10.1.0.0/16:443"]);
    }
}
