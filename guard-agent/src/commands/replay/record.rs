//! One line of a recording.

use guard_engine::Side;
use serde::Deserialize;
use serde_json::value::RawValue;

/// One recorded message, with the session that it belongs to.
pub struct RecordedMessage {
    pub session: String,
    pub server: String,
    pub user: String,
    pub groups: Option<Vec<String>>,
    pub request: Option<String>,
    pub client: Option<String>,
    pub at_ms: Option<u64>,
    pub from: Side,
    /// The message as it would be on the wire.
    pub line: Vec<u8>,
}

/// Unknown keys are ignored, so that a recording can carry its own notes.
#[derive(Deserialize)]
struct Typed<'a> {
    session: String,
    server: String,
    from: Sender,
    /// Kept as text, so that duplicate keys and large numbers reach the engine as they are.
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    raw: Option<String>,
    user: Option<String>,
    groups: Option<Vec<String>>,
    request: Option<String>,
    client: Option<String>,
    at_ms: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Sender {
    Client,
    Server,
}

impl RecordedMessage {
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        let line = line
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(line)
            .trim_ascii();
        if !line.starts_with(b"{") {
            return Err("the line is not a JSON object".into());
        }
        // serde quotes the value that it did not expect, which could be anything.
        let typed: Typed<'_> = serde_json::from_slice(line).map_err(|error| {
            guard_engine::scrub(&error.to_string().replace(" at line 1 column", " at column"))
        })?;
        let line = match (typed.message, typed.raw) {
            (Some(message), None) => message.get().into(),
            (None, Some(raw)) => raw.into_bytes(),
            _ => return Err("expected exactly one of `message` and `raw`".into()),
        };
        Ok(Self {
            session: typed.session,
            server: typed.server,
            user: typed.user.unwrap_or_default(),
            groups: typed.groups,
            request: typed.request,
            client: typed.client,
            at_ms: typed.at_ms,
            from: match typed.from {
                Sender::Client => Side::Client,
                Sender::Server => Side::Server,
            },
            line,
        })
    }
}
