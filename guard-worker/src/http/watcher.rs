//! Judges the copies of one connection's bytes, changing nothing.

use std::{collections::VecDeque, rc::Rc};

use bytes::Bytes;
use guard_engine::{
    Frame, MAX_FRAME_BYTES, Side,
    http::{
        EventReader, NotHttp, Part, Reassembler, decode, frame_of, is_event_stream, may_be_json,
    },
    is_json_message,
};
use guard_host::identity::Identity;
use hyper::{
    HeaderMap,
    header::CONNECTION,
    http::{request, response},
};

use super::{
    Allowance, Site,
    body_reader::Share,
    server::Talk,
    stream::{EventStream, Reading},
};

struct Exchange {
    request: Rc<request::Parts>,
    talk: Option<Rc<Talk>>,
}

/// A body that is kept until it ends.
struct Kept {
    bytes: Vec<u8>,
    is_json: bool,
    is_too_much: bool,
    share: Share,
}

enum Answer {
    Whole(Exchange, Box<response::Parts>, Kept),
    Events(EventStream, EventReader, Share),
}

pub struct Watcher {
    site: Rc<Site>,
    who: Rc<Identity>,
    allowance: Allowance,
    wire: Reassembler,
    /// The request that is arriving, unless its body is known not to be MCP.
    asking: Option<(Rc<request::Parts>, Kept)>,
    unanswered: VecDeque<Exchange>,
    answering: Option<Answer>,
    last_talk: std::rc::Weak<Talk>,
    /// Since the bytes were last out of step.
    has_carried_mcp: bool,
    /// One side has said that no request will follow.
    is_closing: bool,
    on_boundary: Option<Box<dyn Fn([u64; 2])>>,
}

impl Watcher {
    /// `who` is the server, with the user and client of this connection's caller.
    pub fn new(site: Rc<Site>, who: Identity, allowance: Allowance) -> Self {
        Self {
            site,
            who: Rc::new(who),
            allowance,
            wire: Reassembler::default(),
            asking: None,
            unanswered: VecDeque::new(),
            answering: None,
            last_talk: std::rc::Weak::new(),
            has_carried_mcp: false,
            is_closing: false,
            on_boundary: None,
        }
    }

    /// `tell` is called whenever a connection that has carried MCP is between two requests.
    pub fn on_boundary(&mut self, tell: impl Fn([u64; 2]) + 'static) {
        self.on_boundary = Some(Box::new(tell));
    }

    /// Takes the number of bytes that the server has read and written so far.
    pub fn note_offsets(&self, offsets: [u64; 2]) {
        if self.has_carried_mcp && !self.is_closing && self.wire.is_between_requests() {
            self.on_boundary.iter().for_each(|tell| tell(offsets));
        }
    }

    fn note_headers(&mut self, headers: &HeaderMap) {
        let values = headers.get_all(CONNECTION).iter();
        let mut options = values.flat_map(|it| it.as_bytes().split(|byte| *byte == b','));
        self.is_closing |= options.any(|it| it.trim_ascii().eq_ignore_ascii_case(b"close"));
    }

    /// After an error, [`Self::restart`] where the server next reads the start of a request.
    pub async fn feed(&mut self, from: Side, bytes: &[u8]) -> Result<(), NotHttp> {
        self.wire.push(from, bytes);
        while let Some(part) = self.wire.next_part(from)? {
            match (from, part) {
                (_, Part::Request(head)) => self.begin_request(Rc::from(head)),
                (_, Part::Response(head)) => self.begin_response(head),
                (Side::Client, Part::Body(bytes)) => {
                    self.asking
                        .take_if(|(head, body)| !body.keep(&head.headers, &bytes));
                }
                (Side::Server, Part::Body(bytes)) => self.continue_response(&bytes).await,
                (Side::Client, Part::End) => self.end_request().await,
                (Side::Server, Part::End) => self.end_response().await,
            }
        }
        Ok(())
    }

    /// Drops the messages under way, since bytes were lost or could not be read.
    pub async fn restart(&mut self, lost_bytes: u64) {
        if let Some(talk) = self.last_talk.upgrade() {
            (talk.conversation.entry.lost_bytes).update(|total| total + lost_bytes);
            let words = match lost_bytes {
                0 => "a connection's bytes could not be read as HTTP/1.1".into(),
                lost => format!("the tap lost {lost} bytes"),
            };
            talk.conversation.note_gap(&words).await;
        }
        self.unanswered.clear();
        self.has_carried_mcp = false;
        (self.wire, self.asking, self.answering) = (Reassembler::default(), None, None);
    }

    /// The connection has closed.
    pub async fn finish(mut self) {
        if self.wire.ends_with_close() {
            self.end_response().await;
        }
    }

    fn kept(&self) -> Kept {
        Kept {
            bytes: Vec::new(),
            is_json: false,
            is_too_much: false,
            share: self.allowance.share(),
        }
    }

    fn begin_request(&mut self, request: Rc<request::Parts>) {
        self.note_headers(&request.headers);
        self.asking = Some((Rc::clone(&request), self.kept()));
        self.unanswered.push_back(Exchange {
            request,
            talk: None,
        });
    }

    async fn end_request(&mut self) {
        let Some((request, body)) = self.asking.take().filter(|(_, body)| !body.is_empty()) else {
            return;
        };
        let frame = body.into_frame(&request.headers);
        let is_mcp = match &frame {
            Some(frame) => self.site.takes(&request, frame),
            None => self.site.claims(&request),
        };
        if !is_mcp {
            return;
        }
        self.has_carried_mcp = true;
        let talk = self.site.talk_for(&self.who, &request, frame.as_ref());
        self.judge(&talk, Side::Client, frame).await;
        if let Some(exchange) = self.unanswered.back_mut() {
            exchange.talk = Some(talk);
        }
    }

    fn begin_response(&mut self, response: Box<response::Parts>) {
        self.note_headers(&response.headers);
        let Some(exchange) = self.unanswered.pop_front() else {
            return;
        };
        let Exchange { request, talk } = &exchange;
        match talk {
            Some(talk) => self.site.note_response(&self.who, talk, request, &response),
            None => self
                .site
                .note_other_response(&self.who, request, response.status),
        }
        self.answering = if is_event_stream(&response.headers) {
            let stream = EventStream::new(&self.site, &self.who, request, exchange.talk.clone());
            Some(Answer::Events(
                stream,
                EventReader::default(),
                self.allowance.share(),
            ))
        } else {
            talk.is_some()
                .then(|| self.kept())
                .map(|kept| Answer::Whole(exchange, response, kept))
        };
    }

    async fn continue_response(&mut self, bytes: &[u8]) {
        match &mut self.answering {
            Some(Answer::Whole(_, head, body)) => {
                let is_json = body.keep(&head.headers, bytes);
                self.answering.take_if(|_| !is_json);
            }
            Some(Answer::Events(_, reader, share)) => {
                reader.push(bytes);
                match share.resize(reader.buffered()) {
                    Ok(()) => self.take_events().await,
                    Err(_) => self.restart(bytes.len() as u64).await,
                }
            }
            None => {}
        }
    }

    async fn take_events(&mut self) {
        while let Some(Answer::Events(stream, reader, _)) = &mut self.answering {
            let (talk, frame) = match reader
                .next_event()
                .map(|event| event.map(|it| stream.read(&it, None)))
            {
                None => return,
                Some(Ok(Reading::Pass)) => continue,
                Some(Ok(Reading::Judge(talk, frame))) => (Some(talk), Some(frame)),
                Some(Err(_)) => (stream.talk.clone(), None),
            };
            if let Some(talk) = talk {
                self.judge(&talk, Side::Server, frame).await;
            }
        }
    }

    async fn end_response(&mut self) {
        if let Some(Answer::Events(_, reader, _)) = &mut self.answering {
            reader.end();
            self.take_events().await;
        }
        let Some(Answer::Whole(
            Exchange {
                request,
                talk: Some(talk),
            },
            head,
            body,
        )) = self.answering.take()
        else {
            return;
        };
        if body.is_empty() {
            return;
        }
        let frame = body.into_frame(&head.headers);
        let line = frame.as_ref().and_then(Frame::bytes);
        if head.status.is_success() {
            line.iter()
                .for_each(|line| self.site.note_message(&request, line));
        } else if !line.is_some_and(|line| is_json_message(line)) {
            return;
        }
        self.judge(&talk, Side::Server, frame).await;
    }

    /// With no frame, the message could not be read.
    async fn judge(&mut self, talk: &Rc<Talk>, from: Side, frame: Option<Frame>) {
        self.last_talk = Rc::downgrade(talk);
        let conversation = &talk.conversation;
        let Some(frame) = frame else {
            return conversation
                .note_gap("a message was too large, or in an unknown encoding")
                .await;
        };
        if let Err(error) = conversation.pass(from, frame).await {
            log::error!(
                "a session of process {} is no longer observed: {error}",
                self.who.pid
            );
        }
    }
}

impl Kept {
    /// False once the body is known not to be JSON.
    fn keep(&mut self, headers: &HeaderMap, more: &[u8]) -> bool {
        let len = self.bytes.len() + more.len();
        if self.is_too_much || len > MAX_FRAME_BYTES || self.share.resize(len).is_err() {
            (self.bytes, self.is_too_much) = (Vec::new(), true);
            return true;
        }
        self.bytes.extend_from_slice(more);
        let verdict = self
            .is_json
            .then_some(true)
            .or_else(|| may_be_json(headers, &self.bytes, false));
        self.is_json = verdict == Some(true);
        verdict != Some(false)
    }

    fn is_empty(&self) -> bool {
        self.bytes.is_empty() && !self.is_too_much
    }

    fn into_frame(self, headers: &HeaderMap) -> Option<Frame> {
        let plain = decode(headers, &Bytes::from(self.bytes)).ok();
        plain
            .filter(|_| !self.is_too_much)
            .map(|plain| frame_of(&plain))
    }
}
