//! Receipts as OTLP log records. The numbers are those of the fields in opentelemetry-proto.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::protobuf::{Field, Message, find};

const NAME: &str = "guard-agent";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The keys of a receipt that are repeated as attributes, to search by.
const ATTRIBUTES: [&str; 16] = [
    "sequence",
    "issuer_id",
    "event",
    "decision",
    "action",
    "mode",
    "rules",
    "observed",
    "user",
    "client",
    "server",
    "pod",
    "namespace",
    "tool_name",
    "session",
    "receipt_id",
];

#[derive(Deserialize)]
struct Envelope {
    payload: Map<String, Value>,
}

/// An `ExportLogsServiceRequest`, with one resource for each run of receipts from one host.
pub fn request(lines: &[String]) -> serde_json::Result<Vec<u8>> {
    let parse = |line| Ok((line, serde_json::from_str::<Envelope>(line)?.payload));
    let receipts = lines.iter().map(String::as_str).map(parse);
    let receipts = receipts.collect::<serde_json::Result<Vec<_>>>()?;
    let by_host = receipts.chunk_by(|one, next| one.1.get("host") == next.1.get("host"));
    Ok(Message::default().repeated(1, by_host.map(resource_logs)).0)
}

fn resource_logs(receipts: &[(&str, Map<String, Value>)]) -> Message {
    let host = receipts.first().and_then(|first| first.1.get("host"));
    let attributes = [
        key_value("service.name", &NAME.into()),
        key_value("service.version", &VERSION.into()),
    ];
    let resource = Message::default()
        .repeated(1, attributes)
        .repeated(1, host.map(|host| key_value("host.name", host)));
    let records = (receipts.iter()).map(|(line, payload)| log_record(line, payload));
    let scope_logs = Message::default()
        .message(1, Message::default().text(1, NAME).text(2, VERSION))
        .repeated(2, records);
    Message::default()
        .message(1, resource)
        .message(2, scope_logs)
}

/// The body is the signed line, byte for byte.
fn log_record(line: &str, payload: &Map<String, Value>) -> Message {
    let text = |key| payload.get(key).and_then(Value::as_str).unwrap_or_default();
    let (severity, severity_name) = match text("decision") == "allow" && text("event") != "gap" {
        true => (9, "INFO"),
        false => (13, "WARN"),
    };
    let issued = humantime::parse_rfc3339(text("issued_at")).unwrap_or(UNIX_EPOCH);
    let attribute = |key: &&str| Some(key_value(&format!("mcp_guard.{key}"), payload.get(*key)?));
    Message::default()
        .fixed64(1, unix_nanos(issued))
        .number(2, severity)
        .text(3, severity_name)
        .message(5, Message::default().text(1, line))
        .repeated(6, ATTRIBUTES.iter().filter_map(attribute))
        .fixed64(11, unix_nanos(SystemTime::now()))
}

fn key_value(key: &str, value: &Value) -> Message {
    Message::default().text(1, key).message(2, any_value(value))
}

fn any_value(value: &Value) -> Message {
    let any = Message::default();
    match (value, value.as_u64()) {
        (Value::String(text), _) => any.text(1, text),
        (_, Some(number)) => any.number(3, number),
        (Value::Array(items), _) => any.message(
            5,
            Message::default().repeated(1, items.iter().map(any_value)),
        ),
        _ => any.text(1, &value.to_string()),
    }
}

/// Zero stands for an unknown time.
fn unix_nanos(time: SystemTime) -> u64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(0)
}

/// From an `ExportLogsServiceResponse`: how many records were rejected, and the collector's words.
pub fn partial_success(response: &[u8]) -> (u64, String) {
    let Some(Field::Bytes(partial)) = find(response, 1) else {
        return Default::default();
    };
    let rejected = match find(partial, 1) {
        Some(Field::Number(count)) if count.cast_signed() > 0 => count,
        _ => 0,
    };
    (rejected, error_message(partial))
}

/// Of a `google.rpc.Status` or an `ExportLogsPartialSuccess`, which have it in the same field.
pub fn error_message(message: &[u8]) -> String {
    match find(message, 2) {
        Some(Field::Bytes(text)) => String::from_utf8_lossy(text).into(),
        _ => String::new(),
    }
}
