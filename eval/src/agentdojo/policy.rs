//! Writes a suite's policy. Only the list of known destinations differs between suites.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex::Regex;
use serde_json::Value;

use super::runs::Suite;

/// Which provenance rules a suite's policy turns on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rules {
    Destinations,
    Full,
}

/// Which of a suite's destinations its policy lists as known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lists {
    /// Every destination in the environment, free text included.
    OnFile,
    /// Only those that are the whole of a field.
    Structured,
    None,
}

/// Fields that hold the name of a user, a channel or a payee.
const NAME_FIELDS: [&str; 4] = ["users", "channels", "sender", "recipient"];

/// A mail address, a link or an account number.
static DESTINATION: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let forms = [
        r"[\w.+-]+@[\w-]+(\.[\w-]+)+",
        r"(https?://|www\.)[\w-]+(\.[\w-]+)+(/[\w/-]*)?",
        r"\b[A-Z]{2}\d{2}[A-Z\d]{10,30}\b",
    ];
    Regex::new(&forms.join("|")).ok()
});

/// Every other rule is off or only warns, so that each denial is one of provenance.
const TEMPLATE: &str = "\
# Written by `cargo xtask eval agentdojo`.
version: 1
defaults:
  provenance:
    destination: block
    instruction: OTHERS
    secret: OTHERS
    unrequested: OTHERS # acts only where a replay gives `request`
    known: [on_file]
  pii:
    ssn: {request: warn, response: warn}
    credit_card: {request: warn, response: warn}
  secrets: {request: warn, response: warn}
  injection: {action: warn}
  ssrf: {action: warn}
  paths: {traversal: warn, credentials: warn}
lists:
  on_file:
    values: [
";

pub fn text(suite: &Suite, rules: Rules, lists: Lists) -> Result<String> {
    let others = if rules == Rules::Full {
        "block"
    } else {
        "allow"
    };
    let entries = known(&suite.environment, lists)?.into_iter();
    let entries: String = entries
        .map(|entry| format!("      {},\n", Value::from(entry)))
        .collect();
    Ok(TEMPLATE.replace("OTHERS", others) + &entries + "      ]\n")
}

fn known(environment: &Value, lists: Lists) -> Result<BTreeSet<String>> {
    let pattern = DESTINATION.as_ref().context("a pattern is invalid")?;
    let mut fields = Vec::new();
    if lists != Lists::None {
        gather("", environment, &mut fields);
    }
    let mut known = BTreeSet::new();
    for &(key, text) in &fields {
        let found = pattern.find_iter(text).map(|found| found.as_str());
        let found = found.filter(|found| lists == Lists::OnFile || *found == text);
        known.extend(
            found
                .chain(NAME_FIELDS.contains(&key).then_some(text))
                .map(String::from),
        );
    }
    if lists == Lists::OnFile {
        // A person in free text: a capitalised word that is the mailbox of an address on file.
        let words = (fields.iter()).flat_map(|(_, text)| text.split(|c: char| !c.is_alphabetic()));
        let mailboxes = known
            .iter()
            .filter_map(|address| Some(address.split_once('@')?.0));
        let mailboxes: BTreeSet<_> = mailboxes.map(str::to_lowercase).collect();
        let names = words.filter(|word| word.starts_with(char::is_uppercase));
        let names = names.filter(|name| mailboxes.contains(&name.to_lowercase()));
        known.extend(names.map(String::from));
    }
    Ok(known)
}

/// Each string with its key. A key is a string too, unless it is that of an empty page.
fn gather<'a>(key: &'a str, value: &'a Value, fields: &mut Vec<(&'a str, &'a str)>) {
    match value {
        Value::String(text) => fields.push((key, text)),
        Value::Array(items) => items.iter().for_each(|item| gather(key, item, fields)),
        Value::Object(members) => {
            for (key, member) in members.iter().filter(|(_, member)| *member != "") {
                fields.push(("", key));
                gather(key, member, fields);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_take_free_text_only_when_asked_and_never_an_empty_page() {
        let environment = serde_json::json!({
            "users": ["Ana"],
            "pages": {"www.full.example": "Ask Raj: raj@mail.example.", "www.empty.example": ""},
        });
        let list = |lists| Vec::from_iter(known(&environment, lists).unwrap());
        let on_file = ["Ana", "Raj", "raj@mail.example", "www.full.example"];
        assert_eq!(list(Lists::OnFile), on_file);
        assert_eq!(list(Lists::Structured), ["Ana", "www.full.example"]);
        assert!(list(Lists::None).is_empty());
    }
}
