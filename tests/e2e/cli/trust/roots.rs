//! What real verifiers make of the roots, now and after renewals.

use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use guard_host::trust::{self, Roots, RootsEditor, Trust};
use serde_json::Value;
use tokio_rustls::rustls::{
    RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, UnixTime, pem::PemObject},
};

use super::host::{BUNDLE, HOST, Host};
use crate::harness::needs::checkout;
use crate::harness::{eventually, run_to_end};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Writes the relay's certificate and key, and the root's key, where the tools can read them.
fn export(host: &Host) {
    let trust = Trust::load(&host.state()).unwrap();
    let certificate = &trust.get(HOST).unwrap().certificate;
    host.0.write("relay.der", &certificate.chain[0]);
    host.0.write("key.der", &certificate.key);
    let root = &Roots::read(&host.state()).unwrap().hosts[HOST];
    let keys = (host.0).read_text(&format!("lib/guard-agent/trust/{}.key", root.id));
    let keys: Value = keys.parse().unwrap();
    let key = hex::decode(keys["root"].as_str().unwrap()).unwrap();
    host.0.write("root.der", key);
    host.0.write("root.pem", &root.pem);
    host.sh("openssl x509 -in relay.der -out relay.pem && openssl pkey -in key.der -out key.pem");
}

/// OpenSSL's verdict, with the roots that `flags` lead it to.
fn openssl(host: &Host, flags: &str, file: &str) -> String {
    host.sh(&format!(
        "openssl verify -x509_strict -no-CAstore {flags} {file} 2>&1 || true"
    ))
}

fn rustls(host: &Host, name: &str, file: &str) -> String {
    let mut roots = RootCertStore::empty();
    let bundle = CertificateDer::pem_file_iter(host.0.path(BUNDLE)).unwrap();
    roots.add_parsable_certificates(bundle.map(Result::unwrap));
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider)
        .build()
        .unwrap();
    let shown = CertificateDer::from_pem_file(host.0.path(file)).unwrap();
    let name = name.try_into().unwrap();
    let verdict = verifier.verify_server_cert(&shown, &[], &name, &[], UnixTime::now());
    format!("{verdict:?}")
}

/// It runs outside the private /etc, with the file that /etc/environment names in there.
fn node(host: &Host, cases: &[(&str, String)]) -> Vec<String> {
    let file = host.sh(r#". /etc/environment && echo ".$NODE_EXTRA_CA_CERTS""#);
    let mut node = Command::new("node");
    node.current_dir(host.0.root());
    node.env("NODE_EXTRA_CA_CERTS", file.trim());
    node.arg(checkout("tests/fixtures/tls_verifier.mjs"));
    node.args((cases.iter()).map(|(name, file)| format!("{name},{file},key.pem")));
    let run = run_to_end(node, "");
    assert_eq!(run.stdout.lines().count(), cases.len(), "{run:?}");
    run.stdout.lines().map(Into::into).collect()
}

#[test]
fn even_with_its_key_a_root_vouches_for_its_own_name_alone() {
    require!(Kernel, TrustTools);
    let host = Host::debian();
    host.trust("install");
    export(&host);
    let sign = |file: &str, extensions: &str| {
        host.sh(&format!(
            "openssl req -config /dev/null -new -x509 -key key.pem -CA root.pem -CAkey root.der \
             -subj /O=test -addext authorityKeyIdentifier=keyid {extensions} -out {file}"
        ));
    };
    let mut cases = vec![(HOST, "relay.pem".to_owned())];
    for (name, claim) in [
        (HOST, "DNS:mcp.example.test"),
        ("other.example.test", "DNS:other.example.test"),
        ("other.example.test", "DNS:*.example.test"),
        ("example.test", "DNS:example.test"),
        ("xmcp.example.test", "DNS:xmcp.example.test"),
        ("a.mcp.example.test", "DNS:a.mcp.example.test"),
        ("a.mcp.example.test", "DNS:*.mcp.example.test"),
        ("192.0.2.1", "IP:192.0.2.1"),
        ("2001:db8::1", "IP:2001:db8::1"),
    ] {
        let file = format!("{}.pem", cases.len());
        sign(&file, &format!("-addext 'subjectAltName={claim}'"));
        cases.push((name, file));
    }
    for ((name, file), by_node) in cases.iter().zip(node(&host, &cases)) {
        let by_openssl = openssl(&host, &format!("-no-CApath -CAfile /{BUNDLE}"), file);
        let verdicts = [by_openssl, by_node, rustls(&host, name, file)];
        let expected = match *name {
            HOST => [": OK", "accepted", "Ok("],
            _ => [
                "subtree violation",
                "subtree violation",
                "NameConstraintViolation",
            ],
        };
        for (verdict, words) in verdicts.iter().zip(expected) {
            assert!(verdict.contains(words), "{name} in {file}: {verdicts:?}");
        }
    }

    let for_purpose = |purpose| {
        openssl(
            &host,
            &format!("-CAfile root.pem -purpose {purpose}"),
            "1.pem",
        )
    };
    assert!(for_purpose("sslserver").contains(": OK"));
    assert!(for_purpose("sslclient").contains("certificate purpose"));
    assert!(
        host.sh("openssl x509 -in root.pem -text")
            .contains("pathlen:0")
    );
}

#[test]
fn a_renewal_needs_no_new_root_and_an_extended_root_no_new_certificate() {
    require!(Kernel, TrustTools);
    let host = Host::debian();
    let before = host.files();
    let installed = host.trust("install");
    let (files, now) = (host.files(), SystemTime::now());
    let is_valid = |roots: &str, time: SystemTime| {
        export(&host);
        let seconds = time
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap()
            .as_secs();
        openssl(&host, &format!("{roots} -attime {seconds}"), "relay.pem").contains(": OK")
    };
    let in_folder = "-no-CAfile -CApath /etc/ssl/certs";
    let due = trust::renew(&host.state(), now).unwrap().unwrap();
    assert!(is_valid(in_folder, due + 29 * DAY) && !is_valid(in_folder, due + 31 * DAY));
    let next = trust::renew(&host.state(), due).unwrap().unwrap();
    assert!(is_valid(in_folder, due) && is_valid(in_folder, next + 29 * DAY));
    // The clock has come back.
    trust::renew(&host.state(), now).unwrap();
    assert!(is_valid(in_folder, now));
    assert_eq!(host.files(), files);

    let anchor = installed["hosts"][0]["root"].as_str().unwrap();
    let mut editor = RootsEditor::open(&host.state()).unwrap();
    editor.extend(HOST, now - 19 * 365 * DAY).unwrap();
    editor.save().unwrap();
    host.0.write("old.pem", &editor.roots.hosts[HOST].pem);
    drop(editor);
    host.sh(&format!("cp old.pem {anchor} && update-ca-certificates"));
    let problem = host.trust("status")["hosts"][0]["problem"].to_string();
    assert!(problem.contains("expires within two years"), "{problem}");
    let extended = &host.trust("install")["hosts"][0];
    assert!(extended["problem"].is_null(), "{extended}");
    assert_eq!(
        extended["trusted_since"],
        installed["hosts"][0]["trusted_since"]
    );
    let now = SystemTime::now();
    assert!(is_valid("-no-CApath -CAfile old.pem", now) && is_valid(in_folder, now));
    host.trust("remove");
    assert_eq!(host.files(), before);
}

#[test]
fn a_follower_takes_up_each_change_and_renews_when_that_is_due() {
    require!(Kernel, TrustTools);
    let host = Host::debian();
    let (sender, changes) = mpsc::channel();
    trust::follow(&host.state(), move |trust| drop(sender.send(trust))).unwrap();
    let await_hosts = |count| {
        eventually(|| {
            let mut seen = changes.try_iter().map(|trust| trust.hosts().count());
            let has_come = seen.any(|seen| seen == count);
            has_come.then_some(()).ok_or(format!("not {count} hosts"))
        })
    };
    await_hosts(0);
    host.trust("install");
    await_hosts(1);

    let now = SystemTime::now();
    let mut editor = RootsEditor::open(&host.state()).unwrap();
    let almost_due = now - 60 * DAY + Duration::from_secs(1);
    editor.renew(HOST, almost_due).unwrap();
    editor.save().unwrap();
    drop(editor);
    eventually(|| {
        let due = Roots::read(&host.state()).unwrap().hosts[HOST].renewal_due(now);
        (due > now + DAY).then_some(()).ok_or("not renewed".into())
    });
    host.trust("remove");
    await_hosts(0);
}
