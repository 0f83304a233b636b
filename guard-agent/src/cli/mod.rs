//! The command line, as typed.

mod approve;
mod doctor;
mod gateway;
mod init;
mod manual;
mod record;
mod run;
mod trust;
mod validate;

use std::{
    ffi::OsString,
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
};

pub use approve::Approve;
use clap::{ArgGroup, Args, Parser, Subcommand};
pub use doctor::Doctor;
pub use gateway::Gateway;
pub use init::Init;
pub use manual::Manual;
pub use record::{Audit, Explain, Filters, Learn};
pub use run::Run;
pub use trust::{Trust, TrustAction};
pub use validate::Validate;

/// Guards every MCP server on a Linux host, with no change to any client's configuration.
#[derive(Parser)]
#[command(name = "guard-agent", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

/// A subcommand. Those that are hidden are the agent's own child processes.
#[derive(Subcommand)]
pub enum Command {
    /// Find and guard the MCP servers in a scope (needs root)
    #[command(override_usage = "guard-agent run [OPTIONS] <--host|--cgroup <PATH>|-- <CMD>...>")]
    Run(Run),
    /// Guard one server, with no root and no eBPF
    Wrap(Wrap),
    /// Serve several servers, guarded, behind one endpoint
    Gateway(Gateway),
    /// Decide on recorded traffic, starting nothing
    Replay(Replay),
    /// Check a policy
    Validate(Validate),
    /// Write a starter policy for the servers in your clients' configurations
    Init(Init),
    /// Try what the agent needs of this host, and say how to fix what fails
    Doctor(Doctor),
    /// List the live sessions and how well each is guarded
    Status(Status),
    /// Decide on held messages, and on tools whose pinned definition has changed
    Approve(Approve),
    /// Check receipts offline
    Verify(Verify),
    /// Search or summarise the receipts
    Audit(Audit),
    /// Say why a rule acted, and give the narrowest exception
    Explain(Explain),
    /// Print a least-privilege policy, learnt from the receipts and their evidence
    Learn(Learn),
    /// Make, list or remove the roots that let the agent decrypt named remote servers
    Trust(Trust),
    /// Replace the key that signs receipts
    RotateKey(RotateKey),
    /// Bundle a policy with its files and sign it, for hosts to extend
    SignPolicy(SignPolicy),
    /// Print the reference of every command, in Markdown
    Manual(Manual),
    #[command(name = "__compile", hide = true)]
    Compile,
    #[command(name = "__fetch", hide = true)]
    Fetch,
    #[command(name = "__send", hide = true)]
    Send,
    #[command(name = "__user-policy", hide = true)]
    UserPolicy,
    #[command(name = "__worker", hide = true)]
    Worker,
    #[command(name = "__sentinel", hide = true)]
    Sentinel,
    #[command(name = "__lookup", hide = true)]
    Lookup,
    #[command(name = "__receipts", hide = true)]
    Receipts,
    #[command(name = "__client-configs", hide = true)]
    ClientConfigs,
    #[command(name = "__remote-hosts", hide = true)]
    RemoteHosts,
    #[command(name = "__stand-in", hide = true)]
    StandIn,
}

/// `--policy`, for the commands that share it.
#[derive(Args)]
pub struct PolicyFlag {
    /// The policy [default: /etc/guard-agent/policy.yaml, else the built-in one]
    #[arg(long = "policy", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

/// `--state-dir`, for the commands that share it.
#[derive(Args)]
pub struct StateFlag {
    /// Where state is kept [default: /var/lib/guard-agent, or a user's ~/.local/state/guard-agent]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

/// `--metrics`, for the commands that share it.
#[derive(Args)]
pub struct MetricsFlag {
    /// Where to serve /metrics, /healthz and /readyz [default: nowhere]
    #[arg(long = "metrics", value_name = "ADDR", value_parser = address)]
    pub address: Option<SocketAddr>,
}

/// The options of `wrap`.
#[derive(Args)]
pub struct Wrap {
    /// The server's name in the policy and the metrics
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub server: String,
    /// The server's command
    #[arg(last = true, required = true, value_name = "CMD")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub policy: PolicyFlag,
    #[command(flatten)]
    pub state: StateFlag,
    #[command(flatten)]
    pub metrics: MetricsFlag,
}

/// The options of `replay`.
#[derive(Args)]
pub struct Replay {
    /// The recording, one JSON object a line [default: standard input]
    pub file: Option<PathBuf>,
    /// Print one JSON object for each line
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub policy: PolicyFlag,
    /// Write receipts and pins here [default: nothing is kept]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

/// The options of `status`.
#[derive(Args)]
pub struct Status {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub state: StateFlag,
}

/// The options of `verify`.
#[derive(Args)]
pub struct Verify {
    /// A public key in hex, such as signing.pub. Give it again for each key that was in use
    #[arg(long = "key", value_name = "KEYFILE", required = true)]
    pub keys: Vec<PathBuf>,
    /// A head that the chain must hold: COUNT:sha256:HASH, or a file with a copy of one receipt
    #[arg(long = "checkpoint", value_name = "HEAD")]
    pub checkpoints: Vec<String>,
    /// The files of one chain, plain or gzip
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

/// The options of `rotate-key`.
#[derive(Args)]
pub struct RotateKey {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub state: StateFlag,
}

/// The options of `sign-policy`.
#[derive(Args)]
#[command(group(ArgGroup::new("pin").required(true).args(["key", "unsigned"])))]
pub struct SignPolicy {
    /// The policy. The files that it extends and names go with it
    pub file: PathBuf,
    /// Where to write the bundle
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    /// The private key
    #[arg(long, value_name = "KEYFILE")]
    pub key: Option<PathBuf>,
    /// Make KEYFILE first. It must not exist
    #[arg(long, conflicts_with = "unsigned")]
    pub new_key: bool,
    /// Only bundle it, for hosts that pin its SHA-256
    #[arg(long)]
    pub unsigned: bool,
    /// Hosts refuse a serial that is not above their last [default: Unix time in milliseconds]
    #[arg(long, value_name = "N")]
    pub serial: Option<u64>,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let first = text
        .to_socket_addrs()
        .ok()
        .and_then(|mut addresses| addresses.next());
    first.ok_or_else(|| "expected HOST:PORT, such as 127.0.0.1:9747".into())
}
