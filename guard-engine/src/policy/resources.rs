//! `resources.allow` and `resources.deny`.

use super::error::Fault;
use super::patterns::{Case, Patterns};
use super::source::ListsSource;
use super::uri::{FILE, Readings, decoded};
use crate::rule::{self, Cause};

#[derive(Clone, Debug, Default)]
pub struct ResourceLists {
    allow: Option<Patterns>,
    deny: Vec<Patterns>,
}

impl ResourceLists {
    pub(super) fn overlay(&mut self, source: &ListsSource) -> Result<(), Fault> {
        if let Some(allow) = &source.allow {
            self.allow = Some(Patterns::list(allow, Case::Exact, normal_glob)?);
        }
        if let Some(deny) = source.deny.as_ref().filter(|deny| !deny.is_empty()) {
            self.deny
                .push(Patterns::list(deny, Case::Ignored, normal_glob)?);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.allow.is_none() && self.deny.is_empty()
    }

    /// The rule that refuses a resource: one reading is denied, or not all are allowed.
    pub fn refusal(&self, readings: &Readings) -> Option<&'static Cause> {
        let denies = |list: &Patterns, uri: &str| {
            let without_query = uri.split(['?', '#']).next().unwrap_or(uri);
            covers(list, uri) || covers(list, without_query.trim_end_matches('/'))
        };
        let mut uris = readings.uris.iter();
        if uris.any(|uri| self.deny.iter().any(|list| denies(list, uri))) {
            return Some(rule::RESOURCES_DENY);
        }
        let allow = self.allow.as_ref()?;
        let is_allowed = readings.uris.iter().all(|uri| covers(allow, uri));
        (!is_allowed).then_some(rule::RESOURCES_ALLOW)
    }
}

/// A pattern for what is in a folder covers the folder too.
fn covers(list: &Patterns, uri: &str) -> bool {
    list.matches(uri) || list.matches(&format!("{uri}/"))
}

/// Brings a glob to the normal form of the URIs that it is matched against.
fn normal_glob(glob: &str) -> String {
    let glob = decoded(glob);
    if glob.starts_with('/') {
        return format!("{FILE}{glob}");
    }
    let Some((scheme, rest)) = glob.split_once("://") else {
        return glob;
    };
    let (host, path) = rest.split_at(rest.find(['/', '*']).unwrap_or(rest.len()));
    match format!("{scheme}://{host}").to_lowercase().as_str() {
        "file://localhost" => format!("{FILE}{path}"),
        origin => format!("{origin}{path}"),
    }
}
