//! The look-up child: it takes on a server's root, folder and ids, and answers one query.

use std::{
    os::fd::{AsFd, OwnedFd},
    path::Path,
    time::SystemTime,
};

use anyhow::bail;
use nix::unistd::{Gid, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::{Found, Query, Task, name_servers, real_path};
use crate::{
    child,
    confine::Rulesets,
    ipc,
    program::{WorkingFolder, package_files},
    sys::Credentials,
};

const MAX_FILE_BYTES: u64 = 16 << 20;

pub fn serve() -> anyhow::Result<()> {
    let socket = child::parent()?;
    let (task, descriptors): (Task, _) = child::receive(&socket)?;
    let [root, working_folder, rest @ ..] = &descriptors[..] else {
        bail!("the server's folders did not arrive");
    };
    let folder = become_server(&task, root, working_folder)?;
    let found = match task.query {
        Query::Package(code, environment) => {
            let found = package_files::search(&code, &environment, folder);
            Found::Package(found.map_err(|error| error.to_string()))
        }
        Query::RealPath(path, home) => Found::RealPath(real_path::answer(&path, home, folder)),
        Query::NameServers => Found::NameServers(name_servers::read(rest.first().map(AsFd::as_fd))),
        Query::FileWithText(path, text) => Found::FileWithText(file_with_text(&path, &text)),
        Query::Rulesets(mut plan) => {
            plan.working_folder = folder;
            let Rulesets {
                layers,
                left_out,
                variables,
            } = plan.rulesets()?;
            for layer in layers {
                ipc::send(&socket, &Found::Ruleset, &[layer.as_fd()])?;
            }
            Found::RulesetsEnd {
                left_out,
                variables,
            }
        }
    };
    ipc::send(&socket, &found, &[])?;
    // Waits to be killed, or for the parent to go. An exit takes long, and the parent may have been
    // woken on this core.
    std::io::copy(&mut &socket, &mut std::io::sink())?;
    Ok(())
}

fn file_with_text(path: &Path, text: &str) -> Option<SystemTime> {
    let squeezed = |text: &str| String::from_iter(text.split_ascii_whitespace());
    let content = package_files::read_text(path, MAX_FILE_BYTES).ok()?;
    let changed = path.metadata().ok()?.modified().ok()?;
    (squeezed(&content).contains(&squeezed(text))).then_some(changed)
}

fn become_server(
    task: &Task,
    root: &OwnedFd,
    working_folder: &OwnedFd,
) -> anyhow::Result<WorkingFolder> {
    rustix::process::fchdir(root)?;
    rustix::process::chroot(".")?;
    // Only root can enter the folder that `sudo -u` leaves a server in, and only its user can enter
    // one on their own FUSE mount, or on NFS with `root_squash`.
    let enter = || rustix::process::fchdir(working_folder);
    let entered_as_root = enter();
    Credentials {
        uid: Uid::from_raw(task.uid),
        gid: Gid::from_raw(task.gid),
        groups: task.groups.iter().copied().map(Gid::from_raw).collect(),
    }
    .assume()?;
    if task.uid == 0 {
        // It must see what a server that runs as root sees, and needs no other power.
        let (search, inheritable) = (CapabilitySet::DAC_READ_SEARCH, CapabilitySet::empty());
        let kept =
            rustix::thread::capabilities(None)?.permitted & (search | CapabilitySet::DAC_OVERRIDE);
        rustix::thread::set_capabilities(
            None,
            CapabilitySets {
                effective: kept,
                permitted: kept,
                inheritable,
            },
        )?;
    }
    Ok(match entered_as_root.or_else(|_| enter()) {
        Ok(()) => WorkingFolder::Entered,
        Err(_) => WorkingFolder::Unreachable,
    })
}
