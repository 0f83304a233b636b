//! HTTPS, and the renewal of its certificate.

use std::io::Write;
use std::sync::Arc;

use rcgen::{CertifiedKey, KeyPair};
use serde_json::json;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::rig::{KEY, Rig, bearer, exchange, hello, keyed, rest};
use crate::harness::{Scratch, eventually};

fn certificate() -> CertifiedKey<KeyPair> {
    rcgen::generate_simple_self_signed(["localhost".into()]).unwrap()
}

/// The status for a client that trusts this certificate alone, if the handshake succeeds.
fn status(rig: &Rig, trusted: &CertifiedKey<KeyPair>) -> Result<u16, String> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.cert.der().clone()).unwrap();
    let config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut client =
        ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    let mut socket = rig.connect();
    client
        .complete_io(&mut socket)
        .map_err(|error| error.to_string())?;
    Ok(exchange(StreamOwned::new(client, socket), hello(&bearer(KEY))).status)
}

#[test]
fn it_serves_https_and_follows_a_renewal() {
    let (files, old, new) = (Scratch::new(), certificate(), certificate());
    let tls = json!({
        "certificate": files.write("chain.pem", old.cert.pem()),
        "key": files.write("key.pem", old.signing_key.serialize_pem()),
    });
    let rig = Rig::new(keyed(json!({"tls": tls})));
    assert_eq!(status(&rig, &old), Ok(200));
    assert!(!rig.send(hello(&bearer(KEY))).text.contains("HTTP"));
    rig.assert_refusals("tls", 1);

    files.replace("chain.pem", new.cert.pem().replace('\n', "\r\n"));
    rig.process.await_log("keeping the old certificate");
    assert_eq!(status(&rig, &old), Ok(200));
    files.replace("key.pem", new.signing_key.serialize_pem());
    assert_eq!(eventually(|| status(&rig, &new)), 200);
    assert!(status(&rig, &old).is_err());

    rig.reload(keyed(json!({"limits": {"header_time": "1h"}})));
    let mut stalled = rig.connect();
    stalled.write_all(&[0x16, 3, 1]).unwrap();
    assert_eq!(status(&rig, &new), Ok(200));
    rig.reload(keyed(json!({"limits": {"header_time": "1s"}})));
    rest(stalled);
    rig.assert_refusals("slow", 1);
}

#[test]
fn unusable_files_stop_the_start() {
    let files = Scratch::new();
    let chain = files.write("chain.pem", certificate().cert.pem());
    let other = files.write("other.pem", certificate().signing_key.serialize_pem());
    for (certificate, key, cause) in [
        (&chain, &files.path("absent"), "cannot read"),
        (&other, &other, "holds no PEM certificate"),
        (&chain, &chain, "holds no unencrypted PEM private key"),
        (&chain, &other, "as the key of"),
    ] {
        let section = json!({"tls": {"certificate": certificate, "key": key}});
        Rig::assert_does_not_start("127.0.0.1:0", section, cause);
    }
}
