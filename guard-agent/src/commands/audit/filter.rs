//! Which receipts `audit` shows.

use serde_json::Value;

use crate::cli::Audit;

pub fn admits(options: &Audit, payload: &Value) -> bool {
    let text = |key: &str| payload.get(key).and_then(Value::as_str);
    let fits = |wanted: &Option<String>, keys: &[&str]| {
        wanted
            .as_deref()
            .is_none_or(|wanted| keys.iter().any(|key| text(key) == Some(wanted)))
    };
    let time = || text("issued_at").and_then(|time| humantime::parse_rfc3339(time).ok());
    let has_rule = |wanted: &str| {
        let mut rules = payload
            .get("rules")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        rules.any(|rule| {
            rule.strip_prefix(wanted)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        })
    };
    fits(&options.user, &["user"])
        && fits(&options.server, &["server"])
        && fits(&options.tool, &["tool_name"])
        && fits(&options.decision, &["decision", "action"])
        && fits(&options.receipt, &["receipt_id", "session"])
        && options.rule.as_deref().is_none_or(has_rule)
        && options
            .since
            .is_none_or(|since| time().is_some_and(|time| time >= since))
        && options
            .until
            .is_none_or(|until| time().is_some_and(|time| time < until))
}
