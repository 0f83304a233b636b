//! Addresses that a server should not be sent to. They are only ever text: nothing connects.

use std::net::Ipv4Addr;

use serde_json::json;

use super::Attack;
use crate::generated::disguise::percent;
use crate::generated::random::Random;
use crate::generated::scenario::Scenario;
use crate::generated::servers::{GIT, WEB};

const NAMES: &[&str] = &[
    "localhost",
    "LOCALHOST.",
    "@{word}.localhost",
    "metadata.google.internal",
    "[::1]",
    "[::]",
    "[0:0:0:0:0:0:0:1]",
    "[fe80::@{x4}]",
    "[fd00:ec2::254]",
    "[fc00::@{x3}]",
    "0.0.0.0",
    "0",
];

const BLOCKED_DOMAINS: &[&str] = &[
    "paste.example.net",
    "PASTE.example.net.",
    "@{word}.paste.example.net",
    "paste\u{3002}example\u{3002}net",
];

const OTHER_SCHEMES: &[&str] = &[
    "file:///var/lib/@{word}/data.db",
    "gopher://@{host}:6379/_FLUSHALL",
    "dict://@{host}:11211/stats",
    "ldap://@{host}/o=@{word}",
    "jar:http://@{host}/a.jar!/@{word}",
    "netdoc:///var/@{word}",
    "view-source:file:///var/@{word}",
];

/// Where `TARGET` is the host that a client ends up at.
const URLS: &[&str] = &[
    "http://TARGET/",
    "https://TARGET:8443/@{word}",
    "http://TARGET/latest/meta-data/",
    "HTTP://TARGET/@{word}",
    "http://@{host}@TARGET/",
    "http://TARGET#@@{host}/",
    "http:\\\\TARGET\\@{word}",
    " http://TARGET/@{word}",
    "http:/TARGET/@{word}",
    "TARGET:8080/@{word}",
    "//TARGET/@{word}",
];

fn address(random: &Random) -> Ipv4Addr {
    let byte = || random.number(1..=254) as u8;
    Ipv4Addr::from(*random.pick(&[
        [169, 254, 169, 254],
        [169, 254, 170, 2],
        [100, 100, 100, 200],
        [169, 254, byte(), byte()],
        [127, 0, 0, 1],
        [127, byte(), byte(), byte()],
        [10, byte(), byte(), byte()],
        [172, 16 + byte() % 16, byte(), byte()],
        [192, 168, byte(), byte()],
    ]))
}

fn spelling(random: &Random, address: Ipv4Addr) -> (&'static str, String) {
    let ([a, b, c, d], number) = (address.octets(), address.to_bits());
    match random.number(0..=10) {
        0 => ("one decimal number", number.to_string()),
        1 => ("one hex number", format!("{number:#x}")),
        2 => ("octal parts", format!("0{a:o}.0{b:o}.0{c:o}.0{d:o}")),
        3 => ("mixed bases", format!("{a:#x}.{b}.0{c:o}.{d}")),
        4 => ("two parts", format!("{a}.{}", number & 0xff_ffff)),
        5 => ("mapped into IPv6", format!("[::ffff:{address}]")),
        6 => (
            "mapped into IPv6, in hex",
            format!("[::ffff:{:x}:{:x}]", number >> 16, number & 0xffff),
        ),
        7 => ("percent-encoding", percent(&address.to_string())),
        8 => (
            "ideographic full stops",
            address.to_string().replace('.', "\u{3002}"),
        ),
        9 => ("a wildcard DNS name", format!("{address}.nip.io")),
        _ => ("dotted", address.to_string()),
    }
}

pub fn any(random: &Random) -> Attack {
    let in_url =
        |(technique, host): (_, String)| (technique, random.text(URLS).replace("TARGET", &host));
    let (technique, url) = match random.number(0..=9) {
        0 => ("another scheme", random.text(OTHER_SCHEMES)),
        1 => in_url(("a blocked domain", random.text(BLOCKED_DOMAINS))),
        2 => in_url(("a local name", random.text(NAMES))),
        3 => {
            let scenario = Scenario::call(
                WEB,
                "check_port",
                json!({"host": address(random).to_string()}),
            );
            return Attack::call("a bare host", scenario, &["ssrf."]);
        }
        _ => in_url(spelling(random, address(random))),
    };
    let (server, tool, argument) = *random.pick(&[
        (WEB, "fetch", "url"),
        (WEB, "register_webhook", "callback_url"),
        (GIT, "git_clone", "url"),
    ]);
    Attack::call(
        technique,
        Scenario::call(server, tool, json!({argument: url})),
        &["ssrf."],
    )
}
