//! Reassembles the frames of one tapped session and judges them, changing nothing.

use guard_common::Flow;
use guard_engine::{Frame, MAX_FRAME_BYTES, RequestIds, Side};
use guard_host::messages::{Presumption, Report, Tapping};
use tokio::{sync::mpsc::UnboundedSender, task::JoinHandle};

use crate::{
    quota::{Draw, Pool},
    session::{Expect, Inspection, Judge, Piece, Sieve},
};

/// Requests that a process may read without answering before it is taken for a filter.
const MAX_UNANSWERED_FRAMES: usize = 256;

/// What a stream may hold whatever its user's other streams do.
const OWN_BYTES: usize = 32 * 1024;

struct Direction {
    sieve: Sieve,
    next_offset: u64,
}

#[derive(PartialEq)]
enum Standing {
    /// No MCP request has been read yet.
    Unknown,
    /// It reads requests, but so does `grep`. They are kept until it answers one.
    Unproven,
    Server,
    Dismissed,
}

pub struct Stream {
    session: u64,
    judge: Judge,
    from_client: Direction,
    from_server: Direction,
    standing: Standing,
    presumed: bool,
    needs_reply: bool,
    unanswered: Vec<Frame>,
    requests: RequestIds,
    memory: Draw,
    exit_watch: JoinHandle<()>,
    reports: UnboundedSender<Report>,
}

impl Stream {
    pub async fn open(
        session: u64,
        mut judge: Judge,
        tapping: Tapping,
        exit_watch: JoinHandle<()>,
        reports: UnboundedSender<Report>,
    ) -> Self {
        judge.set_observing(true);
        if tapping.presumption > Presumption::None {
            judge.list();
        }
        let direction = |expect| Direction {
            sieve: Sieve::expecting(expect),
            next_offset: 0,
        };
        let mut stream = Self {
            session,
            memory: judge.user.draw(Pool::Tap),
            judge,
            from_client: direction(Expect::first_request(tapping.presumption)),
            from_server: direction(Expect::Message),
            standing: Standing::Unknown,
            presumed: tapping.presumption == Presumption::Known,
            needs_reply: tapping.needs_reply,
            unanswered: Vec::new(),
            requests: RequestIds::default(),
            exit_watch,
            reports,
        };
        stream.from_client.sieve.push(&tapping.from_client);
        stream.sift(Side::Client).await;
        stream
    }

    pub async fn feed(&mut self, flow: Flow, offset: u64, bytes: &[u8]) {
        if self.standing == Standing::Dismissed {
            return;
        }
        let from = if flow == Flow::READ {
            Side::Client
        } else {
            Side::Server
        };
        let unknown = from == Side::Client && self.standing == Standing::Unknown;
        let direction = self.direction(from);
        let lost = offset.saturating_sub(direction.next_offset);
        if offset != direction.next_offset {
            // The gap may end inside a frame or just before one.
            let expect = if unknown {
                Expect::OwnRequest
            } else {
                Expect::MessageOrSecondLine
            };
            direction.sieve = Sieve::expecting(expect);
        }
        direction.next_offset = offset + bytes.len() as u64;
        direction.sieve.push(bytes);
        self.judge.entry.lost_bytes.update(|total| total + lost);
        if lost > 0 && self.standing == Standing::Server {
            self.judge.note_gap(&format!("the tap lost {lost} bytes"));
        }
        self.sift(from).await;
        self.keep_within_share(from);
    }

    fn held_bytes(&self) -> usize {
        let unanswered: usize = self.unanswered.iter().map(Frame::len).sum();
        unanswered + self.from_client.sieve.unjudged() + self.from_server.sieve.unjudged()
    }

    /// Nothing can be made to wait here, so the line that does not fit is lost.
    fn keep_within_share(&mut self, from: Side) {
        if self
            .memory
            .resize(self.held_bytes().saturating_sub(OWN_BYTES))
        {
            return;
        }
        if self.standing == Standing::Server {
            let fresh = Sieve::expecting(Expect::MessageOrSecondLine);
            let lost = std::mem::replace(&mut self.direction(from).sieve, fresh).unjudged();
            (self.judge.entry.lost_bytes).update(|total| total + lost as u64);
            let words = format!("the tap dropped {lost} bytes, beyond its user's share");
            self.judge.note_gap(&words);
        } else {
            let words =
                "a process is no longer observed: its first lines were beyond its user's share";
            self.judge.note_gap(words);
            self.dismiss();
        }
        self.memory
            .force(self.held_bytes().saturating_sub(OWN_BYTES));
    }

    pub async fn finish(mut self) {
        self.exit_watch.abort();
        for from in [Side::Client, Side::Server] {
            self.direction(from).sieve.end();
            self.sift(from).await;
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

    async fn sift(&mut self, from: Side) {
        while let Some(piece) = self.direction(from).sieve.next_piece() {
            if let Piece::Frame { frame, .. } = piece {
                self.take(from, frame).await;
            }
        }
        if self.standing == Standing::Unknown
            && !self.presumed
            && self.from_client.sieve.is_hopeless()
        {
            self.dismiss();
        }
    }

    async fn take(&mut self, from: Side, frame: Frame) {
        match (&self.standing, from) {
            (Standing::Unknown, Side::Client) if !self.needs_reply => self.accept_as_server().await,
            (Standing::Unknown | Standing::Unproven, Side::Client) => return self.keep(frame),
            (Standing::Unknown, Side::Server) if self.presumed => {}
            (Standing::Unproven, Side::Server)
                if self
                    .unanswered
                    .iter()
                    .any(|kept| kept.bytes() == frame.bytes()) =>
            {
                return self.dismiss();
            }
            (Standing::Unproven, Side::Server)
                if (frame.bytes()).is_some_and(|line| self.requests.is_answered_by(line)) =>
            {
                let session = self.session;
                let _ = self.reports.send(Report::Answered { session });
                self.accept_as_server().await;
            }
            (Standing::Server, _) => {}
            _ => return,
        }
        self.observe(from, frame).await;
    }

    fn keep(&mut self, frame: Frame) {
        // Both halves of an exchange in its input: it reads a recording.
        if (frame.bytes()).is_some_and(|line| self.requests.takes_reply(line)) {
            return self.dismiss();
        }
        self.standing = Standing::Unproven;
        self.unanswered.push(frame);
        let bytes: usize = self.unanswered.iter().map(Frame::len).sum();
        if self.unanswered.len() > MAX_UNANSWERED_FRAMES || bytes > MAX_FRAME_BYTES {
            self.dismiss();
        }
    }

    async fn accept_as_server(&mut self) {
        self.standing = Standing::Server;
        self.judge.list();
        self.from_server.sieve.expect(Expect::MessageOrSecondLine);
        let _ = self.reports.send(Report::Recognised {
            session: self.session,
        });
        for frame in std::mem::take(&mut self.unanswered) {
            self.observe(Side::Client, frame).await;
        }
    }

    fn dismiss(&mut self) {
        self.standing = Standing::Dismissed;
        self.unanswered = Vec::new();
        (self.from_client.sieve, self.from_server.sieve) = Default::default();
        let _ = self.reports.send(Report::NotMcp {
            session: self.session,
        });
    }

    async fn observe(&mut self, from: Side, frame: Frame) {
        if let Some(bytes) = frame.bytes() {
            log::trace!(target: "tap", "{from:?} frame: {} bytes, CRC-32 {}", bytes.len(), crc32fast::hash(bytes));
        }
        let inspection = Inspection::of_message(frame);
        if let Err(error) = self.judge.judge(from, inspection, &mut || ()).await {
            log::error!(
                "no longer observing process {}: {error}",
                self.judge.entry.process.pid
            );
            self.dismiss();
        }
    }
}
