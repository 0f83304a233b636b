//! Measures what guard-agent costs. `cargo xtask bench` builds and starts it.

mod agent;
mod bystander;
mod cedar;
mod cgroup;
mod client;
mod corpus;
mod detectors;
mod exchange;
mod https;
mod latency;
mod memory;
mod peers;
mod receipts;
mod remote;
mod report;
mod soak;
mod start;
mod throughput;
mod worst;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser, ValueEnum};

#[derive(Parser)]
enum Command {
    /// Print each measure beside its target
    Measure {
        /// [default: all]
        measures: Vec<Measure>,
        #[command(flatten)]
        bench: Bench,
    },
    /// Run under churn, reloads, kills and oversize frames, and fail on any loss or growth
    Soak {
        #[arg(long, default_value_t = 20)]
        minutes: u64,
        #[command(flatten)]
        bench: Bench,
    },
    #[command(flatten)]
    Peer(peers::Peer),
}

#[derive(Args)]
pub struct Bench {
    /// The guard-agent binary
    #[arg(long)]
    pub agent: PathBuf,
    /// The compiler to time
    #[arg(long)]
    pub rustc: PathBuf,
    /// A folder whose .rs and .md files are the source code and the prose
    #[arg(long, required = true)]
    pub corpus: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Measure {
    Latency,
    Detectors,
    Worst,
    Cedar,
    Start,
    Bystander,
    Memory,
    Throughput,
    Neighbour,
    Receipts,
    Remote,
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Measure { measures, bench } => {
            let chosen = if measures.is_empty() {
                Measure::value_variants()
            } else {
                &measures
            };
            chosen.iter().try_for_each(|measure| measure.take(&bench))
        }
        Command::Soak { minutes, bench } => soak::run(&bench, minutes),
        Command::Peer(peer) => peer.run(),
    }
}

impl Measure {
    fn take(self, bench: &Bench) -> Result<()> {
        match self {
            Self::Latency => latency::round_trips(bench),
            Self::Detectors => detectors::on_real_text(bench),
            Self::Worst => detectors::on_worst_input(),
            Self::Cedar => cedar::decision(),
            Self::Start => start::added(bench),
            Self::Bystander => bystander::cost(bench),
            Self::Memory => memory::idle(bench),
            Self::Throughput => throughput::busy_sessions(bench),
            Self::Neighbour => latency::beside_huge_frames(bench),
            Self::Remote => remote::added(bench),
            Self::Receipts => receipts::sign_and_verify(bench),
        }
    }
}
