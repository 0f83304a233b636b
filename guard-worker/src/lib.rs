//! The unprivileged process that parses and judges messages. `wrap` and the gateway use it too.

mod approvals;
pub mod control;
pub mod http;
pub mod metrics;
pub mod metrics_server;
mod quota;
mod readiness;
pub mod receipt_queue;
pub mod resolver;
pub mod run;
pub mod runtime;
mod sandbox;
pub mod session;
pub mod stdio;
mod tap;
