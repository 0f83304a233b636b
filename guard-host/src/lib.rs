//! What the supervisor, the worker and the commands share of the host. Root runs this code.

pub mod account;
pub mod child;
pub mod clock;
pub mod confine;
pub mod control;
pub mod delivery;
pub mod descriptor;
pub mod exit_status;
pub mod identity;
pub mod ipc;
pub mod key_file;
pub mod logging;
pub mod lookup;
pub mod memory_files;
pub mod messages;
pub mod metrics_socket;
pub mod policy_file;
pub mod process;
pub mod program;
pub mod quota;
pub mod receipts;
pub mod socket_owner;
pub mod state;
pub mod sync;
pub mod sys;
pub mod wakeup;
