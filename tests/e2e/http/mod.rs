//! Servers on a port or a socket: steering, the relay and the tap.

pub mod relay;
mod steering;
mod tap;
