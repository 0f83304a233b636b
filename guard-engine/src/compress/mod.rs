//! Makes tool definitions smaller. It knows nothing of sessions or rules.

pub mod apps;
mod fit;
mod listing;
mod prose;
mod schema;
mod signature;
mod tool;
pub mod wrappers;

pub use fit::{Fit, fit};
pub use listing::{Tool, ToolList};
pub use tool::{lean, signed, stub};
