//! The Prometheus metrics. Label values that others choose are made printable and capped in number.

mod catalogue;
mod delivery;
mod egress;
mod first_scrape;
mod policy;
mod savings;
mod series;
mod traffic;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    net::IpAddr,
    time::Instant,
};

use catalogue::Registrar;
use first_scrape::ZeroFirstScrape;
use guard_engine::Mode;
use guard_host::{clock::unix_ms, messages::Coverage, receipts::WriterStatus};
use prometheus::{
    Histogram, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, TextEncoder, exponential_buckets,
};
pub(crate) use series::NameOwner;
use series::{Family, Series};

/// Every counter and gauge of one process.
pub struct Metrics {
    catalogue: Registrar,
    series: RefCell<Series>,
    first_scrape: RefCell<ZeroFirstScrape>,

    traffic: traffic::Traffic,
    savings: savings::Savings,
    pub egress: egress::EgressMetrics,
    pub delivery: delivery::DeliveryMetrics,
    pub gateway_refusals: IntCounterVec,
    pub gateway_connections: IntGaugeVec,
    pub gateway_key_fetches: IntCounterVec,
    pub held: IntGauge,
    sessions: IntGaugeVec,
    remote_sessions: IntGaugeVec,
    mode: IntGaugeVec,
    pub decision_seconds: Histogram,
    pub lost_bytes: IntCounter,
    pub missed_events: IntCounter,
    pub skipped_probe_runs: IntCounter,
    pub worker_restarts: IntCounter,
    pub supervisor_restarts: IntCounter,
    pub limited: IntCounterVec,
    pub policy: policy::PolicyMetrics,
    receipts: IntCounter,
    receipts_lost: IntCounter,
    receipts_failing: IntGaugeVec,
    checkpoint: IntGaugeVec,
    checkpoint_hash: IntGaugeVec,
    readiness: IntGauge,
    pub ready: Cell<bool>,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let catalogue = Registrar::default();
        let counter = |name, help| catalogue.counter(name, help);
        let counters = |name, label, help| catalogue.counters(name, &[label], help);
        let gauges = |name, labels: &[&str], help| catalogue.gauges(name, labels, help);
        gauges("build_info", &["version"], "1 for the agent's version")?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let started = catalogue.gauge("start_time_seconds", "When this worker started")?;
        started.set((unix_ms() / 1000) as i64);
        Ok(Self {
            series: RefCell::default(),
            first_scrape: RefCell::new(ZeroFirstScrape::new(Instant::now())),

            traffic: traffic::Traffic::new(&catalogue)?,
            savings: savings::Savings::new(&catalogue)?,
            egress: egress::EgressMetrics::new(&catalogue)?,
            delivery: delivery::DeliveryMetrics::new(&catalogue)?,
            gateway_refusals: counters(
                "gateway_refusals_total",
                "reason",
                "Requests and connections that the gateway turned away",
            )?,
            gateway_connections: gauges(
                "gateway_connections",
                &[],
                "Open connections of the gateway's callers",
            )?,
            gateway_key_fetches: counters(
                "gateway_key_fetches_total",
                "outcome",
                "Fetches of the OAuth issuer's keys: `ok` or `failed`",
            )?,
            held: catalogue.gauge("held_messages", "Messages that wait for an approver")?,
            sessions: gauges(
                "sessions",
                &["server", "coverage"],
                "Live sessions: `enforced`, `observed` or `missed`",
            )?,
            remote_sessions: gauges(
                "remote_sessions",
                &["server", "transport", "coverage"],
                "The live sessions of servers at a URL: `https`, `http`, or `stdio` for a bridge",
            )?,
            mode: gauges("mode", &["mode"], "1 for the policy's mode")?,
            decision_seconds: catalogue.histogram(
                "decision_seconds",
                exponential_buckets(1e-6, 2.0, 23)?,
                "Time to judge one frame",
            )?,
            lost_bytes: counter("lost_bytes_total", "Bytes that the tap could not copy")?,
            missed_events: counter(
                "missed_events_total",
                "Times that a process could not be tracked or reported because a kernel map was full",
            )?,
            skipped_probe_runs: counter(
                "skipped_probe_runs_total",
                "Syscalls, of any process, for which the kernel skipped the probe",
            )?,
            worker_restarts: counter("worker_restarts_total", "Workers that were replaced")?,
            supervisor_restarts: counter(
                "supervisor_restarts_total",
                "Supervisors that were replaced after a crash",
            )?,
            limited: counters(
                "limited_total",
                "limit",
                "Times that a user ran into their share of the agent",
            )?,
            policy: policy::PolicyMetrics::new(&catalogue)?,
            receipts: counter("receipts_total", "Receipts written")?,
            receipts_lost: counter(
                "receipts_lost_total",
                "Receipts dropped while the disk failed",
            )?,
            receipts_failing: gauges(
                "receipts_failing",
                &[],
                "1 while receipts cannot be written",
            )?,
            checkpoint: gauges(
                "receipt_checkpoint",
                &[],
                "The length of the chain of receipts at its last checkpoint",
            )?,
            checkpoint_hash: gauges(
                "receipt_checkpoint_hash",
                &["part"],
                "That checkpoint's SHA-256, as eight numbers of 32 bits from `0` to `7`",
            )?,
            readiness: catalogue.gauge("ready", "1 while `/readyz` answers 200")?,
            ready: Cell::new(false),
            catalogue,
        })
    }

    fn count(&self, family: &Family, values: &[&str]) {
        self.series.borrow_mut().add(family, values, 1.0);
    }

    pub(crate) fn set_mode(&self, mode: Mode) {
        self.mode
            .with_label_values(&["enforce"])
            .set((mode == Mode::Enforce).into());
        self.mode
            .with_label_values(&["observe"])
            .set((mode == Mode::Observe).into());
    }

    pub(crate) fn import_receipts(&self, status: WriterStatus) {
        raise(&self.receipts, status.written);
        raise(&self.receipts_lost, status.lost);
        self.receipts_failing
            .with_label_values::<&str>(&[])
            .set(status.failing.into());
        if let Some(head) = status.checkpoint {
            (self.checkpoint.with_label_values::<&str>(&[])).set(head.count as i64);
            // As a label, each hash would be a new series. A sample cannot hold more than 53 bits.
            for (part, bytes) in head.hash.as_bytes().as_chunks().0.iter().enumerate() {
                (self.checkpoint_hash.with_label_values(&[part.to_string()]))
                    .set(u32::from_be_bytes(*bytes).into());
            }
        }
    }

    /// Lets `owner_of` say whose account a server's name is charged to.
    pub(crate) fn set_name_owners(&self, owner_of: impl Fn(&str) -> NameOwner + 'static) {
        self.series.borrow_mut().owner_of = Box::new(owner_of);
    }

    /// The text exposition. `scraper` is whom it is for, if that is a Prometheus.
    pub(crate) fn render(&self, scraper: Option<IpAddr>) -> prometheus::Result<String> {
        self.readiness.set(self.ready.get().into());
        let mut families = self.catalogue.gather();
        if let Some(scraper) = scraper {
            (self.first_scrape.borrow_mut()).zero_new_series(
                &mut families,
                scraper,
                Instant::now(),
            );
        }
        TextEncoder::new().encode_to_string(&families)
    }

    /// Takes each live session's server, its coverage and, if the server is remote, its transport. A
    /// server that has been seen keeps its rows of `sessions`, at zero.
    pub(crate) fn set_sessions(
        &self,
        sessions: impl Iterator<Item = (String, &'static str, Option<&'static str>)>,
    ) {
        let mut series = self.series.borrow_mut();
        series.reconsider();
        let mut labels = HashMap::new();
        self.sessions.reset();
        self.remote_sessions.reset();
        for (name, coverage, transport) in sessions {
            let server = labels
                .entry(name)
                .or_insert_with_key(|name| series.label_of(name));

            self.sessions
                .with_label_values(&[&**server, coverage])
                .inc();
            if let Some(transport) = transport {
                let values = [&**server, transport, coverage];
                self.remote_sessions.with_label_values(&values).inc();
            }
        }
        for server in series.server_labels() {
            for coverage in Coverage::LABELS {
                self.sessions.with_label_values(&[server, coverage]);
            }
        }
    }
}

/// Brings a counter up to a total that is kept elsewhere.
pub(crate) fn raise(metric: &IntCounter, total: u64) {
    metric.inc_by(total.saturating_sub(metric.get()));
}
