//! Where a policy comes from, and what its rules do in live sessions.

pub mod approvals;
mod cedar;
pub mod compression;
mod fleet;
mod lookups;
mod modes;
mod pins;
pub mod provenance;
mod redaction;
mod rollout;
mod rules;
