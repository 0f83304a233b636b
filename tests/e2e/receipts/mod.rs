//! Signed receipts: what they record, what they leave out, and what they survive.

mod faults;
mod records;
mod secrecy;
