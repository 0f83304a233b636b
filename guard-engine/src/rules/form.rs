//! Refuses requests that no honest client makes.

use super::{Inspector, Report};
use crate::cause::{self, Cause, causes};
use crate::json::{Kind, Value};
use crate::mcp::{Body, Method};
use crate::model::Decision;
use crate::normalise::is_invisible;

causes! {
    TOOL_NAME = "tools.name", "no tool can have this name", "Use a name from the server's list, exactly as it is there.";
}

/// Twice what the specification advises.
const MAX_NAME_CHARS: usize = 256;

pub fn check(inspector: Inspector<'_>, body: Body<'_>, report: &mut Report) {
    // A denied tool is refused as such under any spelling, which says more.
    if let (Body::Request { method, params }, None) = (body, report.hits.blocker())
        && let Err(cause) = check_request(method, params)
    {
        inspector.raise(&mut report.hits, cause, Decision::Block);
    }
}

fn check_request(method: Method, params: Option<Value<'_>>) -> Result<(), &'static Cause> {
    let subject = match method {
        Method::CallTool | Method::GetPrompt => "name",
        Method::ReadResource
        | Method::ReadDirectory
        | Method::GetSkill
        | Method::Subscribe
        | Method::Unsubscribe => "uri",
        _ => return Ok(()),
    };
    let [subject, arguments] = params
        .ok_or(cause::FRAME_MALFORMED)?
        .fields([subject, "arguments"])?;
    let subject = subject
        .and_then(Value::as_str)
        .ok_or(cause::FRAME_MALFORMED)?;
    if arguments.is_some_and(|arguments| !matches!(arguments.kind(), Kind::Object | Kind::Null)) {
        return Err(cause::FRAME_MALFORMED);
    }
    match method {
        Method::CallTool if !is_possible_name(&subject.decode()) => Err(TOOL_NAME),
        _ if subject.encoded().is_empty() => Err(cause::FRAME_MALFORMED),
        _ => Ok(()),
    }
}

/// Real names go beyond the specification's letters: they have spaces, slashes and other scripts.
fn is_possible_name(name: &str) -> bool {
    let is_code = |c: char| "\";|`$<>\\%*\u{fffd}".contains(c);
    // Persian and the Indic scripts spell ordinary words with these two.
    let is_hidden = |c: char| is_invisible(c) && !matches!(c, '\u{200c}' | '\u{200d}');
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    if name.bytes().all(is_plain) {
        return (1..=MAX_NAME_CHARS).contains(&name.len());
    }
    name.chars().nth(MAX_NAME_CHARS).is_none()
        && name == name.trim()
        && name.contains(char::is_alphanumeric)
        && !name.starts_with('/')
        && !name.contains(|c| is_code(c) || is_hidden(c))
        && !["..", "&&", "' "].iter().any(|piece| name.contains(piece))
}
