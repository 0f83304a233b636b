//! The unprivileged process that parses and judges messages. `wrap` and the gateway use it too.
//!
//! A module uses only those in the rows above its own.
//!
//! | Modules | Job |
//! |---|---|
//! | [`runtime`], `readiness`, [`sandbox`] | The one thread that runs sessions, and what its process may do |
//! | [`metrics`], `approvals` | Counters; the held messages, and who may rule on them |
//! | `quota` | Each user's share of memory, time and threads |
//! | [`receipt_queue`], [`resolver`] | Receipts on their way to the signer; answers to the engine's questions |
//! | [`session`] | Drives the engine for one session, whatever its transport |
//! | [`stdio`], [`http`] | The relays, which read from peers and write what a verdict has cleared |
//! | `remote` | TLS on both sides of the HTTP relay, for remote servers |
//! | `tap`, [`control`], [`metrics_server`] | Judges the kernel's copies of traffic; answers `status`, `approve` and scrapes |
//! | [`run`] | The worker's main loop, under the supervisor's orders |

mod approvals;
pub mod control;
pub mod http;
pub mod metrics;
pub mod metrics_server;
mod quota;
mod readiness;
pub mod receipt_queue;
mod remote;
pub mod resolver;
pub mod run;
pub mod runtime;
pub mod sandbox;
pub mod session;
pub mod stdio;
mod tap;
