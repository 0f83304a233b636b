//! The other processes of a benchmark: this same program, under another first argument.

use std::{
    ffi::OsString,
    fs::{self, File},
    hint::black_box,
    io::{self, BufRead, IoSlice, Read, Write},
    os::{
        fd::AsFd,
        unix::{fs::FileTypeExt, process::CommandExt},
    },
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use memchr::memmem;

use crate::client::{Client, DENIED_TOOL, Wire};

const INITIALIZED: &str = r#"{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"files","version":"1.0.0"}}"#;
pub const TOOLS: &str = r#"{"tools":[{"name":"read_text_file","description":"Reads a file as text.","inputSchema":{"type":"object","properties":{"path":{"type":"string"}},"required":["path"]}}]}"#;
const SYSCALLS: u32 = 200_000;

#[derive(Subcommand)]
pub enum Peer {
    /// Answer each call with the next line of a file, and fail on a repeated, reordered or denied one
    #[command(hide = true)]
    Serve { results: PathBuf },
    /// Copy bytes to and from a command
    #[command(hide = true)]
    Copy {
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    #[command(hide = true)]
    Enter {
        cgroup: PathBuf,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Time calls to an HTTPS origin on loopback
    #[command(hide = true)]
    Https { host: String, port: u16 },
    /// For each line of input, do a piece of work and print the nanoseconds that it took
    #[command(hide = true)]
    Time {
        #[arg(last = true)]
        command: Vec<OsString>,
    },
}

pub fn command(peer: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(peer);
    Ok(command)
}

/// `launcher`, with `command` as its own.
pub fn launching(mut launcher: Command, command: &Command) -> Command {
    launcher
        .arg("--")
        .arg(command.get_program())
        .args(command.get_args());
    launcher
}

impl Peer {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Serve { results } => serve(&fs::read(results)?),
            Self::Copy { command } => copy(from_words(&command)?),
            Self::Enter { cgroup, command } => {
                fs::write(cgroup.join("cgroup.procs"), "0")?;
                Err(from_words(&command)?.exec().into())
            }
            Self::Https { host, port } => crate::https::call(&host, port),
            Self::Time { command } => io::stdin()
                .lines()
                .try_for_each(|work| time(&work?, &command)),
        }
    }
}

fn from_words(words: &[OsString]) -> Result<Command> {
    let (program, args) = words.split_first().context("no command was given")?;
    let mut command = Command::new(program);
    command.args(args);
    Ok(command)
}

fn unbuffered(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

fn serve(results: &[u8]) -> Result<()> {
    let results: Vec<_> = results.split(|byte| *byte == b'\n').collect();
    let mut input = io::stdin().lock();
    let mut output = unbuffered(io::stdout())?;
    let mut line = Vec::new();
    let mut last = None;
    while input.read_until(b'\n', &mut line)? > 0 {
        // A line that a crash has cut does not end as an object does.
        if let Some(id) = crate::client::id_of(&line).filter(|_| line.ends_with(b"}}\n")) {
            let has = |word: &str| {
                memmem::find(line.get(..100).unwrap_or(&line), word.as_bytes()).is_some()
            };
            ensure!(
                last.replace(id) < Some(id),
                "request {id} came twice or out of order"
            );
            ensure!(!has(DENIED_TOOL), "request {id} is denied, and came");
            let result = match id {
                0 => INITIALIZED.as_bytes(),
                1 => TOOLS.as_bytes(),
                _ => results
                    .get(id as usize % results.len())
                    .context("there is no result")?,
            };
            let start = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"#);
            let mut parts = &mut [start.as_bytes(), result, b"}\n"].map(IoSlice::new)[..];
            while !parts.is_empty() {
                let written = output.write_vectored(parts)?;
                IoSlice::advance_slices(&mut parts, written);
            }
        }
        line.clear();
    }
    Ok(())
}

/// A thread for each direction, blocked in `read`: the least that a relay can do.
fn copy(server: Command) -> Result<()> {
    fn pump(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
        let mut buffer = vec![0; 256 * 1024];
        while let len @ 1.. = from.read(&mut buffer)? {
            to.write_all(buffer.get(..len).unwrap_or_default())?;
        }
        Ok(())
    }
    let input = unbuffered(io::stdin())?;
    let output = unbuffered(io::stdout())?;
    let is_socket = input.metadata()?.file_type().is_socket();
    let wire = if is_socket {
        Wire::Sockets
    } else {
        Wire::Pipes
    };
    let (mut server, to_server, from_server) = wire.connect(server)?;
    thread::spawn(move || pump(input, to_server));
    pump(from_server, output)?;
    ensure!(server.wait()?.success(), "the server failed");
    Ok(())
}

fn time(work: &str, command: &[OsString]) -> Result<()> {
    let zeros = File::open("/dev/zero")?;
    let start = Instant::now();
    let took = match work {
        "start" => {
            let client = Client::initialized(from_words(command)?, Wire::Pipes)?;
            let took = start.elapsed();
            client.finish()?;
            took
        }
        "run" => {
            let status = from_words(command)?
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .status()?;
            ensure!(status.success(), "the command failed");
            start.elapsed()
        }
        "getppid" => {
            (0..SYSCALLS).for_each(|_| _ = black_box(rustix::process::getppid()));
            start.elapsed() / SYSCALLS
        }
        _ => {
            (0..SYSCALLS).try_for_each(|_| (&zeros).read_exact(&mut [0]))?;
            start.elapsed() / SYSCALLS
        }
    };
    println!("{}", took.as_nanos());
    Ok(())
}
