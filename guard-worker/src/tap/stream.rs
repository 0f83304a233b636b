//! Reassembles the frames of one tapped session and judges them, changing nothing.

use guard_common::Flow;
use guard_engine::{Frame, MAX_FRAME_BYTES, RequestIds, Side};
use guard_host::messages::{Presumption, Report, Tapping};
use tokio::{sync::mpsc::UnboundedSender, task::JoinHandle};

use crate::{
    quota::{Pool, Reservation},
    session::{Expect, Inspection, Piece, SessionDriver, SniffingFramer},
};

/// Requests that a process may read without answering before it is taken for a filter.
const MAX_UNANSWERED_FRAMES: usize = 256;

/// What a stream may hold whatever its user's other streams do.
const OWN_BYTES: usize = 32 * 1024;

struct Direction {
    framer: SniffingFramer,
    next_offset: u64,
}

/// What a tapped process has shown itself to be.
#[derive(PartialEq)]
enum StreamState {
    /// No MCP request has been read yet.
    Unknown,
    /// It reads requests, but so does `grep`. They are kept until it answers one.
    Unproven,
    Server,
    Dismissed,
}

/// The two directions of one tapped stdio session.
pub struct Stream {
    session: u64,
    driver: SessionDriver,
    from_client: Direction,
    from_server: Direction,
    state: StreamState,
    presumed: bool,
    needs_reply: bool,
    unanswered: Vec<Frame>,
    requests: RequestIds,
    memory: Reservation,
    exit_watch: JoinHandle<()>,
    reports: UnboundedSender<Report>,
}

impl Stream {
    pub async fn open(
        session: u64,
        mut driver: SessionDriver,
        tapping: Tapping,
        exit_watch: JoinHandle<()>,
        reports: UnboundedSender<Report>,
    ) -> Self {
        driver.set_observing(true);
        if tapping.presumption > Presumption::None {
            driver.list();
        }
        let direction = |expect| Direction {
            framer: SniffingFramer::expecting(expect),
            next_offset: 0,
        };
        let mut stream = Self {
            session,
            memory: driver.user.reserve(Pool::Tap),
            driver,
            from_client: direction(Expect::first_request(tapping.presumption)),
            from_server: direction(Expect::Message),
            state: StreamState::Unknown,
            presumed: tapping.presumption == Presumption::Known,
            needs_reply: tapping.needs_reply,
            unanswered: Vec::new(),
            requests: RequestIds::default(),
            exit_watch,
            reports,
        };
        stream.from_client.framer.push(&tapping.from_client);
        stream.judge_frames(Side::Client).await;
        stream
    }

    pub async fn feed(&mut self, flow: Flow, offset: u64, bytes: &[u8]) {
        if self.state == StreamState::Dismissed {
            return;
        }
        let from = if flow == Flow::READ {
            Side::Client
        } else {
            Side::Server
        };
        let unknown = from == Side::Client && self.state == StreamState::Unknown;
        let direction = self.direction(from);
        let lost = offset.saturating_sub(direction.next_offset);
        if offset != direction.next_offset {
            // The gap may end inside a frame or just before one.
            let expect = if unknown {
                Expect::OwnRequest
            } else {
                Expect::MessageOrSecondLine
            };
            direction.framer = SniffingFramer::expecting(expect);
        }
        direction.next_offset = offset + bytes.len() as u64;
        direction.framer.push(bytes);
        self.driver.info.lost_bytes.update(|total| total + lost);
        if lost > 0 && self.state == StreamState::Server {
            self.driver.note_gap(&format!("the tap lost {lost} bytes"));
        }
        self.judge_frames(from).await;
        self.keep_within_share(from);
    }

    fn held_bytes(&self) -> usize {
        let unanswered: usize = self.unanswered.iter().map(Frame::len).sum();
        unanswered + self.from_client.framer.unjudged() + self.from_server.framer.unjudged()
    }

    /// Nothing can be made to wait here, so the line that does not fit is lost.
    fn keep_within_share(&mut self, from: Side) {
        if self
            .memory
            .resize(self.held_bytes().saturating_sub(OWN_BYTES))
        {
            return;
        }
        if self.state == StreamState::Server {
            let fresh = SniffingFramer::expecting(Expect::MessageOrSecondLine);
            let lost = std::mem::replace(&mut self.direction(from).framer, fresh).unjudged();
            (self.driver.info.lost_bytes).update(|total| total + lost as u64);
            let words = format!("the tap dropped {lost} bytes, beyond its user's share");
            self.driver.note_gap(&words);
        } else {
            let words =
                "a process is no longer observed: its first lines were beyond its user's share";
            self.driver.note_gap(words);
            self.dismiss();
        }
        self.memory
            .force(self.held_bytes().saturating_sub(OWN_BYTES));
    }

    pub async fn finish(mut self) {
        self.exit_watch.abort();
        for from in [Side::Client, Side::Server] {
            self.direction(from).framer.end();
            self.judge_frames(from).await;
        }
        let _ = self.reports.send(Report::Ended {
            session: self.session,
        });
    }

    fn direction(&mut self, from: Side) -> &mut Direction {
        match from {
            Side::Client => &mut self.from_client,
            Side::Server => &mut self.from_server,
        }
    }

    async fn judge_frames(&mut self, from: Side) {
        while let Some(piece) = self.direction(from).framer.next_piece() {
            if let Piece::Frame { frame, .. } = piece {
                self.take(from, frame).await;
            }
        }
        if self.state == StreamState::Unknown
            && !self.presumed
            && self.from_client.framer.seems_foreign()
        {
            self.dismiss();
        }
    }

    async fn take(&mut self, from: Side, frame: Frame) {
        match (&self.state, from) {
            (StreamState::Unknown, Side::Client) if !self.needs_reply => {
                self.accept_as_server().await
            }
            (StreamState::Unknown | StreamState::Unproven, Side::Client) => {
                return self.keep(frame);
            }
            (StreamState::Unknown, Side::Server) if self.presumed => {}
            (StreamState::Unproven, Side::Server)
                if self
                    .unanswered
                    .iter()
                    .any(|kept| kept.bytes() == frame.bytes()) =>
            {
                return self.dismiss();
            }
            (StreamState::Unproven, Side::Server)
                if (frame.bytes()).is_some_and(|line| self.requests.is_answered_by(line)) =>
            {
                let session = self.session;
                let _ = self.reports.send(Report::Answered { session });
                self.accept_as_server().await;
            }
            (StreamState::Server, _) => {}
            _ => return,
        }
        self.observe(from, frame).await;
    }

    fn keep(&mut self, frame: Frame) {
        // Both halves of an exchange in its input: it reads a recording.
        if (frame.bytes()).is_some_and(|line| self.requests.takes_reply(line)) {
            return self.dismiss();
        }
        self.state = StreamState::Unproven;
        self.unanswered.push(frame);
        let bytes: usize = self.unanswered.iter().map(Frame::len).sum();
        if self.unanswered.len() > MAX_UNANSWERED_FRAMES || bytes > MAX_FRAME_BYTES {
            self.dismiss();
        }
    }

    async fn accept_as_server(&mut self) {
        self.state = StreamState::Server;
        self.driver.list();
        self.from_server.framer.expect(Expect::MessageOrSecondLine);
        let _ = self.reports.send(Report::Recognised {
            session: self.session,
        });
        for frame in std::mem::take(&mut self.unanswered) {
            self.observe(Side::Client, frame).await;
        }
    }

    fn dismiss(&mut self) {
        self.state = StreamState::Dismissed;
        self.unanswered = Vec::new();
        (self.from_client.framer, self.from_server.framer) = Default::default();
        let _ = self.reports.send(Report::NotMcp {
            session: self.session,
        });
    }

    async fn observe(&mut self, from: Side, frame: Frame) {
        if let Some(bytes) = frame.bytes() {
            log::trace!(target: "tap", "{from:?} frame: {} bytes, CRC-32 {}", bytes.len(), crc32fast::hash(bytes));
        }
        let inspection = Inspection::of_message(frame);
        let outcome = self.driver.judge(from, inspection, &mut || ()).await;
        self.driver.run_deferred();
        if let Err(error) = outcome {
            log::error!(
                "no longer observing process {}: {error}",
                self.driver.info.process.pid
            );
            self.dismiss();
        }
    }
}
