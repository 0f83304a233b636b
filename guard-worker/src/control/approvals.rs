//! Answers what `guard-agent approve` asks over the control socket.

use guard_host::control::{HeldMessage, Holds, Query};
use tokio::{net::unix::UCred, task::spawn_blocking};

use crate::{approvals::ControlPeer, session::SharedState};

pub async fn answer(query: Query, peer: UCred, shared: &SharedState) -> Holds {
    if shared.held_messages.count() == 0 {
        return Ok(Vec::new());
    }
    let group = shared.policy().approvals().group.clone();
    let owners = shared.held_messages.owners();
    let caller = spawn_blocking(move || ControlPeer::look_up(peer.uid(), group.as_deref(), owners));
    let caller = caller.await.map_err(|error| error.to_string())?;
    let found = match query {
        Query::Status | Query::Holds | Query::Receipts(_) => {
            return Ok(shared.held_messages.list(&caller));
        }
        Query::Grant { id } => shared.held_messages.rule(&id, true, &caller)?,
        Query::Deny { id } => shared.held_messages.rule(&id, false, &caller)?,
        Query::Show { id } => match shared.held_messages.find(&id, &caller) {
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
