//! A process that may be a server: who it is, and what the policy calls it.

use std::ffi::CStr;

use guard_common::{Event, Source};
use guard_engine::Mode;
use guard_host::identity::{Identity, Naming};
use nix::unistd::Pid;

use crate::{
    lineage::Lineage,
    policy::PolicyInForce,
    probes::Probes,
    scope::Scope,
    splice::{Descriptors, Error, Result},
    target::Target,
};

/// A process that has been examined, and may be a server.
pub struct Candidate {
    pub target: Target,
    pub identity: Identity,
    pub naming: Naming,
    /// The policy's mode for this server and its user.
    pub mode: Mode,
    pub is_denied: bool,
    /// Its input comes from a client, and not from a shell's pipeline.
    pub has_client: bool,
    /// `--named-only` leaves it alone, whatever it reads or writes.
    pub is_passed_over: bool,
    has_answered_before: bool,
}

impl Candidate {
    /// Whether it is a server whatever it reads.
    pub fn is_known(&self) -> bool {
        self.naming.is_program || self.has_answered_before
    }

    /// Whether it is installed from a package that is built on an MCP SDK and has MCP in its name.
    pub fn is_published_server(&self) -> bool {
        let is_installed = |word: &String| word.contains("node_modules/") || word.contains("/bin/");
        self.identity.depends_on_mcp_sdk
            && self.identity.sounds_like_a_server()
            && self.identity.words().iter().skip(1).any(is_installed)
    }

    /// Whether it may be a filter in a pipeline, such as one that reads a log.
    pub fn may_be_filter(&self) -> bool {
        !self.has_client && !self.is_known() && !self.is_published_server()
    }
}

/// Makes a [`Candidate`] of a process, from procfs and the policy.
pub struct Examiner {
    pub scope: &'static Scope,
    pub probes: &'static Probes,
    pub policy: &'static PolicyInForce,
    pub known_servers: crate::evidence::KnownServers,
}

impl Examiner {
    pub fn examine(&self, target: &Target) -> Result<Candidate> {
        let lineage = Lineage::of(target, &Descriptors::of(target.pid)?, self.scope)?;
        self.identify(target, lineage)
    }

    fn identify(&self, target: &Target, lineage: Lineage) -> Result<Candidate> {
        let identity = Identity::of(target.pid, &lineage.launchers, lineage.client)?;
        // What was read was read of this process only if it is still there.
        if target.has_exited() {
            return Err(Error::Gone);
        }
        Ok(self.candidate(target.clone(), identity, lineage.is_fed_by_client))
    }

    pub fn candidate(&self, target: Target, identity: Identity, has_client: bool) -> Candidate {
        let policy = self.policy.get();
        let naming = identity.name_under(&policy);
        Candidate {
            mode: identity.mode_as(&policy, &naming.name),
            is_denied: identity.is_denied(&policy, &naming.name),
            is_passed_over: self.probes.is_named_only && !naming.in_policy,
            has_answered_before: self.known_servers.contains(&identity),
            target,
            identity,
            naming,
            has_client,
        }
    }

    /// Fails if rules that go by its package could be missing from its session.
    pub fn check_identified(&self, candidate: &Candidate) -> Result<()> {
        let failure = candidate.identity.lookup_failure_under(&self.policy.get());
        failure.map_or(Ok(()), |cause| Err(Error::Unidentified(cause.into())))
    }

    pub fn examine_reported(&self, event: &Event, target: &Target) -> Result<Candidate> {
        let lineage = Lineage::of(target, &Descriptors::of(target.pid)?, self.scope)?;
        self.identify_reported(event, target, lineage)
    }

    /// The probes know better than procfs whether a shell has set up the input.
    pub fn identify_reported(
        &self,
        event: &Event,
        target: &Target,
        lineage: Lineage,
    ) -> Result<Candidate> {
        let mut candidate = self.identify(target, lineage)?;
        match event.source {
            Source::COPIED => candidate.has_client = true,
            Source::PIPELINE => candidate.has_client = false,
            _ => {}
        }
        Ok(candidate)
    }

    /// A stand-in for a process that procfs tells nothing of.
    pub fn bare_candidate(&self, event: &Event, target: Option<Target>) -> Option<Candidate> {
        let has_client = event.source != Source::PIPELINE;
        Some(self.candidate(target?, identity_of(event), has_client))
    }

    /// Remembers the command of a process that has answered as a server.
    pub fn note_answered(&self, identity: &Identity) {
        self.known_servers.add(identity, self.probes);
    }
}

/// All that is known of a process that cannot be examined.
pub fn identity_of(event: &Event) -> Identity {
    let name = CStr::from_bytes_until_nul(&event.name).unwrap_or_default();
    let pid = Pid::from_raw(event.pid as i32);
    Identity::bare(pid, event.uid as u32, &name.to_string_lossy())
}
