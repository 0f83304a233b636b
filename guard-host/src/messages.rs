//! What the supervisor and the worker say to each other. Sessions go by their stream id.

use std::net::SocketAddr;

use guard_engine::{Answer, Question, Refusal, StartAnswers};
use serde::{Deserialize, Serialize};

use crate::{
    identity::Identity,
    ipc::Message,
    policy_file::{FetchFailure, PolicySource, UserPolicy},
    trust::HostCertificate,
};

/// From the supervisor to the worker.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The first order. With it come the metrics and control listeners, the probes' counters and
    /// their ring, the syscall probe, the pins, the signer's socket, the egress events' ring and the worker's snapshot.
    Start {
        policy: PolicySource,
        last_load_failed: bool,
        restarts: u64,
        supervisor_restarts: u64,
        digest_key: [u8; 32],
        tag_key: [u8; 16],
    },
    /// Who else holds the sessions' descriptors. With [`FdHolderKind::Sentinel`] comes its pidfd.
    FdHolder(FdHolderKind),
    /// With it come both ends of the pipe through which answers are written, and the log of rate
    /// counts, before any session.
    StagingPipe {
        /// The last workers that died with nothing in theirs.
        emptied_by: Vec<u32>,
    },
    /// The scope is guarded.
    Ready,
    Policy(PolicySource),
    PolicyRejected,
    BasePolled(Result<(), FetchFailure>),
    /// For the metrics.
    Delivery(crate::delivery::DeliveryStatus),
    /// It comes before the first session of the user with this id.
    UserPolicy(u32, UserPolicy),
    /// With it comes a ring that is about to replace the last one.
    TapRing,
    /// The probes have stopped writing to any ring but the newest.
    RetireTapRing,
    /// With it come the journal, then the source and sink of each open direction.
    Relay {
        session: u64,
        identity: Box<Identity>,
        handover: Handover,
    },
    /// With it comes the server's pidfd.
    Tap {
        session: u64,
        identity: Box<Identity>,
        tapping: Tapping,
    },
    /// With it comes the listener to which a server's connections are steered.
    Steer {
        server: u64,
    },
    /// With it comes the server's end of a connection, which the relay is to carry from now on.
    Divert {
        server: u64,
    },
    /// The server's port is no longer steered.
    Retire {
        server: u64,
    },
    ServerGone {
        server: u64,
    },
    /// An [`Order::Watch`] or an [`Order::Forget`] will follow for this stream.
    ExpectWatch {
        stream: u64,
    },
    /// The tap copies a connection. The identity has its caller's user and client.
    Watch {
        stream: u64,
        server: u64,
        identity: Box<Identity>,
        reason: String,
    },
    /// With it comes the relay's end of a client's connection to a remote server.
    Inspect(Inspection),
    /// With it comes the client's pidfd, unless that has exited. It replaces any with the same id.
    MissedRemote {
        usage: u64,
        missed: MissedRemote,
    },
    RemoteRefused {
        identity: Box<Identity>,
        refusal: RemoteRefusal,
    },
    /// The answer to a [`Report::Query`].
    Finding {
        ticket: u64,
        finding: Finding,
    },
    /// The session is over, or goes on under another id.
    Forget {
        session: u64,
    },
    LaunchDenied {
        identity: Box<Identity>,
        killed: bool,
    },
    SpliceFailed {
        identity: Box<Identity>,
        cause: String,
    },
    /// The servers, outermost first, whose rules bind an egress group. None if it has ended.
    EgressGroup {
        group: u32,
        servers: Vec<Identity>,
    },
    /// Its files or its connections, as the words of `cause` say.
    Unconfined {
        identity: Box<Identity>,
        cause: String,
    },
    Answer {
        session: u64,
        answer: Answer,
    },
    /// The worker sends a [`Report::Reply`] to each.
    Request {
        session: u64,
        request: Request,
    },
    Limited {
        uid: u32,
        limit: crate::quota::Limit,
    },
}

/// A connection to a remote server that the relay is to decrypt.
#[derive(Serialize, Deserialize)]
pub struct Inspection {
    /// The same for every connection to one host and port.
    pub server: u64,
    /// Names it in [`Query::Origin`] and in reports.
    pub route: u64,
    pub host: String,
    pub identity: Box<Identity>,
    pub certificate: HostCertificate,
    /// It starts with a `CONNECT`, and its address is a proxy's.
    pub is_proxied: bool,
    pub is_enforced: bool,
    /// If the relay cannot decrypt it after all, it passes with a gap.
    pub may_pass_unread: bool,
}

/// A client's use of a remote server, whose traffic is not read.
#[derive(Serialize, Deserialize)]
pub struct MissedRemote {
    pub identity: Box<Identity>,
    pub reason: String,
    /// The administrator has asked for this host to be inspected.
    pub is_gap: bool,
}

/// Why the supervisor has reset a connection to a remote server.
#[derive(Serialize, Deserialize)]
pub enum RemoteRefusal {
    Denied,
    /// It could not be inspected, for this reason.
    Unread(String),
}

/// What the worker does when the link closes depends on who can give its sessions to the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FdHolderKind {
    /// The worker carries its sessions on by itself.
    Nobody,
    /// The worker saves its sessions in a snapshot and exits.
    ServiceManager,
    /// The same, if the sentinel is still alive.
    Sentinel,
}

/// What the supervisor asks the worker about one session, and waits for.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Is the start of this input MCP?
    Classify(Vec<u8>),
    /// Does this ClientHello rule out HTTP/1.1, which is all that the relay speaks?
    ClassifyHello(Vec<u8>),
    /// Answer the requests in the start of an input with this refusal.
    Refusal { input: Vec<u8>, refusal: Refusal },
    /// Stop reading from the client, and pass on what has been read.
    Quiesce,
    /// Pass on all that the server has written.
    Drain,
    /// Take up the relay again after [`Request::Quiesce`].
    Resume,
}

/// The worker's answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Mcp,
    /// It has a request and its reply, as a log of a session does.
    Recording,
    Refusal(StartAnswers),
    NotMcp,
    WithoutHttp1,
    Undecided,
    Done,
    NoSuchSession,
}

/// What only root can find out or do for a listening server.
#[derive(Clone, Serialize, Deserialize)]
pub enum Query {
    Caller {
        from: SocketAddr,
        to: SocketAddr,
    },
    /// A connection to the server that is not steered.
    Connection(SocketAddr),
    Fact(Question),
    /// A connection to where an inspected client had connected.
    Origin {
        route: u64,
    },
}

/// The supervisor's answer to a [`Query`].
#[derive(Serialize, Deserialize)]
pub enum Finding {
    /// The server's identity, with the caller's user and client.
    Caller(Box<Identity>),
    /// With it comes the socket.
    Connection,
    Fact(Answer),
    Nothing,
}

/// Whether a process is an MCP server, before its stream has shown it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Serialize, Deserialize)]
pub enum Presumption {
    #[default]
    None,
    /// Its name suggests so. It is listed, but its output is left alone.
    Likely,
    /// The policy names it, or its earlier traffic showed it.
    Known,
}

/// How a relay starts.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Handover {
    /// Bytes taken from the server's memory: a read that was rewound, and a write that was cut.
    pub from_client: Vec<u8>,
    pub from_server: Vec<u8>,
    pub presumption: Presumption,
    /// Either direction may be in the middle of a frame.
    pub joined_late: bool,
    /// Whether the directions from the client and from the server are still open.
    pub open: [bool; 2],
}

/// How a tap starts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tapping {
    pub coverage: Coverage,
    /// A read that came before the tap's first byte.
    pub from_client: Vec<u8>,
    pub presumption: Presumption,
    /// The process may be a filter in a pipeline, so it counts only once it has answered.
    pub needs_reply: bool,
}

impl Tapping {
    pub fn new(coverage: Coverage, presumption: Presumption) -> Self {
        Self {
            coverage,
            from_client: Vec::new(),
            presumption,
            needs_reply: false,
        }
    }
}

/// How well a session is guarded and, short of enforcement, why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Coverage {
    Enforced,
    Observed(String),
    Missed(String),
}

impl Coverage {
    pub const LABELS: [&str; 3] = ["enforced", "observed", "missed"];

    /// Why a local caller's connection is observed.
    pub const UNSTEERED: &str = "the connection was opened before the port was steered";

    /// Why a process that reads MCP is not spliced before it has answered.
    pub const UNPROVEN: &str = "until it answered, nothing showed it to be a server";

    pub fn unproven() -> Self {
        Self::Observed(Self::UNPROVEN.into())
    }

    pub fn observe_mode() -> Self {
        Self::Observed("the policy's mode is observe".into())
    }

    pub fn label(&self) -> &'static str {
        let [enforced, observed, missed] = Self::LABELS;
        match self {
            Self::Enforced => enforced,
            Self::Observed(_) => observed,
            Self::Missed(_) => missed,
        }
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Enforced => None,
            Self::Observed(reason) | Self::Missed(reason) => Some(reason),
        }
    }
}

/// From the worker to the supervisor, which trusts it only with the sessions that it has given it.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Reply {
        session: u64,
        reply: Reply,
    },
    /// The stream has shown itself to be MCP.
    Recognised {
        session: u64,
    },
    /// The process has answered like a server.
    Answered {
        session: u64,
    },
    /// The stream is something else, and should be let go.
    NotMcp {
        session: u64,
    },
    /// One direction has ended, so the supervisor must close its copies for EOF to get through.
    Closed {
        session: u64,
        from_client: bool,
    },
    Ended {
        session: u64,
    },
    Ask {
        session: u64,
        uid: u32,
        question: Question,
    },
    /// A listening server has shown that it serves MCP.
    ServesMcp {
        server: u64,
    },
    /// A local caller's tapped MCP connection was between two requests, after the server had read
    /// and written this many bytes.
    Boundary {
        stream: u64,
        offsets: [u64; 2],
    },
    Query {
        server: u64,
        ticket: u64,
        query: Query,
    },
    /// A user asks for their own receipts. It comes with their connection to the control socket.
    Receipts(crate::receipts::own::Wanted),
    /// An inspected client has accepted the relay's certificate, or has hung up on it.
    Handshake {
        route: u64,
        is_accepted: bool,
    },
    RouteEnded {
        route: u64,
    },
    /// That of an [`Order::MissedRemote`].
    ClientExited {
        usage: u64,
    },
}

impl Message for Order {
    const MAX_BYTES: usize = 3 * guard_engine::MAX_FRAME_BYTES;
}

impl Message for Report {
    const MAX_BYTES: usize = 64 * 1024;
}
