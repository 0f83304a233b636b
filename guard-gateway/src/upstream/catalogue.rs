//! What routing has learnt about one upstream: its resources, skills, tasks and tools.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use guard_engine::Digest;

use super::uris;
use crate::{
    downstream::Recipient,
    json::Object,
    mirror::{Mirror, mirrors_in},
};

const MAX_REMEMBERED_BYTES: usize = 4 << 20;
const MAX_MIRRORED_TOOLS: usize = 4096;

/// What routing has learnt from the upstream.
#[derive(Default)]
pub struct Catalogue {
    pub resources: BoundedSet,
    pub templates: BoundedSet,
    /// The resources that its results have pointed to.
    pub links: BoundedSet,
    /// The views that its tools name and the folders of its skills. No list of resources need have them.
    pub declared: BoundedSet,
    /// Those of them that the caller has been shown as this upstream's, under their own URIs.
    pub shown: BoundedSet,
    pub has_all_resources: bool,
    pub tasks: BoundedSet,
    /// A task's progress comes after the reply to the request that made it.
    pub task_recipients: BTreeMap<u64, Recipient>,
    pub mirrors: HashMap<String, Vec<Mirror>>,
    pub tools: BoundedSet,
    /// The tools that a view may not call.
    pub model_only_tools: BoundedSet,
    pub has_views: bool,
    pub has_all_tools: bool,
    /// For each method that lists, a digest of the names on its first page.
    pub first_pages: HashMap<&'static str, Digest>,
}

/// The grounds on which an upstream gets a URI, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// With the length of the view's URI or the skill's folder, since skills can nest.
    Shown(Reverse<usize>),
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

    pub fn note_tool(&mut self, name: String, tool: &Object) {
        let mirrors = mirrors_in(tool.object("inputSchema"));
        self.mirrors.remove(&name);
        if !mirrors.is_empty() && self.mirrors.len() < MAX_MIRRORED_TOOLS {
            self.mirrors.insert(name.clone(), mirrors);
        }
        let meta = tool.object("_meta");
        for view in uris::views_in(&meta) {
            self.has_views = true;
            self.declared.insert(view);
        }
        let visibility: Option<Vec<String>> = meta.object("ui").read("visibility");
        if visibility.is_some_and(|callers| callers.iter().all(|caller| caller != "app")) {
            self.model_only_tools.insert(name.clone());
        }
        self.tools.insert(name);
    }

    pub fn note_change(&mut self, method: &str) {
        self.has_all_resources &= method != "notifications/resources/list_changed";
        if method == "notifications/tools/list_changed" {
            self.has_all_tools = false;
            (self.tools, self.model_only_tools) = Default::default();
        }
    }

    pub fn claim(&self, uri: &str) -> Option<Claim> {
        let has_scheme = |other: &String| other.split(':').next() == uri.split(':').next();
        if let Some(root) = self.shown.root_of(uri) {
            Some(Claim::Shown(Reverse(root.len())))
        } else if self.resources.contains(uri)
            || self.templates.contains(uri)
            || self.declared.root_of(uri).is_some()
        {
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
                .chain(self.declared.iter())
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
    /// The longest member that is `uri` or a folder above it.
    pub fn root_of<'a>(&self, uri: &'a str) -> Option<&'a str> {
        const MAX_DEPTH: usize = 64;
        let parent = |uri: &&'a str| uri.rsplit_once('/').map(|(parent, _)| parent);
        (std::iter::successors(Some(uri), parent).take(MAX_DEPTH)).find(|root| self.contains(*root))
    }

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
