//! The tool and resource lists, applied to requests and to the entries of a server's lists.

use super::{Inspector, Report, arguments};
use crate::cause::{self, Cause};
use crate::json::{Kind, Value};
use crate::mcp::{Body, List, Method};
use crate::model::{Answer, Decision, Hits, Lookup, Question};
use crate::policy::{Rules, UriReadings};

/// The most paths that one message can have resolved.
const MAX_QUESTIONS: usize = 256;

/// Linux opens no longer path.
const MAX_PATH_BYTES: usize = 4096;

/// Each reading of a URI is a copy, so a longer one is refused while there are lists to apply.
const MAX_URI_BYTES: usize = 1 << 20;

type Outcome<T = ()> = Result<T, &'static Cause>;

/// Refuses a request for something that the lists forbid, and adds what has to be asked first.
pub fn check(inspector: Inspector<'_>, body: Body<'_>, report: &mut Report) -> Outcome {
    if let Some(added) = inspector.added() {
        if let Err(cause) = check_body(added, body, report) {
            report.hits.block(cause);
        }
        if let Body::Request {
            method,
            params: Some(params),
        } = body
        {
            arguments::check(added, method, params, report);
        }
    }
    check_body(inspector, body, report)
}

impl Inspector<'_> {
    /// An inspector for the rules that only later layers have, which no exception may lift. `None`
    /// if there is no need for one.
    pub(super) fn added(self) -> Option<Self> {
        let rules = self
            .rules
            .added
            .as_deref()
            .filter(|_| !self.exceptions.is_empty())?;
        Some(Self {
            rules,
            exceptions: &[],
            ..self
        })
    }

    /// Refuses for the first cause that no exception covers.
    fn refuse_unless_excepted(self, mut refusals: impl Iterator<Item = &'static Cause>) -> Outcome {
        refusals
            .find(|cause| self.applies(cause))
            .map_or(Ok(()), Err)
    }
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
            let name = name.and_then(Value::as_str).ok_or(cause::FRAME_MALFORMED)?;
            let name = name.decode();
            if rules.tools.needs_approval(&name) {
                inspector.raise(&mut report.hits, cause::TOOLS_APPROVE, Decision::Hold);
            }
            inspector.refuse_unless_excepted(rules.tools.refusals(&name))
        }
        Method::ReadResource | Method::Subscribe => {
            check_resource(inspector, field(params, "uri")?, report)
        }
        Method::Listen => {
            let filter = field(params, "notifications")?;
            match field(filter, "resourceSubscriptions")? {
                Some(uris) if uris.kind() == Kind::Array => uris
                    .elements()
                    .try_for_each(|uri| check_resource(inspector, Some(uri), report)),
                Some(uri) if uri.kind() != Kind::Null => {
                    check_resource(inspector, Some(uri), report)
                }
                _ => Ok(()),
            }
        }
        // This URI is a template, so there is no file to resolve.
        Method::Complete => match field(field(params, "ref")?, "uri")? {
            Some(template) => check_uri(inspector, Some(template)).map(drop),
            None => Ok(()),
        },
        _ => Ok(()),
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
            Inspector { tool, ..judge }.raise(hits, cause, Decision::Redact) == Decision::Allow
        })
    })
}

fn refusals_of(rules: &Rules, list: List, entry: Value<'_>) -> Vec<&'static Cause> {
    let of_uri = |key| {
        let readings = readings_of(field(Some(entry), key)?)?;
        Ok(rules.resources.refusals(&readings).collect())
    };
    let of_name = || {
        let name = field(Some(entry), "name")?.and_then(Value::as_str);
        let name = name.ok_or(cause::FRAME_MALFORMED)?.decode();
        Ok(rules.tools.refusals(&name).collect())
    };
    let outcome: Outcome<_> = match list {
        List::Tools if !rules.tools.is_empty() => of_name(),
        List::Resources if !rules.resources.is_empty() => of_uri("uri"),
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
    Ok(())
}

fn readings_of(uri: Option<Value<'_>>) -> Outcome<UriReadings> {
    let uri = uri.and_then(Value::as_str).ok_or(cause::FRAME_MALFORMED)?;
    if uri.encoded().len() > MAX_URI_BYTES {
        return Err(cause::RESOURCES_UNRESOLVED);
    }
    Ok(UriReadings::of(&uri.decode()))
}

/// Judges a URI by its text, and returns the paths that it could open.
fn check_uri(inspector: Inspector<'_>, uri: Option<Value<'_>>) -> Outcome<Vec<String>> {
    let rules = inspector.rules;
    if rules.resources.is_empty() {
        return Ok(Vec::new());
    }
    let readings = readings_of(uri)?;
    inspector.refuse_unless_excepted(rules.resources.refusals(&readings))?;
    Ok(readings.paths)
}

/// Applies the lists, and then the rules on paths and addresses.
fn check_resource(
    inspector: Inspector<'_>,
    uri: Option<Value<'_>>,
    report: &mut Report,
) -> Outcome {
    match check_lists(inspector, uri, &mut report.questions) {
        Err(cause) if inspector.applies(cause) => return Err(cause),
        _ => {}
    }
    if let Some(uri) = uri.and_then(Value::as_str) {
        arguments::check_resource(inspector, &uri.decode(), report);
    }
    Ok(())
}

/// Judges a URI by its text and then by where its symlinks lead.
fn check_lists(
    inspector: Inspector<'_>,
    uri: Option<Value<'_>>,
    questions: &mut Vec<Question>,
) -> Outcome {
    for path in check_uri(inspector, uri)? {
        let can_ask = path.len() <= MAX_PATH_BYTES && questions.len() < MAX_QUESTIONS;
        let question = Question::RealPath(path);
        match inspector.answers.lookup(&question) {
            Lookup::Answered(Answer::Path(real)) => {
                let readings = UriReadings::of_real_path(real);
                inspector.refuse_unless_excepted(inspector.rules.resources.refusals(&readings))?;
            }
            Lookup::Offline => {}
            Lookup::Unasked if questions.contains(&question) => {}
            Lookup::Unasked if can_ask => questions.push(question),
            Lookup::Unasked | Lookup::Answered(_) => {
                return Err(cause::RESOURCES_UNRESOLVED);
            }
        }
    }
    Ok(())
}
