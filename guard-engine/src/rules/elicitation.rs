//! `elicitation`: the links that a server asks the user to open, and the forms that it shows them.

use super::{Inspector, Report, input_requests};
use crate::cause::causes;
use crate::detect::form::{FormField, asks_for_credential};
use crate::detect::network::{Host, safe_link_host};
use crate::json::{Ambiguous, Kind, Value};
use crate::mcp::{Body, Method};
use crate::model::{Hits, Side};
use crate::policy::{Enforcement, Trigger};

causes! {
    URLS = "elicitation.urls", "it asks the user to open a link that is not safe",
        "A server's link must be a plain https address.";
    SECRETS = "elicitation.secrets", "it asks the user to type a credential into a form",
        "A server must ask for credentials on a web page of its own.";
}

pub fn check(inspector: Inspector<'_>, message: Value<'_>, body: Body<'_>, report: &mut Report) {
    if inspector.from != Side::Server {
        return;
    }
    let hits = &mut report.hits;
    let mut visit = |method, params| match (method, params) {
        (Method::Elicit, Some(params)) => check_request(inspector, params, hits),
        _ => Ok(()),
    };
    let checked = match body {
        Body::Request {
            method: Method::Elicit,
            params,
        } => visit(Method::Elicit, params),
        Body::Request { params, .. } => params.map_or(Ok(()), |params| {
            input_requests::embedded(params, &mut visit)
        }),
        Body::Reply { result } => result
            .map_or(Ok(()), |result| {
                input_requests::embedded(result, &mut visit)
            })
            .and_then(|()| input_requests::in_error(message, &mut visit)),
    };
    if let Err(ambiguous) = checked {
        report.hits.block(ambiguous.into());
    }
}

/// Clients differ on which `mode` they assume, so both parts are judged whatever it says.
fn check_request(
    inspector: Inspector<'_>,
    params: Value<'_>,
    hits: &mut Hits,
) -> Result<(), Ambiguous> {
    let rules = inspector.rules.elicitation;
    let [url, schema, message] = params.fields(["url", "requestedSchema", "message"])?;
    if let Some(url) = url.filter(|url| url.kind() != Kind::Null) {
        let link = url.as_str().map(|link| link.decode()).unwrap_or_default();
        if safe_link_host(&link).is_none_or(|host| inspector.rules.ssrf.blocks(&host)) {
            let parsed = url::Url::parse(&link).ok();
            let host = parsed.and_then(|url| Host::parse(url.host_str()?));
            let trigger = Trigger {
                value: Some(&link),
                host: host.as_ref(),
                ..Trigger::at(Some(url.start()))
            };
            inspector.raise_at(hits, URLS, rules.urls.into(), trigger);
        }
    }
    if let Some(schema) = schema.filter(|_| rules.secrets != Enforcement::Allow) {
        let message = message.and_then(Value::as_str);
        let is_asked = message.is_some_and(|message| asks_for_credential(&message.decode()));
        free_fields(schema, &mut |key, field| {
            if is_asked || takes_credential(key, field) {
                let trigger = Trigger {
                    value: Some(key),
                    ..Trigger::at(Some(field.start()))
                };
                inspector.raise_at(hits, SECRETS, rules.secrets.into(), trigger);
            }
        })?;
    }
    Ok(())
}

/// Shows `visit` each field that the user types into. A choice cannot carry a credential.
fn free_fields(
    schema: Value<'_>,
    visit: &mut impl FnMut(&str, Value<'_>),
) -> Result<(), Ambiguous> {
    for (key, field) in schema
        .field("properties")?
        .into_iter()
        .flat_map(Value::members)
    {
        let [kind, items, ..] =
            field.fields(["type", "items", "title", "description", "format"])?;
        let is_choice = |field: Value<'_>| {
            let options = field.hint("oneOf").or(field.hint("anyOf"));
            field
                .hint("enum")
                .is_some_and(|list| list.elements().next().is_some())
                || options.is_some_and(|list| {
                    list.elements().next().is_some()
                        && list.elements().all(|one| one.hint("const").is_some())
                })
        };
        match kind.map(Value::raw) {
            Some(r#""boolean""#) => {}
            Some(r#""object""#) => free_fields(field, visit)?,
            Some(r#""array""#) if items.is_some_and(is_choice) => {}
            _ if is_choice(field) => {}
            _ => visit(&key.decode(), field),
        }
    }
    Ok(())
}

fn takes_credential(key: &str, field: Value<'_>) -> bool {
    let text = |key| crate::json::text_of(field, key).unwrap_or_default();
    let described = FormField {
        labels: &[key, &text("title"), &text("description")],
        is_number: matches!(&*text("type"), "integer" | "number"),
    };
    text("format") == "password" || described.takes_credential()
}
