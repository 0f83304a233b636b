//! What `validate` says of the keys that govern access.

use crate::harness::{Finished, Scratch, guard_agent, run_to_end};

fn validate(line: &str) -> Finished {
    let (files, mut command) = (Scratch::new(), guard_agent("validate"));
    let policy = files.write("policy.yaml", format!("version: 1\ngateway:\n  {line}\n"));
    command.arg("--policy").arg(policy);
    run_to_end(command, "")
}

#[test]
fn a_fault_is_named_with_its_line() {
    let (digits, issuer) = ("1".repeat(64), "issuer: 'https://a.test', audience: a");
    let empty = guard_engine::Digest::of("");
    for (line, cause) in [
        ("api_keys: [{user: a, sha256: hunter2}]", "64 hex digits"),
        (
            &format!("api_keys: [{{user: a, sha256: {empty}}}]"),
            "empty key",
        ),
        (
            &format!("api_keys: [{{user: a, sha256: {digits}}}, {{user: b, sha256: {digits}}}]"),
            "same digest",
        ),
        (
            &format!("api_keys: [{{user: a, sha256: {digits}, expires: 01/02/2030}}]"),
            "in UTC",
        ),
        ("oauth: {issuer: 'http://a.test', audience: a}", "https"),
        (
            &format!("oauth: {{{issuer}, jwks_url: 'http://localhost.a.test'}}"),
            "https",
        ),
        (
            &format!("oauth: {{{issuer}, algorithms: [HS256]}}"),
            "one of RS256",
        ),
        (
            &format!("oauth: {{{issuer}, algorithms: [none]}}"),
            "one of RS256",
        ),
        (&format!("oauth: {{{issuer}, scopes: [a b]}}"), "one scope"),
        ("oauth: null", "expected keys"),
        ("tls: {certificate: a.pem, key: /b.pem}", "absolute"),
        ("allowed_hosts: ['a.test:80']", "no scheme or port"),
        ("allowed_origins: ['*']", "wildcard"),
        ("limits: {body_size: 1GiB}", "64MiB"),
        ("limits: {connections: 0}", "1 or more"),
    ] {
        let Finished {
            code,
            stdout,
            stderr,
        } = validate(line);
        let said = stdout + &stderr;
        assert_eq!(code, Some(1), "{line}: {said}");
        assert!(
            said.contains(":3:") && said.contains(cause),
            "{line}: {said}"
        );
        assert!(!said.contains("hunter2"), "{said}");
    }
    let sound = validate("allowed_hosts: ['*', '*.a.test', '[::1]', 192.0.2.1]");
    assert_eq!(sound.code, Some(0), "{sound:?}");
}
