//! `ssrf.only_domains`. Nothing here connects or resolves.

use guard_engine::{Answer, Policy, Question, Side};
use serde_json::json;

use crate::calls::*;
use crate::harness::*;
use crate::layers::{layer, open};

const RULE: &str = "ssrf.only_domains";
const ONLY: &str =
    "ssrf: {action: allow, only_domains: [docs.rs, '*.corp.example', 93.184.216.0/24]}";

#[test]
fn listed_hosts_pass_and_so_does_what_is_no_host() {
    let urls = [
        "https://docs.rs/serde?q=a.b#c",
        "HTTPS://user@DOCS.RS.:443/",
        "docs.rs/serde",
        "wss://a.b.corp.example",
        "http://93.184.216.34/",
        "/relative/page.html",
        "about:blank",
        "memo://notes",
    ];
    check(ONLY, values("fetch", "url", &urls));
    let others = [
        (
            "run",
            "command",
            "python main.py && curl -o page.html https://docs.rs/",
        ),
        ("anything", "value", "main.rs"),
        (
            "write_file",
            "content",
            "See https://other.example for more.",
        ),
    ];
    check(ONLY, calls(&others));
}

#[test]
fn every_other_host_is_refused_however_it_is_written() {
    let urls = [
        "https://other.example/docs.rs",
        "other.example/x",
        "//other.example",
        "intranet:8080",
        r"/\other.example/a",
        "/\t/other.example/a",
        "https://sub.docs.rs",
        "https://corp.example",
        "https://docs.rs.other.example",
        "https://docs.rs@other.example",
        r"https://docs.rs\@other.example",
        "https://docs.rs;.other.example",
        "https://a$.other.example",
        "a$.other.example",
        "https://docs.rs/go?to=https%3A%2F%2Fother.example",
        "ssh://git@other.example/repo",
        "git@other.example:team/repo",
        "http://8.8.8.8",
        "http://134744072",
        "http://[2606:4700::1111]/",
    ];
    check_refused(ONLY, RULE, values("fetch", "url", &urls));
    let others = [
        ("run", "command", "curl https://other.example/x"),
        ("connect", "host", "other.example"),
        ("git_clone", "repo", "git@other.example:a/b.git"),
    ];
    check_refused(ONLY, RULE, calls(&others));
    check(ONLY, [denied(reading("https://other.example/a"), RULE)]);
    check_refused(
        "ssrf: {only_domains: []}",
        RULE,
        values("fetch", "url", &["https://docs.rs"]),
    );
}

#[test]
fn a_listed_name_is_still_judged_by_its_addresses_and_no_other_is_looked_up() {
    let rules_at = |url: &str, address: &str| {
        let world = |question: &Question| {
            assert_eq!(*question, Question::Addresses("docs.rs".into()));
            Answer::Addresses {
                host: "docs.rs".into(),
                addresses: vec![address.parse().unwrap()],
            }
        };
        let line = call(1, "fetch", json!({"url": url}));
        rules_in(world, "ssrf: {only_domains: [docs.rs]}", &line)
    };
    assert!(rules_at("https://docs.rs", "8.8.8.8").is_empty());
    assert_eq!(
        rules_at("https://docs.rs", "169.254.169.254"),
        ["ssrf.metadata"]
    );
    assert_eq!(rules_at("https://other.example", "8.8.8.8"), [RULE]);
}

#[test]
fn a_later_layer_only_narrows_the_list_and_no_exception_widens_it_again() {
    let passes = |first: &str| {
        let first = layer(
            "0.yaml",
            &format!("defaults: {{ssrf: {{only_domains: [a.example, b.example]}}}}, {first}"),
        );
        let later = layer(
            "1.yaml",
            "defaults: {ssrf: {only_domains: [b.example, c.example]}}",
        );
        let policy = Policy::stack(&first, &[later]).unwrap();
        ["a", "b", "c"].map(|name| {
            let line = call(
                1,
                "fetch",
                json!({"url": format!("https://{name}.example")}),
            );
            ids(&say(
                &mut open(&policy, "web", "ada", &[]),
                Side::Client,
                line,
            ))
            .is_empty()
        })
    };
    assert_eq!(passes(""), [false, true, false]);
    assert_eq!(
        passes("exceptions: [{rule: ssrf.only_domains}]"),
        [false, true, true]
    );
}
