//! The tool and resource lists, applied to requests and to the entries of a server's lists.

use super::{Inspector, Report, arguments, mentions};
use crate::cause::{self, Cause};
use crate::detect::path::{MAX_PATH_BYTES, MAX_URI_BYTES};
use crate::json::{Kind, Value};
use crate::mcp::{Body, List, Method};
use crate::model::{Answer, Decision, Hits, Lookup, Question, Side};
use crate::policy::{Rules, Trigger, UriReadings};

/// The most paths that one message can have resolved.
const MAX_QUESTIONS: usize = 256;

type Outcome<T = ()> = Result<T, &'static Cause>;

/// Refuses a request for something that the lists forbid, and adds what has to be asked first.
pub fn check(inspector: Inspector<'_>, body: Body<'_>, report: &mut Report) {
    let check_as = |judge: Inspector<'_>, report: &mut Report| {
        if let Err(cause) = check_body(judge, body, report) {
            judge.raise(&mut report.hits, cause, Decision::Block);
        }
    };
    if let Some(added) = inspector.added() {
        check_as(added, report);
        arguments::check(added, body, report);
    }
    check_as(inspector, report);
}

/// Raises each cause until one blocks, and says whether one has.
fn refuse(
    inspector: Inspector<'_>,
    hits: &mut Hits,
    mut causes: impl Iterator<Item = &'static Cause>,
    trigger: Trigger<'_>,
) -> bool {
    causes.any(|cause| inspector.raise_at(hits, cause, Decision::Block, trigger) == Decision::Block)
}

fn check_body(inspector: Inspector<'_>, body: Body<'_>, report: &mut Report) -> Outcome {
    let rules = inspector.rules;
    let (method, params) = match body {
        Body::Request { method, params } => (method, params),
        Body::Reply { result } => return check_list_keys(rules, result),
    };
    match method {
        Method::CallTool => {
            let params = params.ok_or(cause::FRAME_MALFORMED)?;
            let [name, _] = params.fields(["name", "arguments"])?;
            let trigger = Trigger::at(name.map(Value::start));
            let name = name.and_then(Value::as_str).ok_or(cause::FRAME_MALFORMED)?;
            let (name, hits) = (name.decode(), &mut report.hits);
            if rules.tools.needs_approval(&name) {
                inspector.raise_at(hits, cause::TOOLS_APPROVE, Decision::Hold, trigger);
            }
            refuse(inspector, hits, rules.tools.refusals(&name), trigger);
            Ok(())
        }
        Method::ReadResource | Method::ReadDirectory | Method::GetSkill | Method::Subscribe => {
            check_resource(inspector, field(params, "uri")?, report);
            Ok(())
        }
        Method::Listen => {
            let filter = field(params, "notifications")?;
            match field(filter, "resourceSubscriptions")? {
                Some(uris) if uris.kind() == Kind::Array => uris
                    .elements()
                    .for_each(|uri| check_resource(inspector, Some(uri), report)),
                Some(uri) if uri.kind() != Kind::Null => {
                    check_resource(inspector, Some(uri), report)
                }
                _ => {}
            }
            Ok(())
        }
        // This URI is a template, so there is no file to resolve.
        Method::Complete => {
            let template = field(field(params, "ref")?, "uri")?;
            if template.is_some() && !rules.resources.is_empty() {
                let refusals = rules.resources.refusals(&readings_of(template)?);
                let trigger = Trigger::at(template.map(Value::start));
                refuse(inspector, &mut report.hits, refusals, trigger);
            }
            Ok(())
        }
        Method::Other | Method::ResourceUpdated => {
            if let Some(params) = params {
                mentions::uris_in("", params, &mut |uri, is_named| {
                    check_mention(inspector, uri, is_named, report);
                });
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Judges a URI that a method is not known to read. Unless its key calls it a URI it may be any
/// link, so it need not be on an allow list.
fn check_mention(inspector: Inspector<'_>, uri: Value<'_>, is_named: bool, report: &mut Report) {
    let lists = &inspector.rules.resources;
    if is_named && inspector.from == Side::Client {
        check_resource(inspector, Some(uri), report);
    } else if !lists.is_empty() {
        let causes = match readings_of(Some(uri)) {
            Ok(readings) => lists.refusals(&readings).collect(),
            Err(cause) => vec![cause],
        };
        let counts = |found: &&Cause| is_named || found.id != cause::RESOURCES_ALLOW.id;
        let trigger = Trigger::at(Some(uri.start()));
        refuse(
            inspector,
            &mut report.hits,
            causes.into_iter().filter(counts),
            trigger,
        );
    }
}

/// The rule that hides an entry of a list. One that cannot be read is hidden too.
pub fn hides(rules: &Rules, list: List, entry: Value<'_>) -> Option<&'static Cause> {
    refusals_of(rules, list, entry).pop()
}

/// Whether an entry of a list is shown once exceptions are counted. If not, it records why.
pub fn shows(inspector: Inspector<'_>, list: List, entry: Value<'_>, hits: &mut Hits) -> bool {
    let mut judges = inspector.added().into_iter().chain([inspector]);
    judges.all(|judge| {
        refusals_of(judge.rules, list, entry).iter().all(|cause| {
            let name = entry.hint("name").and_then(Value::as_str);
            let name = name
                .filter(|_| list == List::Tools)
                .map(|name| name.decode());
            let tool = name.as_deref();
            let uri = (entry
                .hint("resource")
                .filter(|_| list == List::Blocks)
                .unwrap_or(entry))
            .hint("uri")
            .and_then(Value::as_str)
            .map(|uri| uri.decode());
            let trigger = Trigger {
                value: uri.as_deref().filter(|_| list != List::Tools),
                ..Trigger::at(Some(entry.start()))
            };
            Inspector { tool, ..judge }.raise_at(hits, cause, Decision::Redact, trigger)
                == Decision::Allow
        })
    })
}

fn refusals_of(rules: &Rules, list: List, entry: Value<'_>) -> Vec<&'static Cause> {
    let of_uri = |key| {
        let readings = readings_of(field(Some(entry), key)?)?;
        Ok(rules.resources.refusals(&readings).collect())
    };
    let of_block = || {
        let mut causes = Vec::new();
        for uri in mentions::in_block(entry)? {
            causes.extend(rules.resources.refusals(&readings_of(Some(uri))?));
        }
        Ok(causes)
    };
    let of_name = || {
        let name = field(Some(entry), "name")?.and_then(Value::as_str);
        let name = name.ok_or(cause::FRAME_MALFORMED)?.decode();
        Ok(rules.tools.refusals(&name).collect())
    };
    let outcome: Outcome<_> = match list {
        List::Tools if !rules.tools.is_empty() => of_name(),
        List::Blocks if !rules.resources.is_empty() => of_block(),
        List::Resources | List::Skills if !rules.resources.is_empty() => of_uri("uri"),
        List::Templates if !rules.resources.is_empty() => of_uri("uriTemplate"),
        _ => Ok(Vec::new()),
    };
    outcome.unwrap_or_else(|cause| vec![cause])
}

fn field<'a>(object: Option<Value<'a>>, name: &str) -> Outcome<Option<Value<'a>>> {
    Ok(object.map_or(Ok(None), |object| object.field(name))?)
}

/// A list under `Tools` would pass the filter and still be read by a lax client.
fn check_list_keys(rules: &Rules, result: Option<Value<'_>>) -> Outcome {
    if let Some(result) = result
        && !(rules.tools.is_empty() && rules.resources.is_empty())
    {
        result.fields(["tools", "resources", "resourceTemplates"])?;
    }
    if let Some(result) = result.filter(|_| !rules.resources.is_empty()) {
        result.fields(["skills", "skill", "content", "contents", "messages"])?;
    }
    Ok(())
}

fn readings_of(uri: Option<Value<'_>>) -> Outcome<UriReadings> {
    let uri = uri.and_then(Value::as_str).ok_or(cause::FRAME_MALFORMED)?;
    if uri.encoded().len() > MAX_URI_BYTES {
        return Err(cause::RESOURCES_UNRESOLVED);
    }
    Ok(UriReadings::of(&uri.decode()))
}

/// Applies the lists, and then the rules on paths and addresses.
fn check_resource(inspector: Inspector<'_>, uri: Option<Value<'_>>, report: &mut Report) {
    let text = uri.and_then(Value::as_str).map(|uri| uri.decode());
    let trigger = Trigger {
        offset: uri.map(Value::start),
        value: text.as_deref(),
        ..Trigger::default()
    };
    let is_refused = match check_lists(inspector, uri, trigger, report) {
        Err(cause) => refuse(inspector, &mut report.hits, [cause].into_iter(), trigger),
        Ok(is_refused) => is_refused,
    };
    if let Some(text) = text.as_deref().filter(|_| !is_refused) {
        arguments::check_resource(inspector, text, trigger, report);
    }
}

/// Judges a URI by its text and then by where its symlinks lead. Says whether it has refused it.
fn check_lists(
    inspector: Inspector<'_>,
    uri: Option<Value<'_>>,
    trigger: Trigger<'_>,
    report: &mut Report,
) -> Outcome<bool> {
    let (
        lists,
        Report {
            hits, questions, ..
        },
    ) = (&inspector.rules.resources, report);
    if lists.is_empty() {
        return Ok(false);
    }
    let readings = readings_of(uri)?;
    if refuse(inspector, hits, lists.refusals(&readings), trigger) {
        return Ok(true);
    }
    for path in readings.paths {
        let can_ask = path.len() <= MAX_PATH_BYTES && questions.len() < MAX_QUESTIONS;
        let question = Question::RealPath(path);
        match inspector.answers.lookup(&question) {
            Lookup::Answered(Answer::Path(real)) => {
                let refusals = lists.refusals(&UriReadings::of_real_path(real));
                if refuse(inspector, hits, refusals, trigger) {
                    return Ok(true);
                }
            }
            Lookup::Offline => {}
            Lookup::Unasked if questions.contains(&question) => {}
            Lookup::Unasked if can_ask => questions.push(question),
            Lookup::Unasked | Lookup::Answered(_) => {
                return Err(cause::RESOURCES_UNRESOLVED);
            }
        }
    }
    Ok(false)
}
