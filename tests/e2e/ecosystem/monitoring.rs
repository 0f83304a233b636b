//! The dashboards, the alerts, and the port that feeds them.

mod fleet;
mod floods;
mod prometheus;

use std::{collections::BTreeSet, fs, path::PathBuf, process::Command};

use regex::Regex;
use serde_json::Value;

use crate::harness::{
    Scratch,
    needs::{checkout, installed},
    run_to_end,
};

fn read(path: &str) -> String {
    fs::read_to_string(checkout(path)).unwrap()
}

fn dashboard_files() -> Vec<PathBuf> {
    let folder = fs::read_dir(checkout("deploy/grafana/dashboards")).unwrap();
    folder.map(|entry| entry.unwrap().path()).collect()
}

fn dashboards() -> Vec<Value> {
    let parse = |path| fs::read_to_string(path).unwrap().parse().unwrap();
    dashboard_files().into_iter().map(parse).collect()
}

/// The first group of each match.
fn found(pattern: &str, text: &str) -> BTreeSet<String> {
    let pattern = Regex::new(pattern).unwrap();
    pattern.captures_iter(text).map(|it| it[1].into()).collect()
}

#[test]
fn every_alert_fires_when_it_should_and_only_then() {
    require!(Prometheus);
    for words in ["check config prometheus.yml", "test rules alerts_test.yml"] {
        let mut promtool = Command::new(installed("prometheus/usr/bin/promtool"));
        promtool.args(words.split(' '));
        promtool.current_dir(checkout("deploy/prometheus"));
        let run = run_to_end(promtool, "");
        assert_eq!(run.code, Some(0), "{}{}", run.stdout, run.stderr);
    }
    let alerts = found(
        r"alert: GuardAgent(\w+)",
        &read("deploy/prometheus/alerts.yml"),
    );
    let cases = read("deploy/prometheus/alerts_test.yml");
    assert_eq!(alerts, found(r#"alertname="GuardAgent(\w+)"#, &cases));
    assert!(alerts.is_subset(&found(r"`(\w+)`", &read("docs/guide/operations.md"))));
}

/// The reference is made from the registry, so it also has the metrics that have no series yet.
#[test]
fn every_metric_and_label_in_a_dashboard_or_an_alert_exists() {
    let reference = read("docs/reference/metrics.md");
    let text = format!(
        "{}{}",
        Value::from(dashboards()),
        read("deploy/prometheus/alerts.yml")
    );
    let selector = Regex::new(r"mcp_guard_(\w+?)(?:_bucket)?\b(\{[^}]*\})?").unwrap();
    assert!(selector.find_iter(&text).count() > 80);
    for it in selector.captures_iter(&text) {
        let start = format!("| `{}` |", &it[1]);
        let row = reference.lines().find(|row| row.starts_with(&start));
        let labels = row.expect(&it[0]).split('|').nth(3).unwrap();
        let known = found(r"(\w+)", &format!("job instance {labels}"));
        assert!(found(r"(\w+)!?=", &it[0]).is_subset(&known), "{}", &it[0]);
    }
}

#[test]
fn the_dashboards_conform_to_grafanas_schema_and_spoilt_ones_do_not() {
    require!(GrafanaSchema);
    let (good, files) = (
        read("deploy/grafana/dashboards/blocks.json"),
        Scratch::new(),
    );
    let mut check = Command::new("node");
    check
        .arg(installed("grafana/check.mjs"))
        .args(dashboard_files());
    let mut spoilt = BTreeSet::new();
    for (name, right, wrong) in [
        ("field", r#""graphTooltip""#, r#""graphToolTip""#),
        ("number", r#""graphTooltip": 1"#, r#""graphTooltip": 7"#),
        ("panel", r#""type": "stat""#, r#""type": "statistic""#),
        ("option", r#""colorMode""#, r#""colourMode""#),
        ("enum", r#""drawStyle": "line""#, r#""drawStyle": "lines""#),
        ("query", r#""legendFormat""#, r#""legend""#),
        ("variable", r#""multi": true"#, r#""multi": "yes""#),
    ] {
        check.arg(files.write(name, good.replacen(right, wrong, 1)));
        spoilt.insert(name.to_owned());
    }
    let run = run_to_end(check, "");
    let faulted = found(r"(?m)^([^:]*):", &run.stdout);
    assert_eq!(faulted, spoilt, "{}{}", run.stdout, run.stderr);
}
