//! The held messages of all sessions, as approvers see them.

use std::{cell::RefCell, collections::HashMap, rc::Rc, time::Duration};

use guard_engine::{Held, Rule, Ruling, printable};
use guard_host::control::{HeldMessage, HoldingRule};
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};

use super::Caller;

const MAX_PER_USER: usize = 256;

/// A ruling, and who gave it.
pub type Answer = (Ruling, String);

pub struct Case {
    pub held: Held,
    pub rules: Vec<Rule>,
    /// The accounts whose model may have sent it, besides the one that `summary` names.
    pub owners: Vec<u32>,
    /// Its times are filled in when it is listed.
    pub summary: HeldMessage,
    pub since: Instant,
    pub timeout: Duration,
}

type Open = (Rc<Case>, oneshot::Sender<Answer>);

#[derive(Default)]
pub struct Desk {
    cases: RefCell<HashMap<String, Open>>,
    arrived: Notify,
}

impl Desk {
    /// `None` if the user has too much waiting already.
    pub fn open(&self, case: &Rc<Case>) -> Option<oneshot::Receiver<Answer>> {
        let mut cases = self.cases.borrow_mut();
        let own = cases.values().map(|(other, _)| other);
        let own = own.filter(|other| other.summary.user == case.summary.user);
        let (count, bytes) = own.chain([case]).fold((0, 0), |(count, bytes), case| {
            (count + 1, bytes + case.held.line.len())
        });
        let all = cases.values().map(|(other, _)| other).chain([case]);
        let total = all.map(|case| case.held.line.len()).sum();
        if count > MAX_PER_USER || !guard_host::quota::budget().holds().admits(bytes, total) {
            return None;
        }
        let (sender, answer) = oneshot::channel();
        cases.insert(case.summary.id.clone(), (Rc::clone(case), sender));
        self.arrived.notify_one();
        Some(answer)
    }

    pub fn close(&self, case: &Case) {
        self.cases.borrow_mut().remove(&case.summary.id);
    }

    /// Returns once anything has been held.
    pub async fn first_arrival(&self) {
        self.arrived.notified().await;
    }

    pub fn count(&self) -> usize {
        self.cases.borrow().len()
    }

    /// The users whose messages are held.
    pub fn owners(&self) -> Vec<u32> {
        let cases = self.cases.borrow();
        let all = cases.values().flat_map(|(case, _)| &case.owners);
        Vec::from_iter(std::collections::BTreeSet::from_iter(all.copied()))
    }

    /// Oldest first.
    pub fn list(&self, caller: &Caller) -> Vec<HeldMessage> {
        let cases = self.cases.borrow();
        let mut seen: Vec<_> = cases.values().map(|(case, _)| case).collect();
        seen.retain(|case| caller.may_see(case));
        seen.sort_by_key(|case| case.since);
        seen.into_iter().map(|case| case.describe()).collect()
    }

    pub fn find(&self, id: &str, caller: &Caller) -> Option<(HeldMessage, Held)> {
        let case = self.case(id, caller)?;
        Some((case.describe(), case.held.clone()))
    }

    /// `Ok(None)` if the caller can see no such message. A case is ruled on once.
    pub fn rule(
        &self,
        id: &str,
        grants: bool,
        caller: &Caller,
    ) -> Result<Option<HeldMessage>, &'static str> {
        let Some(case) = self.case(id, caller) else {
            return Ok(None);
        };
        let ruling = if grants {
            caller.may_grant(&case)?;
            Ruling::Granted(case.rules.clone())
        } else {
            Ruling::Denied
        };
        let sender = self.cases.borrow_mut().remove(id).map(|(_, sender)| sender);
        let sent = sender.and_then(|it| it.send((ruling, printable(&caller.name))).ok());
        Ok(sent.map(|()| case.describe()))
    }

    fn case(&self, id: &str, caller: &Caller) -> Option<Rc<Case>> {
        let case = Rc::clone(&self.cases.borrow().get(id)?.0);
        let is_open = case.since.elapsed() < case.timeout;
        (is_open && caller.may_see(&case)).then_some(case)
    }
}

impl Case {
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
