//! What routing has learnt about one upstream: its resources, its tasks and its tools' headers.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::{downstream::Recipient, json::Object, mirror::Mirror};

const MAX_REMEMBERED_BYTES: usize = 4 << 20;

/// What routing has learnt from the upstream.
#[derive(Default)]
pub struct Catalogue {
    pub resources: BoundedSet,
    pub templates: BoundedSet,
    /// The resources that its results have pointed to.
    pub links: BoundedSet,
    pub has_all_resources: bool,
    pub tasks: BoundedSet,
    /// A task's progress comes after the reply to the request that made it.
    pub task_recipients: BTreeMap<u64, Recipient>,
    pub mirrors: HashMap<String, Vec<Mirror>>,
    pub has_all_tools: bool,
}

/// The grounds on which an upstream gets a URI, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Listed,
    Template,
    Linked,
    Scheme,
}

impl Catalogue {
    /// Remembers the resources that a result points to.
    pub fn note_links(&mut self, result: &Object) {
        for block in result.list("content").iter().filter_map(Object::parse) {
            if let Some(uri) = block
                .text("uri")
                .or_else(|| block.object("resource").text("uri"))
            {
                self.links.insert(uri);
            }
        }
    }

    pub fn note_change(&mut self, method: &str) {
        self.has_all_resources &= method != "notifications/resources/list_changed";
        self.has_all_tools &= method != "notifications/tools/list_changed";
    }

    pub fn claim(&self, uri: &str) -> Option<Claim> {
        let has_scheme = |other: &String| other.split(':').next() == uri.split(':').next();
        if self.resources.contains(uri) || self.templates.contains(uri) {
            Some(Claim::Listed)
        } else if self.templates.iter().any(|template| fits(template, uri)) {
            Some(Claim::Template)
        } else if self.links.contains(uri) {
            Some(Claim::Linked)
        } else {
            (self
                .resources
                .iter()
                .chain(self.templates.iter())
                .any(has_scheme))
            .then_some(Claim::Scheme)
        }
    }
}

/// Whether the literal parts of a URI template come in order in `uri`.
fn fits(template: &str, uri: &str) -> bool {
    let mut parts = template.split('{');
    let start = parts.next().filter(|start| !start.is_empty());
    let Some(mut rest) = start.and_then(|start| uri.strip_prefix(start)) else {
        return false;
    };
    parts.all(|part| {
        let literal = part.split_once('}').map_or("", |(_, literal)| literal);
        rest.split_once(literal)
            .map(|(_, after)| rest = after)
            .is_some()
    })
}

/// A set that starts afresh when it is full.
#[derive(Default)]
pub struct BoundedSet {
    names: HashSet<String>,
    bytes: usize,
}

impl BoundedSet {
    pub fn insert(&mut self, name: String) {
        if self.bytes > MAX_REMEMBERED_BYTES {
            *self = Self::default();
        }
        let bytes = name.len() + size_of::<String>();
        self.bytes += usize::from(bytes < MAX_REMEMBERED_BYTES && self.names.insert(name)) * bytes;
    }
}

impl std::ops::Deref for BoundedSet {
    type Target = HashSet<String>;

    fn deref(&self) -> &Self::Target {
        &self.names
    }
}
