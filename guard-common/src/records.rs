//! Map values and ring-buffer records.

use bytemuck::{Pod, Zeroable};

use crate::Syscall;

/// A `u32` with named values: unlike an enum, it is valid whatever bytes the other side wrote.
macro_rules! codes {
    ($(#[$doc:meta])* $name:ident { $($(#[$value_doc:meta])* $value:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(pub u32);

        impl $name {
            $($(#[$value_doc])* pub const $value: Self = Self($code);)*
        }
    };
}
pub(crate) use codes;

codes! {
    /// What the probes do when a process reads or writes.
    State {
        /// Nothing: its standard streams are not pipes, or do not carry MCP.
        IGNORED = 0,
        /// Look for a first frame in what it reads.
        WATCHED = 1,
        /// Nothing: it has been stopped and the supervisor owns the next step.
        HELD = 2,
        /// Copy its traffic to the tap ring.
        TAPPED = 3,
        /// Nothing: its streams lead to the relay.
        RELAYED = 4,
    }
}

codes! {
    /// Why the probes reported a process.
    Moment {
        /// It read what is, or may become, an MCP request from its standard input.
        FIRST_FRAME = 0,
        /// Its command line holds a [`Needle`], or it may be a server that no stop could catch.
        EXEC = 1,
        /// The same, and it has bound a TCP socket.
        BIND = 2,
    }
}

codes! {
    /// Whether a reported process was stopped and, if not, why.
    Restraint {
        STOPPED = 0,
        /// The policy's mode is observe.
        OBSERVING = 1,
        /// A debugger holds it, so it could not be seized.
        TRACED = 2,
        /// Its parent is a shell that would take the stop for a suspended job.
        JOB_CONTROL = 3,
        /// The kernel refused the signal.
        UNSIGNALLED = 4,
        /// Its input comes from a shell's pipeline, and nothing suggests that it is a server.
        PIPELINE = 5,
    }
}

codes! {
    /// What kind of program a process runs, going by the name of its executable file.
    Role {
        /// Not looked up yet.
        UNKNOWN = 0,
        OTHER = 1,
        /// An interpreter, or a program that has answered as a server before.
        RUNTIME = 2,
        /// A standard tool for text or files, which is no server whatever it reads.
        FILTER = 3,
        /// A filter that passes its input on unchanged, such as `tee`.
        COPIER = 4,
        /// One executable for many tools, each known by the name that it was called by.
        MULTI_CALL = 5,
        /// A shell that sees a child stop only if that is a job with a process group of its own.
        SHELL = 6,
        /// A shell that sees any child stop if it is interactive, and continues it if a subshell.
        ZSH = 7,
        /// A shell that sees any child stop.
        FISH = 8,
        /// It stops itself when its child stops, as `su` does.
        SUSPENDS_WITH_CHILD = 9,
    }
}

impl Role {
    pub const fn is_shell(self) -> bool {
        matches!(self, Self::SHELL | Self::ZSH | Self::FISH)
    }
}

pub const PROGRAM_NAME_BYTES: usize = 16;

/// The start of an executable's name, padded with zeros, as a key of a longest-prefix map.
pub type ProgramName = [u8; PROGRAM_NAME_BYTES];

codes! {
    /// Where a process's standard input comes from.
    Source {
        /// Not worked out yet.
        UNKNOWN = 0,
        /// A shell has set it up.
        PIPELINE = 1,
        /// An ancestor that is no shell has set it up.
        CLIENT = 2,
        /// A [`Role::COPIER`] passes on what a client sends.
        COPIED = 3,
    }
}

codes! {
    /// Which processes a [`Needle`] stops at exec.
    ExecStop {
        NEVER = 0,
        /// Those whose standard input and output are pipes or sockets.
        IF_PIPED = 1,
        ALWAYS = 2,
    }
}

codes! {
    /// Indexes of the per-CPU counters.
    Counter {
        /// Tapped bytes that did not reach the ring.
        LOST_BYTES = 0,
        /// Processes that could not be reported or tracked because a map was full.
        MISSED_EVENTS = 1,
        /// Connections and programs of servers that could not be reported.
        LOST_EGRESS_EVENTS = 2,
        /// Starts that went unreported, of programs that had just been reported for that server.
        REPEATED_PROGRAMS = 3,
    }
}

codes! {
    /// Why the probes call for the supervisor's upkeep.
    UpkeepReason {
        /// An egress group or a followed process may have lost its last process.
        EXIT = 0,
        /// An egress group has been reported for port 53, so its name servers may have changed.
        NAME_SERVERS = 1,
    }
}

codes! {
    /// What was full, so that the probes had to pass over a process.
    Shortage {
        CONTROL_RING = 0,
        PROCESS_TABLE = 1,
    }
}

/// What the policy means for the probes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// Non-zero when processes may be stopped.
    pub enforcing: u32,
    /// The widest hold of any needle, which spares most execs the search.
    pub widest_exec_stop: ExecStop,
    /// The monotonic time in nanoseconds after which nothing is stopped any more.
    pub stops_until: u64,
}

/// Goes up whenever [`Event`] or [`Process`] changes, since a restart hands both to a successor.
pub const RECORDS_VERSION: u32 = 2;

/// How many processes in scope the probes can track at once.
pub const MAX_PROCESSES: usize = 32_768;
/// How many of those may be of one user other than root.
pub const MAX_PROCESSES_EACH: u64 = 8_192;

/// A process in scope, keyed by its pid in the agent's pid namespace.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Process {
    /// Inode numbers, because runtimes move their standard streams to other descriptors.
    pub stdin: u64,
    pub stdout: u64,
    /// Names the session in tap records.
    pub stream: u64,
    /// Bytes seen by the tap, indexed by [`crate::Flow`].
    pub offsets: [u64; 2],
    pub state: State,
    /// The process whose `offsets` count this stream: an ancestor, if the streams were inherited.
    pub owner: u32,
    /// Reads left before a stream with no first frame is given up on.
    pub reads_left: u32,
    /// Non-zero if the last read ended inside a line.
    pub mid_line: u32,
    /// Non-zero if traffic may have passed before the probes looked.
    pub joined_late: u32,
    /// Stops after which the stream turned out not to be MCP.
    pub false_alarms: u32,
    pub role: Role,
    /// Only ever [`Source::PIPELINE`], for a shell that has redirected its own input and run this
    /// program, or [`Source::CLIENT`], for what the supervisor knows to be a server.
    pub source: Source,
    /// Non-zero if it was last reported for what seems to be a client's MCP request.
    pub has_request: u32,
    pub padding: u32,
}

impl Process {
    /// Enough to pass some noise ahead of the first frame.
    const FRESH_READS: u32 = 64;
    /// Enough to reach the end of a 64 MiB frame that was already under way.
    const LATE_READS: u32 = 16_384;

    /// A process to be searched for a first frame, or ignored if either inode is 0.
    pub const fn watched(pid: u32, stdin: u64, stdout: u64, joined_late: bool) -> Self {
        Self {
            stdin,
            stdout,
            stream: 0,
            offsets: [0; 2],
            state: if stdin == 0 || stdout == 0 {
                State::IGNORED
            } else {
                State::WATCHED
            },
            owner: pid,
            reads_left: if joined_late {
                Self::LATE_READS
            } else {
                Self::FRESH_READS
            },
            mid_line: 0,
            joined_late: joined_late as u32,
            false_alarms: 0,
            role: Role::UNKNOWN,
            source: Source::UNKNOWN,
            has_request: 0,
            padding: 0,
        }
    }
}

/// A session id that the probes and the supervisor can each make without asking the other.
pub const fn stream_id(monotonic_ns: u64, pid: u32) -> u64 {
    // Pids have 22 bits.
    monotonic_ns << 22 | pid as u64
}

/// A record of the control ring.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Event {
    pub moment: Moment,
    pub restraint: Restraint,
    pub pid: u32,
    pub tid: u32,
    pub source: Source,
    /// Non-zero if the read held one of MCP's own words.
    pub has_mcp_word: u16,
    /// Non-zero if its parent was stopped already, and so not because of this stop.
    pub parent_was_stopped: u16,
    /// With `name`, all that is known of a process that has exited before anyone could look.
    pub uid: u64,
    pub name: [u8; 16],
    pub process: Process,
    /// The read that held the first frame, or the bind. Zero at exec.
    pub syscall: Syscall,
}

/// The start of a record of the tap ring. At least `len` bytes follow.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TapHeader {
    pub stream: u64,
    /// Where these bytes sit in the stream. A jump marks a gap.
    pub offset: u64,
    pub len: u32,
    pub flow: crate::Flow,
}

pub const NEEDLE_BYTES: usize = 32;

/// Text to look for in command lines at exec, as a key of a longest-prefix map.
pub type Needle = [u8; NEEDLE_BYTES];
