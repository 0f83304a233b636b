//! Where a URL or a host leads, in every way that a client could read it.

mod address;
mod host;
mod link;
mod target;

pub use address::{Zone, metadata_networks};
pub use host::{Host, MAX_NAME_BYTES};
pub use link::safe_link_host;
pub use target::{Scheme, Target, embedded};

use crate::cause::{ASK_OWNER, Cause, causes};

causes! {
    METADATA = "ssrf.metadata",
        "it points at a cloud's metadata service, which hands out credentials", ASK_OWNER;
    LINK_LOCAL = "ssrf.link_local", "it points at a link-local address", ASK_OWNER;
    PRIVATE = "ssrf.private", "it points at a private network", ASK_OWNER;
    LOOPBACK = "ssrf.loopback", "it points at the server's own machine", ASK_OWNER;
    SCHEME = "ssrf.scheme",
        "its URL scheme can read local files, run code or speak to other protocols",
        "Use an http or https URL.";
    DOMAIN = "ssrf.domain", "the policy blocks this host", ASK_OWNER;
    ONLY_DOMAINS = "ssrf.only_domains", "this host is not on the policy's allow list", ASK_OWNER;
    UNRESOLVED = "ssrf.unresolved", "the guard could not find out where the host name leads",
        "Check the name and try again.";
}

impl Zone {
    pub fn cause(self) -> &'static Cause {
        match self {
            Self::Metadata => METADATA,
            Self::LinkLocal => LINK_LOCAL,
            Self::Private => PRIVATE,
            Self::Loopback => LOOPBACK,
        }
    }
}
