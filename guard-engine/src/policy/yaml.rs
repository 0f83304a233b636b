//! Reads the YAML within limits, and puts its errors in a policy author's words.

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

use super::error::{Fault, PolicyError};
use super::source::LayerSource;
use crate::json::BOM;
use crate::sanitise::printable;

/// The largest policy file.
pub const MAX_POLICY_BYTES: usize = 1 << 20;
const SPECIAL_SPACE: &str = "this line has a no-break or other special space: use plain ones";

/// Reads another tool's file with a policy's limits and errors. As in YAML 1.2, `off` is a word.
pub fn read_yaml(file_name: &str, bytes: &[u8]) -> Result<serde_json::Value, PolicyError> {
    parse(bytes, true).map_err(|fault| fault.in_file(file_name))
}

pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8], strict_booleans: bool) -> Result<T, Fault> {
    let text = decode(bytes)?;
    // Aliases count towards these each time they are expanded.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: 16,
            max_nodes: 100_000,
            max_events: 200_000,
            max_total_scalar_bytes: 4 * MAX_POLICY_BYTES,
        },
        with_snippet: false,
        reject_unsupported_tags: true,
        strict_booleans: strict_booleans,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| explain(&error, text))
}

pub(super) fn read(bytes: &[u8]) -> Result<LayerSource, Fault> {
    let source: Option<LayerSource> = parse(bytes, false)?;
    let unversioned = || Fault::new(1, 1, "`version` is missing: start with `version: 1`");
    let source = source.ok_or_else(unversioned)?;
    let version = source.version.as_ref().ok_or_else(unversioned)?;
    if version.value != "1" {
        let found = printable(&version.value);
        let cause = format!("unsupported version `{found}`: this guard-agent reads `version: 1`");
        return Err(Fault::at(version, cause));
    }
    Ok(source)
}

pub(super) fn decode(bytes: &[u8]) -> Result<&str, Fault> {
    if bytes.len() > MAX_POLICY_BYTES {
        return Err(Fault::new(1, 1, "the file is larger than 1 MiB"));
    }
    if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return Err(Fault::new(1, 1, "the file is UTF-16: save it as UTF-8"));
    }
    let bytes = bytes.strip_prefix(BOM).unwrap_or(bytes);
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    // A YAML parser may take a NUL for the end of the file, and drop the rules after it.
    let (before, cause) = match valid.split_once('\0') {
        Some((before, _)) => (before, "the file has a NUL byte: save it as UTF-8 text"),
        None if valid.len() < bytes.len() => (valid, "invalid UTF-8: save the file as UTF-8"),
        None => return Ok(valid),
    };
    Err(Fault::after(before, cause))
}

fn explain(error: &Error, text: &str) -> Fault {
    let original = error.original_error();
    let location = error.location().or_else(|| original.location());
    let (line, column) = location.map_or((1, 1), |at| (at.line(), at.column()));
    let source_line = text.lines().nth((line as usize).saturating_sub(1));
    let source_line = source_line.unwrap_or_default();
    let indentation = source_line.strip_suffix(source_line.trim_start());
    let has_tab = indentation.is_some_and(|blanks| blanks.contains('\t'));
    // After a key, such a space makes one text of its line and the next, where the fault then shows.
    let mut earlier = text.lines().take((line as usize).saturating_sub(1));
    let joined =
        earlier.position(|line| line.contains(":\u{a0}") && !line.contains(['#', '"', '\'']));
    let joined = joined.filter(|_| matches!(original, Error::ExternalMessage { .. }));
    if let Some(index) = joined {
        return Fault::new(index as u64 + 1, 1, SPECIAL_SPACE);
    }
    let cause = match original {
        Error::ExternalMessage { .. } if has_tab => {
            "this line is indented with a tab: YAML needs spaces".to_owned()
        }
        _ if source_line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) => {
            SPECIAL_SPACE.to_owned()
        }
        _ if source_line.starts_with("```") => "this is a Markdown fence: remove it".to_owned(),
        Error::SerdeUnknownField {
            field, expected, ..
        } => unknown("key", field, expected),
        Error::SerdeUnknownVariant {
            variant, expected, ..
        } => unknown("value", variant, expected),
        Error::DuplicateMappingKey { key: Some(key), .. } => {
            format!("duplicate key `{}`: give it once", printable(key))
        }
        Error::Unexpected { expected, .. } if expected.contains("sequence") => {
            "expected a list, such as `[one, two]`".to_owned()
        }
        Error::Unexpected { expected, .. } if expected.contains("mapping") => {
            "expected keys with values, such as `{key: value}`".to_owned()
        }
        Error::InvalidScalar { ty, .. } if ty.starts_with(['u', 'i']) || ty.starts_with("bool") => {
            wrong_scalar(ty, text, line as usize, column as usize)
        }
        Error::MultipleDocuments { .. } => "a policy is one YAML document, not several".to_owned(),
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            "the policy is too large or too deeply nested, with its aliases expanded".to_owned()
        }
        Error::UnknownAnchor { .. } | Error::ExternalMessage { .. }
            if source_line.chars().nth((column as usize).saturating_sub(1)) == Some('*') =>
        {
            "YAML reads a leading `*` as an alias: put the pattern in quotes".to_owned()
        }
        _ => UserMessageFormatter.format_message(original).into_owned(),
    };
    Fault::new(line, column, cause)
}

/// For a number or a flag. The parser gives its type and its place, and not its key.
fn wrong_scalar(ty: &str, text: &str, line: usize, column: usize) -> String {
    let lines = text.split_inclusive('\n').take(line.saturating_sub(1));
    let start = lines.map(|line| line.chars().count()).sum::<usize>() + column.saturating_sub(1);
    let start = text.char_indices().nth(start);
    let (before, value) = text.split_at(start.map_or(text.len(), |(at, _)| at));
    let key = before.rsplit_once(':').and_then(|(key, _)| {
        let key = key.trim_end_matches([' ', '"', '\'']);
        key.rsplit(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
    });
    let key = key.map_or("this key".into(), |key| format!("`{}`", printable(key)));
    let quoted = value.strip_prefix(['"', '\'']);
    let quoted = quoted.and_then(|rest| rest.split(['"', '\'']).next());
    let (wanted, fix) = match (ty.starts_with("bool"), quoted) {
        (true, Some("true" | "false")) => ("`true` or `false`", ": remove the quotes"),
        (true, _) => ("`true` or `false`", ""),
        (false, Some(inner)) if inner.parse::<u64>().is_ok() => ("a number", ": remove the quotes"),
        (false, _) => (
            "a whole number",
            ": write plain digits, with no sign, unit or separator",
        ),
    };
    format!("{key} takes {wanted}{fix}")
}

pub(super) fn unknown(what: &str, found: &str, expected: &[&str]) -> String {
    // A slip can make a key of a webhook's URL, which is a secret.
    let found = match found.split_once("://") {
        Some((start, _)) => format!("{}://…", printable(start)),
        None => printable(found),
    };
    let lowered = found.to_lowercase();
    let scored = expected
        .iter()
        .map(|name| (strsim::jaro_winkler(&lowered, name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score >= 0.8 => {
            format!("unknown {what} `{found}`: did you mean `{name}`?")
        }
        _ => format!(
            "unknown {what} `{found}`: expected one of `{}`",
            expected.join("`, `")
        ),
    }
}
