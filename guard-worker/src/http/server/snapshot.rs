//! Carries a server's routes and sessions to the next worker.

use std::{collections::HashSet, rc::Rc};

use guard_host::identity::Identity;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::{Key, Site};
use crate::session::{Judge, Moment, SavedJudge};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedSite {
    routes: HashSet<String>,
    talks: Vec<SavedTalk>,
}

#[derive(Serialize, Deserialize)]
struct SavedTalk {
    key: Key,
    who: Identity,
    last_used: Moment,
    judge: SavedJudge,
}

impl SavedSite {
    pub fn has_sessions(&self) -> bool {
        !self.talks.is_empty()
    }
}

impl Site {
    /// A session that is still judging at the deadline is left out, and that goes on record.
    pub async fn suspend(&self, deadline: Instant) -> SavedSite {
        let mut talks = Vec::new();
        for ((_, key), talk) in self.talks.take() {
            // Its server ends it when its stream closes.
            if matches!(key, Key::Endpoint(_)) {
                continue;
            }
            let who = &talk.conversation.entry.process;
            match timeout_at(deadline, talk.conversation.suspend()).await {
                Ok(Some(judge)) => talks.push(SavedTalk {
                    key,
                    who: who.clone(),
                    last_used: Moment::of(talk.last_used.get().into_std()),
                    judge,
                }),
                _ => self.note_gap(who, "an HTTP session's state could not be saved"),
            }
        }
        let routes = self.routes.borrow().clone();
        SavedSite { routes, talks }
    }

    pub fn restore(self: &Rc<Self>, saved: SavedSite) {
        saved.routes.into_iter().for_each(|it| self.add_route(it));
        for it in saved.talks {
            let restored = |shared, entry| Judge::restored(shared, entry, it.judge);
            let talk = self.keep(self.open_with(&it.who, restored), it.key);
            talk.last_used.set(it.last_used.instant().into());
        }
    }
}
