//! Three hosts, as the dashboards show them.

use std::process::Command;

use mock_server::Quirk;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{dashboards, prometheus::Prometheus};
use crate::harness::{
    Agent, Client, Mock, Scratch, Session, Site, Via, Wire, copy_program, eventually, guard_agent,
    message, run_to_end,
};

/// The one panel whose counter this test does not move.
const UNPROVOKED: &str = "Limits reached";

/// Signs a base that denies `tool`, and returns the public key.
fn publish(site: &Site, files: &Scratch, tool: &str, flags: &[&str]) -> Value {
    let base = format!(
        "version: 1\nmode: observe\non_failure: observe\ndefaults: {{tools: {{deny: [{tool}]}}}}\n\
         servers: {{banned: {{launch: deny}}}}\n"
    );
    files.write("base.yaml", base);
    let mut sign = guard_agent("sign-policy");
    sign.current_dir(files.root()).args(flags);
    sign.args(["base.yaml", "--key", "key", "--out", "bundle", "--json"]);
    let run = run_to_end(sign, "");
    site.serve(&files.read("bundle"));
    run.stdout.parse::<Value>().expect(&run.stderr)["key"].take()
}

/// A query as Grafana sends it with every variable at its first setting.
fn expanded(query: &Value) -> String {
    let variables = [
        ("$job", "guard-agent"),
        ("$host", ".*"),
        ("$server", ".*"),
        ("$top", "10"),
        ("$__range", "1h"),
        ("$__rate_interval", "1m"),
    ];
    let query = query.as_str().unwrap().to_owned();
    (variables.iter()).fold(query, |query, (name, value)| query.replace(name, value))
}

fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

fn panels() -> Vec<Value> {
    dashboards()
        .iter()
        .flat_map(|it| list(&it["panels"]))
        .collect()
}

/// Waits for a panel's rows to be these, each as its `labels` and then its value.
#[track_caller]
fn assert_shows(prometheus: &Prometheus, title: &str, labels: &[&str], expected: &[&str]) {
    let panel = panels().into_iter().find(|it| it["title"] == title);
    let query = expanded(&panel.expect(title)["targets"][0]["expr"]);
    let row = |series: &Value| {
        let cells = labels.iter().map(|label| &series["metric"][label]);
        let cells = cells.chain([&series["value"][1]]).filter_map(Value::as_str);
        cells.collect::<Vec<_>>().join(" ")
    };
    let mut expected = expected.to_vec();
    expected.sort_unstable();
    eventually(|| {
        let mut rows: Vec<_> = prometheus.now(&query).iter().map(row).collect();
        rows.sort();
        (rows == expected)
            .then_some(())
            .ok_or(format!("{title} shows {rows:?}"))
    });
}

fn assert_every_query_has_data(prometheus: &Prometheus) {
    for panel in panels() {
        for target in list(&panel["targets"]) {
            let mut query = expanded(&target["expr"]);
            if panel["title"] != UNPROVOKED {
                query = query.replace(" or vector(0)", "");
            }
            eventually(|| {
                let values = match target["instant"] == true {
                    true => prometheus
                        .now(&query)
                        .iter()
                        .map(|it| it["value"].clone())
                        .collect(),
                    false => (prometheus.over_the_last_minute(&query).iter())
                        .flat_map(|it| list(&it["values"]))
                        .collect::<Vec<_>>(),
                };
                let has_data = values.iter().any(|value| value[1] != "NaN");
                has_data.then_some(()).ok_or(format!("no data for {query}"))
            });
        }
    }
    for variable in dashboards()
        .iter()
        .flat_map(|it| list(&it["templating"]["list"]))
    {
        if variable["type"] == "query" {
            let query = expanded(&variable["query"]);
            let inner = query.strip_prefix("label_values(").unwrap();
            let (series, label) = inner.trim_end_matches(')').rsplit_once(", ").unwrap();
            let series = prometheus.now(series);
            assert!(
                series.iter().any(|it| it["metric"][label].is_string()),
                "{query}"
            );
        }
    }
}

fn call(client: &mut Client, tool: &str, times: usize) {
    for id in 0..times {
        client.ask(message::call(id, tool, json!({"text": "words"})));
    }
}

/// The mock's command, under another program's name.
fn renamed(mock: &Mock, name: &str) -> Command {
    let (original, program) = (mock.command(), mock.files.path(name));
    copy_program(original.get_program(), &program);
    let mut renamed = Command::new(program);
    renamed.args(original.get_args());
    renamed
}

/// Where it is not killed, it is counted once it speaks.
fn launch_banned_server(agent: &Agent, survives: bool) {
    let mock = Mock::new();
    let (_server, mut client) = agent.spawn(&renamed(&mock, "banned"), Wire::Pipes);
    if survives {
        call(&mut client, "echo", 1);
    }
    (agent.metrics()).assert_count("launches_denied_total", &[], 1);
}

#[test]
fn a_rollout_to_three_hosts_shows_in_every_panel() {
    require!(Kernel, Prometheus);
    let (site, files) = (Site::serving(b""), Scratch::new());
    let key = publish(&site, &files, "old", &["--new-key", "--serial", "1"]);
    let extends = format!("extends: {{url: '{}', key: {key}, poll: 1s}}", site.url());
    let mut hosts = ["enforce", "enforce", "observe"].map(|mode| {
        let policy = format!("version: 1\n{extends}\nmode: {mode}\n");
        Session::open_under(Via::RunCgroup, &policy)
    });
    let addresses = hosts.each_ref().map(|host| host.agent.metrics().0);
    let prometheus = Prometheus::scraping(&addresses);
    let shows = |title: &str, labels: &[&str], rows: &[&str]| {
        assert_shows(&prometheus, title, labels, rows);
    };
    shows("Hosts", &[], &["3"]);
    shows("Blocks", &[], &["0"]);

    let before = prometheus.now("mcp_guard_policy_info");
    publish(&site, &files, "new", &["--serial", "2"]);
    let old: Vec<_> = (before
        .iter()
        .filter_map(|it| it["metric"]["digest"].as_str()))
    .collect();
    let updated = format!(
        "count(mcp_guard_policy_info{{digest!~'{}'}})",
        old.join("|")
    );
    prometheus.await_value(&updated, "3");

    let [first, second, third] = &mut hosts;
    call(&mut first.client, "new", 1);
    call(&mut second.client, "new", 2);
    call(&mut third.client, "new", 4);
    first
        .client
        .ask(message::echo(1, "write to ada@lovelace.org"));
    third.server_says(1, message::text_result(1, message::SSN));
    third.client.receive();
    // A server that cannot be spliced is only observed, even on a host that enforces.
    let mut awkward = Mock::new();
    awkward.options.quirks = vec![Quirk::AtHardLimit];
    let (_server, mut observed) = first.agent.spawn(&awkward.command(), Wire::Pipes);
    call(&mut observed, "new", 3);

    let [a, b, c] = addresses;
    let version = env!("CARGO_PKG_VERSION");
    shows(
        "Blocks by host",
        &["instance"],
        &[&format!("{a} 1"), &format!("{b} 2")],
    );
    shows(
        "Would-be blocks by host",
        &["instance"],
        &[&format!("{a} 3"), &format!("{c} 4")],
    );
    shows("Would-be redactions", &[], &["1"]);
    shows(
        "Would-be redactions in detail",
        &["instance"],
        &[&format!("{c} 1")],
    );
    shows("Blocks by rule", &["rule"], &["tools.deny 3"]);
    shows("Blocks by tool", &["tool"], &["new 3"]);
    shows("Blocks by server", &["server"], &["mock-server 3"]);
    shows("Would-be blocks by rule", &["rule"], &["tools.deny 7"]);
    shows(
        "Sessions by coverage",
        &["coverage"],
        &["enforced 2", "missed 0", "observed 2"],
    );
    shows("Enforced", &[], &["0.5"]);
    shows(
        "Gaps on enforcing hosts",
        &["instance"],
        &[&format!("{a} 1")],
    );
    shows("Hosts by version", &["version"], &[&format!("{version} 3")]);
    shows("Policies in force", &[], &["2"]);
    shows(
        "Policy of each host",
        &["mode"],
        &["enforce 1", "enforce 1", "observe 1"],
    );

    launch_banned_server(&second.agent, false);
    launch_banned_server(&third.agent, true);
    shows("Launches killed", &[], &["1"]);
    shows("Would-be kills", &[], &["1"]);
    let mock = Mock::new();
    let mut bridge = renamed(&mock, "supergateway");
    bridge.args(["--sse", "https://mcp.example.test/sse"]);
    let (_bridge, mut bridged) = second.agent.spawn(&bridge, Wire::Pipes);
    call(&mut bridged, "echo", 1);
    let labels = ["server", "transport", "coverage"];
    shows(
        "Remote servers",
        &labels,
        &["supergateway stdio enforced 1"],
    );
    assert_every_query_has_data(&prometheus);
    prometheus.await_value(
        "count(ALERTS{alertname='GuardAgentBlocked', alertstate='firing'})",
        "2",
    );

    // The new worker's counter is at 1 again, just where the old one's was.
    first.agent.signal_worker(Signal::KILL);
    shows("Restarts", &[], &["1"]);
    call(&mut first.client, "new", 1);
    shows(
        "Blocks by host",
        &["instance"],
        &[&format!("{a} 2"), &format!("{b} 2")],
    );
}
