//! The child that tells the supervisor which remote hosts one user's configurations name.

use std::collections::BTreeSet;

use guard_engine::RemoteUrl;
use guard_host::{
    child,
    client_configs::{self, Origin},
    identity::groups,
    ipc,
};
use nix::unistd::{Uid, User, geteuid};

use super::{Task, reader};
use crate::commands::init::{config::Reach, glob};

pub fn serve() -> anyhow::Result<()> {
    let socket = child::parent()?;
    let (asked, _): (client_configs::Task, _) = child::receive(&socket)?;
    let uid = Uid::from_raw(asked.uid);
    let account = match geteuid().is_root() {
        true => groups::become_user(uid)?,
        false => User::from_uid(uid)?,
    };
    let task = Task {
        home: asked.home.or(account.map(|account| account.dir)),
        variables: asked.variables,
        projects: Vec::from_iter(asked.project),
        reads_host: true,
        ..Task::default()
    };
    let mut told = BTreeSet::new();
    let tell_origin = |_: &_, _: &str, reach| {
        if let Reach::Url(url) = reach
            && let Some(origin) = origin_of(&url)
            && told.insert(origin.clone())
        {
            ipc::send(&socket, &Origin(Some(origin)), &[])?;
        }
        Ok(())
    };
    reader::read_all(&task, |_| Ok(()), tell_origin)?;
    Ok(ipc::send(&socket, &Origin(None), &[])?)
}

/// `None` if the host comes from a variable that has no default.
fn origin_of(url: &str) -> Option<String> {
    // The URL parser would drop the mark for what is unknown from the end of a host.
    let url = glob::expand(url, |_| None).replace(glob::UNKNOWN, "$");
    Some(RemoteUrl::parse(&url)?.origin())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_host_that_is_known_comes_back() {
        for (url, origin) in [
            (
                "https://me:pw@A.example/${KEY}?k=1",
                Some("https://a.example"),
            ),
            (
                "${BASE:-https://a.example:8443}/mcp",
                Some("https://a.example:8443"),
            ),
            ("https://a.${DOMAIN}", None),
            ("${BASE}/mcp", None),
            ("ws://a.example/", None),
        ] {
            assert_eq!(super::origin_of(url).as_deref(), origin, "{url}");
        }
    }
}
