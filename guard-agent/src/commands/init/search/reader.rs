//! The child that reads one user's configurations.

use std::{
    collections::{BTreeSet, VecDeque},
    os::unix::net::UnixStream,
    path::Path,
};

use guard_engine::sanitised;
use guard_host::{child, identity::groups, ipc, policy_file::is_absent};
use nix::unistd::Uid;

use super::{Kind, News, Problem, Sighting, Task};
use crate::commands::init::{
    config,
    config::{Fault, Reach},
    fingerprint::Disk,
    glob::UNKNOWN,
    locations,
    locations::Location,
};

const MAX_SIGHTINGS: usize = 1000;
const MAX_FILES: usize = 20_000;

pub fn serve() -> anyhow::Result<()> {
    let socket = child::parent()?;
    let (task, _): (Task, _) = child::receive(&socket)?;
    if let Some(uid) = task.uid {
        groups::become_user(Uid::from_raw(uid))?;
    }
    let see = |location: &_, name: &str, reach| {
        send(&socket, News::Saw(sighting(&task, location, name, reach)))
    };
    read_all(&task, |news| send(&socket, news), see)
}

/// Gives each configured server to `see`, and all other news to `tell`.
pub(super) fn read_all(
    task: &Task,
    tell: impl Fn(News) -> anyhow::Result<()>,
    mut see: impl FnMut(&Location, &str, Reach) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut queue = VecDeque::from_iter(task.configs.iter().cloned().map(locations::named));
    queue.extend(
        task.home
            .iter()
            .flat_map(|it| locations::of_user(it, &task.variables)),
    );
    let folders = task
        .projects
        .iter()
        .flat_map(|it| locations::with_parents(it));
    queue.extend(folders.flat_map(locations::of_project));
    queue.extend(locations::of_host().filter(|_| task.reads_host));
    let (mut seen, mut count) = (BTreeSet::new(), 0);
    while let Some(location) = queue.pop_front() {
        let (file, is_named) = (
            location.path.to_string_lossy(),
            task.configs.contains(&location.path),
        );
        let problem = |Fault { line, cause }| Problem {
            file: file.to_string(),
            line,
            cause,
        };
        if !seen.insert(location.path.clone()) {
            continue;
        }
        tell(News::Looking(file.to_string()))?;
        // What a user may not look for is not their configuration, unless it is in their home.
        let is_own = task
            .home
            .as_ref()
            .is_some_and(|it| location.path.starts_with(it));
        let is_closed = || !is_own && location.path.symlink_metadata().is_err();
        if !is_named && (is_absent(&location.path) || is_closed()) {
            continue;
        }
        tell(News::Read(file.to_string()))?;
        let config = match config::read(&location.path, is_named) {
            Ok(config) => config,
            Err(fault) if is_named => return tell(News::Failed(problem(fault))),
            Err(fault) => {
                tell(News::Met(problem(fault)))?;
                continue;
            }
        };
        count += config.servers.len();
        if count > MAX_SIGHTINGS
            || seen.len() + config.projects.len() + config.plugins.len() + config.includes.len()
                > MAX_FILES
        {
            let cause = format!(
                "this user's remaining files were not read: they have more than {MAX_SIGHTINGS} servers or {MAX_FILES} files"
            );
            tell(News::Met(problem(Fault { line: None, cause })))?;
            break;
        }
        for fault in config.faults {
            tell(News::Met(problem(fault)))?;
        }
        for (name, reach) in config.servers {
            see(&location, &name, reach)?;
        }
        queue.extend(
            config
                .plugins
                .iter()
                .flat_map(|folder| locations::of_plugin(folder)),
        );
        queue.extend(config.includes.iter().map(|file| location.including(file)));
        queue.extend(
            config
                .projects
                .iter()
                .flat_map(|it| locations::of_project(it)),
        );
    }
    tell(News::Done)
}

fn send(socket: &UnixStream, news: News) -> anyhow::Result<()> {
    Ok(ipc::send(socket, &news, &[])?)
}

fn sighting(task: &Task, location: &Location, name: &str, reach: Reach) -> Sighting {
    let home = task.home.as_deref().unwrap_or(Path::new("/"));
    let folder = location.folder.as_deref();
    let known = |variable: &str| match variable {
        "~" | "HOME" | "userHome" => Some(home.to_str()?.into()),
        "/" | "pathSeparator" => Some("/".into()),
        // Others have their copies of a project elsewhere, under the same name.
        "workspaceFolder" | "extensionPath" | "CLAUDE_PROJECT_DIR" => {
            Some(format!("{UNKNOWN}/{}", folder?.file_name()?.to_str()?))
        }
        "CLAUDE_PLUGIN_ROOT" => Some(locations::plugin_root(folder?)?),
        _ => None,
    };
    let disk = Disk {
        path: task.variables.get("PATH").map_or("", String::as_str),
        folder: folder.unwrap_or(home),
        home,
    };
    Sighting {
        name: sanitised(name),
        client: location.client.into(),
        file: location.path.to_string_lossy().into(),
        kind: Kind::of(reach, known, Some(&disk)),
    }
}
