//! Traits of real programs that make a splice hard. Each ends the server if the splice harms it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{process, thread};

use anyhow::Result;
use mock_server::Quirk;
use nix::libc;
use rustix::event::epoll;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

const FEW_DESCRIPTORS: u64 = 16;

pub fn adopt(quirk: Quirk) -> Result<()> {
    match quirk {
        Quirk::Seccomp => {
            let rules = BTreeMap::from(
                [libc::SYS_dup3, libc::SYS_socketpair].map(|call| (call, Vec::new())),
            );
            let cpu = std::env::consts::ARCH.try_into()?;
            let filter =
                SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::KillProcess, cpu)?;
            seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
        }
        Quirk::AtSoftLimit => fill_descriptors(getrlimit(Resource::Nofile).maximum)?,
        Quirk::AtHardLimit => fill_descriptors(Some(FEW_DESCRIPTORS))?,
        Quirk::GrownTable => drop(rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), 200)?),
        Quirk::GappedTable => {
            let copies = (0..8).map(|_| rustix::io::dup(std::io::stderr()));
            let copies = copies.collect::<Result<Vec<_>, _>>()?;
            (copies.into_iter().skip(1).step_by(2)).for_each(std::mem::forget);
        }
        Quirk::WaitingThreads => {
            let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            wait_for_ever(move || {
                let mut events = Vec::with_capacity(1);
                epoll::wait(&poller, rustix::buffer::spare_capacity(&mut events), None).ok();
            });
            let (mut socket, peer) = UnixStream::pair()?;
            socket.set_read_timeout(Some(Duration::from_secs(3600)))?;
            wait_for_ever(move || drop((socket.read(&mut [0]), peer)));
        }
        Quirk::ExitsOnSigterm => exit_on(libc::SIGTERM)?,
        Quirk::ExitsOnSigcont => exit_on(libc::SIGCONT)?,
        Quirk::HandlesSigusr1 => drop(signal_hook::flag::register(libc::SIGUSR1, Arc::default())?),
    }
    Ok(())
}

fn exit_on(signal: i32) -> Result<()> {
    let always = Arc::new(true.into());
    signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, always)?;
    Ok(())
}

fn fill_descriptors(maximum: Option<u64>) -> Result<()> {
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(FEW_DESCRIPTORS),
            maximum,
        },
    )?;
    filler().extend(std::iter::from_fn(|| File::open("/dev/null").ok()));
    Ok(())
}

/// The files that use up its descriptors.
pub fn filler() -> MutexGuard<'static, Vec<File>> {
    static FILLER: Mutex<Vec<File>> = Mutex::new(Vec::new());
    FILLER.lock().unwrap_or_else(PoisonError::into_inner)
}

fn wait_for_ever(wait: impl FnOnce() + Send + 'static) {
    thread::spawn(|| {
        wait();
        eprintln!("a wait was interrupted");
        process::exit(1);
    });
}
