//! What a driver has told a session: who is talking, under which policy, and when.

use std::sync::{Arc, OnceLock};

use crate::ledger::Ledger;
use crate::model::{Digest, Mode, Peers, Principal};
use crate::placeholder::TargetNamer;
use crate::policy::{EvidenceLevel, Policy, Rules};

/// What only a driver can know about where a session runs. Any of it may change between frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Environment {
    /// A digest of the server's version and arguments.
    pub instance: Digest,
    /// The same without the version, if there is one. All versions share their pins.
    pub versionless_instance: Option<Digest>,
    /// The driver passes every frame whatever the verdict, as a tap does.
    pub is_observing: bool,
    /// Another session of a chain is nearer the client, and compresses and caches for both.
    pub is_inner: bool,
    /// The kernel keeps the server to `confine.read` and `confine.write`.
    pub are_files_confined: bool,
}

/// The inputs of every verdict in one session, besides the frame. None is saved in a snapshot.
#[derive(Debug)]
pub struct Context {
    pub policy: Arc<Policy>,
    /// The policy's rules for this server and these roles.
    pub rules: Arc<Rules>,
    /// The policy's mode for them.
    mode: Mode,
    pub peers: Peers,
    pub principal: Principal,
    /// What the server would be called if the policy did not name it.
    pub unlisted_name: Option<String>,
    /// The other names by which exceptions know the server.
    pub server_aliases: Vec<String>,
    /// The server's, when it started.
    pub working_folder: Option<String>,
    pub keeps_receipts: bool,
    pub ledger: Ledger,
    pub environment: Environment,
    /// When the frame that is being judged came.
    pub now_ms: u64,
    /// A keyed hash of the server's name and instance, made when it is first needed.
    server_digest: OnceLock<u64>,
}

impl Context {
    pub fn new(policy: Arc<Policy>, peers: Peers, ledger: Ledger) -> Self {
        let principal = Principal {
            roles: policy.roles_of(&peers.user, &[]),
            ..Principal::default()
        };
        Self {
            rules: policy.rules_for(&peers.server, &principal.roles),
            mode: policy.mode_for(&peers.server, &peers.user, &[]),
            server_aliases: policy.server_aliases(&peers.server, None),
            unlisted_name: None,
            working_folder: None,
            keeps_receipts: false,
            policy,
            peers,
            principal,
            ledger,
            environment: Environment::default(),
            now_ms: 0,
            server_digest: OnceLock::new(),
        }
    }

    pub fn set_server(&mut self, server: String) {
        self.peers.server = server;
        self.server_digest.take();
    }

    pub fn set_environment(&mut self, environment: Environment) {
        if environment.instance != self.environment.instance {
            self.server_digest.take();
        }
        self.environment = environment;
    }

    /// Looks the roles, mode and rules up again, and says whether the rules have changed.
    pub fn choose_rules(&mut self) -> bool {
        let unlisted_name = self.unlisted_name.as_deref();
        self.server_aliases = self
            .policy
            .server_aliases(&self.peers.server, unlisted_name);
        let Principal { groups, roles, .. } = &mut self.principal;
        *roles = self.policy.roles_of(&self.peers.user, groups);
        self.mode = (self.policy).mode_for(&self.peers.server, &self.peers.user, groups);
        let rules = self.policy.rules_for(&self.peers.server, roles);
        let previous = std::mem::replace(&mut self.rules, rules);
        !Arc::ptr_eq(&previous, &self.rules)
    }

    pub fn is_observing(&self) -> bool {
        self.environment.is_observing || self.mode == Mode::Observe
    }

    /// Evidence is kept only beside a receipt.
    pub fn evidence(&self) -> EvidenceLevel {
        match self.keeps_receipts {
            true => self.policy.audit().evidence,
            false => EvidenceLevel::Off,
        }
    }

    pub fn namer(&self) -> TargetNamer<'_> {
        let tagger = self.ledger.tagger(&self.peers);
        let digest = || {
            tagger.digest(
                0,
                [&*self.peers.server, &self.environment.instance.to_string()],
            )
        };
        TargetNamer {
            tagger,
            server: *self.server_digest.get_or_init(digest),
        }
    }
}
