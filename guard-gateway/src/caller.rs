//! Who is using the gateway.

use guard_host::identity::Identity;
use nix::unistd::Pid;

/// An authenticated user of the gateway.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// The same for all requests of one caller and for no other's, whatever their `user` is.
    pub key: String,
    /// The name that rules and receipts use.
    pub user: String,
    pub groups: Vec<String>,
    /// Known for a local caller alone.
    pub uid: Option<u32>,
    pub pid: Option<i32>,
}

impl Caller {
    /// The user who has run this process, and the process that has started it.
    pub fn own(key: &str) -> Self {
        let own = Identity::wrapped(Pid::this(), &[]);
        Self {
            key: key.into(),
            uid: Some(own.uid),
            pid: own.client.map(|client| client.pid),
            user: own.user,
            groups: own.groups,
        }
    }
}
