//! Answers what `guard-agent approve` asks over the control socket.

use guard_host::control::{HeldMessage, Holds, Query};
use tokio::{net::unix::UCred, task::spawn_blocking};

use crate::{approvals::Caller, session::Shared};

pub async fn answer(query: Query, peer: UCred, shared: &Shared) -> Holds {
    if shared.desk.count() == 0 {
        return Ok(Vec::new());
    }
    let group = shared.policy().approvals().group.clone();
    let owners = shared.desk.owners();
    let caller = spawn_blocking(move || Caller::look_up(peer.uid(), group.as_deref(), owners));
    let caller = caller.await.map_err(|error| error.to_string())?;
    let found = match query {
        Query::Status | Query::Holds => return Ok(shared.desk.list(&caller)),
        Query::Grant { id } => shared.desk.rule(&id, true, &caller)?,
        Query::Deny { id } => shared.desk.rule(&id, false, &caller)?,
        Query::Show { id } => match shared.desk.find(&id, &caller) {
            Some((summary, held)) => {
                let shown = spawn_blocking(move || held.show()).await;
                let message = Some(shown.map_err(|error| error.to_string())?);
                Some(HeldMessage { message, ..summary })
            }
            None => None,
        },
    };
    Ok(found.into_iter().collect())
}
