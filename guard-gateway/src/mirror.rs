//! The HTTP headers that mirror a stateless request's body. Only the body is ever acted on.

use guard_engine::{
    http::{header_of, text_of},
    mcp::error::HEADER_MISMATCH,
};
use hyper::{HeaderMap, header::HeaderName};

use crate::{
    json::Object,
    protocol::{Replied, VERSION_KEY, failure},
};

pub const VERSION_HEADER: HeaderName = HeaderName::from_static("mcp-protocol-version");
const MAX_DEPTH: usize = 8;
const MAX_MIRRORS: usize = 32;

/// An argument that a tool's schema marks with `x-mcp-header`.
#[derive(Clone)]
pub struct Mirror {
    path: Vec<String>,
    header: HeaderName,
}

pub fn mirrors_in(schema: Object) -> Vec<Mirror> {
    let mut mirrors = Vec::new();
    let mut unread = vec![(Vec::new(), schema)];
    while let Some((path, schema)) = unread.pop().filter(|_| mirrors.len() < MAX_MIRRORS) {
        for (name, property) in schema.object("properties").members() {
            if path.len() < MAX_DEPTH && memchr::memmem::find(property, b"x-mcp-header").is_some() {
                let path = [&path[..], &[name.to_owned()]].concat();
                unread.push((path, Object::parse(property).unwrap_or_default()));
            }
        }
        let header = schema.text("x-mcp-header");
        let header = header.and_then(|name| format!("mcp-param-{name}").parse().ok());
        mirrors.extend(header.map(|header| Mirror { path, header }));
    }
    mirrors
}

/// What the body says that a header should be.
enum Expected {
    Text(String),
    /// A number or a boolean, as it is written.
    Literal(String),
}

impl Expected {
    fn text(&self) -> &str {
        let (Self::Text(text) | Self::Literal(text)) = self;
        text
    }

    /// 1 and 1.0 are the same number, and two different names.
    fn matches(&self, given: &str) -> bool {
        match self {
            Self::Text(text) => text == given,
            Self::Literal(text) => {
                text.strip_suffix(".0").unwrap_or(text) == given.strip_suffix(".0").unwrap_or(given)
            }
        }
    }
}

fn expected(message: &Object, mirrors: &[Mirror]) -> Vec<(HeaderName, Option<Expected>)> {
    let method = message.text("method");
    let params = message.object("params");
    let name = match method.as_deref() {
        Some("tools/call" | "prompts/get") => params.text("name"),
        Some("resources/read") => params.text("uri"),
        Some("tasks/get" | "tasks/update" | "tasks/cancel") => params.text("taskId"),
        _ => None,
    };
    let mut headers = vec![
        (
            VERSION_HEADER,
            params.object("_meta").text(VERSION_KEY).map(Expected::Text),
        ),
        (
            HeaderName::from_static("mcp-method"),
            method.map(Expected::Text),
        ),
    ];
    headers.extend(name.map(|name| {
        (
            HeaderName::from_static("mcp-name"),
            Some(Expected::Text(name)),
        )
    }));
    for Mirror { path, header } in mirrors {
        let value = path.split_last().and_then(|(last, parents)| {
            let holder =
                (parents.iter()).fold(params.object("arguments"), |holder, key| holder.object(key));
            let json = holder.get(last)?;
            let is_scalar = !matches!(json.first(), Some(b'{' | b'['));
            let literal = || Expected::Literal(String::from_utf8_lossy(json).into());
            (holder.text(last).map(Expected::Text)).or_else(|| is_scalar.then(literal))
        });
        headers.push((header.clone(), value));
    }
    headers
}

pub fn headers_for(message: &Object, mirrors: &[Mirror]) -> HeaderMap {
    (expected(message, mirrors).into_iter())
        .filter_map(|(name, value)| Some((name, header_of(value?.text())?)))
        .collect()
}

pub fn check(headers: &HeaderMap, message: &Object, mirrors: &[Mirror]) -> Replied<()> {
    for (name, value) in expected(message, mirrors) {
        let given = Vec::from_iter(headers.get_all(&name));
        let agrees = match (&value, given.as_slice()) {
            (Some(value), [header]) => text_of(header).is_some_and(|text| value.matches(&text)),
            (None, []) => true,
            _ => false,
        };
        if !agrees {
            let text = format!("the {name} header does not match the request's body");
            return Err(failure(HEADER_MISMATCH, &text));
        }
    }
    Ok(())
}
