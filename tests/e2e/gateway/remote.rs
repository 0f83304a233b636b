//! HTTP upstreams as they are deployed: redirects, cookies, sessions that expire, and TLS.

use serde_json::{Value, json};

use super::{Caller, policy, shown};
use crate::harness::needs::checkout;
use crate::harness::{Client, Process, Scratch, Wire, command};

/// The fixture and its origin. Given a folder, it serves that too, over HTTPS, as `chain.pem`.
pub fn deployed(folder: Option<&Scratch>) -> (Process, String) {
    let mut node = command("node", &[]);
    node.arg(checkout("tests/fixtures/gateway_web.mjs"));
    if let Some(folder) = folder {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        node.arg(folder.write("chain.pem", made.cert.pem()));
        node.arg(folder.write("key.pem", made.signing_key.serialize_pem()));
        node.arg(folder.root());
    }
    let (server, mut output) = Client::spawn(node, Wire::Pipes);
    let scheme = if folder.is_some() { "https" } else { "http" };
    (server, format!("{scheme}://127.0.0.1:{}", output.receive()))
}

fn tool_names(caller: &mut Caller) -> Vec<Value> {
    let list = caller.ask("tools/list", json!({}));
    let tools = list["result"]["tools"].as_array().unwrap();
    tools.iter().map(|tool| tool["name"].clone()).collect()
}

#[test]
fn redirects_and_cookies_stay_within_the_origin_and_the_session() {
    require!(NodeSdk);
    let (_server, origin) = deployed(None);
    let at = |path| json!({"url": format!("{origin}/{path}"), "headers": {"Cookie": "own=1"}});
    let upstreams =
        json!({"away": at("away"), "loop": at("loop"), "one": at("mcp"), "two": at("mcp")});
    let mut caller = Caller::start("handshake", &policy(upstreams, ""));
    assert_eq!(tool_names(&mut caller), ["one_show", "two_show"]);
    let seen = ["one_show", "two_show"].map(|tool| shown(&caller.call(tool)));
    let mut cookies = seen.each_ref().map(|seen| seen["cookie"].as_str().unwrap());
    cookies.sort_unstable();
    assert_eq!(cookies, ["own=1; node=1", "own=1; node=2"]);
    assert_eq!(seen[1]["strays"], 0);
    caller
        .process
        .await_log("upstream away: a redirect is followed only");
}

#[test]
fn a_request_is_sent_again_once_and_only_if_its_session_had_expired() {
    require!(NodeSdk);
    let (_server, origin) = deployed(None);
    let upstreams = json!({"web": {"url": format!("{origin}/mcp/")}});
    let rules = "defaults: {rate_limit: {tools: {once: 1/h}}}\n";
    let mut caller = Caller::start("handshake", &policy(upstreams, rules));
    for tool in ["expire", "once", "expire_400", "show", "expire"] {
        shown(&caller.call(&format!("web_{tool}")));
    }
    assert_eq!(tool_names(&mut caller), ["web_show"]);

    caller.call("web_expire");
    for id in ["x", "y", "z"] {
        caller.send(id, "tools/call", json!({"name": "web_together"}));
    }
    let messages = std::iter::repeat_with(|| caller.client.receive());
    for reply in messages.filter(|message| message["id"].is_string()).take(3) {
        shown(&reply);
    }

    let lost = caller.call("web_crash").to_string();
    assert!(lost.contains("may or may not have run"), "{lost}");
    let seen = shown(&caller.call("web_break"));
    let ran = "expire once expire_400 show expire expire together together together crash break";
    assert_eq!(seen["ran"], json!(Vec::from_iter(ran.split(' '))));
    assert_eq!(seen["opened"], 5);
    let refused = caller.call("web_show").to_string();
    assert!(refused.contains("did not run"), "{refused}");
}

#[test]
fn an_https_upstream_needs_a_trusted_certificate_for_its_name() {
    require!(NodeSdk);
    let files = Scratch::new();
    let (_server, origin) = deployed(Some(&files));
    let (url, trusted) = (format!("{origin}/mcp"), files.path("chain.pem"));
    let other = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let upstreams = json!({
        "good": {"url": url, "ca_file": trusted},
        "misnamed": {"url": url.replace("127.0.0.1", "localhost"), "ca_file": trusted},
        "other": {"url": url, "ca_file": files.write("other.pem", other.cert.pem())},
        "system": {"url": url},
    });
    let state = crate::harness::State::new(&policy(upstreams, ""));
    let mut gateway = super::command(&state);
    gateway.env("SSL_CERT_FILE", &trusted);
    let mut caller = Caller::of("handshake", gateway, state);
    assert_eq!(tool_names(&mut caller), ["good_show", "system_show"]);
    assert_eq!(shown(&caller.call("good_show"))["opened"], 2);
    caller.process.await_log("invalid peer certificate");
}
