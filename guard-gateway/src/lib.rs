//! One MCP endpoint in front of several servers.
//!
//! A caller's session has a session with each upstream. Each of those has its own engine, which sees
//! every message as that upstream does. A module uses only those in the rows above its own.
//!
//! | Modules | Job |
//! |---|---|
//! | `json`, `lines`, `task`, `caller` | Editable messages, lines on a pipe, owned tasks, a caller's identity |
//! | `protocol`, [`front`] | MCP's constants and replies; the listener, which authenticates callers |
//! | `mirror`, `downstream`, `backlog` | The headers that repeat a body; the caller's side of a session; requests that wait their turn |
//! | `upstream` | Connections to the servers, and every message to or from them |
//! | `route` | Callers' sessions, and which upstream each request is for |
//! | [`endpoint`], [`stdio`], [`trial`] | The gateway over HTTP, over its standard streams, and for `doctor` |

mod backlog;
mod caller;
mod downstream;
pub mod endpoint;
pub mod front;
mod json;
mod lines;
mod mirror;
mod protocol;
mod route;
pub mod stdio;
mod task;
pub mod trial;
mod upstream;

pub use caller::Caller;
pub use route::{Gateway, Limits};
