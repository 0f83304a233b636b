//! What a command line runs: its program, its launcher and its installed package.

pub mod bridge;
pub mod invocation;
pub mod package_files;
mod sdk;
mod working_folder;

use serde::{Deserialize, Serialize};
pub use working_folder::WorkingFolder;

/// An npm, PyPI or other package that a server's code comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Package {
    pub name: String,
    pub version: Option<String>,
}
