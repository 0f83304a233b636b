//! The files that are edited: real ones from the installed packages, and some with planted secrets.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use guard_engine::{Answers, Forward, Frame, Ledger, Peers, Policy, Session, Side, Step};

use crate::harness::MIB;
use crate::harness::message::{SSN, text_of, text_result};
use crate::harness::needs::installed;

const REAL_FILES: usize = 500;

/// Letters and digits that look random, and are the same for the same seed.
pub fn random(seed: usize, length: usize) -> String {
    let digests =
        (0..).map(|block| guard_engine::Digest::of(format!("{seed} {block}")).to_string());
    let symbols = digests.flat_map(|it| STANDARD.encode(hex::decode(it).unwrap()).into_bytes());
    let symbols = symbols.filter(u8::is_ascii_alphanumeric).map(char::from);
    symbols.take(length - 1).chain(['7']).collect()
}

/// What a guard that has never seen this text shows of it.
pub fn as_shown(text: &str) -> String {
    static POLICY: LazyLock<Arc<Policy>> = LazyLock::new(|| {
        Policy::parse("built-in", super::POLICY.as_bytes())
            .unwrap()
            .into()
    });
    let mut session = Session::new(Arc::clone(&POLICY), Peers::default(), Ledger::default());
    let frame = Frame::Line(text_result(1, text).into());
    let Step::Decided(verdict) = session.judge(Side::Server, &frame, 0, &Answers::offline()) else {
        panic!("it has asked a question");
    };
    match verdict.forward {
        Forward::Replaced(line) => text_of(&serde_json::from_slice(&line).unwrap()).into(),
        _ => text.into(),
    }
}

fn list(folder: &Path, paths: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let about = entry.metadata().unwrap();
        if about.is_dir() {
            list(&entry.path(), paths);
        } else if about.is_file() && about.len() <= MIB as u64 {
            paths.push(entry.path());
        }
    }
}

/// Names and texts, from one in `every` of the installed files: all that get a redaction, and
/// others at even steps.
pub fn real(every: usize) -> Vec<(String, String)> {
    let mut paths = Vec::new();
    for packages in ["node", "python", "launchers", "conformance"].map(installed) {
        list(&packages, &mut paths);
    }
    paths.sort();
    let texts = paths.iter().step_by(every).filter_map(|path| {
        let text = fs::read_to_string(path)
            .ok()
            .filter(|it| !it.trim().is_empty())?;
        Some((path.file_name()?.to_str()?.to_owned(), text))
    });
    let (mut chosen, others): (Vec<_>, Vec<_>) =
        texts.partition(|(_, text)| as_shown(text) != *text);
    let wanted = (REAL_FILES / every).saturating_sub(chosen.len());
    let step = others.len() / wanted.max(1);
    chosen.extend(others.into_iter().step_by(step).take(wanted));
    chosen
}

/// Names, texts, and a secret that each holds.
pub fn planted() -> Vec<(&'static str, String, String)> {
    let key = |margin: &str, newline: &str| {
        let [first, last] = ["BEGIN", "END"].map(|verb| format!("-----{verb} PRIVATE KEY-----"));
        let lines = [
            first,
            "{}".into(),
            random(2, 64),
            random(3, 64),
            random(4, 20),
            last,
        ];
        lines
            .map(|line| format!("{margin}{line}{newline}"))
            .concat()
    };
    let github = format!("ghp_{}", random(5, 36));
    let (short, long, line) = (random(6, 14), random(7, 32), random(8, 64));
    let in_base64 = STANDARD.encode(&github);
    let encoded = STANDARD.encode(format!("robot:{long}"));
    let settings: [(_, String, &str); 19] = [
        (
            "app.env",
            "URL=postgres://app:{}@db.corp.net/app".into(),
            &short,
        ),
        (
            "windows.ini",
            "[db]\r\npassword={}\r\nport=1\r".into(),
            &short,
        ),
        (
            "settings.py",
            "API_KEY = '{}'\n# It was {} before, too.".into(),
            &long,
        ),
        ("ci.yml", "env:\n  GH: {}".into(), &github),
        ("escaped.json", "{\"né\": \"a\\n{}\\t界\"}".into(), &github),
        ("request.http", "Authorization: Bearer {}".into(), &long),
        ("people.csv", "name,ssn\nAda,{}".into(), SSN),
        ("server.pem", key("", "\n"), &line),
        ("windows.pem", key("", "\r\n"), &line),
        (
            "values.yaml",
            format!("key: |\n{}", key("    ", "\n")),
            &line,
        ),
        (
            "account.json",
            format!("{{\"private_key\": \"{}\"}}", key("", "\\n")),
            &line,
        ),
        ("secret.yaml", "data:\n  gh: {}".into(), &in_base64),
        (
            "pod.yaml",
            "env:\n  - name: DB_PASSWORD\n    value: {}".into(),
            &long,
        ),
        (
            "task.json",
            r#"[{"name": "API_TOKEN", "value": "{}"}]"#.into(),
            &long,
        ),
        ("maven.xml", "<password>{}</password>".into(), &long),
        (
            "docker.json",
            r#"{"auths": {"r.corp.net": {"auth": "{}"}}}"#.into(),
            &encoded,
        ),
        (
            "netrc.txt",
            "machine git.corp.net login robot password {}".into(),
            &long,
        ),
        (
            "deploy.sh",
            "curl -u robot:{} https://ci.corp.net/".into(),
            &long,
        ),
        (
            "keys.md",
            "| name | api_key |\n|---|---|\n| ci | {} |".into(),
            &long,
        ),
    ];
    let file = |(name, setting, secret): (_, String, &str)| {
        (
            name,
            setting.replace("{}", secret) + "\nmode = fast\n",
            secret.to_owned(),
        )
    };
    settings.map(file).into()
}
