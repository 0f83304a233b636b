//! OAuth tokens, against a key server on loopback.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;

use aws_lc_rs::hmac;
use serde_json::{Value, json};

use super::issuer::{AUDIENCE, Issuer, Signer, encode, now, unsigned};
use super::rig::{KEY, Rig, bearer, hello, keyed};
use crate::gateway::remote::deployed;
use crate::harness::{Scratch, eventually};

#[test]
fn every_bad_token_gets_401_a_receipt_and_a_count() {
    let (ec, rsa) = (Signer::ec("one"), Signer::rsa("two"));
    let issuer = Issuer::publishing(&[&ec, &rsa]);
    let rig = Rig::new(issuer.section(json!({})));
    let sound = issuer.claims(json!({}));
    let with = |changes| ec.sign(&issuer.claims(changes));
    let good = [
        rsa.sign(&sound),
        ec.sign_as(
            "application/AT+JWT",
            &issuer.claims(json!({"aud": ["other", AUDIENCE], "nbf": now()})),
        ),
    ];
    for token in &good {
        assert_eq!(rig.send(hello(&bearer(token))).status, 200);
    }
    let forged = |header, signature: &str| format!("{}.{signature}", unsigned(header, &sound));
    let with_hmac = |id, secret: &str| {
        let text = unsigned(json!({"alg": "HS256", "kid": id}), &sound);
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        format!("{text}.{}", encode(hmac::sign(&key, text.as_bytes())))
    };
    let (_, other_signature) = good[1].rsplit_once('.').unwrap();
    let cases = [
        (
            "malformed",
            vec![
                "not-a-token".into(),
                "x1.y2.z3".into(),
                format!("{}.more", good[0]),
                forged(json!({"alg": "ES256", "crit": ["b64"]}), other_signature),
            ],
        ),
        ("expired", vec![with(json!({"exp": now() - 45}))]),
        ("not_yet_valid", vec![with(json!({"nbf": now() + 300}))]),
        (
            "audience",
            vec![
                with(json!({"aud": "https://other.test/mcp"})),
                with(json!({"aud": []})),
            ],
        ),
        ("issuer", vec![with(json!({"iss": "https://other.test"}))]),
        (
            "algorithm",
            vec![
                forged(json!({"alg": "none"}), ""),
                forged(json!({"alg": "nOnE", "kid": "one"}), other_signature),
                with_hmac("two", rsa.jwk()["n"].as_str().unwrap()),
                with_hmac("shared", "secret"),
            ],
        ),
        (
            "signature",
            vec![
                Signer::ec("one").sign(&sound),
                Signer::ec("two").sign(&sound),
                Signer::ec("three").sign(&sound),
                forged(json!({"alg": "ES256", "kid": "one"}), other_signature),
                forged(json!({"alg": "ES256", "kid": "one"}), ""),
            ],
        ),
        (
            "claims",
            vec![
                with(json!({"exp": null})),
                with(json!({"aud": null})),
                with(json!({"iss": null})),
                with(json!({"sub": ""})),
                with(json!({"groups": [{"name": "interns"}]})),
                with(json!({"_claim_names": {"groups": "elsewhere"}})),
                with(json!({"hasgroups": true})),
                with(json!({"events": {"http://schemas.openid.net/event/backchannel-logout": {}}})),
                ec.sign_as("logout+jwt", &sound),
                ec.sign_as("application/oauth-id-jag+jwt", &sound),
            ],
        ),
    ];
    assert_eq!(rig.send(hello("")).status, 401);
    rig.assert_refusals("missing", 1);
    for (reason, tokens) in cases {
        for token in &tokens {
            let reply = rig.send(hello(&bearer(token)));
            assert_eq!(reply.status, 401, "{reason}: {token}");
            assert!(
                reply
                    .header("www-authenticate")
                    .contains("error=\"invalid_token\"")
            );
        }
        let receipts = rig.assert_refusals(reason, tokens.len() as u32);
        assert!(
            receipts
                .iter()
                .all(|it| it["event"] == "access" && it["user"].is_null())
        );
    }
    // Every JWT starts so.
    rig.assert_never_recorded("eyJhbGci");
    rig.reload(issuer.section(json!({"algorithms": ["ES256"]})));
    assert_eq!(
        good.map(|token| rig.send(hello(&bearer(&token))).status),
        [401, 200]
    );
}

#[test]
fn a_client_is_told_where_to_get_a_token_and_for_which_scopes() {
    let signer = Signer::ec("one");
    let issuer = Issuer::publishing(&[&signer]);
    let rig = Rig::new(issuer.section(json!({"scopes": ["mcp:read", "mcp:call"]})));
    let path = "/.well-known/oauth-protected-resource/mcp";
    assert_eq!(
        rig.send(hello("")).header("www-authenticate"),
        format!(
            "Bearer realm=\"guard-agent\", resource_metadata=\"https://mcp.corp.test{path}\", \
             scope=\"mcp:read mcp:call\""
        )
    );
    let reply = rig.send(format!(
        "GET {path} HTTP/1.0\r\nHost: mcp.corp.test\r\n\r\n"
    ));
    let metadata: Value = reply.text.lines().last().unwrap().parse().unwrap();
    assert_eq!(metadata["resource"], AUDIENCE);
    assert_eq!(metadata["authorization_servers"], json!([issuer.url]));
    assert_eq!(
        metadata["scopes_supported"],
        json!(["mcp:read", "mcp:call"])
    );
    let with = |changes| rig.send(hello(&bearer(&signer.sign(&issuer.claims(changes)))));
    let short = with(json!({"scope": "mcp:read mcp:caller"}));
    assert_eq!(short.status, 403);
    assert!(
        short
            .header("www-authenticate")
            .contains("insufficient_scope")
    );
    assert_eq!(with(json!({"scope": "mcp:call x mcp:read"})).status, 200);
    assert_eq!(with(json!({"scp": ["mcp:call", "mcp:read"]})).status, 200);
}

#[test]
fn claims_choose_roles_and_a_name_is_not_an_identity() {
    let signer = Signer::ec("one");
    let issuer = Issuer::publishing(&[&signer]);
    let oauth =
        json!({"user_claim": "name", "groups_claim": "realm.roles", "jwks_url": issuer.jwks.url()});
    issuer.metadata.serve(b"not asked");
    let rig = Rig::new(keyed(issuer.section(oauth)));
    let token = |changes| signer.sign(&issuer.claims(changes));
    let intern = token(json!({"sub": "1", "name": "sam", "realm": {"roles": ["interns"]}}));
    assert!(
        rig.call(&rig.session(&bearer(&intern)), "mock_echo")
            .text
            .contains("tools.deny")
    );
    rig.state.await_audit(
        &["--user", "sam", "--tool", "echo", "--decision", "deny"],
        1,
    );

    let first = token(json!({"sub": "ci", "name": "ci"}));
    let session = rig.session(&bearer(&first));
    let status = |other: &str| {
        rig.call(&session.replace(&first, other), "mock_echo")
            .status
    };
    assert_eq!(
        status(&token(json!({"sub": "ci", "name": "ci", "jti": "renewed"}))),
        200
    );
    assert_eq!(status(&token(json!({"sub": "2", "name": "ci"}))), 404);
    assert_eq!(status(KEY), 404);
    // A session does not keep the roles that its first token had.
    let demoted = token(json!({"sub": "ci", "name": "ci", "realm": {"roles": ["interns"]}}));
    status(&demoted);
    assert_eq!(rig.mock.acted(), ["echo"]);
}

#[test]
fn keys_rotate_and_strangers_cannot_make_it_hammer_the_issuer() {
    let (old, new) = (Signer::ec("old"), Signer::ec("new"));
    let issuer = Issuer::publishing(&[&old]);
    let rig = Rig::new(issuer.section(json!({"refetch_time": "1h"})));
    let status = |signer: &Signer| {
        rig.send(hello(&bearer(&signer.sign(&issuer.claims(json!({}))))))
            .status
    };
    assert_eq!(status(&old), 200);
    issuer.publish(&[&new]);
    assert_eq!([(); 10].map(|()| status(&new)), [401; 10]);
    rig.metrics()
        .assert_count("gateway_key_fetches_total", &[], 1);
    rig.reload(issuer.section(json!({"refetch_time": "1ns"})));
    assert_eq!((status(&new), status(&old)), (200, 401));
    issuer.jwks.serve(b"<html>down for maintenance");
    assert_eq!((status(&old), status(&new)), (401, 200));
    rig.metrics()
        .assert_count("gateway_key_fetches_total", &[("outcome", "failed")], 1);
}

#[test]
fn metadata_of_another_issuer_gives_no_keys_and_api_keys_still_work() {
    let signer = Signer::ec("one");
    let issuer = Issuer::publishing(&[&signer]);
    let metadata = json!({"issuer": "https://other.test", "jwks_uri": issuer.jwks.url()});
    issuer.metadata.serve(metadata.to_string().as_bytes());
    let rig = Rig::new(keyed(issuer.section(json!({}))));
    let token = signer.sign(&issuer.claims(json!({})));
    assert_eq!(rig.send(hello(&bearer(&token))).status, 503);
    assert!(rig.process.stderr().contains("names another issuer"));
    assert_eq!(rig.send(hello(&bearer(KEY))).status, 200);
}

#[test]
fn a_stream_ends_with_its_token() {
    let signer = Signer::ec("one");
    let issuer = Issuer::publishing(&[&signer]);
    let rig = Rig::new(issuer.section(json!({"clock_skew": "0s", "prefix": "sso:"})));
    let lasting = |seconds| signer.sign(&issuer.claims(json!({"exp": now() + seconds})));
    let first = lasting(600);
    let session = rig.session(&bearer(&first));
    // On a slow machine a token may run out before it arrives.
    eventually(|| {
        let request = super::rig::head("GET", &session.replace(&first, &lasting(2)));
        let reply = rig.send(request + "\r\n");
        (reply.status == 200).then_some(()).ok_or(reply.text)
    });
    assert_eq!(rig.assert_refusals("lapsed", 1)[0]["user"], "sso:ada");
}

#[test]
fn an_https_issuer_needs_a_trusted_certificate() {
    require!(NodeSdk);
    let (files, signer) = (Scratch::new(), Signer::ec("one"));
    // The child that fetches keys runs as another user.
    set_permissions(files.root(), Permissions::from_mode(0o755)).unwrap();
    let (_server, url) = deployed(Some(&files));
    let metadata = json!({"issuer": url, "jwks_uri": format!("{url}/keys")});
    files.write("openid-configuration", metadata.to_string());
    files.write("keys", json!({"keys": [signer.jwk()]}).to_string());
    let token =
        signer.sign(&json!({"iss": url, "aud": AUDIENCE, "sub": "ada", "exp": now() + 600}));
    let section = json!({"oauth": {"issuer": url, "audience": AUDIENCE}});

    let trusting = Rig::adjusted("127.0.0.1:0", section.clone(), |gateway| {
        gateway.env("SSL_CERT_FILE", files.path("chain.pem"));
    });
    assert_eq!(trusting.send(hello(&bearer(&token))).status, 200);
    assert_eq!(Rig::new(section).send(hello(&bearer(&token))).status, 503);
}
