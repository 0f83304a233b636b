//! The commands that check, explain and set up, and the pages that they generate.

mod doctor;
mod examples;
mod init;
mod policy_reference;
mod prerequisites;
mod reference;
mod replay;
mod status;
mod trust;
mod usage;
mod validate;
