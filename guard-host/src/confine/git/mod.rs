//! The files that git reads outside a repository. It gives up if it cannot read its configuration.

mod config;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::{Plan, breadth::Limits};
use crate::program::package_files::{children, read_start};

pub const VARIABLES: [&str; 3] = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "XDG_CONFIG_HOME"];
const MAX_FILES: usize = 128;
const MAX_BYTES: u64 = 256 * 1024;

/// Git's settings, by whether a server may have them unasked.
#[derive(Default)]
pub struct Settings {
    pub harmless: BTreeSet<PathBuf>,
    /// Each with the reason.
    pub withheld: Vec<(PathBuf, &'static str)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Configuration,
    Other,
}

/// `prefix` is where git is installed.
pub fn settings(plan: &Plan, limits: &Limits, prefix: Option<&Path>) -> Settings {
    let (mut settings, mut seen) = (Settings::default(), BTreeSet::new());
    let mut pending = usual_files(plan, prefix);
    while let Some((path, kind)) = pending.pop().filter(|_| seen.len() < MAX_FILES) {
        // A file that the server can change is readable already, and may name any other.
        let is_usable = |real: &PathBuf| real.is_file() && !limits.is_writable(real);
        let Some(real) = limits.narrow(&path).filter(is_usable) else {
            continue;
        };
        let Some(text) = read_start(&real, MAX_BYTES).filter(|_| seen.insert(real.clone())) else {
            continue;
        };
        if kind == Kind::Configuration {
            pending.extend(named_files(plan, &path, &text));
        }
        let is_secret = match kind {
            Kind::Configuration => config::holds_credential,
            Kind::Other => guard_engine::holds_secret,
        };
        if text.len() as u64 >= MAX_BYTES {
            (settings.withheld).push((real, "it is too large to check for credentials"));
        } else if is_secret(&text) {
            (settings.withheld).push((real, "it holds a credential, so git may fail"));
        } else {
            settings.harmless.insert(real);
        }
    }
    settings
}

fn usual_files(plan: &Plan, prefix: Option<&Path>) -> Vec<(PathBuf, Kind)> {
    let [global, system, settings_home] = VARIABLES.map(|name| plan.variable(name));
    let own = format!("{}/git", settings_home.unwrap_or("~/.config"));
    let expanded = |path: &str, kind| Some((plan.expand(path).ok()?, kind));
    let mut files = Vec::from_iter(
        [
            expanded("~/.gitconfig", Kind::Configuration),
            expanded(&format!("{own}/config"), Kind::Configuration),
            expanded(&format!("{own}/ignore"), Kind::Other),
            expanded(&format!("{own}/attributes"), Kind::Other),
            global.and_then(|path| expanded(path, Kind::Configuration)),
            system.and_then(|path| expanded(path, Kind::Configuration)),
        ]
        .into_iter()
        .flatten(),
    );
    for prefix in prefix.into_iter().chain([Path::new("/")]) {
        files.push((prefix.join("etc/gitconfig"), Kind::Configuration));
        files.push((prefix.join("etc/gitattributes"), Kind::Other));
    }
    files
}

/// What the configuration in `file` has git read or run as well.
fn named_files(plan: &Plan, file: &Path, text: &str) -> Vec<(PathBuf, Kind)> {
    let mut files = Vec::new();
    for entry in config::entries(text) {
        // A relative path starts from the repository, except in an include.
        let is_anchored = entry.value.starts_with(['/', '~']);
        let path = plan.expand(&entry.value).ok().filter(|_| is_anchored);
        match (entry.section.as_str(), entry.key.as_str()) {
            ("include" | "includeif", "path") => {
                let path = path.or_else(|| Some(file.parent()?.join(&entry.value)));
                files.extend(path.map(|path| (path, Kind::Configuration)));
            }
            ("core", "excludesfile" | "attributesfile")
            | ("commit", "template")
            | ("mailmap", "file")
            | ("diff", "orderfile")
            | ("blame", "ignorerevsfile") => files.extend(path.map(|path| (path, Kind::Other))),
            ("core", "hookspath") => {
                let hooks = path.iter().flat_map(|folder| children(folder));
                let hooks = hooks.filter(|hook| is_executable(hook)).take(MAX_FILES);
                files.extend(hooks.map(|hook| (hook, Kind::Other)));
            }
            _ => {}
        }
    }
    files
}

fn is_executable(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}
