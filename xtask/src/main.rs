//! Development tasks, run as `cargo xtask <task>`.

mod arch;
mod bench;
mod bpf_linker;
mod btf_order;
mod dist;
mod eval;
mod fixtures;
mod fuzz;
mod layers;
mod lint;
mod privilege;
mod probes;
mod reproducible;
mod run;
mod shell;
mod standard_library;
mod test;
mod vm;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Build, test and demo tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Guard a demo client and server, or pass ARGS to `guard-agent run`
    Run {
        #[arg(last = true)]
        args: Vec<OsString>,
    },
    /// Install what the tests need and run them, all or by area
    Test(test::Options),
    /// Install Claude Code, Gemini CLI and Codex, and test against them
    TestClients,
    /// Run the kernel tests and `--host` in QEMU, on Debian's 6.1 and 6.12 kernels
    TestVm(vm::Options),
    /// Install, upgrade and remove the packages under systemd in QEMU, with live sessions
    TestPackage,
    /// Run the image under Docker and the DaemonSet under Kubernetes, in QEMU
    TestCluster(vm::cluster::Options),
    /// Build the last release from git history, and upgrade it to this build under live sessions
    TestUpgrade,
    /// Build the .deb and the tarball, with checksums, into target/dist
    Dist(dist::Binary),
    /// Build the container image
    Image(dist::ImageOptions),
    /// Measure what the detectors stop and what they let through; see `eval --help`
    #[command(disable_help_flag = true)]
    Eval {
        #[arg(allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Fit the weights of the scorer for poisoned tools; see `train --help`
    #[command(disable_help_flag = true)]
    Train {
        #[arg(allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Measure what the agent costs, with the `dist` build; see `bench --help`
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Run the `dist` build under churn, reloads, kills and oversize frames; see `soak --help`
    #[command(disable_help_flag = true)]
    Soak {
        #[arg(allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Fuzz the parsers, and install cargo-fuzz for that if need be
    Fuzz(fuzz::Options),
    /// Check formatting and lints, in Rust and in scripts
    Lint,
    /// Lint the agent as it is built for another CPU
    LintFor { arch: arch::Arch },
    /// Build the probes into guard-supervisor/probes.*.bpf.o
    BuildEbpf {
        /// Write nothing, and fail unless the committed objects equal the source
        #[arg(long)]
        check: bool,
    },
    /// Start one test binary on cargo's behalf
    #[command(hide = true)]
    TestRunner {
        binary: PathBuf,
        #[arg(allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    match perform() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn perform() -> Result<()> {
    if reproducible::invoked_as_wrapper() {
        return reproducible::exec_rustc();
    }
    match Task::parse() {
        Task::Run { args } if args.is_empty() => run::demo(),
        Task::Run { args } => run::agent(&args),
        Task::Test(options) => test::run(&options),
        Task::TestRunner { binary, args } => test::start_binary(&binary, &args),
        Task::TestClients => test::clients(),
        Task::TestVm(options) => vm::test(options),
        Task::TestPackage => vm::package::test(),
        Task::TestCluster(options) => vm::cluster::test(options),
        Task::TestUpgrade => test::upgrade::run(),
        Task::Dist(binary) => dist::packages(binary),
        Task::Image(options) => dist::image(options),
        Task::Eval { args } => eval::run(&args),
        Task::Train { args } => eval::run(&[vec!["train".into()], args].concat()),
        Task::Bench { args } => bench::run("measure", &args),
        Task::Soak { args } => bench::run("soak", &args),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Lint => lint::all(),
        Task::LintFor { arch } => lint::cross(arch),
        Task::BuildEbpf { check: false } => probes::update_objects(),
        Task::BuildEbpf { check: true } => probes::check_objects(),
    }
}
