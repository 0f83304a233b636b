//! Confines the files of a server that this process starts itself, which needs no root.

use std::{env, ffi::OsString, io};

use anyhow::ensure;
use guard_engine::{FileGrant, Mode, OnFailure, receipt::Event, sanitised};
use guard_host::{
    confine,
    confine::{Plan, standing},
    identity::Identity,
    receipts::note,
    sys::landlock,
};
use nix::unistd::{Pid, getuid};
use tokio::process::{Child, Command};

use super::Shared;

/// Which variables a command passes on, besides those set on it.
#[derive(PartialEq, Eq)]
pub enum Inherits {
    All,
    Nothing,
}

impl Shared {
    pub async fn await_own_policy(&self) {
        self.await_policy_of(getuid().as_raw(), false).await;
    }

    /// What is to be enforced on a server's files.
    pub fn file_grants(&self, identity: &Identity, server: &str) -> Vec<FileGrant> {
        let policy = self.policy_of(identity.uid).policy;
        if policy.mode() == Mode::Observe {
            return Vec::new();
        }
        (policy.confinement(server, &identity.user, &identity.groups)).files
    }

    /// The outer error is `on_failure`'s refusal to start it unconfined.
    pub fn spawn_confined(
        &self,
        server: &str,
        command: &mut Command,
        inherits: Inherits,
    ) -> anyhow::Result<io::Result<Child>> {
        let given = command.as_std();
        let words = [given.get_program()].into_iter().chain(given.get_args());
        let identity = Identity::wrapped(Pid::this(), &Vec::from_iter(words.map(OsString::from)));
        let grants = self.file_grants(&identity, server);
        if grants.is_empty() {
            return Ok(command.spawn());
        }
        let failure = restrict(command, inherits, &identity, grants, server).err();
        if let Some(reason) = &failure {
            let refuse = self.policy().on_failure() == OnFailure::Kill;
            let outcome = if refuse {
                "not starting it"
            } else {
                "it goes on"
            };
            let words = format!("its files are not confined: {reason:#}; {outcome}");
            self.record(note(Event::Gap, self.subject_of(&identity, server)).saying(&words));
            ensure!(!refuse, "{}: {words}", sanitised(server));
            log::warn!("{}: {words}", sanitised(server));
        }
        Ok(command.spawn().inspect(|child| {
            let pid = Pid::from_raw(child.id().unwrap_or_default() as i32);
            match failure {
                Some(reason) => standing::note_unconfined(pid, &format!("{reason:#}")),
                None => standing::note_confined(pid, server),
            }
        }))
    }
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
    let rulesets =
        Plan::new(grants, identity.words().into(), identity.uid, environment).rulesets()?;
    rulesets.warn_of_omissions(server);
    landlock::restrict_before_exec(command.as_std_mut(), rulesets.layers);
    Ok(())
}
