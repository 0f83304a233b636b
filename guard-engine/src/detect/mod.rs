//! The detectors. Each reads decoded text, in time linear in its length.

pub mod destinations;
pub mod form;
pub mod injection;
pub mod network;
pub mod path;
mod phrase;
pub mod poison;
pub mod prompt;
pub mod purpose;
pub mod values;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How little evidence counts as an injection. Each level finds all that the one below it does.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Sensitivity {
    Low,
    #[default]
    Medium,
    High,
}
