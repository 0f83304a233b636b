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
    BodyQuota, HttpServerState,
    body_reader::BodyReservation,
    server::HttpSession,
    stream::{EventStream, Reading},
};

struct Exchange {
    request: Rc<request::Parts>,
    session: Option<Rc<HttpSession>>,
}

/// A body that is kept until it ends.
struct BufferedBody {
    bytes: Vec<u8>,
    is_json: bool,
    is_too_much: bool,
    reservation: BodyReservation,
}

enum Answer {
    Whole(Exchange, Box<response::Parts>, BufferedBody),
    Events(EventStream, EventReader, BodyReservation),
}

/// Reassembles a tapped connection's requests and responses, and judges those that are MCP.
pub struct Watcher {
    state: Rc<HttpServerState>,
    identity: Rc<Identity>,
    quota: BodyQuota,
    wire: Reassembler,
    /// The request that is arriving, unless its body is known not to be MCP.
    asking: Option<(Rc<request::Parts>, BufferedBody)>,
    unanswered: VecDeque<Exchange>,
    answering: Option<Answer>,
    last_session: std::rc::Weak<HttpSession>,
    /// Since the bytes were last out of step.
    has_carried_mcp: bool,
    /// One side has said that no request will follow.
    is_closing: bool,
    on_boundary: Option<Box<dyn Fn([u64; 2])>>,
}

impl Watcher {
    /// `identity` is the server, with the user and client of this connection's caller.
    pub fn new(state: Rc<HttpServerState>, identity: Identity, quota: BodyQuota) -> Self {
        Self {
            state,
            identity: Rc::new(identity),
            quota,
            wire: Reassembler::default(),
            asking: None,
            unanswered: VecDeque::new(),
            answering: None,
            last_session: std::rc::Weak::new(),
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
        let mut options = values.flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
        self.is_closing |= options.any(|option| option.trim_ascii().eq_ignore_ascii_case(b"close"));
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
        if let Some(session) = self.last_session.upgrade() {
            (session.driver.info.lost_bytes).update(|total| total + lost_bytes);
            let words = match lost_bytes {
                0 => "a connection's bytes could not be read as HTTP/1.1".into(),
                lost => format!("the tap lost {lost} bytes"),
            };
            session.driver.note_gap(&words).await;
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

    fn new_body(&self) -> BufferedBody {
        BufferedBody {
            bytes: Vec::new(),
            is_json: false,
            is_too_much: false,
            reservation: self.quota.reserve(),
        }
    }

    fn begin_request(&mut self, request: Rc<request::Parts>) {
        self.note_headers(&request.headers);
        self.asking = Some((Rc::clone(&request), self.new_body()));
        self.unanswered.push_back(Exchange {
            request,
            session: None,
        });
    }

    async fn end_request(&mut self) {
        let Some((request, body)) = self.asking.take().filter(|(_, body)| !body.is_empty()) else {
            return;
        };
        let frame = body.into_frame(&request.headers);
        let is_mcp = match &frame {
            Some(frame) => self.state.should_judge(&request, frame),
            None => self.state.head_is_mcp(&request),
        };
        if !is_mcp {
            return;
        }
        self.has_carried_mcp = true;
        let session = self
            .state
            .session_for(&self.identity, &request, frame.as_ref());
        self.judge(&session, Side::Client, frame).await;
        if let Some(exchange) = self.unanswered.back_mut() {
            exchange.session = Some(session);
        }
    }

    fn begin_response(&mut self, response: Box<response::Parts>) {
        self.note_headers(&response.headers);
        let Some(exchange) = self.unanswered.pop_front() else {
            return;
        };
        let Exchange { request, session } = &exchange;
        match session {
            Some(session) => self
                .state
                .note_response(&self.identity, session, request, &response),
            None => self
                .state
                .note_other_response(&self.identity, request, response.status),
        }
        self.answering = if is_event_stream(&response.headers) {
            let stream = EventStream::new(
                &self.state,
                &self.identity,
                request,
                exchange.session.clone(),
            );
            Some(Answer::Events(
                stream,
                EventReader::default(),
                self.quota.reserve(),
            ))
        } else {
            session
                .is_some()
                .then(|| self.new_body())
                .map(|body| Answer::Whole(exchange, response, body))
        };
    }

    async fn continue_response(&mut self, bytes: &[u8]) {
        match &mut self.answering {
            Some(Answer::Whole(_, head, body)) => {
                let is_json = body.keep(&head.headers, bytes);
                self.answering.take_if(|_| !is_json);
            }
            Some(Answer::Events(_, reader, reservation)) => {
                reader.push(bytes);
                match reservation.resize(reader.buffered()) {
                    Ok(()) => self.take_events().await,
                    Err(_) => self.restart(bytes.len() as u64).await,
                }
            }
            None => {}
        }
    }

    async fn take_events(&mut self) {
        while let Some(Answer::Events(stream, reader, _)) = &mut self.answering {
            let (session, frame) = match reader
                .next_event()
                .map(|event| event.map(|event| stream.read(&event, None)))
            {
                None => return,
                Some(Ok(Reading::Pass)) => continue,
                Some(Ok(Reading::Judge(session, frame))) => (Some(session), Some(frame)),
                Some(Err(_)) => (stream.session.clone(), None),
            };
            if let Some(session) = session {
                self.judge(&session, Side::Server, frame).await;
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
                session: Some(session),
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
                .for_each(|line| self.state.note_message(&request, line));
        } else if !line.is_some_and(|line| is_json_message(line)) {
            return;
        }
        self.judge(&session, Side::Server, frame).await;
    }

    /// With no frame, the message could not be read.
    async fn judge(&mut self, session: &Rc<HttpSession>, from: Side, frame: Option<Frame>) {
        self.last_session = Rc::downgrade(session);
        let driver = &session.driver;
        let Some(frame) = frame else {
            return driver
                .note_gap("a message was too large, or in an unknown encoding")
                .await;
        };
        if let Err(error) = driver.pass(from, frame).await {
            log::error!(
                "a session of process {} is no longer observed: {error}",
                self.identity.pid
            );
        }
    }
}

impl BufferedBody {
    /// False once the body is known not to be JSON.
    fn keep(&mut self, headers: &HeaderMap, more: &[u8]) -> bool {
        let len = self.bytes.len() + more.len();
        if self.is_too_much || len > MAX_FRAME_BYTES || self.reservation.resize(len).is_err() {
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
