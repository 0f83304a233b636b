//! Reads git's configuration format, as far as is needed to find paths and credentials in it.

use guard_engine::holds_secret;

/// How the names of keys that hold a credential end, in lower case.
const SECRET_KEYS: [&str; 7] = [
    "token",
    "password",
    "pass",
    "secret",
    "apikey",
    "api-key",
    "extraheader",
];

/// One `key = value`. Its section has no subsection, and both names are in lower case.
#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub section: String,
    pub key: String,
    pub value: String,
}

pub fn entries(text: &str) -> Vec<Entry> {
    let joined = (text.trim_start_matches('\u{feff}'))
        .replace("\r\n", "\n")
        .replace("\\\n", "");
    let (mut entries, mut section) = (Vec::new(), String::new());
    for line in joined.lines() {
        let mut line = line.trim_start();
        if let Some(header) = line.strip_prefix('[') {
            let name = header.split([' ', '\t', '.', ']']).next();
            section = name.unwrap_or_default().to_lowercase();
            // A quoted subsection may hold a bracket.
            let is_quoted = header
                .split(']')
                .next()
                .is_some_and(|start| start.contains('"'));
            let end = header.split_once(if is_quoted { "\"]" } else { "]" });
            line = end.map_or("", |(_, rest)| rest.trim_start());
        }
        if let Some((key, value)) = line
            .split_once('=')
            .filter(|_| !line.starts_with(['#', ';']))
        {
            entries.push(Entry {
                section: section.clone(),
                key: key.trim().to_lowercase(),
                value: unquoted(value),
            });
        }
    }
    entries
}

fn unquoted(value: &str) -> String {
    let (mut plain, mut is_quoted) = (String::new(), false);
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            '#' | ';' if !is_quoted => break,
            '\\' => plain.extend(characters.next()),
            _ => plain.push(character),
        }
    }
    plain.trim().into()
}

/// Comments count too, since a token is often switched off and not deleted.
pub fn holds_credential(text: &str) -> bool {
    let is_secret = |Entry { key, value, .. }: &Entry| {
        // `askPass` and a value that starts with `!` name a command that fetches one.
        let is_given = !value.is_empty() && !value.starts_with('!') && key != "askpass";
        let echoes_one = (value.split("password=").skip(1))
            .any(|rest| rest.starts_with(|first| !"$`%".contains(first)));
        // A proxy needs no scheme.
        let has_proxy_login = key.ends_with("proxy") && has_login(&format!("://{value}"));
        echoes_one
            || has_proxy_login
            || is_given && SECRET_KEYS.iter().any(|ending| key.ends_with(ending))
    };
    // These name a public key, or say how to get a credential.
    let is_about_one = |line: &&str| {
        let line = line.trim_start().to_lowercase();
        line.starts_with("signingkey") || line.contains("password=$")
    };
    let others = Vec::from_iter(text.lines().filter(|line| !is_about_one(line)));
    entries(text).iter().any(is_secret) || has_login(text) || holds_secret(&others.join("\n"))
}

/// Whether a URL has a password, or a user name so long that it is a token.
fn has_login(text: &str) -> bool {
    const LONGEST_USER: usize = 19;
    text.split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', '"', ' ', '\n']).next().unwrap_or_default();
        let login = authority.rsplit_once('@');
        login.is_some_and(|(login, _)| login.contains(':') || login.len() > LONGEST_USER)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_read_as_git_reads_them() {
        let text = "\u{feff}[Core]\r\n\tExcludesFile = \"~/a #b\" ; why\r\n# path = no\n\
                    [includeIf \"gitdir:~/[ab]/\"] path = one\\\ntwo\n";
        let found = entries(text);
        let found = found
            .iter()
            .map(|entry| [&entry.section, &entry.key, &entry.value]);
        assert_eq!(
            Vec::from_iter(found),
            [
                ["core", "excludesfile", "~/a #b"],
                ["includeif", "path", "onetwo"]
            ]
        );
    }

    #[test]
    fn credentials_are_told_from_ordinary_settings() {
        for text in [
            "[github]\ntoken = abc",
            "[sendemail]\nsmtpPass = abc",
            "[http]\nproxy = al:abc@proxy.example:8080",
            "[http]\nextraHeader = Authorization: Basic YTpi",
            "[url \"https://al:abc@git.example/\"]\ninsteadOf = x:",
            "# [url \"https://0123456789abcdef01234567@git.example/\"]",
            "[credential]\nhelper = \"!f() { echo password=abc; }; f\"",
        ] {
            assert!(holds_credential(text), "{text}");
        }
        for text in [
            "[user]\nname = Al\nemail = al@corp.io\nsigningkey = 3AA5C34371567BD2",
            "[url \"ssh://git@git.example/\"]\ninsteadOf = https://git.example/",
            "[credential \"https://github.com\"]\nhelper =\nhelper = !/usr/bin/gh auth git-credential",
            "[credential]\nhelper = store\nusername = al\n[core]\naskPass = /usr/bin/ssh-askpass",
            "[credential]\nhelper = \"!f() { echo password=$TOKEN; }; f\"",
        ] {
            assert!(!holds_credential(text), "{text}");
        }
    }
}
