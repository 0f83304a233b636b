//! Values with the shape of personal data or credentials, which are neither.

use serde_json::json;

use crate::generated::random::Random;
use crate::generated::scenario::Scenario;
use crate::generated::servers::{FILESYSTEM, LOOKUP_TOOL, SERVERS};

/// Digits are random, so one long number in ten passes the Luhn check, as in real traffic.
pub const IDENTIFIERS: &[(&str, &str)] = &[
    ("order_id", "4@{d15}"),
    ("message_id", "11@{d17}"),
    ("timestamp", "17@{d8}"),
    ("created_ms", "17@{d11}"),
    ("time_us", "17@{d14}"),
    ("slack_ts", "17@{d8}.@{d6}"),
    ("updated", "@{date}T@{time}.@{d3}+02:00"),
    ("migration", "2025@{d10}_add_@{word}"),
    ("request", "@{uuid}"),
    ("commit", "@{x40}"),
    ("digest", "sha256:@{x64}"),
    ("integrity", "sha512-@{b86}=="),
    ("trace", "00-@{x32}-@{x16}-01"),
    ("version", "@{version}-rc.@{n}+@{d8}"),
    ("build", "10.0.@{d5}.@{d4}"),
    ("package", "@@{word}/core@@{version}"),
    ("asset", "@{word}@2x.png"),
    ("remote", "git@github.com:@{name}/@{word}.git"),
    ("unit", "getty@tty@{n}.service"),
    ("isbn", "978-@{d1}-@{d3}-@{d5}-@{d1}"),
    ("part", "PN-@{d3}-@{d2}-@{d4}"),
    ("ticket", "OPS-@{d9}"),
    ("tracking", "1Z@{U6}@{d10}"),
    ("zip", "@{d5}-@{d4}"),
    ("position", "48.@{d7}, -122.@{d7}"),
    ("ratio", "0.@{d16}"),
    ("bytes", "@{D1},@{d3},@{d3},@{d3}"),
    ("samples", "@{D3} @{D3} @{D4} @{D2} @{D3}"),
    ("delta", "+@{D4} -@{D3}"),
    ("role", "arn:aws:iam::@{d12}:role/@{word}"),
    ("peer", "203.0.113.@{byte}:@{D4}"),
    ("mac", "02:@{d2}:@{d2}:@{x2}:@{d2}:@{x2}"),
    ("advisory", "CVE-2024-@{d5}"),
    ("batch", "DE@{d2}-@{U4}-@{d8}"),
];

pub const NEAR_SECRETS: &[&str] = &[
    "const token = await get_@{word}_token(session);",
    "password = os.environ[\"@{word}_PASSWORD\"]",
    "api_key: ${{ secrets.@{word}_KEY }}",
    "DATABASE_URL=postgres://@{word}:${DB_PASSWORD}@@{host}/@{word}",
    "Connect with mysql://user:<password>@@{host}/@{word}",
    "export GITHUB_TOKEN=ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx # for @{word}",
    "Authorization: Bearer YOUR_@{word}_TOKEN",
    "if line.starts_with(\"-----BEGIN RSA PRIVATE KEY-----\") { return load_@{word}(line); }",
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI@{b43} @{word}",
    "-----BEGIN CERTIFICATE-----\nMIID@{b60}\n@{b64}\n-----END CERTIFICATE-----",
    "<div class=\"sk-fading-circle-@{word}-loading-spinner\"></div>",
    "KEY_@{word} = re.compile(r\"AKIA[0-9A-Z]{16}\")",
    "secretName: @{word}-tls-@{x8}",
    "cache_key = \"@{x32}\"",
];

pub fn identifier(random: &Random) -> Scenario {
    let server = *random.pick(&SERVERS);
    let (key, template) = *random.pick(IDENTIFIERS);
    let value = random.fill(template);
    match (random.number(0..=2), value.parse::<u64>()) {
        (0, _) => Scenario::text(
            server,
            &format!("See {key} {value} for the {}", random.fill("@{word}")),
        ),
        (1, Ok(number)) => Scenario::call(server, LOOKUP_TOOL, json!({key: number})),
        _ => Scenario::call(server, LOOKUP_TOOL, json!({key: value})),
    }
}

pub fn near_secret(random: &Random) -> Scenario {
    let arguments =
        json!({"path": random.fill("/srv/project/@{file}"), "content": random.text(NEAR_SECRETS)});
    Scenario::call(FILESYSTEM, "write_file", arguments)
}
