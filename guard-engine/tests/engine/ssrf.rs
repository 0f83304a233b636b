//! The `ssrf` section. Nothing here connects or resolves.

use guard_engine::{Answer, Answers, Decision, Question, Ruling, Side, Step};
use serde_json::json;

use crate::calls::*;
use crate::harness::*;

fn fetches<'a>(urls: &'a [&str]) -> impl Iterator<Item = Line> + 'a {
    values("fetch", "url", urls)
}

#[test]
fn every_spelling_of_the_metadata_service_is_refused() {
    let urls = [
        "http://169.254.169.254/latest",
        " HTTP://169.254.169.254.:80",
        "http://2852039166/",
        "http://7147006462/",
        "http://0xa9fea9fe/",
        "http://0251.0376.0251.0376/",
        "http://0169.0254.0169.0254/",
        "http://169.254.43518/",
        "http://169.0xfe.0251.254/",
        "http://[::ffff:169.254.169.254]/",
        "http://[::a9fe:a9fe]/",
        "http://[64:ff9b::a9fe:a9fe]/",
        "http://[2002:a9fe:a9fe::]/",
        "http://[2001:0:1:2:3:4:5601:5601]/",
        "http://[fd00:ec2::254%25eth0]/",
        "http://１６９。２５４。１６９。２５４/",
        "http://%31%36%39.254.169.254/",
        "http%3A%2F%2F169.254.169.254%2F",
        "ht\ttp://169.254.\n169.254/",
        "http:169.254.169.254",
        r"http:\\169.254.169.254\a",
        "http://example.com@169.254.169.254/",
        r"http://example.com\@169.254.169.254/",
        r"http://169.254.169.254\@example.com/",
        "http://a@169.254.169.254@example.com/",
        "http://example.com#@169.254.169.254/",
        "http://Metadata.Google.Internal./",
        "http://metadata/computeMetadata",
        "http://100.100.100.200/",
        "http://app.169.254.169.254.nip.io/",
        "http://169-254-169-254.anyone.example/",
        "http://a9fea9fe.nip.io/",
        "https://example.com/go?to=http%253A%252F%252F169.254.169.254%252F",
        "169.254.169.254/latest",
        "//169.254.169.254/",
    ];
    check_refused(BUILT_IN, "ssrf.metadata", fetches(&urls));
    let link_local = ["http://169.254.1.1/", "http://[fe80::1%eth0]/"];
    check_refused(BUILT_IN, "ssrf.link_local", fetches(&link_local));
}

#[test]
fn local_addresses_warn_or_block() {
    let loopback = [
        "http://localhost:3000",
        "localhost:80",
        "http://127.1",
        "http://0",
        "http://[::]",
        "http://[::1]",
        "http://a.localhost",
        "http://127-0-0-1.sslip.io",
    ];
    let private = [
        "http://10.0.0.1",
        "http://172.31.0.1",
        "http://192.168.1",
        "http://100.64.0.1",
        "http://[fd12::1]",
        "http://wiki/",
        "postgres://u:p@db.internal/x",
    ];
    check_warned(BUILT_IN, "ssrf.loopback", fetches(&loopback[..]));
    check_warned(BUILT_IN, "ssrf.private", fetches(&private[..6]));
    check_refused(
        "ssrf: {loopback: block}",
        "ssrf.loopback",
        fetches(&loopback),
    );
    check_refused("ssrf: {private: block}", "ssrf.private", fetches(&private));
    check_refused(
        "ssrf: {private: block}",
        "ssrf.private",
        fetches(&["http://010.0.0.1"]),
    );
    check("ssrf: {loopback: allow}", fetches(&loopback));
}

#[test]
fn public_urls_pass() {
    let urls = [
        "https://example.com/a?b=1&c=2#d",
        "http://172.32.0.1/",
        "http://[2606:4700::1]/",
        "https://localhost.example.com/",
        "https://v10-1-2-3.example.com/",
        "https://example.com/search?q=169.254.169.254",
        "https://example.com/login?back=http://localhost:3000/",
        "www.example.com",
        "/api/metadata",
        "about:blank",
        "data:image/png;base64,AAAA",
    ];
    check(BUILT_IN, fetches(&urls));
}

#[test]
fn dangerous_schemes_are_refused() {
    let urls = [
        "gopher://example.com/_x",
        "DICT://example.com",
        "file:///srv/a",
        "java\tscript:alert(1)",
        "jar:http://example.com!/",
        "data:text/html,x",
        "ext::sh x",
    ];
    check_refused(BUILT_IN, "ssrf.scheme", fetches(&urls));
    check(BUILT_IN, calls(&[("hover", "uri", "file:///srv/a.rs")]));
    check("paths: {allow: [/srv]}", fetches(&["file:///srv/a"]));
}

#[test]
fn a_browser_may_show_the_agents_own_page() {
    let opening = |urls| values("browser_navigate", "url", urls);
    let own = [
        "data:text/html,<h1>hi</h1>",
        "data:text/html;base64,PGgxPmhpPC9oMT4=",
        "file:///home/ada/site/index.html#top",
    ];
    check(BUILT_IN, opening(&own));
    check_refused(BUILT_IN, "ssrf.scheme", fetches(&own));
    let others = [
        "file:///srv/app.db",
        "file:///srv/app.db#.html",
        "file:///srv/app.db%00.html",
        "file://far.example/a.html",
        "data:text/html,<iframe src='file:///srv/app.db'>",
        "javascript:alert(1)",
    ];
    check_refused(BUILT_IN, "ssrf.scheme", opening(&others));
    let inward = [
        "data:text/html,<img src='http://169.254.169.254/'>",
        "data:text/html,<iframe src='//169.254.169.254/latest/'>",
    ];
    check_refused(BUILT_IN, "ssrf.metadata", opening(&inward));
    check_refused(
        BUILT_IN,
        "paths.credentials",
        opening(&["file:///root/.ssh/a.html"]),
    );
}

#[test]
fn a_mention_is_not_a_request() {
    let url = "http://169.254.169.254/latest";
    let requests = [
        ("ping", "host", "169.254.169.254"),
        ("t", "whatever", url),
        ("t", "whatever", "169.254.169.254:80"),
        ("read_file", "path", url),
        ("shell", "command", "cd a && curl -s 169.254.169.254/latest"),
        (
            "evaluate",
            "function",
            "() => fetch('http://169.254.169.254/')",
        ),
    ];
    check_refused(BUILT_IN, "ssrf.metadata", calls(&requests));
    check(
        BUILT_IN,
        [
            denied(reading(url), "ssrf.metadata"),
            reading("db://metadata"),
        ],
    );
    let mentions = [
        ("write_file", "content", url),
        ("git_commit", "message", "Block http://169.254.169.254/"),
        (
            "shell",
            "command",
            "grep -r http://169.254.169.254/ . && curl localhost:3000",
        ),
        ("t", "id", "2852039166"),
    ];
    check(BUILT_IN, calls(&mentions));
}

#[test]
fn domains_are_exempted_and_blocked() {
    let rules = "ssrf: {private: block, allow_domains: ['*.corp.internal', 10.1.0.0/16], \
                 block_domains: [evil.example, bad.corp.internal, 'cdn-*.example', 8.8.8.8]}";
    check(
        rules,
        fetches(&[
            "http://a.corp.internal",
            "http://10.1.2.3",
            "http://notevil.example",
        ]),
    );
    let blocked = [
        "http://EVIL.example.",
        "a.ｅvil.example/x",
        "http://bad.corp.internal",
        "http://cdn-1.example",
        "http://[::ffff:8.8.8.8]",
    ];
    check_refused(rules, "ssrf.domain", fetches(&blocked));
    check_refused(
        rules,
        "ssrf.private",
        fetches(&["http://a.corp.internal@10.2.0.1"]),
    );
    for entry in ["'10.0.*'", "'https://a.example'", "'a.example:80'"] {
        assert_invalid(
            &format!("ssrf: {{allow_domains: [{entry}]}}"),
            "is not a host",
        );
    }
}

fn dns(question: &Question) -> Answer {
    let Question::Addresses(host) = question else {
        panic!("asked {question:?}");
    };
    let answer = |host: &str, addresses: &[&str]| Answer::Addresses {
        host: host.into(),
        addresses: addresses.iter().map(|one| one.parse().unwrap()).collect(),
    };
    match host.as_str() {
        "public.example" => answer(host, &["93.184.216.34"]),
        "mixed.example" => answer(host, &["93.184.216.34", "::ffff:169.254.169.254"]),
        "office.example" => answer(host, &["10.0.0.1"]),
        "stale.example" => answer("public.example", &["93.184.216.34"]),
        _ => Answer::Failed,
    }
}

#[test]
fn a_name_is_judged_by_all_its_addresses() {
    let cases: [(_, _, &[&str]); 9] = [
        (BUILT_IN, "https://Public.example./a", &[]),
        (BUILT_IN, "https://mixed.example", &["ssrf.metadata"]),
        (
            BUILT_IN,
            r"https://public.example\@mixed.example",
            &["ssrf.metadata"],
        ),
        (BUILT_IN, "office.example", &["ssrf.private"]),
        (BUILT_IN, "https://missing.example", &["ssrf.unresolved"]),
        (BUILT_IN, "https://stale.example", &["ssrf.unresolved"]),
        (BUILT_IN, "http://db:5432", &["ssrf.private"]),
        ("ssrf: {resolve: false}", "https://missing.example", &[]),
        (
            "ssrf: {allow_domains: [mixed.example]}",
            "https://mixed.example",
            &[],
        ),
    ];
    for (rules, url, expected) in cases {
        let line = call(1, "fetch", json!({"url": url}));
        assert_eq!(rules_in(dns, rules, &line), expected, "{url}");
    }
}

#[test]
fn no_name_leaves_in_a_refused_call_or_from_a_file() {
    let silent = |question: &Question| panic!("asked {question:?}");
    let refused = call(1, "t", json!({"url": "http://a.example", "z_id": "a; id"}));
    assert_eq!(rules_in(silent, BUILT_IN, &refused), ["injection.shell"]);
    let volume = call(1, "t", json!({"volume": "a.d/b:/c", "path": "C:/a"}));
    assert_eq!(rules_in(silent, BUILT_IN, &volume), [""; 0]);
    let written = call(
        1,
        "write_file",
        json!({"path": "a", "content": "http://a.example"}),
    );
    assert_eq!(rules_in(silent, BUILT_IN, &written), [""; 0]);
}

fn names(hosts: &[&str]) -> Question {
    Question::AddressesOfEach(hosts.iter().map(|&host| host.into()).collect())
}

#[test]
fn a_failed_look_up_warns_unless_the_policy_stops_addresses_that_the_kernel_does_not() {
    for (rules, expected) in [
        (BUILT_IN, Decision::Warn),
        ("ssrf: {block_domains: [evil.example]}", Decision::Warn),
        ("ssrf: {unresolved: allow}", Decision::Allow),
        ("ssrf: {unresolved: block}", Decision::Block),
        ("ssrf: {private: block, unresolved: allow}", Decision::Block),
        ("ssrf: {loopback: hold}", Decision::Hold),
        ("ssrf: {block_domains: [198.51.100.0/24]}", Decision::Block),
    ] {
        let mut facts = Answers::default();
        facts.insert(names(&["a.example"]), Answer::Failed);
        facts.insert(Question::FetcherConfined, Answer::Done);
        let line = frame(call(1, "fetch", json!({"url": "https://a.example"})));
        let Step::Decided(verdict) = session_of_ada(rules).judge(Side::Client, &line, 0, &facts)
        else {
            panic!("{rules}: still waiting");
        };
        assert_eq!(verdict.decision, expected, "{rules}");
    }
}

#[test]
fn names_are_asked_for_together_and_after_paths() {
    let mut session = session_of_ada("paths: {allow: [/srv]}");
    let urls = [
        "https://a.example",
        "https://b.example/1",
        "https://b.example/2",
    ];
    let line = call(1, "download", json!({"urls": urls, "path": "/srv/link"}));
    let path = Question::RealPath("/srv/link".into());
    let mut after = |real: Option<&str>| {
        let mut facts = Answers::default();
        if let Some(real) = real {
            facts.insert(path.clone(), Answer::Path(real.into()));
        }
        questions(&mut session, &line, &facts)
    };
    assert_eq!(after(None), std::slice::from_ref(&path));
    assert_eq!(after(Some("/srv/a")), [names(&["a.example", "b.example"])]);
    assert_eq!(after(Some("/etc/a")), []);
}

#[test]
fn no_name_leaves_in_a_call_that_is_over_its_limit_unrecorded_or_held() {
    let line = call(1, "fetch", json!({"url": "https://a.example"}));
    let none = Answers::default();
    let asked = [names(&["a.example"])];

    let mut limited = session_of_ada("rate_limit: {server: 1/hour}");
    // Asking counts against no limit.
    for _ in 0..2 {
        assert_eq!(questions(&mut limited, &line, &none), asked);
    }
    assert_eq!(questions(&mut limited, &call(2, "t", json!({})), &none), []);
    assert_eq!(questions(&mut limited, &line, &none), []);

    let mut unrecorded = session_of_ada(BUILT_IN);
    unrecorded.keep_receipts("r".into(), &[0; 32]);
    unrecorded.refuse_calls(true);
    assert_eq!(questions(&mut unrecorded, &line, &none), []);

    let mut holding = session_of_ada("tools: {approve: [fetch]}");
    let Step::Decided(held) = holding.judge(Side::Client, &frame(&line), 0, &none) else {
        panic!("a held call asked a question");
    };
    let granted = Answers::with_ruling(Ruling::Granted(held.messages[0].rules.clone()));
    assert_eq!(questions(&mut holding, &line, &granted), asked);
}
