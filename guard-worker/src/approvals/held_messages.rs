//! The held messages of all sessions, as approvers see them.

use std::{
    cell::RefCell,
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    rc::Rc,
    sync::LazyLock,
    time::Duration,
};

use guard_engine::{Held, Rule, Ruling, printable};
use guard_host::control::{HeldMessage, HoldingRule};
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};

use super::ControlPeer;

const MAX_PER_USER: usize = 256;

/// The id under which the message with this receipt is held. It is keyed, so that a message cannot
/// be granted before it exists, although a client can foresee the ids of its receipts.
pub fn hold_id(receipt_id: &str) -> String {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    format!("h{:016x}", KEY.hash_one(receipt_id))
}

/// A ruling, and who gave it.
pub type Answer = (Ruling, String);

/// One held message, as an approver is shown it.
pub struct ApprovalRequest {
    pub held: Held,
    pub rules: Vec<Rule>,
    /// The accounts whose model may have sent it, besides the one that `summary` names.
    pub owners: Vec<u32>,
    /// Its times are filled in when it is listed.
    pub summary: HeldMessage,
    pub since: Instant,
    pub timeout: Duration,
}

type Open = (Rc<ApprovalRequest>, oneshot::Sender<Answer>);

/// The messages of all sessions that wait for an approver, by their ids.
#[derive(Default)]
pub struct HeldMessages {
    requests: RefCell<HashMap<String, Open>>,
    arrived: Notify,
}

impl HeldMessages {
    /// `None` if the user has too much waiting already.
    pub fn open(&self, request: &Rc<ApprovalRequest>) -> Option<oneshot::Receiver<Answer>> {
        let mut requests = self.requests.borrow_mut();
        let own = requests.values().map(|(other, _)| other);
        let own = own.filter(|other| other.summary.user == request.summary.user);
        let (count, bytes) = own
            .chain([request])
            .fold((0, 0), |(count, bytes), request| {
                (count + 1, bytes + request.held.line.len())
            });
        let all = requests.values().map(|(other, _)| other).chain([request]);
        let total = all.map(|request| request.held.line.len()).sum();
        if count > MAX_PER_USER || !guard_host::quota::budget().holds().admits(bytes, total) {
            return None;
        }
        let (sender, answer) = oneshot::channel();
        requests.insert(request.summary.id.clone(), (Rc::clone(request), sender));
        self.arrived.notify_one();
        Some(answer)
    }

    pub fn close(&self, request: &ApprovalRequest) {
        self.requests.borrow_mut().remove(&request.summary.id);
    }

    /// Returns once anything has been held.
    pub async fn first_arrival(&self) {
        self.arrived.notified().await;
    }

    pub fn count(&self) -> usize {
        self.requests.borrow().len()
    }

    /// The users whose messages are held.
    pub fn owners(&self) -> Vec<u32> {
        let requests = self.requests.borrow();
        let all = requests.values().flat_map(|(request, _)| &request.owners);
        Vec::from_iter(std::collections::BTreeSet::from_iter(all.copied()))
    }

    /// Oldest first.
    pub fn list(&self, caller: &ControlPeer) -> Vec<HeldMessage> {
        let requests = self.requests.borrow();
        let mut seen: Vec<_> = requests.values().map(|(request, _)| request).collect();
        seen.retain(|request| caller.may_see(request));
        seen.sort_by_key(|request| request.since);
        seen.into_iter().map(|request| request.describe()).collect()
    }

    pub fn find(&self, id: &str, caller: &ControlPeer) -> Option<(HeldMessage, Held)> {
        let request = self.request(id, caller)?;
        Some((request.describe(), request.held.clone()))
    }

    /// `Ok(None)` if the caller can see no such message. A message is ruled on once.
    pub fn rule(
        &self,
        id: &str,
        grants: bool,
        caller: &ControlPeer,
    ) -> Result<Option<HeldMessage>, &'static str> {
        let Some(request) = self.request(id, caller) else {
            return Ok(None);
        };
        let ruling = if grants {
            caller.may_grant(&request)?;
            Ruling::Granted(request.rules.clone())
        } else {
            Ruling::Denied
        };
        let sender = self
            .requests
            .borrow_mut()
            .remove(id)
            .map(|(_, sender)| sender);
        let sent = sender.and_then(|sender| sender.send((ruling, printable(&caller.name))).ok());
        Ok(sent.map(|()| request.describe()))
    }

    fn request(&self, id: &str, caller: &ControlPeer) -> Option<Rc<ApprovalRequest>> {
        let request = Rc::clone(&self.requests.borrow().get(id)?.0);
        let is_open = request.since.elapsed() < request.timeout;
        (is_open && caller.may_see(&request)).then_some(request)
    }
}

impl ApprovalRequest {
    fn describe(&self) -> HeldMessage {
        let age = self.since.elapsed();
        let rules = self.rules.iter().map(|rule| HoldingRule {
            id: rule.id().into(),
            reason: rule.reason().into(),
        });
        HeldMessage {
            rules: rules.collect(),
            age_seconds: age.as_secs(),
            seconds_left: self.timeout.saturating_sub(age).as_secs(),
            ..self.summary.clone()
        }
    }
}
