//! The relay between a client and a server's standard streams.

mod ambiguous_input;
mod fairness;
mod flow;
mod lifecycle;
mod limits;
mod transparency;
