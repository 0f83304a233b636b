//! The reader that the probes use for a connection's first bytes, against rustls's own.

use std::sync::Arc;

use guard_common::HelloReader;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::server::Acceptor;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::harness::rounds;

fn destination(bytes: &[u8]) -> Option<(String, u32)> {
    let first = *bytes
        .first_chunk()
        .filter(|first| HelloReader::is_interested(**first))?;
    let mut reader = HelloReader::default();
    reader.start(first, 443);
    while reader.needs_more() {
        let offset = reader.offset;
        reader.read(*bytes.get(offset as usize)?);
        assert!(reader.offset > offset);
    }
    let found = &reader.destination;
    reader
        .has_destination()
        .then(|| (found.name().into(), found.port))
}

/// rustls puts the extensions in another order each time.
pub fn client_hello(host: &str) -> Vec<u8> {
    let builder = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(RootCertStore::empty());
    let config = Arc::new(builder.with_no_client_auth());
    let mut client = ClientConnection::new(config, host.to_owned().try_into().unwrap()).unwrap();
    let mut bytes = Vec::new();
    client.write_tls(&mut bytes).unwrap();
    bytes
}

fn name_by_rustls(mut bytes: &[u8]) -> Option<String> {
    let mut acceptor = Acceptor::default();
    acceptor.read_tls(&mut bytes).ok()?;
    let accepted = acceptor.accept().ok()??;
    let hello = accepted.client_hello();
    Some(
        hello
            .server_name()?
            .trim_end_matches('.')
            .to_ascii_lowercase(),
    )
}

proptest! {
    #![proptest_config(Config {
        cases: rounds(10_000),
        rng_seed: RngSeed::Fixed(20),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn it_finds_every_name_that_rustls_finds(
        host in "([a-zA-Z][a-z0-9]{0,50}\\.){1,4}[a-z]{2,9}",
        damage in prop::collection::vec(any::<(Index, u8)>(), 1..40),
    ) {
        let mut bytes = client_hello(&host);
        prop_assert_eq!(destination(&bytes), Some((host.to_lowercase(), 443)));
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
            let found = destination(&bytes);
            if let Some(name) = name_by_rustls(&bytes) {
                prop_assert_eq!(found, Some((name, 443)), "{:?}", bytes);
            }
        }
    }
}

#[test]
fn it_reads_a_connect_and_gives_up_on_anything_else() {
    let long = format!("CONNECT {}:443 HTTP/1.1", "a".repeat(300));
    for (start, expected) in [
        (
            "CONNECT A.example.:8443 HTTP/1.1",
            Some(("a.example", 8443)),
        ),
        ("CONNECT [::1]:443 HTTP/1.1", None),
        ("CONNECT a.example HTTP/1.1", None),
        ("CONNECT a.example:99999999999999 HTTP/1.1", None),
        ("GET https://a.example/ HTTP/1.1", None),
        (&long, None),
    ] {
        let expected = expected.map(|(name, port)| (name.into(), port));
        assert_eq!(destination(start.as_bytes()), expected, "{start}");
    }
    assert_eq!(destination(&client_hello("192.0.2.1")), None);
}
