//! Logs, counts and records what the supervisor reports, and carries receipts back to it.

use std::{io, os::unix::net::UnixStream, thread::JoinHandle};

use guard_engine::{receipt::Event, sanitised};
use guard_host::{
    identity::Identity,
    ipc,
    receipts::{Producer, note},
};

use crate::{
    receipt_queue::ReceiptQueue,
    session::{SharedState, record_policy_load},
};

/// Once the supervisor has gone nothing is stored, and the policy says what becomes of calls.
pub fn open_queue(
    signer: UnixStream,
    digest_key: [u8; 32],
) -> anyhow::Result<(ReceiptQueue, JoinHandle<()>)> {
    let greeting = ipc::receive(&signer)?;
    let (status, descriptors) = greeting.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?;
    let [ring] = super::expect(descriptors)?;
    let ring = Producer::open(ring, &status)?;
    let store = move |fill| {
        let answer = ipc::send(&signer, &fill, &[]).and_then(|()| ipc::receive(&signer));
        Some(answer.ok()??.0)
    };
    Ok(ReceiptQueue::start(digest_key, (ring, status), store)?)
}

pub fn start(shared: &SharedState, last_load_failed: bool, restarts: u64) {
    shared.metrics.worker_restarts.inc_by(restarts);
    if restarts > 0 {
        shared.record(
            note(Event::Gap, shared.policy_subject())
                .saying("the worker died; its receipts are kept, but observed messages that it had not judged have none"),
        );
    }
    record_policy_load(shared);
    shared
        .metrics
        .policy
        .load_failed
        .set(last_load_failed.into());
}

pub fn denied_launch(shared: &SharedState, identity: &Identity, killed: bool) {
    let name = identity.name_under(&shared.policy()).name;
    shared.metrics.count_denied_launch(&name, killed);
    let action = if killed { "refused" } else { "would refuse" };
    log::warn!(
        "{action} the launch of {} by {} (process {})",
        sanitised(&name),
        sanitised(&identity.user),
        identity.pid
    );
    shared.record(
        note(Event::Launch, shared.subject_of(identity, &name))
            .denied()
            .under_rule("launch.deny"),
    );
}

pub fn failed_splice(shared: &SharedState, identity: &Identity, cause: &str) {
    let name = identity.name_under(&shared.policy()).name;
    shared.metrics.count_splice_failure(&name);
    shared.record(
        note(Event::Gap, shared.subject_of(identity, &name))
            .saying(&format!("the splice failed: {cause}")),
    );
}

pub fn unconfined(shared: &SharedState, identity: &Identity, cause: &str) {
    let name = identity.name_under(&shared.policy()).name;
    shared.record(note(Event::Gap, shared.subject_of(identity, &name)).saying(cause));
}
