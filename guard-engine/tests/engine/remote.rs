//! `match.url` and `remote`.

use guard_engine::{Launch, Policy, RemoteUrl, Untrusted};

use crate::layers::{fates_on, notes, stack, try_stack};

fn url(text: &str) -> RemoteUrl {
    RemoteUrl::parse(text).unwrap()
}

fn entry(pattern: &str) -> String {
    format!("servers: {{named: {{match: {{url: '{pattern}'}}}}}}")
}

fn name_of(policy: &Policy, url: &RemoteUrl) -> String {
    policy.name_for_url(url, "ada", &[])
}

#[test]
fn no_spelling_of_a_url_changes_what_it_matches() {
    let cases: [(&str, &[&str], &[&str]); 7] = [
        (
            "HTTPS://Mcp.Example.com:443/mcp/",
            &[
                "https://mcp.example.com/mcp",
                "https://me:pw@MCP.example.com.:443/mcp/?key=1#top",
                "https://mcp.example.com//x/../%4Dcp;v=1",
            ],
            &[
                "http://mcp.example.com/mcp",
                "https://mcp.example.com:8443/mcp",
                "https://mcp.example.com/mcp/more",
                "https://a.mcp.example.com/mcp",
                "https://amcp.example.com/mcp",
                "https://mcp.example.com@other.example/mcp",
                "https://other.example/mcp.example.com/mcp",
            ],
        ),
        (
            "https://a.example",
            &["https://a.example", "https://a.example/v1/mcp"],
            &["https://a.example.org/"],
        ),
        (
            "https://a.example/v1/*",
            &["https://a.example/v1", "https://a.example/v1/a/b"],
            &["https://a.example/v10", "https://a.example/"],
        ),
        (
            "https://a.example/*/s/*/mcp",
            &["https://a.example/v1/s/key/mcp"],
            &["https://a.example/v1/s/mcp", "https://a.example/v1/s/k/sse"],
        ),
        (
            "https://*.corp.example/*",
            &["https://a.corp.example/", "https://a.b.corp.example/mcp"],
            &["https://corp.example/", "https://evilcorp.example/"],
        ),
        (
            "https://Bücher.example/ü",
            &["https://xn--bcher-kva.example/%C3%BC"],
            &["https://bucher.example/ü"],
        ),
        (
            "http://[0:0::1]:8080/*",
            &["http://[::1]:8080/mcp"],
            &["http://[::1]/mcp"],
        ),
    ];
    for (pattern, matching, others) in cases {
        let policy = stack(&[&entry(pattern)]);
        for text in matching.iter().chain(others) {
            let is_named = policy.names_url(&url(text));
            assert_eq!(is_named, matching.contains(text), "{pattern} {text}");
        }
    }
}

#[test]
fn a_bad_url_is_refused_with_its_cause_and_is_not_quoted() {
    for (pattern, cause) in [
        ("mcp.example.com", "expected an https or http URL"),
        ("wss://a.example/", "expected an https or http URL"),
        ("", "expected an https or http URL"),
        ("https:///mcp", "has no host"),
        ("https://a.example/?key=hunter2", "remove the query"),
        ("https://me:hunter2@a.example/", "remove the user"),
        ("https://a.example https://b.example", "no spaces"),
        ("https://*/mcp", "only be the first label"),
        ("https://mcp.*.example/", "only be the first label"),
        ("https://a.example*", "only be the first label"),
        ("https://a.example:99999/", "invalid port"),
        ("https://a.example:0/", "from 1 to 65535"),
        ("https://a.example/{a,b}", "the only wildcard"),
        ("https://${HOST}/", "not a name or an address"),
        ("https://a..example/", "not a name or an address"),
        ("https://*.192.0.2.1/", "no subdomains"),
    ] {
        let error = try_stack(&[&entry(pattern)]).unwrap_err();
        assert!(error.contains(cause), "{pattern}: {error}");
        assert!(
            error.starts_with("0.yaml:1:45") && !error.contains("hunter2"),
            "{error}"
        );
    }
    let both = try_stack(&["servers: {a: {match: {package: a, url: 'https://a.example'}}}"]);
    assert!(both.unwrap_err().contains("`url` goes alone"));
}

const HOSTS: &str = "servers: {
  corp: {match: {url: 'https://*.corp.example/*'}, launch: deny},
  wiki: {match: {url: 'https://wiki.corp.example/*'}},
  admin: {match: {url: 'https://wiki.corp.example/admin/*'}, launch: deny},
  closed: {match: {url: 'https://docs.example/*'}, launch: deny},
  docs: {match: {url: 'https://docs.example/read'}},
  gone: {match: {url: 'https://gone.example'}, launch: deny},
  plain: {match: {url: 'http://plain.example'}},
  address: {match: {url: 'https://192.0.2.1'}}}";

#[test]
fn the_narrowest_entry_names_a_url_and_a_connection_is_denied_only_if_all_its_paths_are() {
    let policy = stack(&[HOSTS]);
    for (text, name) in [
        ("https://wiki.corp.example/mcp", "wiki"),
        ("https://wiki.corp.example/admin", "admin"),
        ("https://mail.corp.example/mcp", "corp"),
        ("https://docs.example/read", "docs"),
        ("https://docs.example/write", "closed"),
        ("https://other.example:8443/mcp", "other.example:8443"),
    ] {
        assert_eq!(name_of(&policy, &url(text)), name);
    }
    for (host, name, launch) in [
        ("WIKI.corp.example.", "wiki", Launch::Allow),
        ("mail.corp.example", "corp", Launch::Deny),
        ("docs.example", "docs", Launch::Allow),
        ("gone.example", "gone", Launch::Deny),
        ("other.example", "other.example", Launch::Allow),
    ] {
        let connection = RemoteUrl::of_connection(host, 443).unwrap();
        assert_eq!(name_of(&policy, &connection), name);
        assert_eq!(policy.launch(name, "ada", &[]), launch);
    }
}

#[test]
fn only_a_name_that_can_be_reached_over_tls_gets_a_root() {
    let hosts = |layer: &str| Vec::from_iter(stack(&[layer]).hosts_to_inspect()).join(" ");
    assert_eq!(hosts(HOSTS), "docs.example wiki.corp.example");
    assert_eq!(
        hosts(&format!("mode: observe, {HOSTS}")),
        "docs.example gone.example wiki.corp.example"
    );
    let one_path = "servers: {a: {match: {url: 'https://a.example/mcp'}, launch: deny}}";
    assert_eq!(hosts(one_path), "a.example");
}

#[test]
fn a_later_layer_only_tightens() {
    let policy = stack(&[
        "remote: {untrusted: refuse}, defaults: {launch: deny}, servers: {
           base: {match: {url: 'https://a.example'}, launch: allow, tools: {deny: [a]}}}",
        "remote: {untrusted: pass}, servers: {
           mine: {match: {url: 'https://*.example/mcp'}, tools: {deny: [b]}}}",
    ]);
    assert_eq!(policy.untrusted(), Untrusted::Refuse);
    assert_eq!(
        notes(&policy),
        ["1.yaml remote.untrusted: `pass` has no effect: `refuse` stays in force"]
    );
    let name = name_of(&policy, &url("https://a.example/mcp"));
    assert_eq!(fates_on(&policy, &name), "block block allow allow");
    let other = name_of(&policy, &url("https://b.example/mcp"));
    assert_eq!(policy.launch(&other, "ada", &[]), Launch::Deny);

    assert_eq!(stack(&["mode: enforce"]).untrusted(), Untrusted::Pass);
    let tightened = stack(&["mode: enforce", "remote: {untrusted: refuse}"]);
    assert_eq!(tightened.untrusted(), Untrusted::Refuse);
}

#[test]
fn a_declared_name_keeps_its_own_entry_but_escapes_no_denial() {
    let policy = stack(&[
        "servers: {own: {}, open: {match: {url: 'https://a.example'}},
           closed: {match: {url: 'https://b.example'}, launch: deny}}",
        "servers: {late: {}, more: {match: {url: 'https://c.example'}}}",
    ]);
    for (declared, host, name) in [
        ("web", "a", "open"),
        ("open", "a", "open"),
        ("own", "a", "own"),
        ("own", "b", "closed"),
        ("late", "a", "open + late"),
        ("web", "c", "web + more"),
        ("web", "d", "web"),
    ] {
        let url = url(&format!("https://{host}.example/mcp"));
        let found = policy.name_for_declared(declared, Some(&url), "ada", &[]);
        assert_eq!(found, name);
    }
}

#[test]
fn a_denial_that_is_only_observed_takes_no_server_from_an_enforced_entry() {
    let policy = stack(&["servers: {own: {},
        trial: {match: {url: 'https://a.example'}, launch: deny, mode: observe},
        twin: {match: {url: 'https://b.example'}, launch: deny, mode: observe},
        real: {match: {url: 'https://b.example'}}}"]);
    let tried = url("https://a.example/mcp");
    let name = policy.name_for_declared("own", Some(&tried), "ada", &[]);
    assert_eq!(name, "own");
    assert_eq!(name_of(&policy, &url("https://b.example/mcp")), "real");
}
