//! The parties to a session.

/// The server, the user and the client of a session.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peers {
    /// The server's name in the policy. Any other name gets the defaults.
    pub server: String,
    pub user: String,
    /// The same for all sessions of one running client.
    pub client: String,
}

/// What is known of the user besides their name.
#[derive(Debug, Default)]
pub(crate) struct Principal {
    pub groups: Vec<String>,
    pub roles: Vec<String>,
    /// The user's prompt, which only a replay can know.
    pub request: Option<String>,
}
