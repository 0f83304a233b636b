//! The root process: probes, discovery and the splice. It moves bytes but never parses a message.
//!
//! | Layer | Modules |
//! |---|---|
//! | The kernel and other processes | `program`, `cpu`, `probes`, `splice`, `scope`, `target`, `stops`, `jobs` |
//! | What outlives a supervisor | `store`, `sentinel`, `inherited`, `signer`, `probe_handover` |
//! | What is known of servers | `candidate`, `egress`, `user_policies`, `sessions`, `listeners` |
//! | What is done to them | `splicer`, `unsplice`, `file_confinement`, `failure`, `remotes` |
//! | When it is done | `intercept`, `adopt`, `named_only`, `worker` |
//! | Start, reload and exit | `run`, whose `assembly.rs` shows which part uses which |

mod adopt;
mod candidate;
pub mod command;
mod cpu;
mod egress;
mod evidence;
mod failure;
mod file_confinement;
mod inherited;
mod intercept;
mod jobs;
mod lineage;
mod listeners;
mod named_only;
mod options;
mod outage;
mod outage_start;
mod own_receipts;
mod phase;
mod policy;
pub mod preflight;
mod probe_handover;
pub mod probes;
mod program;
mod remotes;
mod run;
pub mod scope;
pub mod sentinel;
mod sessions;
mod signals;
mod signer;
mod spare_thread;
pub mod splice;
mod splicer;
mod start_refusal;
mod stops;
mod store;
mod suspending_parents;
mod systemd;
mod tap_ring;
mod target;
mod unsplice;
mod user_policies;
mod waiting;
mod worker;
mod worker_link;

pub use options::Options;
pub use run::run;
