//! Accounts for remote servers whose traffic is not read.

use std::{os::fd::OwnedFd, rc::Rc};

use guard_engine::{receipt::Event, sanitised};
use guard_host::{
    identity::Identity,
    messages::{Coverage, MissedRemote},
    receipts::note,
};

use super::{SessionDriver, SessionInfo, SharedState};
use crate::readiness::Readable;

pub const UNTRUSTED_RULE: &str = "remote.untrusted";

/// Lists a client's use of a remote server as a `missed` session, until the client has exited.
pub fn list_missed_remote(
    shared: Rc<SharedState>,
    missed: MissedRemote,
    client: Option<OwnedFd>,
) -> impl Future<Output = ()> {
    let MissedRemote {
        identity,
        reason,
        is_gap,
    } = missed;
    let gap = is_gap.then(|| format!("its connections pass undecrypted: {reason}"));
    let naming = identity.name_under(&shared.policy());
    let info = SessionInfo::new(*identity, naming, Coverage::Missed(reason));
    let driver = SessionDriver::new(shared, info);
    driver.list();
    gap.inspect(|words| driver.note_gap(words));
    async move {
        if let Some(Ok(pidfd)) = client.map(Readable::new) {
            let _ = pidfd.wait().await;
        }
        drop(driver);
    }
}

pub fn record_denied_remote(shared: &SharedState, identity: &Identity) {
    let name = identity.name_under(&shared.policy()).name;
    shared.metrics.count_denied_launch(&name, true);
    record(
        shared,
        identity,
        &name,
        "launch.deny",
        "the policy denies the server",
    );
}

/// For a connection to a server that the policy allows.
pub fn record_remote_refusal(
    shared: &SharedState,
    identity: &Identity,
    rule: &'static str,
    why: &str,
) {
    let name = identity.name_under(&shared.policy()).name;
    shared.metrics.count_block(&name, "", rule, true);
    record(shared, identity, &name, rule, why);
}

fn record(shared: &SharedState, identity: &Identity, name: &str, rule: &'static str, why: &str) {
    log::warn!(
        "refused a connection to {} by {}, since {why}",
        sanitised(name),
        sanitised(&identity.user)
    );
    let receipt = note(Event::Launch, shared.subject_of(identity, name));
    let words = format!("the connection was refused, since {why}");
    shared.record(receipt.denied().under_rule(rule).saying(&words));
}
