//! The paths, hosts and resources that a request names.

use super::hints::SchemaHints;
use super::walk::{self, Argument, ArgumentVisitor};
use super::{command, paths, ssrf};
use crate::detect::network::{Host, Scheme, Target};
use crate::detect::path::{Location, MAX_PATH_BYTES, Root, decoded};
use crate::detect::purpose::Purpose::{self, *};
use crate::detect::purpose::names_recipient;
use crate::json::Value;
use crate::mcp::Method;
use crate::model::{CallTarget, CallTargets};
use crate::normalise::words::is_one_word;
use crate::policy::UriReadings;
use crate::rules::input_requests;

const MAX_TARGETS: usize = 256;
const MAX_TOTAL_BYTES: usize = 16 << 10;

/// `hints` are those of the tool that is called.
pub fn targets_of(method: Method, params: Value<'_>, hints: Option<&SchemaHints>) -> CallTargets {
    let mut collector = Collector {
        hints,
        targets: CallTargets::default(),
        bytes: 0,
    };
    let text = |key| Some(params.hint(key)?.as_str()?.decode());
    match method {
        Method::CallTool | Method::GetPrompt => {
            let name = text("name").unwrap_or_default();
            if let Some(arguments) = params.hint("arguments")
                && walk::arguments(&mut collector, &name, arguments).is_err()
            {
                collector.targets.is_open_ended = true;
            }
        }
        Method::ReadResource | Method::ReadDirectory | Method::GetSkill | Method::Subscribe => {
            text("uri").inspect(|uri| collector.resource(uri));
        }
        _ => {}
    }
    collector.hints = None;
    for answer in input_requests::answers(params).unwrap_or_default() {
        collector.targets.is_open_ended |= walk::arguments(&mut collector, "", answer).is_err();
    }
    collector.targets
}

struct Collector<'a> {
    hints: Option<&'a SchemaHints>,
    targets: CallTargets,
    bytes: usize,
}

impl ArgumentVisitor for Collector<'_> {
    fn hints(&self) -> Option<&SchemaHints> {
        self.hints
    }

    fn skips(&self, purpose: Purpose) -> bool {
        self.targets.has_more || matches!(purpose, FileContent | Secret)
    }

    fn string(&mut self, argument: Argument<'_>) {
        let Argument { text, purpose, .. } = argument;
        let count = self.targets.list.len();
        let is_url = || is_one_word(text) && ssrf::starts_with_scheme(text);
        match purpose {
            _ if argument.is_structure => return,
            Prose | Pattern | Search => {}
            Code => self.targets.is_open_ended = true,
            Command => self.command(text),
            _ if paths::is_file_url(text) => self.resource(text),
            Url | Purpose::Host => self.hosts(text),
            Uri if is_url() && Target::of(text).scheme != Scheme::Network => self.resource(text),
            Uri | Path | Operand | Unknown | Name | Options if is_url() => self.hosts(text),
            Path => self.path(text, argument.base),
            Uri | Operand | Unknown if paths::is_rooted(text) && !text.contains('\n') => {
                self.path(text, argument.base);
            }
            _ => {}
        }
        self.targets.is_open_ended |= may_lead_elsewhere(argument, self.hints);
        // A server ignores an argument that it does not know, so one can be added for show.
        let is_unknown = |hints: &SchemaHints| hints.purpose(argument.key).is_none();
        if self.targets.list.len() > count && self.hints.is_some_and(is_unknown) {
            self.targets.is_open_ended = true;
        }
    }
}

impl Collector<'_> {
    fn command(&mut self, line: &str) {
        self.targets.is_open_ended = true;
        for word in command::files(line).filter(|word| paths::is_rooted(word)) {
            self.path(word, None);
        }
        for word in command::destinations(line).filter(|word| word.contains("://")) {
            self.hosts(word);
        }
    }

    fn path(&mut self, path: &str, base: Option<&str>) {
        if path.len() + base.map_or(0, str::len) > MAX_PATH_BYTES {
            self.targets.has_more = true;
            return;
        }
        let path = match base.filter(|_| Location::of(path).root == Root::Relative) {
            Some(base) => format!("{}/{path}", base.trim_end_matches('/')),
            None => path.into(),
        };
        // Servers differ on where such a path leads.
        self.targets.is_open_ended |= Location::of(&path).climbs
            || (path.contains('%') && decoded(&path) != path)
            || path.contains(['\\', '\0'])
            || path.trim() != path;
        self.add(CallTarget::Path(path));
    }

    fn hosts(&mut self, url: &str) {
        let target = Target::of(url);
        self.targets.is_open_ended |= is_ambiguous(url, &target);
        for host in target.hosts {
            self.add(CallTarget::Host(host.to_string()));
        }
    }

    fn resource(&mut self, uri: &str) {
        let uri = uri.split(['?', '#']).next().unwrap_or_default();
        if uri.len() > MAX_PATH_BYTES {
            self.targets.has_more = true;
        } else if paths::is_file_url(uri) {
            self.targets.is_open_ended |= crate::detect::path::uri_climbs(uri);
            (UriReadings::of(uri).paths.iter()).for_each(|path| self.path(path, None));
        } else {
            self.targets.is_open_ended |= is_ambiguous(uri, &Target::of(uri));
            self.add(CallTarget::Resource(without_user(uri)));
        }
    }

    fn add(&mut self, target: CallTarget) {
        let (list, bytes) = (&mut self.targets.list, self.bytes + target.text().len());
        if list.contains(&target) {
            return;
        }
        if list.len() < MAX_TARGETS && bytes <= MAX_TOTAL_BYTES {
            list.push(target);
            self.bytes = bytes;
        } else {
            self.targets.has_more = true;
        }
    }
}

/// Whether an argument has a climb, a second URL or a recipient, none of which is a target.
fn may_lead_elsewhere(argument: Argument<'_>, hints: Option<&SchemaHints>) -> bool {
    let Argument {
        key,
        text,
        purpose,
        traits,
        ..
    } = argument;
    if matches!(purpose, Prose | Search) {
        return traits.fetches && text.contains("://");
    }
    let plain = decoded(text);
    let own_urls = usize::from(is_one_word(text) && ssrf::starts_with_scheme(text));
    plain.split(['/', '\\']).any(|segment| segment == "..")
        || plain.matches("://").count() > own_urls
        || (purpose != Path
            && (names_recipient(key) || hints.is_some_and(|hints| hints.is_recipient(key))))
}

/// Whether some client could take a URL to a host that is not among the target's.
fn is_ambiguous(url: &str, target: &Target) -> bool {
    // A lax client stops at the `;` of `docs.rs;.evil.example`, and a strict one does not.
    let strict = url::Url::parse(url).ok();
    let strict = strict
        .as_ref()
        .and_then(url::Url::host_str)
        .map(Host::parse);
    target.hosts.len() != 1
        || !target.misreadings.is_empty()
        || strict.is_some_and(|host| host.as_ref() != target.hosts.first())
}

/// Without the name and password that may stand before the host.
fn without_user(uri: &str) -> String {
    let Some((scheme, rest)) = uri.split_once("://") else {
        return uri.into();
    };
    let authority = rest.split('/').next().unwrap_or_default();
    let start = authority.rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", rest.get(start..).unwrap_or_default())
}
