//! The `paths` section.

use std::sync::Arc;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Enforcement;
use super::error::Fault;
use super::patterns::Case;
use super::typed::Spanned;
use crate::detect::path::{Location, Root};
use crate::sanitise::printable;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PathsSource {
    /// A path argument outside these folders is refused.
    pub allow: Option<Vec<Spanned<String>>>,
    /// Files and folders that no path argument may reach.
    pub deny: Option<Vec<Spanned<String>>>,
    /// For a path that climbs to a file of the system, or hides that it climbs.
    traversal: Option<Enforcement>,
    /// For files that hold keys and tokens.
    credentials: Option<Enforcement>,
    /// For files that may hold secrets, such as `.env`.
    sensitive: Option<Enforcement>,
}

/// The `paths` section, compiled.
#[derive(Clone, Debug)]
pub struct PathRules {
    pub traversal: Enforcement,
    pub credentials: Enforcement,
    pub sensitive: Enforcement,
    /// One for each layer that has one. A path must be on all.
    allow: Vec<Arc<Folders>>,
    deny: Vec<Arc<Folders>>,
    /// The first layer has said which files are meant to be read. A later list only restricts.
    pub vouches_for_files: bool,
}

/// Whose home `~` is.
#[derive(Clone, Copy)]
pub struct Home<'a> {
    pub user: &'a str,
    /// Where it really is, if the driver could tell.
    pub folder: Option<&'a str>,
}

impl Default for PathRules {
    fn default() -> Self {
        Self {
            traversal: Enforcement::Block,
            credentials: Enforcement::Block,
            sensitive: Enforcement::Warn,
            allow: Vec::new(),
            vouches_for_files: false,
            deny: Vec::new(),
        }
    }
}

impl PathRules {
    pub(super) fn overlay(&mut self, source: &PathsSource) -> Result<(), Fault> {
        self.traversal = source.traversal.unwrap_or(self.traversal);
        self.credentials = source.credentials.unwrap_or(self.credentials);
        self.sensitive = source.sensitive.unwrap_or(self.sensitive);
        if let Some(allow) = &source.allow {
            self.allow = vec![Arc::new(Folders::compile(allow, Case::Exact)?)];
            self.vouches_for_files = true;
        }
        if let Some(deny) = source.deny.as_ref().filter(|deny| !deny.is_empty()) {
            self.deny
                .push(Arc::new(Folders::compile(deny, Case::Ignored)?));
        }
        Ok(())
    }

    pub(super) fn loosest() -> Self {
        Self {
            traversal: Enforcement::Allow,
            credentials: Enforcement::Allow,
            sensitive: Enforcement::Allow,
            ..Self::default()
        }
    }

    pub(super) fn tighten_actions(&mut self, later: &Self) {
        self.traversal = self.traversal.max(later.traversal);
        self.credentials = self.credentials.max(later.credentials);
        self.sensitive = self.sensitive.max(later.sensitive);
    }

    pub(super) fn tighten_lists(&mut self, later: &Self) {
        self.allow.extend_from_slice(&later.allow);
        self.deny.extend_from_slice(&later.deny);
    }

    pub fn has_lists(&self) -> bool {
        !self.allow.is_empty() || !self.deny.is_empty()
    }

    pub fn mentions_home(&self) -> bool {
        (self.allow.iter().chain(&self.deny)).any(|list| !list.in_home.is_empty())
    }

    /// A path that climbs above its start is taken to arrive wherever a denial covers it.
    pub fn denies(&self, location: &Location<'_>, home: Home<'_>) -> bool {
        let components = location.components.as_slice();
        let climbed_to = (location.escapes > 0).then_some(components);
        let in_homes = [
            location.in_home().map(|(_, below)| below),
            home.below(location),
            climbed_to,
        ];
        self.deny.iter().any(|list| {
            covers(&list.anywhere, components)
                || (location.may_start_at_top() && covers(&list.absolute, components))
                || (in_homes.iter().flatten()).any(|below| covers(&list.in_home, below))
        })
    }

    /// Only an absolute path or one under `~` can be on the list.
    pub fn allows(&self, location: &Location<'_>, home: Home<'_>) -> bool {
        (self.allow.iter()).all(|list| location.escapes == 0 && list.has(location, home))
    }
}

impl Home<'_> {
    fn below<'l, 'p>(self, location: &'l Location<'p>) -> Option<&'l [&'p str]> {
        let folder = self.folder.filter(|_| location.root == Root::Absolute)?;
        let mut names = folder.split('/').filter(|name| !name.is_empty());
        names.try_fold(location.components.as_slice(), |rest, name| {
            let (first, rest) = rest.split_first()?;
            (*first == name).then_some(rest)
        })
    }
}

/// Each entry covers itself and everything below it.
#[derive(Clone, Debug)]
pub(super) struct Folders {
    absolute: GlobSet,
    in_home: GlobSet,
    anywhere: GlobSet,
}

impl Folders {
    /// Whether a path is surely in one of them. `~` is only the user's own home.
    pub fn has(&self, location: &Location<'_>, home: Home<'_>) -> bool {
        let usual = location
            .in_home()
            .filter(|(user, _)| user.is_empty() || *user == home.user);
        let in_homes = [usual.map(|(_, below)| below), home.below(location)];
        (location.root == Root::Absolute && covers(&self.absolute, &location.components))
            || covers(&self.anywhere, &location.components)
            || (in_homes.iter().flatten()).any(|below| covers(&self.in_home, below))
    }

    pub fn compile(entries: &[Spanned<String>], case: Case) -> Result<Self, Fault> {
        let [mut absolute, mut in_home, mut anywhere] = [(); 3].map(|()| GlobSetBuilder::new());
        for entry in entries {
            let text = entry.value.as_str();
            let fault = |why: &str| Fault::at(entry, format!("`{}` {why}", printable(text)));
            let (set, rest) = match text.split_at_checked(text.find('/').unwrap_or(text.len())) {
                Some(("~", rest)) => (&mut in_home, rest),
                Some(("", rest)) if !rest.is_empty() => (&mut absolute, rest),
                Some(("**", _)) => (&mut anywhere, text),
                _ => return Err(fault("must start with `/`, `~/` or, for any folder, `**/`")),
            };
            let names = rest.trim_end_matches("/**").split('/');
            let names: Vec<_> = names.filter(|name| !matches!(*name, "" | ".")).collect();
            if names.contains(&"..") {
                return Err(fault("must not have `..`"));
            }
            // Paths are matched with a slash after each component, so one glob does for both.
            let glob: String = names.iter().flat_map(|name| [name, "/"]).collect();
            let glob = GlobBuilder::new(&format!("/{glob}**"))
                .literal_separator(true)
                .backslash_escape(true)
                .case_insensitive(case == Case::Ignored)
                .build();
            set.add(glob.map_err(|error| fault(&format!("is not a glob: {}", error.kind())))?);
        }
        let build = |set: GlobSetBuilder| {
            set.build()
                .map_err(|_| Fault::new(1, 1, "a list under `paths` is too large"))
        };
        Ok(Self {
            absolute: build(absolute)?,
            in_home: build(in_home)?,
            anywhere: build(anywhere)?,
        })
    }
}

fn covers(set: &GlobSet, components: &[&str]) -> bool {
    let path = || {
        components
            .iter()
            .fold("/".to_owned(), |path, name| path + name + "/")
    };
    !set.is_empty() && set.is_match(path())
}
