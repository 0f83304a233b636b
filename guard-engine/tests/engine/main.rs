//! The engine through its public interface.

#![cfg(test)]

mod harness;
mod same_message;
