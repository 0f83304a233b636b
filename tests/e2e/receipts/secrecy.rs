//! No sensitive value reaches a receipt, a log, a label, a report, a webhook or a collector.

use std::fs;
use std::process::Command;

use mock_server::Step;
use serde_json::{Value, json};

use crate::harness::message::{self, CARD, SSN};
use crate::harness::{
    Agent, Cgroup, Client, Inbox, Mock, POLICY, Process, State, Wire, observing, run_to_end, scaled,
};

/// Every message there is, with `value` in each place that can hold text or a key.
fn planted(value: &str) -> (Vec<String>, Vec<String>) {
    let text = format!("x {value} y");
    let everywhere = json!({value: text, "list": [value], "nested": {"k": value}});
    let block = json!({"type": "text", "text": text});
    let tool = |description: &str| json!({"name": value, "description": description, "inputSchema": {"properties": everywhere}});
    let requests = [
        (
            "initialize",
            json!({"protocolVersion": "2025-06-18", "clientInfo": {"name": value, "version": value}}),
        ),
        ("tools/call", json!({"name": value, "arguments": {}})),
        (
            "tools/call",
            json!({"name": format!("get_{value}_x"), "arguments": everywhere, "_meta": everywhere}),
        ),
        (
            "tools/call",
            json!({"name": "echo", "arguments": {"text": "an ordinary argument"}}),
        ),
        (
            "tools/call",
            json!({"name": "open", "arguments": {"path": format!("/srv/{value}/a"), "url": format!("http://127.0.0.1/?{value}")}}),
        ),
        (
            "resources/read",
            json!({"uri": format!("file:///etc/{value}")}),
        ),
        (
            "prompts/get",
            json!({"name": value, "arguments": everywhere}),
        ),
        (
            "completion/complete",
            json!({"ref": {"uri": value}, "argument": {"name": value, "value": value}}),
        ),
        (value, everywhere.clone()),
    ];
    let results = [
        json!({"serverInfo": {"name": value, "version": value}, "instructions": text}),
        json!({"tools": [tool(&text)]}),
        json!({"tools": [tool(value)]}),
        json!({"content": [block], "structuredContent": everywhere}),
        json!({"contents": [{"uri": value, "text": text}], "resources": [{"uri": value, "name": value}]}),
    ];
    let from_server = [
        (
            "sampling/createMessage",
            json!({"messages": [{"content": block}]}),
        ),
        ("elicitation/create", json!({"message": text})),
    ];
    let broken = [
        format!("{value}\n"),
        format!(
            "{{\"id\":\"{value}\",\"method\":\"tools/call\",\"params\":{{\"name\":\"{value}\"}},}}\n"
        ),
    ];
    let error = message::line(
        json!({"jsonrpc": "2.0", "id": value, "error": {"code": 1, "message": text, "data": everywhere}}),
    );
    let ask = |(method, params): (&str, Value)| message::request(value, method, params);
    let server = results
        .map(|result| message::result(value, result))
        .into_iter()
        .chain(from_server.map(ask));
    (
        requests
            .map(ask)
            .into_iter()
            .chain(broken.clone())
            .collect(),
        server
            .chain([error, message::log(&text)])
            .chain(broken)
            .collect(),
    )
}

#[test]
fn nothing_sensitive_reaches_any_output() {
    require!(Kernel);
    let token = ["ghp", "Zq8LmN3vXc7Rt2Yk9Bw4Hs6Jd1Fg5Pa0UeTi"].join("_");
    let cloud_key = ["AKIA", "Q7XW3NRT5YBM2KLD"].concat();
    let values = [
        SSN,
        CARD,
        "ada.lovelace@fastmail.com",
        "+44 20 7946 0857",
        "DE44500105175407324931",
        &token,
        &cloud_key,
    ];
    for policy in [POLICY.to_owned(), observing(POLICY)] {
        let (webhook, collector) = (Inbox::new(), Inbox::new());
        let policy = format!(
            "{policy}notify: [{{url: '{}'}}]\naudit: {{evidence: excerpts, otlp: {{endpoint: '{}'}}}}\n",
            webhook.url("/"),
            collector.url("/")
        );
        let mut agent = Agent::guarding(Cgroup::new(), &policy, |run| {
            run.env("GUARD_AGENT_LOG", "debug,aya=error");
        });
        let (mock, state) = (Mock::new(), State::at(agent.state_dir()));
        let mut sessions: Vec<(Process, Client)> = Vec::new();
        for value in values {
            let program = mock.files.path(value);
            std::os::unix::fs::symlink(mock.command().get_program(), &program).unwrap();
            let mut server = Command::new(program);
            let (process, mut client) = agent.spawn(
                server.args(mock.command().get_args()).arg(value),
                Wire::Pipes,
            );
            let (from_client, from_server) = planted(value);
            client.send(from_client.concat());
            client.send(Mock::perform(
                1,
                &[Step::Emit(mock.output(from_server.concat()))],
            ));
            client.send(message::request("sync", "ping", json!({})));
            while !client
                .receive_line()
                .windows(6)
                .any(|word| word == b"\"sync\"")
            {}
            sessions.push((process, client));
        }
        state.await_audit(&["--rule", "sampling"], values.len());
        let mut outputs = vec![
            Value::from(agent.sessions(values.len())).to_string(),
            agent.metrics().page(),
        ];
        // The last receipt and the last notice, so that all the others have been sent.
        let (_, client) = sessions.last_mut().unwrap();
        client.send(message::call("end", "the_end", json!({"text": SSN})));
        webhook.await_accepted("the_end");
        collector.await_accepted("the_end");
        agent.stop();
        outputs.extend(
            ["audit", "approve"].map(|command| run_to_end(state.command(command), "").stdout),
        );
        let evidence = fs::read_dir(state.path.join("evidence")).unwrap();
        let files = evidence
            .map(|entry| entry.unwrap().path())
            .chain(state.named(""));
        outputs.extend(
            files
                .filter(|path| path.is_file())
                .map(|path| fs::read_to_string(path).unwrap()),
        );
        let summary = state.report("audit", &["--summary"]).remove(0);
        let groups = summary["groups"].as_array().unwrap().iter();
        let examples = groups
            .step_by(scaled(4, 1))
            .map(|group| group["example"].as_str().unwrap());
        let reports = examples.map(|id| ("explain", vec![id]));
        for (command, flags) in reports.chain([("learn", vec![]), ("audit", vec!["--targets"])]) {
            outputs.push(Value::from(state.report(command, &flags)).to_string());
        }
        outputs.push(summary.to_string());
        outputs.push(agent.process.stderr());
        outputs.extend([webhook.accepted(), collector.accepted()]);
        assert!(state.verified()["receipts"].as_u64().unwrap() > 100);
        for value in values.into_iter().chain(["an ordinary argument"]) {
            let leak = outputs
                .iter()
                .flat_map(|output| output.lines())
                .find(|line| line.contains(value));
            assert_eq!(leak, None, "{value}");
        }
    }
}
