//! The `audit` section: how receipts are kept.

use std::time::Duration;

use serde::Deserialize;

use super::error::Fault;
use super::typed::Spanned;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Room for a file's own first and last receipts, and some more.
const MIN_ROTATE_BYTES: u64 = 4 << 10;

/// What happens to calls while receipts cannot be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnAuditError {
    Continue,
    Refuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AuditCopy {
    Stdout,
    Journald,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AuditSource {
    sync: Option<bool>,
    on_error: Option<OnAuditError>,
    rotate_size: Option<Spanned<String>>,
    rotate_age: Option<Spanned<String>>,
    retention: Option<Spanned<String>>,
    checkpoint_interval: Option<Spanned<String>>,
    copy: Option<Vec<AuditCopy>>,
}

/// `None` stands for `never`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Audit {
    pub sync: bool,
    pub on_error: OnAuditError,
    pub rotate_bytes: Option<u64>,
    pub rotate_age: Option<Duration>,
    pub retention: Option<Duration>,
    pub checkpoint_interval: Option<Duration>,
    pub copy: Vec<AuditCopy>,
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
    };

    pub(super) fn compile(source: AuditSource) -> Result<Self, Fault> {
        let time = |key: &Option<_>, usual| {
            or_never(
                key,
                usual,
                duration,
                "a time of `1s` or more, such as `90d`",
            )
        };
        Ok(Self {
            sync: source.sync.unwrap_or(false),
            on_error: source.on_error.unwrap_or(OnAuditError::Continue),
            rotate_bytes: or_never(
                &source.rotate_size,
                64 << 20,
                size,
                "a size of `4KiB` or more, such as `64MiB`",
            )?,
            rotate_age: time(&source.rotate_age, 7 * DAY)?,
            retention: time(&source.retention, 365 * DAY)?,
            checkpoint_interval: time(&source.checkpoint_interval, Duration::from_secs(60))?,
            copy: source.copy.unwrap_or_default(),
        })
    }
}

fn or_never<T>(
    key: &Option<Spanned<String>>,
    usual: T,
    parse: fn(&str) -> Option<T>,
    form: &str,
) -> Result<Option<T>, Fault> {
    match key {
        None => Ok(Some(usual)),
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

fn size(text: &str) -> Option<u64> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let count: u64 = text.strip_suffix(unit)?.parse().ok()?;
    let unit_bytes = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "kb" => 1000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "kib" => 1 << 10,
        "mib" => 1 << 20,
        "gib" => 1 << 30,
        _ => return None,
    };
    count
        .checked_mul(unit_bytes)
        .filter(|bytes| *bytes >= MIN_ROTATE_BYTES)
}
