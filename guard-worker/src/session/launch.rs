//! Applies the policy to a server that this process starts itself.

use std::{env, ffi::OsString, io};

use anyhow::ensure;
use guard_engine::{FileGrant, Launch, Mode, OnFailure, Refusal, receipt::Event, sanitised};
use guard_host::{
    confine,
    confine::{Plan, status as confine_status},
    identity::Identity,
    receipts::note,
    sys::landlock,
};
use nix::unistd::Pid;
use tokio::{
    process::{Child, Command},
    runtime::Handle,
};

use super::SharedState;
use crate::sandbox::outside;

/// Which variables a command passes on, besides those set on it.
#[derive(PartialEq, Eq)]
pub enum Inherits {
    All,
    Nothing,
}

/// Whether the policy keeps this user from starting this server.
pub fn denies_launch(shared: &SharedState, server: &str, user: &str, groups: &[String]) -> bool {
    let policy = shared.policy();
    policy.mode_for(server, user, groups) == Mode::Enforce
        && policy.launch(server, user, groups) == Launch::Deny
}

/// Fails, with a receipt, if the command must not start this server.
pub fn refuse_launch(
    shared: &SharedState,
    identity: &Identity,
    declared: &str,
) -> Result<(), Box<Refusal>> {
    let server = &identity.name_as_declared(&shared.policy(), declared);
    if denies_launch(shared, server, &identity.user, &identity.groups) {
        let draft = note(Event::Launch, shared.subject_of(identity, server));
        shared.record(draft.denied().under_rule("launch.deny"));
        return Err(Refusal::of_launch(server)
            .with_contact(shared.policy().contact())
            .into());
    }
    Ok(())
}

/// What is to be enforced on a server's files.
pub fn file_grants(shared: &SharedState, identity: &Identity, server: &str) -> Vec<FileGrant> {
    let policy = shared.policies.of_user(identity.uid).policy;
    if identity.mode_as(&policy, server) == Mode::Observe {
        return Vec::new();
    }
    (policy.confinement(server, &identity.user, &identity.groups)).files
}

/// Starts a server with its files confined, which needs no root.
///
/// The outer error is `on_failure`'s refusal to start it unconfined.
pub fn spawn_confined(
    shared: &SharedState,
    declared: &str,
    command: Command,
    inherits: Inherits,
) -> anyhow::Result<io::Result<Child>> {
    let given = command.as_std();
    let words = [given.get_program()].into_iter().chain(given.get_args());
    let words = Vec::from_iter(words.map(OsString::from));
    let identity = outside(move || Identity::wrapped(Pid::this(), &words));
    let server = &identity.name_as_declared(&shared.policy(), declared);
    let grants = file_grants(shared, &identity, server);
    if grants.is_empty() {
        return Ok(spawn(command));
    }
    let name = server.to_owned();
    let (command, identity, failure) = outside(move || {
        let mut command = command;
        let failure = restrict(&mut command, inherits, &identity, grants, &name).err();
        (command, identity, failure)
    });
    if let Some(reason) = &failure {
        let refuse = shared.policy().on_failure() == OnFailure::Kill;
        let outcome = if refuse {
            "not starting it"
        } else {
            "it goes on"
        };
        let words = format!("its files are not confined: {reason:#}; {outcome}");
        shared.record(note(Event::Gap, shared.subject_of(&identity, server)).saying(&words));
        ensure!(!refuse, "{}: {words}", sanitised(server));
        log::warn!("{}: {words}", sanitised(server));
    }
    Ok(spawn(command).inspect(|child| {
        let pid = Pid::from_raw(child.id().unwrap_or_default() as i32);
        match failure {
            Some(reason) => confine_status::note_unconfined(pid, &format!("{reason:#}")),
            None => confine_status::note_confined(pid, server),
        }
    }))
}

fn spawn(mut command: Command) -> io::Result<Child> {
    let runtime = Handle::current();
    outside(move || {
        let _entered = runtime.enter();
        command.spawn()
    })
}

fn restrict(
    command: &mut Command,
    inherits: Inherits,
    identity: &Identity,
    grants: Vec<FileGrant>,
    server: &str,
) -> anyhow::Result<()> {
    ensure!(!identity.starts_container(), confine::IN_CONTAINER);
    ensure!(landlock::handled_rights().is_ok(), confine::NO_LANDLOCK);
    let set = command.as_std().get_envs();
    let environment = env::vars_os()
        .filter(|_| inherits == Inherits::All)
        .chain(set.filter_map(|(name, value)| Some((name.into(), value?.into()))));
    let rulesets = Plan::new(
        server,
        grants,
        identity.words().into(),
        identity.uid,
        environment,
    )
    .rulesets()?;
    rulesets.warn_of_omissions(server);
    command.envs(rulesets.variables);
    landlock::restrict_before_exec(command.as_std_mut(), rulesets.layers);
    Ok(())
}
