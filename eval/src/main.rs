//! `cargo xtask eval`: measures the engine on attacks and on honest traffic.

mod agentdojo;
mod compression;
mod folders;
mod generated;
mod message;
mod player;
mod policies;
mod public;
mod report;
mod stats;
mod tau2;
mod train;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand, ValueEnum};

use policies::Policies;
use report::{Measure, Report};

/// Measures what the detectors stop and what they let through. Exits 1 if a target is missed.
#[derive(Parser)]
#[command(bin_name = "cargo xtask eval", args_conflicts_with_subcommands = true)]
struct Options {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
    /// Add the public sets in DIR, and the real files
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The folder to read in each public set that is split
    #[arg(long, value_name = "NAME", default_value = "dev")]
    split: String,
    /// Sample real files from these folders [default: cargo's registry and target/fixtures]
    #[arg(long, value_name = "DIR", num_args = 1..)]
    files: Vec<PathBuf>,
    /// Run only these sets
    #[arg(long, value_name = "SET", value_delimiter = ',')]
    only: Vec<Set>,
    /// Leave these keys out of the policies, to see what each contributes
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    without: Vec<String>,
    /// Run a quarter of the generated cases
    #[arg(long)]
    quick: bool,
    /// Seeds the generator and the sample of files
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// List every miss and false alarm
    #[arg(long)]
    misses: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Replay AgentDojo's published runs under provenance rules
    Agentdojo(agentdojo::Options),
    /// Replay tau2's retail runs under Cedar rules
    Tau2(tau2::Options),
    /// Count the tokens of the reference servers' lists at each level of compression
    Compression(compression::Options),
    /// Fit the weights of the scorer for poisoned tools
    Train(train::Options),
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Set {
    /// Generated attacks
    Attacks,
    /// Generated legitimate traffic
    Honest,
    /// MCP-Guard's attacks and bursts
    McpGuard,
    /// MCP-Guard's legitimate requests
    Legitimate,
    /// Presidio's synthetic texts
    Pii,
    /// MCPTox, mcpproxy and IntentProbe
    Poisoned,
    /// Real tool definitions and the reference servers' lists
    Tools,
    /// Both of those, by scorers that were trained without the row's server or source
    CrossValidation,
    /// Real files, read and written
    Files,
    /// Recorded runs of real agents
    Traffic,
    /// JSONTestSuite's valid and invalid JSON
    Json,
}

impl Options {
    fn sets(&self) -> Vec<Set> {
        if !self.only.is_empty() {
            return self.only.clone();
        }
        let wanted = |set: &Set| match set {
            Set::Attacks | Set::Honest => true,
            Set::Files => self.data.is_some() || !self.files.is_empty(),
            _ => self.data.is_some(),
        };
        Set::value_variants()
            .iter()
            .copied()
            .filter(wanted)
            .collect()
    }

    fn measure(&self, set: Set) -> Result<Vec<Measure>> {
        let policies = Policies::without(&self.without);
        let data = || self.data.as_deref().context("this set needs --data DIR");
        let sample = generated::Sample {
            seed: self.seed,
            quick: self.quick,
        };
        match set {
            Set::Attacks => generated::attacks(&policies.compile(generated::policy())?, sample),
            Set::Honest => generated::honest(&policies.compile(generated::policy())?, sample),
            Set::McpGuard => public::mcp_guard::attacks(data()?, &policies),
            Set::Legitimate => public::mcp_guard::legitimate(data()?, &policies),
            Set::Pii => public::pii_texts::measure(data()?, &self.split, &policies),
            Set::Poisoned => public::tools::poisoned(data()?, &self.split),
            Set::Tools => public::tools::real(data()?, &self.split),
            Set::CrossValidation => train::cross_validate(data()?),
            Set::Files => public::files::measure(&self.files, self.seed),
            Set::Traffic => public::traffic::measure(data()?, &self.split),
            Set::Json => public::json_parsing::measure(data()?),
        }
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = match &options.benchmark {
        Some(Benchmark::Agentdojo(options)) => agentdojo::run(options),
        Some(Benchmark::Tau2(options)) => tau2::run(options),
        Some(Benchmark::Compression(options)) => compression::run(options),
        Some(Benchmark::Train(options)) => train::run(options),
        None => return detectors(&options),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

fn detectors(options: &Options) -> ExitCode {
    let mut report = Report::default();
    for set in options.sets() {
        let name = set.to_possible_value();
        let name = name.as_ref().map_or("", |name| name.get_name());
        report.add(name, options.measure(set));
    }
    let printed = report.print(options.json, options.misses);
    printed.unwrap_or(ExitCode::from(2))
}
