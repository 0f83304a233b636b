//! Framing, compression, and callers that are slow or many.

use std::io::{Read, Write};

use flate2::{Compression, write::GzEncoder};
use serde_json::json;

use super::rig::{KEY, Rig, bearer, head, hello, key_entry, keyed, post, rest};
use crate::harness::{MIB, eventually, message};

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn no_framing_or_encoding_skips_inspection() {
    let rig = Rig::new(keyed(json!({})));
    let session = rig.session(&bearer(KEY));
    let denied = message::call(1, "mock_write_file", json!({}));
    let (start, end) = denied.split_at(32);
    let chunks = format!("20;x=y\r\n{start}\r\n{:X}\r\n{end}\r\n0\r\n\r\n", end.len());
    let framed = |headers: &str| head("POST", &format!("{session}{headers}\r\n\r\n{chunks}"));
    let encoded = |coding, body| post(&format!("{session}cOnTeNt-EnCoDiNg: {coding}\r\n"), body);
    for request in [
        framed("tRaNsFeR-eNcOdInG: ChUnKeD").into(),
        encoded("GZip", gzip(&denied)),
    ] {
        let reply = rig.send(request);
        assert!(reply.text.contains("tools.deny"), "{reply:?}");
    }
    let ambiguous = [
        "Content-Length: 4\r\nContent-Length: 5",
        "Content-Length: +4",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked, identity",
        "Transfer-Encoding : chunked",
        "Transfer-Encoding:\r\n chunked",
    ];
    for headers in ambiguous {
        assert_eq!(rig.send(framed(headers)).status, 400, "{headers}");
    }
    rig.assert_refusals("framing", ambiguous.len() as u32);
    // With both, the chunks count, and what follows them is never read as a request.
    let both = framed("Content-Length: 4\r\nTransfer-Encoding: chunked")
        .replace("Connection: close\r\n", "");
    let smuggled = post(
        &session,
        message::call(2, "mock_echo", json!({"text": "x"})),
    );
    assert_eq!(
        rig.send([both.into(), smuggled].concat())
            .text
            .matches("HTTP/1.1 ")
            .count(),
        1
    );
    for (coding, body) in [
        ("br", gzip(&denied)),
        ("gzip, gzip", gzip(&denied)),
        ("gzip", denied.into()),
    ] {
        assert_eq!(rig.send(encoded(coding, body)).status, 415, "{coding}");
    }
    assert!(rig.mock.acted().is_empty());
}

#[test]
fn each_request_of_a_connection_is_authenticated() {
    let rig = Rig::new(keyed(json!({})));
    let first = String::from_utf8(hello(&bearer(KEY))).unwrap();
    let reply = rig.send([first.replace("Connection: close\r\n", "").into(), hello("")].concat());
    assert_eq!(reply.status, 200);
    assert!(reply.text.contains("HTTP/1.1 401"), "{reply:?}");
}

#[test]
fn a_large_request_is_refused_however_it_is_sent() {
    let rig = Rig::new(json!({"limits": {"body_size": "64KiB"}}));
    let large = " ".repeat(8 * MIB);
    let requests = [
        head("POST", "Content-Length: 99999999999\r\n\r\n").into(),
        post("", &large),
        head(
            "POST",
            &format!("Transfer-Encoding: chunked\r\n\r\n800000\r\n{large}"),
        )
        .into(),
        post("Content-Encoding: gzip\r\n", gzip(&" ".repeat(MIB))),
    ];
    for request in requests {
        assert_eq!(rig.send(request).status, 413);
    }
    rig.assert_refusals("body_size", 4);
    assert_eq!(
        rig.send(hello(&format!("X: {}\r\n", "x".repeat(MIB))))
            .status,
        431
    );
}

#[test]
fn slow_and_idle_callers_are_cut_and_a_quiet_stream_is_not() {
    let limits = |head, body, idle| json!({"limits": {"header_time": head, "body_time": body, "idle_time": idle}});
    let rig = Rig::new(limits("1h", "1h", "1h"));
    let session = rig.session("");
    let mut quiet = rig.open_stream(&session);
    let sending = |bytes: &str| {
        let mut stream = rig.connect();
        stream.write_all(bytes.as_bytes()).unwrap();
        stream
    };
    // Each limit shrinks only once the callers that are to meet another have got past it.
    let silent = sending("");
    let mut dripping = sending("POST /mcp HTTP/1.1\r\nX: ");
    let idle = sending(
        &String::from_utf8(hello(""))
            .unwrap()
            .replace("Connection: close\r\n", ""),
    );
    idle.peek(&mut [0]).unwrap();
    rig.reload(limits("1h", "1s", "1h"));
    let half_a_body = sending(&head("POST", "Content-Length: 9\r\n\r\n{"));
    assert!(rest(half_a_body).starts_with("HTTP/1.1 408"));
    rig.reload(limits("1s", "1s", "1s"));
    eventually(|| {
        dripping
            .write(b"x")
            .err()
            .map(drop)
            .ok_or("it still reads".into())
    });
    assert_eq!(rest(silent), "");
    assert!(rest(idle).starts_with("HTTP/1.1 200"));
    rig.assert_refusals("slow", 2);
    quiet.set_nonblocking(true).unwrap();
    let still_open = quiet.read_to_end(&mut Vec::new()).unwrap_err();
    assert_eq!(still_open.kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn a_caller_that_does_not_read_is_cut() {
    let rig = Rig::new(json!({"limits": {"header_time": "1h", "idle_time": "1s"}}));
    let (session, mut deaf) = (rig.session(""), rig.connect());
    rustix::net::sockopt::set_socket_recv_buffer_size(&deaf, 4096).unwrap();
    let call = message::call(1, "mock_echo", json!({"text": message::filler(8 * MIB)}));
    deaf.write_all(&post(&session, call)).unwrap();
    rig.assert_refusals("slow", 1);
    assert!(rig.call(&session, "mock_echo").text.contains("marco"));
}

#[test]
fn strangers_make_room_and_one_source_has_a_share() {
    let limits = |connections, per_caller| {
        keyed(
            json!({"limits": {"connections": connections, "per_caller": per_caller, "header_time": "1h"}}),
        )
    };
    let rig = Rig::new(limits(4, 100));
    let await_open = |count| {
        rig.metrics()
            .assert_count("gateway_connections", &[], count)
    };
    let session = rig.session(&bearer(KEY));
    let stream = rig.open_stream(&session);
    await_open(1);
    let [oldest, others @ ..] = [(); 3].map(|()| rig.connect());
    assert!(rig.call(&session, "mock_echo").text.contains("marco"));
    assert_eq!(rest(oldest), "");
    rig.assert_refusals("connections", 1);
    await_open(3);
    rig.reload(limits(100, 3));
    assert_eq!(rest(rig.connect()), "");
    rig.assert_refusals("connections", 2);
    drop((stream, others));
    await_open(0);
    assert_eq!(rig.send(hello(&bearer(KEY))).status, 200);
}

#[test]
fn one_caller_has_a_share_of_requests_over_all_its_connections() {
    let section = |per_caller| {
        let keys = [key_entry("ci", KEY), key_entry("bo", "k-bo")];
        json!({"api_keys": keys, "limits": {"per_caller": per_caller, "header_time": "1h"}})
    };
    let rig = Rig::new(section(100));
    let _stream = rig.open_stream(&rig.session(&bearer(KEY)));
    rig.metrics().assert_count("gateway_connections", &[], 1);
    let [same, other] = [(); 2].map(|()| rig.connect());
    rig.metrics().assert_count("gateway_connections", &[], 3);
    rig.reload(section(1));
    assert_eq!(super::rig::exchange(same, hello(&bearer(KEY))).status, 429);
    assert_eq!(
        super::rig::exchange(other, hello(&bearer("k-bo"))).status,
        200
    );
}
