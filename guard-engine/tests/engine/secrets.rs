//! Credentials. Each is generated here, so that the repository holds none.

mod kinds;
mod samples;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use guard_engine::Side;
use serde_json::json;

use crate::harness::*;
use crate::pii::check_quiet;

const ALPHANUMERIC: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const CAPITALS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const HEX: &str = "0123456789abcdef";

fn drawn(prefix: &str, alphabet: &str, length: usize) -> String {
    let mut state = length as u64;
    let symbols = (0..length).map(|_| {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        char::from(alphabet.as_bytes()[(state >> 33) as usize % alphabet.len()])
    });
    prefix.chars().chain(symbols).collect()
}

pub fn token(prefix: &str, length: usize) -> String {
    drawn(prefix, ALPHANUMERIC, length)
}

fn jwt(claims: &str) -> String {
    let [header, claims] = [r#"{"alg":"HS256"}"#, claims].map(|part| URL_SAFE_NO_PAD.encode(part));
    token(&format!("{header}.{claims}."), 43)
}

fn armour(verb: &str, label: &str) -> String {
    format!("-----{verb} {label}-----")
}

/// The value takes the place of `{}` in the setting.
#[track_caller]
fn check_found(rule: &'static str, setting: &str, value: &str) {
    let text = setting.replace("{}", value);
    let encoded = json!(value).to_string();
    check(
        BUILT_IN,
        [
            client(call(1, "note", json!({"a": text}))).refused(rule, 1),
            server(text_result(1, &text)).redacted(rule, encoded.trim_matches('"')),
        ],
    );
}

#[test]
fn a_credential_that_is_glued_to_something_is_found_at_any_offset() {
    let key = token("ghp_", 36);
    let (short_prefix, capitals) = (token("hf_", 34), token("AKIA", 16).to_uppercase());
    let cases = [
        ("4539 7214 0863 5129", key.as_str()),
        ("4539 7214 0863 5129", &short_prefix),
        ("line 17", &short_prefix),
        ("207183649502", &capitals),
        ("\u{1b}[1;32m", &short_prefix),
        ("\u{1b}[01;31m\u{1b}[K", &capitals),
        ("12ab1c`pw=", "7k7#Qp2vZ"),
    ];
    for (before, value) in cases {
        for offset in 0..64 {
            let text = [&" ".repeat(offset), before, value].concat();
            let verdict = say(&mut session(BUILT_IN), Side::Server, text_result(1, &text));
            let sent = sent_on(&verdict).to_string();
            assert!(
                sent.contains("[REDACTED:") && !sent.contains(value),
                "{sent}"
            );
        }
    }
}

#[test]
fn a_credential_in_the_path_of_a_url_is_found() {
    let key = token("ghp_", 36);
    let text = format!("See https://files.example.org/raw/{key}/notes.txt");
    check(
        BUILT_IN,
        [server(text_result(1, &text)).redacted("secrets.github_token", &key)],
    );
}

#[test]
fn a_short_random_password_is_found_as_a_whole_field() {
    for value in ["k7#Qp!2vZ", "x7Kq2mZw"] {
        let record = json!({"structuredContent": {"password": value}});
        check(
            BUILT_IN,
            [server(result(1, record)).redacted("secrets.password", value)],
        );
    }
}

#[test]
fn prefixed_credentials_are_found_in_any_setting() {
    let cases = [
        ("secrets.aws_key", drawn("AKIA", CAPITALS, 16)),
        ("secrets.google_api_key", token("AIza", 35)),
        ("secrets.google_oauth_token", token("ya29.", 120)),
        ("secrets.digitalocean_token", drawn("dop_v1_", HEX, 64)),
        (
            "secrets.terraform_token",
            token(&(token("", 14) + ".atlasv1."), 67),
        ),
        ("secrets.vault_token", token("hvs.", 90)),
        ("secrets.github_token", token("ghp_", 36)),
        (
            "secrets.github_token",
            token(&(token("github_pat_", 22) + "_"), 59),
        ),
        ("secrets.gitlab_token", token("glpat-", 20)),
        ("secrets.npm_token", token("npm_", 36)),
        ("secrets.pypi_token", token("pypi-AgE", 150)),
        ("secrets.crates_token", token("cio", 32)),
        ("secrets.anthropic_key", token("sk-ant-api03-", 95)),
        ("secrets.openai_key", token("sk-", 48)),
        ("secrets.openai_key", token("sk-proj-", 156)),
        ("secrets.huggingface_token", token("hf_", 34)),
        (
            "secrets.slack_token",
            token(&(drawn("xoxb-", "0123456789", 12) + "-"), 24),
        ),
        (
            "secrets.slack_webhook",
            token("hooks.slack.com/services/T01/B02/", 24),
        ),
        ("secrets.telegram_token", token("110201543:AA", 33)),
        ("secrets.twilio_key", drawn("SK", HEX, 32)),
        ("secrets.sendgrid_key", token(&(token("SG.", 22) + "."), 43)),
        ("secrets.stripe_key", token("sk_live_", 99)),
        ("secrets.jwt", jwt(r#"{"sub":"ann"}"#)),
    ];
    let settings = [
        "{}",
        "Use {}.",
        "API_KEY='{}'",
        r"a\n{}\nb",
        "zzzzzzzzzz{} b",
    ];
    for (rule, value) in cases {
        let padded = usize::from(rule == "secrets.terraform_token");
        for setting in &settings[..settings.len() - padded] {
            check_found(rule, setting, &value);
        }
    }
}

#[test]
fn random_values_are_found_by_their_name() {
    let cases = [
        (
            "secrets.aws_secret_key",
            "aws_secret_access_key = {}",
            token("u/", 38),
        ),
        (
            "secrets.generic",
            "export SERVICE_API_KEY={}",
            drawn("", HEX, 32),
        ),
        (
            "secrets.generic",
            r#"{\"clientSecret\": \"{}\"}"#,
            token("", 40),
        ),
        (
            "secrets.generic",
            "AccountKey={};Suffix=core",
            token("", 86) + "==",
        ),
        (
            "secrets.generic",
            "deploy --auth-token {} now",
            token("", 24),
        ),
        (
            "secrets.authorization",
            "Authorization: Bearer {}",
            token("", 40),
        ),
        ("secrets.password", "DB_PASSWORD={} ", token("k7#!", 8)),
        ("secrets.password", "password: '{}'", token("7", 20)),
        (
            "secrets.url_password",
            "postgres://app:{}@db.acme.io/main",
            token("p@7", 9),
        ),
        (
            "secrets.url_password",
            "redis://:{}@cache.acme.io:6379",
            token("7", 9),
        ),
    ];
    for (rule, setting, value) in cases {
        check_found(rule, setting, &value);
    }
}

#[test]
fn a_secret_under_a_key_takes_its_bare_copy_along() {
    let value = token("7", 30);
    let content = json!([{"type": "text", "text": format!("made {value}")}]);
    let line = result(
        1,
        json!({"content": content, "structuredContent": {"api_key": value}}),
    );
    check(BUILT_IN, [server(line).redacted("secrets.generic", &value)]);
}

#[test]
fn an_aws_secret_needs_no_name_after_its_key_id() {
    let pair = format!("ann,{},{}", drawn("AKIA", CAPITALS, 16), token("", 40));
    let redacted = text_result(1, "ann,[REDACTED:aws_key],[REDACTED:aws_secret_key]");
    let line = server(text_result(1, &pair)).becomes("secrets.aws_key", redacted);
    check(BUILT_IN, [line.and("secrets.aws_secret_key")]);
}

#[test]
fn a_private_key_goes_whole() {
    let lines = [token("", 64), token("", 63), token("", 9)];
    for label in [
        "PRIVATE KEY",
        "OPENSSH PRIVATE KEY",
        "PGP PRIVATE KEY BLOCK",
    ] {
        for end in ["\n", "\r\n", r"\n", "\\n\" +\n    \""] {
            let block = [
                armour("BEGIN", label),
                lines.join(end),
                armour("END", label),
            ]
            .join(end);
            check_found("secrets.private_key", "key: {} done", &block);
        }
    }
    let cut_off = [armour("BEGIN", "RSA PRIVATE KEY"), token("", 64)].join("\n");
    check_found("secrets.private_key", "{}\n[cut]", &cut_off);
}

#[test]
fn code_and_stand_ins_pass() {
    let [begin, end] = ["BEGIN", "END"].map(|verb| armour(verb, "PRIVATE KEY"));
    let texts = [
        "token = getToken(); secret = loadSecretFromVaultV2(path); password = args.password2",
        "GITHUB_TOKEN=${TOKEN} api_key: <your-key> password: '{{ vault_db_pw1 }}'",
        "api_key = 'YOUR_API_KEY_GOES_HERE_123' password = 'password12345'",
        "postgres://user:password@host mysql://root:${DB_PASS}@db amqp://guest:guest@mq",
        "sk-proj-put-the-key-of-the-project-here npm_config_registry ASIAPACIFICREGIONEAST",
        &format!("ghp_{} {}", "x".repeat(36), drawn("task-", HEX, 32)),
        &format!("if pem.starts_with(\"{begin}\") && pem.ends_with(\"{end}\")"),
        &format!("{begin}\nMIIE...\n{end}"),
        &[armour("BEGIN", "PUBLIC KEY"), token("", 64)].join("\n"),
        &format!(
            "checksum = \"{}\" integrity {}==",
            drawn("", HEX, 64),
            token("sha512-", 86)
        ),
        &format!(
            "nextPageToken: {0}, public_key = {0}, cache_key: {0}",
            token("7", 40)
        ),
    ];
    check_quiet("ssrf: {private: allow}", &texts);
}

#[test]
fn published_examples_are_test_values() {
    let cases = [
        ("secrets.aws_key", ["AKIA", "IOSFODNN7", "EXAMPLE"].concat()),
        (
            "secrets.jwt",
            jwt(r#"{"sub":"1234567890","name":"John Doe","iat":1516239022}"#),
        ),
    ];
    for (rule, value) in cases {
        let line = || server(text_result(1, &value));
        check(BUILT_IN, [line().warned(rule)]);
        check("test_values: enforce", [line().redacted(rule, &value)]);
    }
}

#[test]
fn each_direction_has_its_action() {
    let rule = "secrets.github_token";
    let value = token("gho_", 36);
    check(
        "secrets: {request: redact, response: allow}",
        [
            client(call(1, "note", json!({"a": value}))).redacted(rule, &value),
            server(text_result(1, &value)),
        ],
    );
}

#[test]
fn a_placeholder_is_not_written_back_in_any_encoding() {
    let value = token("ghp_", 36);
    let mut session = session(BUILT_IN);
    let verdict = say(
        &mut session,
        guard_engine::Side::Server,
        text_result(1, &value),
    );
    let guard_engine::Forward::Replaced(line) = verdict.forward else {
        panic!("nothing was redacted");
    };
    let shown: serde_json::Value = serde_json::from_slice(&line).unwrap();
    let placeholder = shown["result"]["content"][0]["text"].as_str().unwrap();
    let write = |text: &str| client(call(2, "note", json!({"a": text})));
    check_in(
        &mut session,
        [
            write(placeholder).refused("secrets.placeholder", 2),
            write(&placeholder.replace(':', "%3A")).refused("secrets.placeholder", 2),
            write(&URL_SAFE_NO_PAD.encode(placeholder)).refused("secrets.placeholder", 2),
            write(&untagged(placeholder)),
        ],
    );
}
