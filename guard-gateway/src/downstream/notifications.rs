//! Notifications that belong to no request, and the callers that listen for them.

use bytes::Bytes;
use guard_engine::Era;

use super::{Downstream, recipient::Sink};
use crate::{
    json::Object,
    protocol::{CHANGES, SUBSCRIPTION_KEY, for_caller, message},
};

const UPDATED: &str = "notifications/resources/updated";

/// A stateless caller's `subscriptions/listen`.
pub struct Subscription {
    pub serial: u64,
    pub id: Bytes,
    pub filter: Object,
    pub uris: Vec<String>,
    pub sink: Sink,
}

impl Subscription {
    pub fn send(&self, mut notice: Object) {
        notice.edit_meta(|meta| meta.set(SUBSCRIPTION_KEY, self.id.clone()));
        let _ = self.sink.try_send(for_caller(&notice));
    }
}

impl Downstream {
    /// Gives the caller a notification that belongs to no request. One that does not read loses it.
    pub fn announce(&self, mut notice: Object) {
        if self.era == Era::Handshake {
            notice.edit_meta(|meta| meta.remove(SUBSCRIPTION_KEY));
            return drop(self.standalone.try_send(for_caller(&notice)));
        }
        let method = notice.text("method").unwrap_or_default();
        let uri = notice
            .object("params")
            .text("uri")
            .filter(|_| method == UPDATED);
        let key = CHANGES.iter().find(|(_, change, _)| *change == method);
        for subscription in self.subscriptions.borrow().iter() {
            let is_watched = uri.as_ref().is_some_and(|uri| {
                subscription
                    .uris
                    .iter()
                    .any(|watched| uri.starts_with(watched))
            });
            if is_watched || key.is_some_and(|(.., key)| subscription.filter.has(key)) {
                subscription.send(notice.clone());
            }
        }
    }

    /// An upstream has come or gone.
    pub fn announce_changes(&self) {
        for (_, change, _) in CHANGES {
            self.announce(message(change, Object::default()));
        }
    }
}
