//! A copy of the rate counts in memory that outlives the worker, so that a kill resets no limit.
//!
//! Each counted call is appended before it goes on. Once the log has doubled, the counts that still
//! matter are written to the file's other half, and one store switches over.
//!
//! | Offset | Content |
//! |---|---|
//! | 0 | Where the log starts and ends, as two `u32` |
//! | 8 | The version, or 0 until a worker has used the file |
//! | 4096 | The two halves, each with [`RateCounts`] in MessagePack, on the host's monotonic clock |

use std::{io, ops::Range, os::fd::AsFd};

use guard_engine::{Ledger, RateCounts};
use guard_host::sys::{PAGE_BYTES, SharedMemory};

use super::Moment;

const VERSION: u32 = 1;
const SPAN_AT: usize = 0;
const VERSION_AT: usize = 8;
/// Up to half of it is for the counts that still matter, at 16 bytes each.
const HALF_BYTES: usize = (guard_host::memory_files::RATE_LOG_BYTES - PAGE_BYTES) / 2;
const MIN_GROWTH_BYTES: usize = 128 << 10;

/// The worker's hold on that memory.
pub struct RateLog {
    memory: SharedMemory,
    span: Range<usize>,
    /// The log is rewritten when it would pass this offset.
    limit: usize,
    /// How far the engine's clock is ahead of the host's monotonic one.
    ahead_ms: i64,
}

impl RateLog {
    /// Gives the ledger the last worker's counts, unless it has them from that worker's saved state.
    pub fn open(file: impl AsFd, ledger: &Ledger, now_ms: u64) -> io::Result<Self> {
        let mut memory = SharedMemory::map(file)?;
        let bytes = &*memory.bytes();
        let word = |at: usize| {
            let word = bytes.get(at..).and_then(<[u8]>::first_chunk);
            word.map_or(0, |word| u32::from_le_bytes(*word))
        };
        let ahead_ms = now_ms.wrapping_sub(Moment::now().nanoseconds() / 1_000_000) as i64;
        let span = word(SPAN_AT) as usize..word(SPAN_AT + 4) as usize;
        let is_wanted = word(VERSION_AT) == VERSION && ledger.all_counts(now_ms).is_empty();
        let mut rest = (bytes.get(span.clone()).filter(|_| is_wanted)).unwrap_or_default();
        while let Ok(counted) = rmp_serde::from_read::<_, RateCounts>(&mut rest) {
            ledger.add_counts(counted.shifted(ahead_ms), now_ms);
        }
        let mut log = Self {
            memory,
            span,
            limit: 0,
            ahead_ms,
        };
        log.rewrite(ledger, now_ms);
        log.memory.put(VERSION_AT, &VERSION.to_le_bytes());
        Ok(log)
    }

    pub fn catch_up(&mut self, ledger: &Ledger, now_ms: impl Fn() -> u64) {
        for counted in ledger.new_counts() {
            match self.write(counted, self.span.end..self.limit) {
                Some(end) => self.commit(self.span.start..end),
                None => return self.rewrite(ledger, now_ms()),
            }
        }
    }

    fn rewrite(&mut self, ledger: &Ledger, now_ms: u64) {
        let (start, old) = match self.span.start {
            PAGE_BYTES => (PAGE_BYTES + HALF_BYTES, PAGE_BYTES),
            _ => (PAGE_BYTES, PAGE_BYTES + HALF_BYTES),
        };
        let mut all = ledger.all_counts(now_ms);
        let mut end = start;
        // If they do not fit, it is the busiest users whose counts would not survive.
        all.sort_by_key(RateCounts::calls);
        for counted in all {
            match self.write(counted, end..start + HALF_BYTES / 2) {
                Some(further) => end = further,
                None => log::warn!("a user has too many rate counts to keep them through a crash"),
            }
        }
        self.commit(start..end);
        self.limit = end + MIN_GROWTH_BYTES.max(end - start);
        self.memory.discard(old..old + HALF_BYTES);
    }

    /// Returns where it ends, if it fits.
    fn write(&mut self, counted: RateCounts, room: Range<usize>) -> Option<usize> {
        let mut rest = self.memory.bytes().get_mut(room.clone())?;
        rmp_serde::encode::write_named(&mut rest, &counted.shifted(-self.ahead_ms)).ok()?;
        Some(room.end - rest.len())
    }

    fn commit(&mut self, span: Range<usize>) {
        let both = (span.end as u64) << 32 | span.start as u64;
        self.memory.put(SPAN_AT, &both.to_le_bytes());
        self.span = span;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use guard_engine::{Answers, Decision, Frame, Peers, Policy, Session, Side, Step};

    use super::*;

    #[test]
    fn counts_survive_rewrites_and_workers_whose_clocks_differ() {
        let yaml = "version: 1\ndefaults: {rate_limit: {user: 9000/h}}\n";
        let policy = Arc::new(Policy::parse("policy.yaml", yaml.as_bytes()).unwrap());
        let file = guard_host::memory_files::create_rate_log().unwrap();
        let mut allowed = 0;
        for now_ms in [1 << 40, 1 << 41, 1 << 39] {
            let ledger = Ledger::default();
            let mut log = RateLog::open(&file, &ledger, now_ms).unwrap();
            let mut session = Session::new(Arc::clone(&policy), Peers::default(), ledger.clone());
            for id in 0..4000 {
                let line = format!(
                    r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"a"}}}}"#
                );
                let frame = Frame::Line(line.into());
                let step = session.judge(Side::Client, &frame, now_ms, &Answers::offline());
                allowed +=
                    u32::from(matches!(step, Step::Decided(it) if it.decision == Decision::Allow));
                session.abandon_pending(Side::Client);
                log.catch_up(&ledger, || now_ms);
            }
        }
        assert_eq!(allowed, 9000);
    }
}
