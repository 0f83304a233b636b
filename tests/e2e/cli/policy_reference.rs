//! Makes `docs/reference/policy.md` from the JSON Schema and the built-in policy.

use std::{env, fs};

use regex::Regex;
use serde_json::Value;

use crate::harness::{guard_agent, needs::checkout, run_to_end};

const INTRODUCTION: &str = "\
# Policy reference

Every key of a [policy](../policy/basics.md). NAME is a name that you choose, and `[]` an item of a list. A key with no default does
nothing until it is set. This page is made from the JSON Schema by `UPDATE_DOCS=1 cargo xtask test cli`.
";
const HEAD: &str = "| Key | Type | Default | Meaning |\n|---|---|---|---|\n";
const RULES: &str = "#/definitions/Section";
/// The defaults that neither the schema nor `policies/default.yaml` states.
const OTHER_DEFAULTS: &[(&str, &str)] = &[
    ("locked", "`false`"),
    ("audit.sync", "`false`"),
    ("audit.on_error", "`continue`"),
    ("audit.rotate_size", "`64MiB`"),
    ("audit.rotate_age", "`7d`"),
    ("audit.retention", "`365d`"),
    ("audit.checkpoint_interval", "`60s`"),
    ("audit.evidence", "`targets`"),
    ("audit.evidence_retention", "`14d`"),
    ("audit.evidence_size", "`256MiB`"),
    ("approvals.timeout", "`5min`"),
    ("gateway.upstreams.NAME.prefix", "`true`"),
    ("gateway.limits.body_size", "`64MiB`"),
    ("launch", "`allow`"),
    ("tools.allow", "everything"),
    ("resources.allow", "everything"),
    (
        "pii.NAME.request",
        "`block` for `ssn`, `credit_card` and your own; else `warn`",
    ),
    (
        "pii.NAME.response",
        "`redact` for `ssn`, `credit_card` and your own; else `warn`",
    ),
    ("sampling.action", "`block`"),
    ("provenance.unrequested", "`allow`"),
    ("compression", "`off`"),
    ("compression.budget", "`5`"),
    ("cache", "`off`"),
    ("cache.read_only", "`true`"),
    ("cache.ttl", "`30s`"),
    ("cache.size", "`4MiB`"),
];

struct Reference {
    schema: Value,
    /// Finds the sentence of a description that gives the default.
    stated_default: Regex,
    rows: Vec<(String, String)>,
}

impl Reference {
    /// The forms that a value may take, with references followed and `null` left out.
    fn forms(&self, node: &Value) -> Vec<Value> {
        if let Some(target) = node["$ref"].as_str().filter(|it| *it != RULES) {
            return self.forms(self.schema.pointer(target.trim_start_matches('#')).unwrap());
        }
        match node["anyOf"].as_array().or(node["oneOf"].as_array()) {
            Some(forms) => forms.iter().flat_map(|it| self.forms(it)).collect(),
            None if node["type"] == "null" => Vec::new(),
            None => vec![node.clone()],
        }
    }

    fn type_of(&self, node: &Value) -> String {
        let mut words = Vec::new();
        for form in self.forms(node) {
            let kind = form["type"].as_str().or(form["type"][0].as_str());
            match (form["enum"].as_array(), kind) {
                _ if form["$ref"] == RULES => words.push("[rules](#rules)".into()),
                _ if form["const"].is_string() => words.push(code(&form["const"])),
                (Some(values), _) => words.extend(values.iter().map(code)),
                (_, Some("array")) => {
                    words.push(format!("list of {}", self.type_of(&form["items"])))
                }
                (_, Some("object")) if form["additionalProperties"].is_object() => {
                    words.push(format!(
                        "NAME: {}",
                        self.type_of(&form["additionalProperties"])
                    ));
                }
                (_, Some("object")) => words.push("keys".into()),
                (_, kind) => words.push(kind.expect("a type").into()),
            }
        }
        words.dedup();
        words.join(", ")
    }

    /// Adds a row for each key below `path`, whose built-in value is `built_in`.
    fn descend(&mut self, path: &str, node: &Value, built_in: &Value) {
        let forms = self.forms(node);
        for form in &forms {
            for (key, child) in form["properties"].as_object().into_iter().flatten() {
                let path = format!("{path}.{key}").trim_start_matches('.').to_owned();
                let required = form["required"].as_array();
                let is_required = required.is_some_and(|keys| keys.contains(&key.as_str().into()));
                let is_one_of_several =
                    forms.iter().filter(|it| it["required"].is_array()).count() > 1;
                self.add_row(
                    &path,
                    child,
                    form,
                    &built_in[key],
                    is_required && !is_one_of_several,
                );
                self.descend(&path, child, &built_in[key]);
            }
            for (part, step) in [("additionalProperties", ".NAME"), ("items", "[]")] {
                if form[part].is_object() {
                    self.descend(&format!("{path}{step}"), &form[part], &Value::Null);
                }
            }
        }
    }

    fn add_row(
        &mut self,
        path: &str,
        node: &Value,
        parent: &Value,
        built_in: &Value,
        is_required: bool,
    ) {
        if self.rows.iter().any(|(known, _)| known == path) {
            return;
        }
        let description = node["description"]
            .as_str()
            .or(parent["description"].as_str());
        let description = description.unwrap_or_default().replace('\n', " ");
        let listed = OTHER_DEFAULTS.iter().find(|(key, _)| *key == path);
        let default = match (self.stated_default.captures(&description), listed) {
            _ if is_required => "required".into(),
            (Some(stated), _) => stated[1].into(),
            _ if !built_in.is_null() && !built_in.is_object() => code(built_in),
            (_, Some((_, default))) => (*default).into(),
            _ => String::new(),
        };
        let meaning = self
            .stated_default
            .replace(&description, "")
            .replace('|', "\\|");
        let row = format!(
            "| `{path}` | {} | {default} | {meaning} |\n",
            self.type_of(node)
        );
        self.rows.push((path.into(), row));
    }

    fn table(&mut self, node: &Value, built_in: &Value) -> String {
        self.rows.clear();
        self.descend("", node, built_in);
        let rows: String = self.rows.iter().map(|(_, row)| &**row).collect();
        format!("{HEAD}{rows}")
    }
}

fn code(value: &Value) -> String {
    format!("`{}`", value.to_string().trim_matches('"'))
}

#[test]
fn the_reference_lists_every_key_of_the_schema() {
    let mut validate = guard_agent("validate");
    validate.arg("--schema");
    let schema: Value = run_to_end(validate, "").stdout.parse().unwrap();
    let built_in = fs::read_to_string(checkout("policies/default.yaml")).unwrap();
    let built_in: Value = serde_saphyr::from_str(&built_in).unwrap();
    let mut reference = Reference {
        schema: schema.clone(),
        stated_default: Regex::new(r" ?(?:The default is|By default) (.*)\.$").unwrap(),
        rows: Vec::new(),
    };
    let file = reference.table(&schema, &built_in);
    let rules = reference.table(&schema["definitions"]["Section"], &built_in["defaults"]);
    let fresh = format!("{INTRODUCTION}\n## The file\n\n{file}\n## Rules\n\n{rules}");
    for (key, _) in OTHER_DEFAULTS {
        assert!(fresh.contains(&format!("\n| `{key}` |")), "{key} is no key");
    }

    let path = checkout("docs/reference/policy.md");
    if env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(path, fresh).unwrap();
    }
    let is_fresh = fs::read_to_string(path).unwrap() == fresh;
    assert!(
        is_fresh,
        "docs/reference/policy.md is stale: set UPDATE_DOCS=1"
    );
}
