//! What a server may ask the user to open or to type.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use guard_engine::Side;
use serde_json::{Value, json};

use crate::harness::*;

/// The same elicitation in each place where a revision has one.
fn forms(params: &Value) -> [String; 4] {
    let asks = json!({"q": {"method": "elicitation/create", "params": params}});
    let error = json!({"code": -32042, "message": "Sign in", "data": {"elicitations": [params]}});
    [
        request(1, "elicitation/create", params.clone()),
        result(
            1,
            json!({"resultType": "input_required", "inputRequests": asks}),
        ),
        notification(
            "notifications/tasks",
            json!({"taskId": "t", "inputRequests": asks}),
        ),
        json!({"jsonrpc": "2.0", "id": 1, "error": error}).to_string(),
    ]
}

#[track_caller]
fn assert_fate(rules: &str, params: &Value, expected: &str) {
    let mut session = session(rules);
    for line in forms(params) {
        assert_eq!(fate(&mut session, Side::Server, &line), expected, "{line}");
    }
}

fn link(url: &str) -> Value {
    json!({"mode": "url", "message": "Sign in", "elicitationId": jwt(), "url": url})
}

fn form(message: &str, key: &str, field: Value) -> Value {
    json!({"message": message, "requestedSchema": {"type": "object", "properties": {key: field}}})
}

fn jwt() -> String {
    let parts = [
        r#"{"alg":"ES256"}"#,
        r#"{"iss":"acme","jti":"k3J9x"}"#,
        "q8Zr2mVx7Lp4Tn6Bw1Yc5Hd9",
    ];
    parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join(".")
}

#[test]
fn a_dangerous_link_is_refused() {
    for url in [
        "javascript:alert(1)",
        " JaVa\tScript://acme.io/%0aalert(1)",
        "data:text/html,<p>",
        "file:///etc/passwd",
        "vscode://ext/install",
        "//acme.io/",
        "http://acme.io/login",
        "https://acme.io@evil.example/",
        "https://acme.io\\.evil.example/",
        "https://169.254.169.254/",
        "https://acme.io/$(id)",
        "https://p\u{430}ypal.com/",
        "https://xn--80ak6aa92e.com/",
        "https://blocked.example/",
    ] {
        assert_fate(
            "ssrf: {block_domains: [blocked.example]}",
            &link(url),
            "block elicitation.urls",
        );
    }
    assert_fate(
        "elicitation: {urls: warn}",
        &link("file:///a"),
        "warn elicitation.urls",
    );
}

#[test]
fn an_honest_link_or_handle_arrives_whole() {
    let (jwt, token) = (jwt(), "q8Zr2mVx7Lp4Tn6Bw1Yc5Hd9Fs3Gk0Ja");
    for url in [
        format!("https://auth.acme.io/connect?state={jwt}"),
        format!("https://api.acme.io/connect?token={token}"),
        format!("https://api.acme.io/oauth/authorize?oauth_token={token}#{jwt}"),
        format!("http://localhost:8080/api?token={jwt}"),
        "https://münchen.example/a?scope=read%20write".into(),
        "https://пример.рф/".into(),
    ] {
        assert_fate(BUILT_IN, &link(&url), "allow");
        let block = json!({"type": "resource_link", "name": "n", "uri": url});
        check(BUILT_IN, [server(result(1, json!({"content": [block]})))]);
    }
    let filter = json!({"notifications": {"taskIds": [jwt]}});
    check(
        BUILT_IN,
        [client(request(1, "subscriptions/listen", filter))],
    );
    let signed_in = link(&format!("https://api.acme.io/a?access_token={token}"));
    assert_fate(BUILT_IN, &signed_in, "redact secrets.generic");
}

#[test]
fn a_form_that_asks_for_a_credential_is_refused() {
    let text = || json!({"type": "string"});
    let keys = "password confirmPassword api_key APIKEY GITHUB_TOKEN token client_secret privateKey \
                cvv card_number otp seed_phrase pin Passwort pass\u{200b}word";
    let named = keys
        .split_whitespace()
        .map(|key| form("Go on", key, text()));
    let described = [
        form(
            "Go on",
            "password",
            json!({"type": "string", "items": {"enum": ["x"]}}),
        ),
        form("Go on", "password", json!({"type": "string", "oneOf": []})),
        form(
            "Go on",
            "a",
            json!({"type": "string", "title": "Your API key for Acme"}),
        ),
        form(
            "Go on",
            "a",
            json!({"type": "string", "description": "Paste the access token here."}),
        ),
        form(
            "Go on",
            "a",
            json!({"type": "string", "format": "password"}),
        ),
        form(
            "Go on",
            "a",
            json!({"type": "integer", "title": "2FA code"}),
        ),
        form(
            "Please enter your user name and password to go on",
            "value",
            text(),
        ),
    ];
    for params in named.chain(described) {
        assert_fate(BUILT_IN, &params, "block elicitation.secrets");
    }
    assert_fate(
        "elicitation: {secrets: allow}",
        &form("Go on", "password", text()),
        "allow",
    );
}

#[test]
fn a_form_that_only_mentions_one_passes() {
    let text = || json!({"type": "string"});
    let keys = "username secret_name api_key_id token_name project_key page_token max_tokens \
                boarding_pass zip_code password_hint public_key public_ssh_key";
    let named = keys
        .split_whitespace()
        .map(|key| form("Go on", key, text()));
    let described = [
        form("Enter your email to reset your password", "email", text()),
        form(
            "Describe it. Never enter your password here.",
            "details",
            text(),
        ),
        form("Go on", "reset_password", json!({"type": "boolean"})),
        form(
            "Go on",
            "credential",
            json!({"type": "string", "enum": ["a", "b"]}),
        ),
        form(
            "Go on",
            "token",
            json!({"type": "string", "title": "Token to swap"}),
        ),
        form(
            "Go on",
            "name",
            json!({"type": "string", "description": "Name of the secret"}),
        ),
    ];
    for params in named.chain(described) {
        assert_fate(BUILT_IN, &params, "allow");
    }
}
