//! What a process is called when the entries of several layers match it.
//!
//! The earliest layer names it, since that layer's rules hang on the name. The entries of later
//! layers follow, as in `files + scratch`, and each layer applies those that it has.

use serde::{Deserialize, Serialize};

use super::error::Fault;
use super::source::Section;
use super::typed::Spanned;
use super::{ProcessPolicy, Selector, UrlPattern};

const AND: &str = " + ";

/// One entry under `servers`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerPolicy {
    name: String,
    selector: Option<Selector>,
    layer: usize,
}

impl ServerPolicy {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The server's `match`. Without one it is only reached by name.
    pub fn selector(&self) -> Option<&Selector> {
        self.selector.as_ref()
    }

    /// Its `match.url`.
    pub fn url(&self) -> Option<&UrlPattern> {
        self.selector()?.url.as_ref()
    }

    /// The place of the first layer that has it, from 0.
    pub fn layer(&self) -> usize {
        self.layer
    }
}

/// A server's name without the entries of later layers.
pub fn own_name(name: &str) -> &str {
    name.split_once(AND).map_or(name, |(own, _)| own)
}

pub(super) fn parts(name: &str) -> impl Iterator<Item = &str> {
    name.split(AND)
}

pub(super) fn joined(parts: &[&str]) -> String {
    parts.join(AND)
}

impl ProcessPolicy {
    /// The name for a process that calls itself `own`, given each layer's best match in order.
    pub fn name_for(&self, own: &str, matches: &[&ServerPolicy]) -> String {
        // A plus in its own name must not join it to an entry.
        let own = own.replace(" +", "_+");
        let mut names: Vec<String> = matches.iter().map(|server| server.name.clone()).collect();
        if matches
            .first()
            .is_some_and(|first| self.may_rename(&own, first.name(), first.layer))
        {
            return names.join(AND);
        }
        // Calling itself after an entry that does not match it must not get it that entry's rules.
        let unmatched = format!("{own} (unmatched)");
        let is_taken = (self.servers())
            .any(|server| server.name == own && self.may_rename(&own, &unmatched, server.layer));
        names.insert(0, if is_taken { unmatched } else { own });
        names.join(AND)
    }

    /// False if the new name would change what an earlier layer's exceptions or Cedar rules do.
    fn may_rename(&self, old: &str, new: &str, layer: usize) -> bool {
        let is_gained = || {
            self.excepted_servers
                .iter()
                .any(|server| server.matches(new) && !server.matches(old))
        };
        let is_quoted = |name| self.is_quoted(name, layer);
        layer == 0 || old == new || !(is_gained() || is_quoted(old) || is_quoted(new))
    }

    /// Makes an entry known. One with an earlier entry's name and another `match` gets a second
    /// name, which is returned: what only it matches must not gain the earlier entry's rules.
    pub(super) fn add_server(
        &mut self,
        name: &Spanned<String>,
        section: &Section,
        layer: usize,
    ) -> Result<Option<String>, Fault> {
        check(name, "server")?;
        let selector = section
            .selector
            .as_ref()
            .map(Selector::compile)
            .transpose()?;
        let alias = match self.servers().find(|server| server.name == name.value) {
            Some(earlier) if selector.is_none() || selector == earlier.selector => return Ok(None),
            Some(_) => Some(format!("{} (layer {})", name.value, layer + 1)),
            None => None,
        };
        self.servers.push(ServerPolicy {
            name: alias.clone().unwrap_or_else(|| name.value.clone()),
            selector,
            layer,
        });
        Ok(alias)
    }
}

pub(super) fn check(name: &Spanned<String>, of: &str) -> Result<(), Fault> {
    let text = &name.value;
    let cause = if text.trim().is_empty() || text.contains(char::is_control) {
        "must not be empty or have control characters"
    } else if text.contains(" +") || text.contains(" (layer ") {
        "must not have ` +` or ` (layer `, which join the names of several layers"
    } else {
        return Ok(());
    };
    Err(Fault::at(name, format!("a {of}'s name {cause}")))
}
