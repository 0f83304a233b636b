//! Servers that have a URL: remote ones, and the bridges that stand for them.

use guard_engine::{ProcessPolicy, RemoteUrl, printable, scrub};
use nix::unistd::Pid;

use super::{Identity, mask::mask};
use crate::program::bridge;

impl Identity {
    /// The server at `url`, which process `caller` connects to. Only `match.url` names it, and it
    /// is otherwise called after its host. [`Self::called_by`] adds the user's name and groups.
    pub fn of_remote(url: RemoteUrl, caller: Pid, uid: u32) -> Self {
        let host = url.authority();
        Self {
            // Its tools are pinned under these, so two paths on one host are two servers.
            words: vec![host.clone(), url.path().unwrap_or_default().into()],
            remote: Some(url),
            ..Self::unexamined(caller, uid, &host)
        }
    }

    /// The same remote server and caller, now that a request has shown the path.
    pub fn at_path(&self, path: &str) -> Self {
        let mut identity = self.clone();
        if let Some(url) = self.remote.as_ref().map(|url| url.with_path(path)) {
            identity.words = vec![url.authority(), url.path().unwrap_or_default().into()];
            identity.remote = Some(url);
        }
        identity
    }

    pub fn remote_host(&self) -> Option<&str> {
        self.remote.as_ref().map(RemoteUrl::host)
    }

    /// Its own, or the one that it is a bridge to. To show it, use [`shown_url`].
    pub fn url(&self) -> Option<RemoteUrl> {
        let package = self.package.as_ref().map(|package| package.name.as_str());
        (self.remote.clone()).or_else(|| bridge::url(&self.words, package))
    }

    /// Its name in the policy, if `wrap` or the gateway calls it `declared`.
    pub fn name_as_declared(&self, policy: &ProcessPolicy, declared: &str) -> String {
        policy.name_for_declared(declared, self.url().as_ref(), &self.user, &self.groups)
    }
}

/// The URL without whatever in its path looks like a token.
pub fn shown_url(url: &RemoteUrl) -> String {
    let path = scrub(&mask(&[url.path().unwrap_or_default().into()]));
    url.origin() + &printable(&path)
}
