//! Which file or record a call is about, and whether it reads or writes it, going by names.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Tagger, find};
use crate::detect::path::{Location, MAX_PATH_BYTES};
use crate::detect::purpose::Purpose;
use crate::json::{Kind, Value};
use crate::normalise::words;
use crate::normalise::words::{ends_in, has_any};

/// A longer list of paths, which a pending call would keep, names no targets.
const MAX_LIST_BYTES: usize = 16 << 10;
const MAX_LISTED: usize = 128;

/// A call with more arguments that name a place has no target.
const MAX_NAMES: usize = 32;

const WRITING: &[&str] = &[
    "append",
    "edit",
    "editor",
    "insert",
    "modify",
    "multiedit",
    "overwrite",
    "patch",
    "put",
    "replace",
    "save",
    "set",
    "update",
    "write",
];
const READING: &[&str] = &[
    "cat", "content", "contents", "editor", "load", "open", "read", "view",
];

/// The words of a tool's name that do not say which kind of record it is for.
const VERBS: &[&str] = &[
    "by", "describe", "detail", "details", "fetch", "get", "id", "retrieve", "show", "value",
];

/// Arguments that say where a path or an id is counted from. A branch is none: an edit that goes
/// to a new branch is still of the same file.
const SCOPES: &[&str] = &[
    "account",
    "bucket",
    "collection",
    "container",
    "database",
    "drive",
    "host",
    "hostname",
    "id",
    "identifier",
    "namespace",
    "org",
    "organization",
    "owner",
    "pod",
    "project",
    "repo",
    "repository",
    "server",
    "site",
    "slug",
    "table",
    "uuid",
    "vault",
    "workspace",
];

/// A file or record: something whose text a client can read and then write back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    /// A keyed hash of the server, and of the arguments other than `path` that name it.
    scope: u64,
    /// As the call spells it, if a path alone names the target.
    pub path: Option<String>,
    /// It has a path or a URI. Any other target is a record, which has fields.
    pub is_file: bool,
}

impl Target {
    /// The same for all spellings that differ only in dots and slashes.
    pub fn spelling(&self, tagger: Tagger<'_>) -> u64 {
        self.at(self.path.as_deref().unwrap_or_default(), tagger)
    }

    /// The id of the target, given the real path that its own leads to.
    pub fn at(&self, path: &str, tagger: Tagger<'_>) -> u64 {
        tagger.digest(self.scope, [&*Location::of(path).to_string()])
    }

    /// Different for any two spellings.
    pub fn as_written(&self, tagger: Tagger<'_>) -> u64 {
        tagger.digest(self.scope, self.path.as_deref())
    }

    /// Whether it is prose, in which a placeholder may be an example.
    pub fn is_document(&self) -> bool {
        let prose = ["adoc", "html", "markdown", "md", "mdx", "org", "rst", "tex"];
        (self.path.as_ref()).is_none_or(|path| ends_in(path, &prose))
    }
}

/// Whether a call reads or writes its targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AccessKind {
    /// The reply is the target's whole text.
    Reads,
    Writes,
    /// The reply may be a part of the text, or something else about the target.
    Other,
}

/// Which files or records a request reads or writes. It is kept until the reply comes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Access {
    /// One, or each of a list of files.
    pub targets: Vec<Target>,
    pub access_kind: AccessKind,
    /// It names no file or address, so a token in the reply is the server's own.
    pub asks_server: bool,
    /// The sources whose values the request carries or stands next to, which its reply may repeat.
    pub sources: Vec<u64>,
    /// Of every path that it names. See [`TargetNamer::place`].
    #[serde(default)]
    pub places: Vec<u64>,
}

/// Makes the keyed hashes by which one user's files and records on one server are known.
#[derive(Clone, Copy)]
pub struct TargetNamer<'a> {
    pub tagger: Tagger<'a>,
    /// A keyed hash of the server's name, version and arguments.
    pub server: u64,
}

impl TargetNamer<'_> {
    /// A keyed hash that differs from server to server.
    pub fn digest(self, texts: &[&str]) -> u64 {
        self.tagger.digest(self.server, texts.iter().copied())
    }

    /// What a path is known by whatever the server and the other arguments, which a server may
    /// ignore. That is enough to protect a value, and never enough to restore one.
    pub fn place(self, path: &str) -> u64 {
        (self.tagger).digest(1, [&*Location::of(path).to_string()])
    }

    /// The source that holds the tokens which the server has issued.
    pub fn handles(self) -> u64 {
        self.digest(&["handles"])
    }

    /// `arguments` are a call's, or the params of a request for a resource.
    pub fn access(self, tool: &str, arguments: Option<Value<'_>>) -> Access {
        let mut locator = Locator::default();
        let mut is_partial = false;
        let mut has_text = false;
        if let Some(arguments) = arguments {
            locator.add(arguments);
            for (key, value) in arguments.members() {
                let is_list = value.kind() == Kind::Array && locator.list.is_none();
                is_partial |= value.kind() == Kind::Number || is_list;
                has_text |= value.kind() == Kind::String
                    && has_any(key.encoded(), &["content", "new", "text"]);
            }
        }
        let is_file = !locator.places.is_empty() || locator.list.is_some();
        let writes = has_any(tool, WRITING)
            || (has_any(tool, &["create", "push"]) && has_any(tool, &["file", "files"]));
        let reads = has_any(tool, READING) || !is_file;
        let access_kind = match (reads, writes) {
            // An editor that takes a command does both.
            (true, true) if has_any(tool, &["editor"]) && !has_text => AccessKind::Other,
            (_, true) => AccessKind::Writes,
            (true, false) if !is_partial || !is_file => AccessKind::Reads,
            _ => AccessKind::Other,
        };
        Access {
            targets: match locator.list {
                Some(list) if locator.places.is_empty() => locator.listed(list, self),
                _ => locator.target(tool, self).into_iter().collect(),
            },
            access_kind,
            asks_server: !is_file && !locator.names_host,
            sources: Vec::new(),
            places: locator.paths().map(|path| self.place(&path)).collect(),
        }
    }
}

type Members<'a> = SmallVec<[(Cow<'a, str>, Cow<'a, str>); 2]>;

/// The arguments that name a target, gathered from the outermost object inwards.
#[derive(Clone, Default)]
pub struct Locator<'a> {
    /// Paths and URIs.
    places: Members<'a>,
    /// A list of paths.
    list: Option<Value<'a>>,
    scopes: Members<'a>,
    /// What names a record that has no id.
    names: Members<'a>,
    names_host: bool,
    has_outermost: bool,
    is_overfull: bool,
    /// A path was left out, as too long or as one too many.
    pub lacks_path: bool,
}

impl<'a> Locator<'a> {
    /// Only the outermost arguments give ids and names: further in, those are a record's data.
    pub fn add(&mut self, object: Value<'a>) {
        let is_inner = std::mem::replace(&mut self.has_outermost, true);
        for (key, value) in object.members() {
            let key = key.decode();
            let purpose = Purpose::named(&key);
            let is_place = matches!(purpose, Purpose::Path | Purpose::Uri | Purpose::Url);
            self.names_host |= matches!(purpose, Purpose::Host | Purpose::Uri | Purpose::Url);
            let is_string = |value: Value<'_>| value.kind() == Kind::String;
            if is_place && value.elements().next().is_some_and(is_string) {
                self.is_overfull |= self.list.replace(value).is_some();
            }
            let members = match () {
                () if is_place => &mut self.places,
                () if is_inner => continue,
                () if ends_in(&key, SCOPES) => &mut self.scopes,
                () if matches!(&*key, "key" | "name" | "number" | "title") => &mut self.names,
                () => continue,
            };
            let text = match (value.kind(), value.as_str()) {
                (kind, _) if value.raw().len() > MAX_PATH_BYTES => {
                    self.lacks_path |= kind == Kind::String && matches!(purpose, Purpose::Path);
                    continue;
                }
                (_, Some(text)) => text.decode(),
                (Kind::Number, _) if !is_place => value.raw().into(),
                _ => continue,
            };
            let is_full = members.len() >= MAX_NAMES;
            self.is_overfull |= is_full;
            self.lacks_path |= is_full && is_place;
            if !is_full && !text.is_empty() && find(&text).next().is_none() {
                members.push((key, text));
            }
        }
    }

    /// The local paths among its places. The server may heed any one of them.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        let listed = self.list.into_iter().flat_map(|list| list.elements());
        let listed = (listed.take(MAX_LISTED))
            .filter(|item| item.raw().len() <= MAX_PATH_BYTES)
            .filter_map(|item| path_of(&item.as_str()?.decode()));
        let places = self.places.iter().filter_map(|(_, place)| path_of(place));
        places.chain(listed)
    }

    fn has_id(&self) -> bool {
        (self.scopes.iter()).any(|(key, _)| ends_in(key, &["id", "slug", "uuid"]))
    }

    /// It rises whenever an inner object changes the target.
    pub fn count(&self) -> usize {
        self.places.len() + usize::from(self.list.is_some()) + usize::from(self.is_overfull)
    }

    /// A server ignores an argument that it does not know. So every place counts, under its key:
    /// a path that is added for show makes another target, and never selects one.
    pub fn target(&self, tool: &str, namer: TargetNamer<'_>) -> Option<Target> {
        if self.list.is_some() || self.is_overfull {
            return None;
        }
        let path = match self.places.as_slice() {
            [] => return self.record(tool, namer),
            [(_, place)] => path_of(place),
            _ => None,
        };
        let places = self.places.iter().filter(|_| path.is_none());
        Some(Target {
            scope: digest("file", places.chain(&self.scopes), namer),
            path,
            is_file: true,
        })
    }

    fn listed(&self, list: Value<'_>, namer: TargetNamer<'_>) -> Vec<Target> {
        let scope = digest("file", &self.scopes, namer);
        let target = |path: Value<'_>| {
            Some(Target {
                scope,
                path: Some(path_of(&path.as_str()?.decode())?),
                is_file: true,
            })
        };
        // With one left out, its text would pass for that of the file before it.
        let fits = list.raw().len() <= MAX_LIST_BYTES
            && list.elements().nth(MAX_LISTED).is_none()
            && !self.is_overfull;
        let all = fits.then(|| list.elements().map(target).collect());
        all.flatten().unwrap_or_default()
    }

    /// `get_note` and `update_note` share their ids, and `update_ticket` does not.
    fn record(&self, tool: &str, namer: TargetNamer<'_>) -> Option<Target> {
        let has_id = self.has_id();
        if !has_id && self.names.is_empty() {
            return None;
        }
        let mut noun = String::from("record");
        for word in words::backwards(tool) {
            if ![WRITING, READING, VERBS]
                .iter()
                .any(|verbs| verbs.contains(&word.as_str()))
            {
                noun.extend([" ", word.as_str().trim_end_matches('s')]);
            }
        }
        let names = self.names.iter().filter(|_| !has_id);
        Some(Target {
            scope: digest(&noun, self.scopes.iter().chain(names), namer),
            path: None,
            is_file: false,
        })
    }
}

fn digest<'m, 't: 'm>(
    kind: &str,
    members: impl IntoIterator<Item = &'m (Cow<'t, str>, Cow<'t, str>)>,
    namer: TargetNamer<'_>,
) -> u64 {
    let mut members: SmallVec<[_; 4]> = members.into_iter().collect();
    members.sort_unstable();
    let texts = members.iter().flat_map(|(key, value)| [&**key, &**value]);
    namer.digest(
        &[kind]
            .into_iter()
            .chain(texts)
            .collect::<SmallVec<[_; 9]>>(),
    )
}

/// The path, unless the place is a URI of something else than a local file.
fn path_of(place: &str) -> Option<String> {
    if !place.contains("://") {
        return Some(place.into());
    }
    let path = place
        .strip_prefix("file://")
        .filter(|path| path.starts_with('/'))?;
    let path = percent_encoding::percent_decode_str(path).decode_utf8();
    Some(path.ok()?.into())
}
