//! The probes, the splice and the tap: what is caught, and what is left alone.

mod adoption;
mod bystanders;
mod differential;
mod escapes;
mod first_frame;
mod hard_splices;
mod host;
mod launch;
mod leaks;
mod named_only;
mod paused;
mod quota;
mod registers;
mod reused_pids;
mod tap;
mod terminal;
mod unrelated;
mod wrappers;
