//! The unprivileged process that parses and judges messages. `wrap` and the gateway use it too.

mod approvals;
pub mod control;
pub mod http;
mod listener;
pub mod metrics;
mod readiness;
pub mod receipt_queue;
pub mod relay;
pub mod resolver;
pub mod runtime;
pub mod session;
pub mod shares;
pub mod worker;
