//! `resources.allow` and `resources.deny`.

use super::error::Fault;
use super::patterns::{Case, Patterns};
use super::source::ListsSource;
use super::uri::{FILE, UriReadings, decoded};
use crate::cause::{self, Cause};

/// The `resources` section, compiled.
#[derive(Clone, Debug, Default)]
pub struct ResourceLists {
    /// One for each layer that has one. A resource must be on all.
    allow: Vec<Patterns>,
    deny: Vec<Patterns>,
}

impl ResourceLists {
    pub(super) fn overlay(&mut self, source: &ListsSource) -> Result<(), Fault> {
        if let Some(allow) = &source.allow {
            self.allow = vec![Patterns::list(allow, Case::Exact, normal_glob)?];
        }
        if let Some(deny) = source.deny.as_ref().filter(|deny| !deny.is_empty()) {
            self.deny
                .push(Patterns::list(deny, Case::Ignored, normal_glob)?);
        }
        Ok(())
    }

    pub(super) fn tighten(&mut self, later: &Self) {
        self.allow.extend_from_slice(&later.allow);
        self.deny.extend_from_slice(&later.deny);
    }

    pub fn is_empty(&self) -> bool {
        self.allow.is_empty() && self.deny.is_empty()
    }

    /// The rules that refuse a resource: one reading is denied, or not all are allowed.
    pub fn refusals(&self, readings: &UriReadings) -> impl Iterator<Item = &'static Cause> + use<> {
        let denies = |list: &Patterns, uri: &str| {
            let without_query = uri.split(['?', '#']).next().unwrap_or(uri);
            covers(list, uri) || covers(list, without_query.trim_end_matches('/'))
        };
        let mut uris = readings.uris.iter();
        let is_denied = uris.any(|uri| self.deny.iter().any(|list| denies(list, uri)));
        let allows = |list| readings.uris.iter().all(|uri| covers(list, uri));
        let is_allowed = self.allow.iter().all(allows);
        let denial = is_denied.then_some(cause::RESOURCES_DENY);
        (denial.into_iter()).chain((!is_allowed).then_some(cause::RESOURCES_ALLOW))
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
