//! Works out whether an event stream is MCP, and whose session it belongs to.

use std::rc::Rc;

use guard_engine::{
    Frame,
    http::{Event, frame_of},
    is_json_message,
};
use guard_host::identity::Identity;
use hyper::http::request;

use super::{Outlet, Site, server::Talk};

pub enum Reading {
    /// It carries no message, or the stream has not shown itself to be MCP.
    Pass,
    Judge(Rc<Talk>, Frame),
}

pub struct EventStream {
    site: Rc<Site>,
    who: Rc<Identity>,
    request: Rc<request::Parts>,
    pub talk: Option<Rc<Talk>>,
    /// The session is this stream's own, and ends with it.
    owns_talk: bool,
}

impl EventStream {
    /// `talk` has judged the request, if that had a message.
    pub fn new(
        site: &Rc<Site>,
        who: &Rc<Identity>,
        request: &Rc<request::Parts>,
        talk: Option<Rc<Talk>>,
    ) -> Self {
        Self {
            site: Rc::clone(site),
            who: Rc::clone(who),
            request: Rc::clone(request),
            talk,
            owns_talk: false,
        }
    }

    /// The session that ends with this stream.
    pub fn own_talk(&self) -> Option<&Rc<Talk>> {
        self.talk.as_ref().filter(|_| self.owns_talk)
    }

    /// `outlet` leads to the client, if the stream is being relayed.
    pub fn read(&mut self, event: &Event, outlet: Option<&Outlet>) -> Reading {
        let Self {
            site, who, request, ..
        } = self;
        if self.talk.is_none() && event.name == "endpoint" {
            self.talk = site.open_endpoint(who, request, &event.data, outlet.cloned());
            self.owns_talk = self.talk.is_some();
            return Reading::Pass;
        }
        if !event.is_message() {
            return Reading::Pass;
        }
        let frame = frame_of(&event.data);
        let line = frame.bytes().map_or(&[][..], |line| line);
        let talk = match &self.talk {
            Some(talk) => talk,
            None if site.claims(request)
                || (is_json_message(line)
                    && guard_engine::http::is_for_mcp(&frame)
                    && !site.doubts(&frame)) =>
            {
                self.talk.insert(site.talk_for(who, request, None))
            }
            None => return Reading::Pass,
        };
        if !self.owns_talk {
            site.note_message(request, line);
        }
        Reading::Judge(Rc::clone(talk), frame)
    }
}

impl Drop for EventStream {
    fn drop(&mut self) {
        if let Some(talk) = self.own_talk() {
            self.site.end(talk);
        }
    }
}
