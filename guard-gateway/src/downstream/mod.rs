//! The caller's side of a session: who it is, what it has offered, and how messages reach it.

mod notifications;
mod recipient;
mod streams;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use guard_engine::{Cleared, Era, Upstream};
pub use notifications::Subscription;
pub use recipient::{QUEUED_MESSAGES, Recipient, Sink};
pub use streams::{EventId, KEEP_ALIVE, STANDALONE, Streams, keep_alive};
use tokio::sync::mpsc;

use crate::{
    caller::Caller,
    json::{Object, raw},
    protocol::{
        CAPABILITIES_KEY, CLIENT_KEY, LAST_HANDSHAKE, LEVEL_KEY, STATELESS, VERSION_KEY, own_info,
        remove_tasks, severity,
    },
};

/// What a session's upstreams need to know of its caller, and the way back to that caller.
pub struct Downstream {
    pub caller: Caller,
    pub era: Era,
    /// The session's upstreams share their provenance under this name.
    pub client: String,
    /// The parameters of `initialize`, or their like.
    pub hello: Object,
    pub log_level: RefCell<Option<String>>,
    /// With only one, the gateway can pass on what it could not otherwise route.
    pub has_one_upstream: Cell<bool>,
    /// For messages that belong to no request. They wait here until the caller opens a stream.
    pub standalone: Sink,
    pub streams: Streams,
    pub subscriptions: RefCell<Vec<Subscription>>,
}

impl Downstream {
    /// Also gives the other end of `standalone`. `next_serial` numbers a session with a handshake.
    pub fn new(
        caller: Caller,
        era: Era,
        hello: Object,
        next_serial: impl FnOnce() -> u64,
    ) -> (Rc<Self>, mpsc::Receiver<Cleared>) {
        let (standalone, unsent) = mpsc::channel(QUEUED_MESSAGES);
        let client = match era {
            Era::Handshake => format!("session {}", next_serial()),
            Era::Stateless => format!("caller {}", caller.key),
        };
        let can_poll = hello.text("protocolVersion").as_deref() == Some(LAST_HANDSHAKE);
        let downstream = Self {
            caller,
            era,
            client,
            hello,
            log_level: RefCell::default(),
            has_one_upstream: Cell::new(false),
            standalone,
            streams: Streams::new(can_poll),
            subscriptions: RefCell::default(),
        };
        (Rc::new(downstream), unsent)
    }

    /// The recipient of what belongs to no request.
    pub fn recipient(&self) -> Recipient {
        let level = self.log_level.borrow().as_deref().and_then(severity);
        Recipient {
            sink: self.standalone.clone(),
            progress_token: None,
            log_level: (self.era == Era::Handshake).then_some(level.unwrap_or(0)),
        }
    }

    /// How the gateway introduces itself to an upstream that speaks `era`.
    pub fn hello_for(&self, config: &Upstream, era: Era) -> Object {
        // A shared process's requests could not be told apart by caller, so it is offered nothing.
        let is_anonymous = config.is_shared && era == Era::Handshake;
        let mut hello = if is_anonymous {
            Object::default()
        } else {
            self.hello.clone()
        };
        hello.set_default("capabilities", "{}");
        hello.set_default("clientInfo", own_info());
        if era != self.era {
            hello.edit("capabilities", remove_tasks);
        } else if !self.has_one_upstream.get() {
            // With it, one upstream could read what the caller did for another.
            hello.edit("capabilities", |offered| offered.remove("tasks"));
        }
        hello
    }

    /// Gives a request the `_meta` that a stateless upstream needs.
    pub fn stamp(&self, config: &Upstream, meta: &mut Object) {
        if !meta.has(VERSION_KEY) {
            let hello = self.hello_for(config, Era::Stateless);
            meta.set(VERSION_KEY, raw(STATELESS));
            meta.set(CAPABILITIES_KEY, hello.object("capabilities"));
            meta.set(CLIENT_KEY, hello.object("clientInfo"));
            if let Some(level) = self.log_level.borrow().as_deref() {
                meta.set(LEVEL_KEY, raw(level));
            }
        }
    }
}
