//! Hides the tokens in a command line.

use std::sync::LazyLock;

use regex::Regex;

const MASK: &str = "***";
const SECRET_NAME: &str =
    "token|secret|passw|pwd|key|auth|bearer|credential|cookie|header|session|dsn";

struct Patterns {
    /// An option whose value is the next word.
    option: Regex,
    /// Each keeps its first group and loses the rest.
    values: [Regex; 5],
}

static PATTERNS: LazyLock<Result<Patterns, regex::Error>> = LazyLock::new(|| {
    let name = format!(r"[\w.-]*(?:{SECRET_NAME})[\w.-]*");
    Ok(Patterns {
        option: Regex::new(&format!(r"(?i)^(?:-{name}|-[hkpt]|--pat|bearer|basic)$"))?,
        values: [
            // The user and password of a URL, then its query.
            Regex::new(r"(://)[^\s/]*@")?,
            Regex::new(r"(://[^\s?#]*[?#])\S+")?,
            Regex::new(&format!(r#"(?is)({name}["']?\s*[=:]\s*).+"#))?,
            // Inside the script of `sh -c`.
            Regex::new(&format!(r"(?is)((?:\s-{name}|\bbearer)\s+).+"))?,
            // Anything long that mixes letters and digits.
            Regex::new(r"()[A-Za-z0-9_+-]{20,}=*")?,
        ],
    })
});

pub fn mask(words: &[String]) -> String {
    let Ok(patterns) = &*PATTERNS else {
        return MASK.into();
    };
    let previous = [""].into_iter().chain(words.iter().map(String::as_str));
    let masked = words.iter().zip(previous).map(|(word, previous)| {
        if patterns.option.is_match(previous) && !word.starts_with("--") {
            return MASK.into();
        }
        patterns
            .values
            .iter()
            .fold(word.clone(), |word, pattern| mask_matches(&word, pattern))
    });
    masked.collect::<Vec<_>>().join(" ")
}

fn mask_matches(word: &str, pattern: &Regex) -> String {
    let replace = |found: &regex::Captures<'_>| {
        let (whole, [kept]) = found.extract();
        let is_name = kept.is_empty() && !looks_random(whole);
        let tail = if kept == "://" { "@" } else { "" };
        if is_name {
            whole.into()
        } else {
            format!("{kept}{MASK}{tail}")
        }
    };
    pattern.replace_all(word, replace).into_owned()
}

fn looks_random(text: &str) -> bool {
    let count = |test: fn(&u8) -> bool| text.bytes().filter(test).count();
    count(u8::is_ascii_digit) >= 3 || count(u8::is_ascii_uppercase) >= 5
}

#[cfg(test)]
mod tests {
    use super::mask;

    fn check(words: &[&str], expected: &str) {
        assert_eq!(
            mask(&words.iter().map(ToString::to_string).collect::<Vec<_>>()),
            expected
        );
    }

    #[test]
    fn tokens_are_hidden_however_they_are_passed() {
        check(
            &["srv", "--api-key", "hunter2", "--port", "80"],
            "srv --api-key *** --port 80",
        );
        check(&["srv", "--token=hunter2"], "srv --token=***");
        check(
            &["docker", "-e", "DB_PASSWORD=a b"],
            "docker -e DB_PASSWORD=***",
        );
        check(&["srv", "--header", "X-Team: abc"], "srv --header ***");
        check(
            &["srv", "postgres://me:p@ss@db/app"],
            "srv postgres://***@db/app",
        );
        check(
            &["srv", "https://example.com/mcp?k=abc"],
            "srv https://example.com/mcp?***",
        );
        check(
            &["srv", "https://example.com/s/Zm9vYmFy12345678QUJDREVG/mcp"],
            "srv https://example.com/s/***/mcp",
        );
        check(&["srv", r#"{"apiKey": "abc"}"#], r#"srv {"apiKey": ***"#);
        check(&["sh", "-c", "srv --secret abc"], "sh -c srv --secret ***");
    }

    #[test]
    fn names_and_paths_stay() {
        let words = [
            "node",
            "/srv/node_modules/@modelcontextprotocol/server-sequential-thinking/index.js",
        ];
        check(&words, &words.join(" "));
    }
}
