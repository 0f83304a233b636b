//! Signed receipts: what they record, what they leave out, and what they survive.

mod evidence;
mod faults;
mod otlp;
mod records;
mod scheduling;
mod secrecy;
mod webhooks;
