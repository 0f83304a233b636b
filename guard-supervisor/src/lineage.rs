//! Finds a server's client and launchers among its ancestors.
//!
//! A filter in a pipeline reads MCP just as a server does. What sets a server apart is that its
//! input comes from an ancestor that is no shell: its client.

use std::fs;

use guard_common::Flow;
use guard_host::{descriptor::is_signalled, identity, identity::Client};
use nix::unistd::{Pid, getpgid};
use rustix::event::PollFlags;

use crate::{
    scope::Scope,
    splice::{Descriptors, Result},
    target::{Target, parent},
};

const MAX_ANCESTORS: usize = 32;

/// The processes above a server: its launchers and its client.
#[derive(Default)]
pub struct Lineage {
    /// The ancestors that share the process's streams, nearest first.
    pub launchers: Vec<Pid>,
    pub client: Option<Client>,
    /// The client holds the far end of the process's input, or has closed that.
    pub is_fed_by_client: bool,
}

/// What is known of a stream's other end.
struct FarEnd {
    inode: u64,
    flow: Flow,
    /// A socket's two ends have different inodes, but it knows who made the pair.
    socket_maker: Option<i32>,
    closed: bool,
}

impl FarEnd {
    fn of(target: &Target, table: &Descriptors, flow: Flow) -> Result<Self> {
        let inode = target.inode(flow);
        let near = target.take(table, inode, flow)?;
        let socket_maker = guard_host::sys::peer_pid(&near);
        Ok(Self {
            inode,
            flow,
            socket_maker,
            closed: is_signalled(&near, PollFlags::HUP),
        })
    }

    fn is_held_by(&self, pid: Pid, table: &Descriptors) -> bool {
        match self.socket_maker {
            Some(maker) => maker == pid.as_raw(),
            None => table.with_inode(self.inode).any(|end| {
                if self.flow == Flow::READ {
                    end.writes()
                } else {
                    end.reads()
                }
            }),
        }
    }
}

impl Lineage {
    pub fn of(target: &Target, table: &Descriptors, scope: &Scope) -> Result<Self> {
        let mut lineage = Self::default();
        let ends = FarEnd::of(target, table, Flow::READ)
            .and_then(|input| Ok((input, FarEnd::of(target, table, Flow::WRITE)?)));
        // At exec, a denied server is reported whatever its streams are.
        let streams = [target.stdin, target.stdout].map(|inode| table.with_inode(inode).next());
        let (Ok((input, output)), [Some(stdin), Some(stdout)]) = (ends, streams) else {
            return Ok(lineage);
        };
        let (mut all_share_streams, mut all_share_input) = (true, true);
        let mut current = target.pid;
        for _ in 0..MAX_ANCESTORS {
            let Ok(ancestor) = parent(current) else { break };
            if !scope.contains(ancestor) {
                // The client is not ours to examine, so that the input comes from there must do.
                lineage.client = Some(Client::outside_the_scope(ancestor));
                // A launcher may close its own copies, as strace does.
                lineage.is_fed_by_client = input.socket_maker == Some(ancestor.as_raw())
                    || (all_share_input && !is_fed_by_own_job(target, scope));
                break;
            }
            let table = Descriptors::of_streams(ancestor, [stdin, stdout])?;
            let shares = |inode| table.with_inode(inode).next().is_some();
            let (feeds, drains) = (
                input.is_held_by(ancestor, &table),
                output.is_held_by(ancestor, &table),
            );
            // In `server | tee log` the shell holds the output's far end for a moment.
            if feeds || (drains && !shares(input.inode)) {
                // A client may write its one request and close.
                let has_written = input.closed && all_share_input && !shares(input.inode);
                lineage.is_fed_by_client = (feeds || has_written) && !identity::is_shell(ancestor);
                lineage.client = Some(Client::of(ancestor));
                break;
            }
            all_share_input &= shares(input.inode);
            all_share_streams &= all_share_input && shares(output.inode);
            if all_share_streams {
                lineage.launchers.push(ancestor);
            }
            current = ancestor;
        }
        Ok(lineage)
    }
}

/// Whether a process of the same job writes its output to this one.
fn is_fed_by_own_job(target: &Target, scope: &Scope) -> bool {
    let job = getpgid(Some(target.pid));
    let pipe = format!("pipe:[{}]", target.stdin);
    let feeds = |pid: &Pid| {
        fs::read_link(format!("/proc/{pid}/fd/1")).is_ok_and(|it| it.as_os_str() == pipe.as_str())
    };
    (scope.processes().iter()).any(|pid| getpgid(Some(*pid)) == job && feeds(pid))
}
