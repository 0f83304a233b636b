//! What the relay checks only for a remote server.

use bytes::Bytes;
use guard_engine::{Cleared, Refusal, Unjudged};
use hyper::{
    Response, StatusCode,
    header::HOST,
    http::{request::Parts, uri::Authority},
};

use super::{RelayedConnection, shutdown::closing};
use crate::{
    http::{OutgoingBody, server::HttpSession},
    session::{denies_launch, record_denied_remote},
};

impl RelayedConnection {
    /// Whether a request is for another host than the one whose rules apply to this connection.
    pub(super) fn is_misdirected(&self, head: &Parts) -> bool {
        let Some(host) = self.identity.remote_host() else {
            return false;
        };
        let is_host =
            |named: &Authority| (named.host().trim_end_matches('.')).eq_ignore_ascii_case(host);
        let mut named = head.headers.get_all(HOST).iter();
        !(head.uri.authority().is_none_or(is_host)
            && named.all(|value| {
                Authority::try_from(value.as_bytes()).is_ok_and(|named| is_host(&named))
            }))
    }

    /// One path of a host may be denied, and a reload may deny a server that is connected.
    pub(super) fn refuse_if_denied(&self, session: &HttpSession) -> Option<Response<OutgoingBody>> {
        self.identity.remote_host()?;
        let (shared, info) = (&self.state.shared, &session.driver.info);
        let name = info.naming.borrow().name.clone();
        if !denies_launch(shared, &name, &info.process.user, &info.process.groups) {
            return None;
        }
        record_denied_remote(shared, &info.process);
        let refusal = Refusal::of_launch(&name).with_contact(shared.policy().contact());
        let reply = Bytes::from(refusal.answer_unknown());
        let reply = Cleared::unjudged(reply, Unjudged::OwnMessage);
        Some(closing(OutgoingBody::json(StatusCode::FORBIDDEN, reply)))
    }
}
