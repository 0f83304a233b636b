//! One turn at a sink: take in what is new, make at most one request, and note how it went.

use std::{path::PathBuf, time::Duration};

use anyhow::anyhow;
use guard_engine::{Sink, SinkKind, visible};

use super::{
    collector::Batches,
    credentials,
    progress::{Progress, ProgressFile},
    sender::{Body, Post, Response, SendResult, Sender},
    status::{DropReason, Tally},
    webhook,
};
use crate::clock::unix_ms;

/// Also bounds the harm of a clock that is set back.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60 * 60);

/// How a turn ended. An error is a failure that is worth a retry.
pub enum Turn {
    /// Nothing waits.
    Idle,
    /// A request was accepted, or refused for good.
    Settled,
    /// Something waits, but it is not yet time. The sink has asked for this much more.
    Postponed(Duration),
    /// The collector's answer is not one to retry, but says nothing against the receipts.
    Misconfigured(anyhow::Error),
}

/// What a courier keeps from one turn to the next.
pub struct Turns {
    directory: PathBuf,
    pub batches: Batches,
    pub sender: Option<Sender>,
    /// What has happened since the courier last took it.
    pub tally: Tally,
}

/// A request that is ready to be made.
struct Parcel {
    body: Body,
    /// Of notices or receipts.
    count: u64,
    missing: u64,
    /// The progress once it is settled.
    after: Progress,
}

/// For logs, in place of the URL.
pub fn name_of(sink: &Sink) -> String {
    let what = match sink.kind {
        SinkKind::Webhook { .. } => "webhook",
        SinkKind::Otlp { .. } => "OTLP collector",
    };
    format!("the {what} of {}", visible(&sink.set_by))
}

impl Turns {
    pub fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            batches: Batches::default(),
            sender: None,
            tally: Tally::default(),
        }
    }

    pub fn take(&mut self, sink: &Sink, may_send: bool) -> anyhow::Result<Turn> {
        let (mut file, mut progress) = ProgressFile::take_turn(&self.directory, sink)?;
        progress.is_retired = false;
        if let SinkKind::Webhook { events } = &sink.kind {
            // Drops count only once they are saved, or the next turn would count them again.
            let mut tally = self.tally;
            webhook::take_in(&self.directory, events, &mut progress, &mut tally)?;
            file.save(&progress)?;
            self.tally = tally;
        }
        let Some(parcel) = self.pack(sink, &progress)? else {
            return Ok(Turn::Idle);
        };
        let asked = Duration::from_millis(progress.not_before_ms.saturating_sub(unix_ms()));
        let asked = Some(asked).filter(|asked| *asked <= MAX_RETRY_AFTER);
        if !may_send || asked.is_some_and(|asked| !asked.is_zero()) {
            return Ok(Turn::Postponed(asked.unwrap_or_default()));
        }
        // A sink must not be sent what could not be marked as sent.
        file.save(&progress)?;
        self.send(sink, parcel, &mut file, progress)
    }

    /// Drops what waits for a webhook that has left the policy.
    pub fn retire(&mut self, sink: &Sink) -> anyhow::Result<()> {
        let (mut file, mut progress) = ProgressFile::take_turn(&self.directory, sink)?;
        let waiting = webhook::count(&std::mem::take(&mut progress.queue));
        progress.is_retired = matches!(sink.kind, SinkKind::Webhook { .. });
        self.tally.count_drops(DropReason::Expired, waiting);
        file.save(&progress)
    }

    fn pack(&mut self, sink: &Sink, progress: &Progress) -> anyhow::Result<Option<Parcel>> {
        let mut after = progress.clone();
        after.not_before_ms = 0;
        let packed = match sink.kind {
            SinkKind::Webhook { .. } => {
                webhook::next_post(&mut after).map(|(text, count)| (Body::Text(text), count, 0))
            }
            SinkKind::Otlp { .. } => {
                let batch = self.batches.after(&self.directory, &progress.position)?;
                batch.map(|batch| {
                    after.position = batch.end.clone();
                    let count = batch.lines.len() as u64;
                    (Body::Receipts(batch.lines.clone()), count, batch.missing)
                })
            }
        };
        Ok(packed.map(|(body, count, missing)| Parcel {
            body,
            count,
            missing,
            after,
        }))
    }

    fn send(
        &mut self,
        sink: &Sink,
        mut parcel: Parcel,
        file: &mut ProgressFile,
        mut before: Progress,
    ) -> anyhow::Result<Turn> {
        let post = Post {
            url: credentials::url(sink)?,
            headers: credentials::headers(sink)?,
            body: parcel.body,
            progress: parcel.after.line()?,
        };
        let response = self.post(&post, file)?;
        let status = response.status;
        let refusal = || anyhow!("it answers with status {status}");
        let is_webhook = matches!(sink.kind, SinkKind::Webhook { .. });
        let rejected = match (is_webhook, status) {
            (_, 200..=299) => response.rejected.min(parcel.count),
            (true, 408 | 429 | 500..) | (false, 429 | 502..=504) => {
                let pause = response
                    .retry_after
                    .unwrap_or_default()
                    .min(MAX_RETRY_AFTER);
                before.not_before_ms = unix_ms() + pause.as_millis() as u64;
                file.save(&before)?;
                return Err(refusal());
            }
            (false, 413) if self.batches.shrink() => return Err(refusal()),
            (true, _) | (false, 400 | 413) => parcel.count,
            (false, _) => return Ok(Turn::Misconfigured(refusal())),
        };
        if rejected > 0 || !response.warning.is_empty() {
            let words = format!("status {status} {}", visible(&response.warning));
            let (name, words) = (name_of(sink), words.trim_end());
            log::warn!(
                "{name} has rejected {rejected} of {}: {words}",
                parcel.count
            );
        }
        if is_webhook && rejected > 0 {
            parcel.after.untold_drops = before.untold_drops.saturating_add(rejected);
        }
        file.save(&parcel.after)?;
        self.tally.delivered += parcel.count - rejected;
        self.tally.count_drops(DropReason::Rejected, rejected);
        self.tally.count_drops(DropReason::Expired, parcel.missing);
        Ok(Turn::Settled)
    }

    fn post(&mut self, post: &Post, file: &ProgressFile) -> anyhow::Result<Response> {
        let sender = self.sender.take().map_or_else(Sender::start, Ok)?;
        let SendResult(outcome) = sender.post(post, &file.file)?;
        self.sender = Some(sender);
        outcome.map_err(|cause| anyhow!(visible(&cause)))
    }
}
