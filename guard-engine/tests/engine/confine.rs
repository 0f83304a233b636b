//! The `confine` keys, and what the model is told of a refusal by the kernel.

use guard_engine::{Answer, Answers, Decision, EgressRefusal, Environment, Policy, Question, Side};
use serde_json::json;

use crate::calls::questions;
use crate::harness::*;
use crate::layers::layer;

fn confining(keys: &str) -> guard_engine::Layer {
    layer(
        "p.yaml",
        &format!("servers: {{s: {{confine: {{{keys}}}}}}}"),
    )
}

#[test]
fn later_layers_narrow_what_the_first_allows() {
    let first =
        confining("read: [/srv/**], connect: ['10.0.0.0/8:1-500', '[::ffff:127.0.0.1]:80', '::1']");
    let later = confining(
        "write: [~/out], metadata: allow, connect: ['10.1.2.3/16:443-999', 127.0.0.0/8, 8.8.8.8]",
    );
    let policy = Policy::stack(&first, &[later]).unwrap();
    let merged = &policy.explain("s", "", &[]).rules["confine"];
    assert_eq!(
        *merged,
        json!({
            "read": [["/srv"], []],
            "write": [[], ["~/out"]],
            "connect": ["10.1.0.0/16:443-500", "127.0.0.1/32:80"],
            "metadata": "auto",
            "ipc": "block",
        })
    );
    assert!(policy.may_confine("s") && !policy.may_confine("other"));
    assert_eq!(
        policy.confinement("other", "", &[]).metadata,
        Decision::Warn
    );
}

#[test]
fn what_the_kernel_cannot_do_is_refused_at_load() {
    for (layer, cause) in [
        (confining("connect: ['db.example:5432']"), "no host names"),
        (confining("connect: ['10.0.0.1:9-1']"), "no valid port"),
        (confining("read: ['/srv/*.txt']"), "no pattern"),
        (confining("write: [~ada/x]"), "another user's home"),
        (confining("metadata: hold"), "unknown value"),
        (
            layer("p.yaml", "defaults: {confine: {read: [/srv]}}"),
            "has to be named",
        ),
    ] {
        let error = Policy::stack(&layer, &[]).unwrap_err();
        assert!(error.cause().contains(cause), "{error}");
    }
}

#[test]
fn only_the_failure_of_a_call_that_was_under_way_is_explained() {
    let mut session = session(BUILT_IN);
    check_in(
        &mut session,
        [1, 2].map(|id| client(call(id, "fetch", json!({})))),
    );
    assert_eq!(session.tools_in_flight(), ["fetch".into()]);
    session.note_refused_connection(EgressRefusal::Unlisted);
    check_in(
        &mut session,
        [
            client(call(3, "later", json!({}))),
            server(failed_result(3, "EACCES")),
            server(text_result(1, "got there another way")),
        ],
    );
    let told = sent_on(&say(
        &mut session,
        Side::Server,
        failed_result(2, "fetch failed"),
    ));
    assert!(
        told["result"]["content"][1]["text"]
            .as_str()
            .unwrap()
            .contains("confine.connect"),
        "{told}"
    );

    session.set_environment(Environment {
        are_files_confined: true,
        ..Environment::default()
    });
    check_in(
        &mut session,
        [4, 5].map(|id| client(call(id, "read", json!({})))),
    );
    check_in(&mut session, [server(failed_result(4, "no such file"))]);
    let told = sent_on(&say(
        &mut session,
        Side::Server,
        failed_result(5, "EACCES: permission denied"),
    ));
    assert!(told.to_string().contains("confine.read"), "{told}");

    // The kernel's report explains a failure in any words, but only of the calls under way.
    check_in(&mut session, [client(call(6, "read", json!({})))]);
    session.note_refused_file();
    check_in(&mut session, [client(call(7, "read", json!({})))]);
    check_in(&mut session, [server(failed_result(7, "it failed"))]);
    let reply = failed_result(6, "it failed");
    let told = sent_on(&say(&mut session, Side::Server, reply));
    assert!(told.to_string().contains("confine.read"), "{told}");
}

#[test]
fn only_the_first_layer_can_allow_ipc() {
    for (first, later, expected) in [
        ("read: [/a]", "ipc: allow", true),
        ("read: [/a], ipc: allow", "read: [/b]", false),
        ("read: [/a], ipc: allow", "ipc: block", true),
        ("", "read: [/b], ipc: allow", true),
    ] {
        let policy = Policy::stack(&confining(first), &[confining(later)]).unwrap();
        let files = policy.confinement("s", "", &[]).files;
        let blocks = files.iter().any(|grant| grant.blocks_ipc);
        assert_eq!(blocks, expected, "{first}, then {later}");
    }
}

#[test]
fn only_auto_treats_a_server_that_fetches_apart() {
    use Decision::{Allow, Block, Warn};
    for (first, later, expected) in [
        ("", "", [Warn, Block]),
        ("metadata: allow", "", [Allow, Allow]),
        ("metadata: warn", "", [Warn, Warn]),
        ("metadata: allow", "metadata: auto", [Warn, Block]),
        ("metadata: auto", "metadata: warn", [Warn, Block]),
        ("metadata: block", "metadata: auto", [Block, Block]),
    ] {
        let policy = Policy::stack(&confining(first), &[confining(later)]).unwrap();
        let rules = policy.confinement("s", "", &[]);
        let found = [rules.metadata, rules.for_fetcher().metadata];
        assert_eq!(found, expected, "{first}, then {later}");
    }
}

const NO_DNS: &str = "ssrf: {resolve: false}";

#[test]
fn a_call_shows_that_a_server_fetches_only_if_it_loads_the_url() {
    let url = "https://a.example/b";
    for (tool, arguments, fetches) in [
        ("fetch", json!({"url": url}), true),
        ("browser_navigate", json!({"url": "a.example"}), true),
        ("convert_to_markdown", json!({"uri": url}), true),
        ("describe_picture", json!({"imageUrl": url}), true),
        ("upload_from_url", json!({"source": url}), true),
        ("scrape_all", json!({"jobs": [{"url": url}]}), true),
        ("fetch_messages", json!({"QueueUrl": url}), false),
        ("list_buckets", json!({"endpoint_url": url}), false),
        ("download_object", json!({"uri": "s3://a/b"}), false),
        ("create_bookmark", json!({"url": url}), false),
        ("post_message", json!({"link": url}), false),
        ("invoke", json!({"event": {"url": url}}), false),
        ("fetch_logs", json!({"query": url}), false),
        ("bash", json!({"command": format!("curl {url}")}), false),
        ("fetch", json!({"url": "gopher://a.example"}), false),
    ] {
        let line = call(1, tool, arguments);
        let asked = questions(&mut session(NO_DNS), &line, &Answers::default());
        assert_eq!(asked == [Question::FetcherConfined], fetches, "{line}");
    }
}

#[test]
fn the_driver_hears_of_a_listed_fetch_tool_until_it_has_acted() {
    let listing = |name, key: &str| {
        let tool = json!({"name": name, "inputSchema": {"properties": {key: {}}}});
        server(result(9, json!({"tools": [tool]})))
    };
    let line = call(1, "t", json!({}));
    let none = Answers::default();
    let mut session = session(BUILT_IN);
    check_in(&mut session, [listing("fetch_messages", "queue_url")]);
    assert_eq!(questions(&mut session, &line, &none), []);
    check_in(&mut session, [listing("fetch", "url")]);
    for answer in [Answer::Failed, Answer::Done] {
        assert_eq!(
            questions(&mut session, &line, &none),
            [Question::FetcherConfined]
        );
        let mut facts = Answers::default();
        facts.insert(Question::FetcherConfined, answer);
        assert_eq!(questions(&mut session, &line, &facts), []);
    }
    assert_eq!(questions(&mut session, &line, &none), []);
}
