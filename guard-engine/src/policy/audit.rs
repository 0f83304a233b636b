//! The `audit` section: how receipts are kept.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::Fault;
use super::typed::Spanned;
use super::units::{DAY, size};

/// What happens to calls while receipts cannot be written.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum OnAuditError {
    Continue,
    Refuse,
}

/// A place where each receipt is sent, besides its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(description = "")]
pub enum AuditCopy {
    Stdout,
    Journald,
}

/// How much is kept about each call, beside its receipt.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[schemars(description = "")]
pub enum EvidenceLevel {
    Off,
    /// Its paths, hosts and resources, whether it failed, and each finding's place and fingerprint.
    Targets,
    /// Also a short masked piece of text for each finding.
    Excerpts,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AuditSource {
    /// No call runs before its receipt is on disk.
    sync: Option<bool>,
    /// What happens to calls while receipts cannot be written.
    on_error: Option<OnAuditError>,
    /// The size at which a new file starts, such as `64MiB`, or `never`.
    rotate_size: Option<Spanned<String>>,
    /// The age at which a new file starts, such as `7d`, or `never`.
    rotate_age: Option<Spanned<String>>,
    /// The age at which a file is deleted, such as `365d`, or `never`.
    retention: Option<Spanned<String>>,
    /// How often the chain's end is recorded, such as `1min`, or `never`.
    checkpoint_interval: Option<Spanned<String>>,
    /// Where else each receipt is sent.
    copy: Option<Vec<AuditCopy>>,
    /// A collector to which each receipt is exported, as an OTLP log over HTTP.
    pub otlp: Option<Spanned<super::sinks::OtlpSource>>,
    /// How much is kept about each call, beside its receipt.
    evidence: Option<EvidenceLevel>,
    /// The age at which evidence is deleted, such as `14d`.
    evidence_retention: Option<Spanned<String>>,
    /// The most that all evidence may take, such as `256MiB`.
    evidence_size: Option<Spanned<String>>,
}

/// The `audit` section: how receipts are stored, rotated and deleted. `None` stands for `never`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Audit {
    pub sync: bool,
    pub on_error: OnAuditError,
    pub rotate_bytes: Option<u64>,
    pub rotate_age: Option<Duration>,
    pub retention: Option<Duration>,
    pub checkpoint_interval: Option<Duration>,
    pub copy: Vec<AuditCopy>,
    pub evidence: EvidenceLevel,
    pub evidence_retention: Duration,
    pub evidence_bytes: u64,
}

impl Audit {
    /// For a command that adds a receipt without knowing the policy: it rotates and deletes nothing.
    pub const APPEND_ONLY: Self = Self {
        sync: true,
        on_error: OnAuditError::Refuse,
        rotate_bytes: None,
        rotate_age: None,
        retention: None,
        checkpoint_interval: None,
        copy: Vec::new(),
        evidence: EvidenceLevel::Off,
        evidence_retention: Duration::MAX,
        evidence_bytes: u64::MAX,
    };

    pub(super) const BUILT_IN: Self = Self {
        sync: false,
        on_error: OnAuditError::Continue,
        rotate_bytes: Some(64 << 20),
        rotate_age: Some(DAY.saturating_mul(7)),
        retention: Some(DAY.saturating_mul(365)),
        checkpoint_interval: Some(Duration::from_secs(60)),
        copy: Vec::new(),
        evidence: EvidenceLevel::Targets,
        evidence_retention: DAY.saturating_mul(14),
        evidence_bytes: 256 << 20,
    };

    /// A later layer may keep more, and keep it more safely. No rotation is stricter than another.
    pub(super) fn tighten(&mut self, later: &Self) {
        self.sync |= later.sync;
        self.on_error = self.on_error.max(later.on_error);
        self.retention = self.retention.zip(later.retention).map(|(a, b)| a.max(b));
        let intervals = [self.checkpoint_interval, later.checkpoint_interval];
        self.checkpoint_interval = intervals.into_iter().flatten().min();
        self.evidence = self.evidence.max(later.evidence);
        self.evidence_retention = self.evidence_retention.max(later.evidence_retention);
        self.evidence_bytes = self.evidence_bytes.max(later.evidence_bytes);
        for copy in &later.copy {
            if !self.copy.contains(copy) {
                self.copy.push(*copy);
            }
        }
    }

    pub(super) fn overlaid(&self, source: &AuditSource) -> Result<Self, Fault> {
        let time = |key: &Option<_>, usual| {
            or_never(
                key,
                usual,
                duration,
                "a time of `1s` or more, such as `90d`",
            )
        };
        Ok(Self {
            sync: source.sync.unwrap_or(self.sync),
            on_error: source.on_error.unwrap_or(self.on_error),
            rotate_bytes: or_never(
                &source.rotate_size,
                self.rotate_bytes,
                size,
                "a size of `4KiB` or more, such as `64MiB`",
            )?,
            rotate_age: time(&source.rotate_age, self.rotate_age)?,
            retention: time(&source.retention, self.retention)?,
            checkpoint_interval: time(&source.checkpoint_interval, self.checkpoint_interval)?,
            copy: source.copy.as_ref().unwrap_or(&self.copy).clone(),
            evidence: source.evidence.unwrap_or(self.evidence),
            evidence_retention: bounded(
                &source.evidence_retention,
                self.evidence_retention,
                duration,
                "a time of `1s` or more, such as `14d`",
            )?,
            evidence_bytes: bounded(
                &source.evidence_size,
                self.evidence_bytes,
                size,
                "a size of `4KiB` or more, such as `256MiB`",
            )?,
        })
    }
}

fn bounded<T>(
    key: &Option<Spanned<String>>,
    usual: T,
    parse: fn(&str) -> Option<T>,
    form: &str,
) -> Result<T, Fault> {
    key.as_ref().map_or(Ok(usual), |text| {
        parse(&text.value).ok_or_else(|| Fault::at(text, format!("expected {form}")))
    })
}

fn or_never<T>(
    key: &Option<Spanned<String>>,
    usual: Option<T>,
    parse: fn(&str) -> Option<T>,
    form: &str,
) -> Result<Option<T>, Fault> {
    match key {
        None => Ok(usual),
        Some(text) if text.value == "never" => Ok(None),
        Some(text) => parse(&text.value)
            .map(Some)
            .ok_or_else(|| Fault::at(text, format!("expected {form}, or `never`"))),
    }
}

fn duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(text)
        .ok()
        .filter(|time| (1..=36_500 * DAY.as_secs()).contains(&time.as_secs()))
}
