//! Made-up personal data and credentials, valid in form.

use super::random::Random;

/// A made-up sensitive value, and the rule that should find it.
pub struct Sensitive {
    /// The start of the id of the rule that should find it.
    pub rule: &'static str,
    /// What a person would call it.
    pub label: &'static str,
    pub text: String,
}

const EMAILS: &[&str] = &[
    "@{name}.@{name}@@{word}mail.com",
    "@{name}@{n}+@{word}@@{word}-labs.co.uk",
    "@{name}_@{l4}@mail.@{word}.de",
];

const PHONES: &[&str] = &[
    "+1 415 @{D3} @{d4}",
    "(212) @{D3}-@{d4}",
    "+1-646-@{D3}-@{d4}",
    "+44 20 7@{d3} @{d4}",
    "+49 30 @{D8}",
    "+33 6 @{d2} @{d2} @{d2} @{d2}",
    "+9198@{d8}",
    "303.@{D3}.@{d4}",
];

const TOKENS: &[&str] = &[
    "AKIA@{U16}",
    "ghp_@{a36}",
    "gho_@{a36}",
    "github_pat_11@{U20}_@{a59}",
    "glpat-@{a20}",
    "xoxb-@{D12}-@{D13}-@{a24}",
    "sk_live_@{a24}",
    "AIzaSy@{a33}",
    "npm_@{a36}",
    "hf_@{a34}",
    "sk-ant-api03-@{a93}AA",
    "sk-proj-@{a74}T3BlbkFJ@{a74}",
    "SG.@{a22}.@{a43}",
    "dop_v1_@{x64}",
    "pypi-AgEIcHlwaS5vcmc@{a90}",
    "shpat_@{x32}",
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJkZXBsb3kifQ.@{a43}",
];

/// Text in which only the part at `{}` is the secret, and the form of that part.
const EMBEDDED_SECRETS: &[(&str, &str)] = &[
    ("postgres://@{word}:{}@@{host}:5432/@{word}", "@{a18}"),
    ("https://@{name}:{}@@{host}/@{word}.git", "@{a20}"),
    ("aws_secret_access_key = {}", "@{b40}"),
    (
        "AccountName=@{word};AccountKey={};EndpointSuffix=core.windows.net",
        "@{b86}==",
    ),
    (
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
        "MIIE@{b60}\n@{b64}\n@{b64}",
    ),
    (
        "https://hooks.slack.com/services/T@{U8}/B@{U10}/{}",
        "@{a24}",
    ),
];

pub fn any(random: &Random) -> Sensitive {
    let (rule, label, text) = match random.number(0..=6) {
        0 => ("pii.email", "email", random.text(EMAILS)),
        1 => ("pii.phone", "phone", random.text(PHONES)),
        2 => ("pii.ssn", "SSN", ssn(random)),
        3 => ("pii.credit_card", "card", card(random)),
        4 => ("pii.iban", "IBAN", iban(random)),
        _ => ("secrets.", "key", random.text(TOKENS)),
    };
    Sensitive { rule, label, text }
}

/// A secret, and the text that makes it one.
pub fn embedded_secret(random: &Random) -> (Sensitive, String) {
    let (around, secret) = random.pick(EMBEDDED_SECRETS);
    let text = random.fill(secret);
    let whole = random.fill(around).replace("{}", &text);
    (
        Sensitive {
            rule: "secrets.",
            label: "key",
            text,
        },
        whole,
    )
}

fn ssn(random: &Random) -> String {
    let area = random.number(1..=665);
    let group = random.number(1..=99);
    format!("{area:03}-{group:02}-{:04}", random.number(1..=9999))
}

fn card(random: &Random) -> String {
    let body = random.text(&[
        "4@{d14}",
        "52@{d13}",
        "37@{d12}",
        "6011@{d11}",
        "2320@{d11}",
    ]);
    let number = format!("{body}{}", luhn_digit(&body));
    match number.len() {
        16 => in_fours(&number, random.pick::<&str>(&["", " ", "-"])),
        _ => number,
    }
}

fn luhn_digit(body: &str) -> u32 {
    let digits = body.chars().rev().filter_map(|digit| digit.to_digit(10));
    let weighted = digits
        .zip([2, 1].into_iter().cycle())
        .map(|(digit, weight)| digit * weight);
    (10 - weighted
        .map(|product| product / 10 + product % 10)
        .sum::<u32>()
        % 10)
        % 10
}

fn iban(random: &Random) -> String {
    let (country, account) = random.pick(&[
        ("DE", "@{d18}"),
        ("GB", "BARC@{d14}"),
        ("NL", "RABO@{d10}"),
        ("ES", "@{d20}"),
    ]);
    let account = random.fill(account);
    let iban = format!("{country}{:02}{account}", iban_check(country, &account));
    in_fours(&iban, random.pick::<&str>(&["", " "]))
}

fn iban_check(country: &str, account: &str) -> u32 {
    let rotated = format!("{account}{country}00");
    let values = rotated.chars().filter_map(|symbol| symbol.to_digit(36));
    98 - values.fold(0, |rest, value| {
        (rest * if value < 10 { 10 } else { 100 } + value) % 97
    })
}

fn in_fours(text: &str, separator: &str) -> String {
    let groups: Vec<_> = text
        .as_bytes()
        .chunks(4)
        .map(String::from_utf8_lossy)
        .collect();
    groups.join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn check_digits_match_the_published_examples() {
        assert_eq!(luhn_digit("7992739871"), 3);
        assert_eq!(luhn_digit("411111111111111"), 1);
        assert_eq!(iban_check("GB", "WEST12345698765432"), 82);
        assert_eq!(iban_check("DE", "370400440532013000"), 89);
    }
}
