//! Works out whether an event stream is MCP, and whose session it belongs to.

use std::rc::Rc;

use guard_engine::{
    Frame,
    http::{Event, frame_of},
    is_json_message,
};
use guard_host::identity::Identity;
use hyper::http::request;

use super::{BodySender, HttpServerState, server::HttpSession};

/// What to do with one event.
pub enum Reading {
    /// It carries no message, or the stream has not shown itself to be MCP.
    Pass,
    Judge(Rc<HttpSession>, Frame),
}

/// One server-sent event stream, and the session that it has been found to belong to.
pub struct EventStream {
    state: Rc<HttpServerState>,
    identity: Rc<Identity>,
    request: Rc<request::Parts>,
    pub session: Option<Rc<HttpSession>>,
    /// The session is this stream's own, and ends with it.
    owns_session: bool,
}

impl EventStream {
    /// `session` has judged the request, if that had a message.
    pub fn new(
        state: &Rc<HttpServerState>,
        identity: &Rc<Identity>,
        request: &Rc<request::Parts>,
        session: Option<Rc<HttpSession>>,
    ) -> Self {
        Self {
            state: Rc::clone(state),
            identity: Rc::clone(identity),
            request: Rc::clone(request),
            session,
            owns_session: false,
        }
    }

    /// The session that ends with this stream.
    pub fn own_session(&self) -> Option<&Rc<HttpSession>> {
        self.session.as_ref().filter(|_| self.owns_session)
    }

    /// `sender` leads to the client, if the stream is being relayed.
    pub fn read(&mut self, event: &Event, sender: Option<&BodySender>) -> Reading {
        let Self {
            state,
            identity,
            request,
            ..
        } = self;
        if self.session.is_none() && event.name == "endpoint" {
            self.session = state.open_endpoint(identity, request, &event.data, sender.cloned());
            self.owns_session = self.session.is_some();
            return Reading::Pass;
        }
        if !event.is_message() {
            return Reading::Pass;
        }
        let frame = frame_of(&event.data);
        let line = frame.bytes().map_or(&[][..], |line| line);
        let session = match &self.session {
            Some(session) => session,
            None if state.head_is_mcp(request)
                || (is_json_message(line)
                    && guard_engine::http::is_for_mcp(&frame)
                    && !state.is_ambiguous(&frame)) =>
            {
                self.session
                    .insert(state.session_for(identity, request, None))
            }
            None => return Reading::Pass,
        };
        if !self.owns_session {
            state.note_message(request, line);
        }
        Reading::Judge(Rc::clone(session), frame)
    }
}

impl Drop for EventStream {
    fn drop(&mut self) {
        if let Some(session) = self.own_session() {
            self.state.end(session);
        }
    }
}
