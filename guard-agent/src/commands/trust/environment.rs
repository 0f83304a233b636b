//! The lines of `/etc/environment` that point Node and Python at the system's roots.
//!
//! They go first in the file, so that an administrator's own lines win, and between two comments, so
//! that they can be taken out with no other record.

use std::path::Path;

use super::{
    changes::{self, Changes},
    store::SystemStore,
};

const FILE: &str = "/etc/environment";
/// Node, Python's httpx and Python's requests ignore the system's store without them.
const VARIABLES: [&str; 3] = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"];
const START: &str = "# guard-agent trust install added these lines.";
const START_OF_NEW_FILE: &str = "# guard-agent trust install created this file.";
const END: &str = "# guard-agent trust remove takes them out.";

/// Sets each variable that the file does not set already.
pub fn set(bundle: &Path, changes: &mut Changes) -> anyhow::Result<()> {
    let own = without_added_lines(changes::read(FILE.as_ref())?);
    let own_text = own.as_deref().unwrap_or_default();
    let unset = (VARIABLES.into_iter()).filter(|name| value_in(own_text, name).is_none());
    let lines = Vec::from_iter(unset.map(|name| format!("{name}={}", bundle.display())));
    if lines.is_empty() {
        return unset_all(changes);
    }
    let start = own.as_ref().map_or(START_OF_NEW_FILE, |_| START);
    let added = format!("{start}\n{}\n{END}\n", lines.join("\n"));
    let content = [added.as_bytes(), own_text].concat();
    changes.write(
        FILE.as_ref(),
        &content,
        &format!("set {}", lines.join(", ")),
    )
}

pub fn unset_all(changes: &mut Changes) -> anyhow::Result<()> {
    match without_added_lines(changes::read(FILE.as_ref())?) {
        Some(own) => changes.write(FILE.as_ref(), &own, "took out the added lines"),
        None => changes.delete(FILE.as_ref(), "it had only the added lines"),
    }
}

/// Says of each variable that does not lead to the system's roots what follows from that.
pub fn problems(bundle: &Path) -> anyhow::Result<Vec<String>> {
    let content = changes::read(FILE.as_ref())?.unwrap_or_default();
    let real = |path: &Path| path.canonicalize().ok();
    let problem = |name| match value_in(&content, name) {
        None => Some(format!(
            "{FILE} does not set {name}: run `guard-agent trust install`"
        )),
        Some(value) if real(value.as_ref()) == real(bundle) => None,
        Some(value) => Some(format!(
            "{FILE} sets {name} to \"{value}\", so clients that go by it do not trust the roots: put \
             that file's certificates in the system's store, and set it to {}",
            bundle.display()
        )),
    };
    Ok(VARIABLES.into_iter().filter_map(problem).collect())
}

/// The file as the administrator has it. `None` if there would be none.
fn without_added_lines(content: Option<Vec<u8>>) -> Option<Vec<u8>> {
    let is_added = |line: &str| {
        line.split_once('=').is_some_and(|(name, value)| {
            VARIABLES.contains(&name)
                && SystemStore::ALL.iter().any(|store| store.bundle() == value)
        })
    };
    let (mut own, mut is_inside, mut was_created) = (Vec::new(), false, false);
    for line in content?.split_inclusive(|byte| *byte == b'\n') {
        match String::from_utf8_lossy(line).trim() {
            START => is_inside = true,
            START_OF_NEW_FILE => (is_inside, was_created) = (true, true),
            END => is_inside = false,
            text if is_inside && is_added(text) => {}
            _ => own.extend(line),
        }
    }
    (!was_created || !own.is_empty()).then_some(own)
}

/// As pam_env reads it: the last line wins, and `export` and quotes are allowed.
fn value_in(content: &[u8], name: &str) -> Option<String> {
    let text = String::from_utf8_lossy(content);
    text.lines().rev().find_map(|line| {
        let line = line.trim_start();
        let line = line.strip_prefix("export ").unwrap_or(line);
        let value = line.strip_prefix(name)?.strip_prefix('=')?;
        let value = value.split('#').next()?.trim();
        Some(value.trim_matches(['"', '\'']).into())
    })
}
