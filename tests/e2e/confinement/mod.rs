//! What a server, and the agent's own worker, may reach.

mod egress;
mod landlock;
mod sandbox;
mod state_dir;
