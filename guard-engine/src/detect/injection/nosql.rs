//! NoSQL injection: MongoDB's operators in place of a value, and JavaScript that ends a string.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::Evidence;

/// The kinds of MongoDB operator that an attacker puts in place of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// Widens a match.
    Comparison,
    /// Runs JavaScript on the database server.
    Script,
}

/// The operator that a key is, or that ends it as in `password[$ne]`.
pub fn operator(key: &str) -> Option<Operator> {
    let name = match key.strip_suffix(']') {
        Some(key) => key.rsplit_once("[$")?.1,
        None => key.strip_prefix('$')?,
    };
    match name {
        "all" | "and" | "elemMatch" | "eq" | "exists" | "expr" | "gt" | "gte" | "in" | "lt"
        | "lte" | "ne" | "nin" | "nor" | "not" | "or" | "regex" => Some(Operator::Comparison),
        "accumulator" | "function" | "where" => Some(Operator::Script),
        _ => None,
    }
}

fn is_match(compiled: &LazyLock<Option<Regex>>, text: &str) -> bool {
    (compiled.as_ref()).is_some_and(|regex| regex.is_match(text.as_bytes()))
}

/// Evidence in a string that stands for a value.
pub fn evidence(text: &str) -> Option<Evidence> {
    static INJECTED: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let pattern = r#"(?sx-u)
            (?: ^\s*\{\s*['"]? | ^[^'"]*['"]\s*,\s*['"]? | \[ )
                \$(?:ne|gte?|lte?|n?in|regex|exists|where|or)['"\]]?\s*[:=]
            | ^[^'"]*['"][\s)]*(?:\|\||&&)\s*(?:true\b|this\.|(?:\d+|'[^']*'|"[^"]*")\s*==)
            | ^[^'"]*['"][\s)]*;\s*(?:return\b|sleep\(|while\s*\()"#;
        Regex::new(pattern).ok()
    });
    let has_syntax = memchr::memchr3(b'$', b'\'', b'"', text.as_bytes()).is_some();
    (has_syntax && is_match(&INJECTED, text)).then_some(Evidence::Payload)
}

/// Whether a `$where` script stalls the server, matches everything or reaches for the runtime.
pub fn is_hostile_script(script: &str) -> bool {
    static HOSTILE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let pattern = r"(?x-u) \b(?:sleep|require|eval)\s*\( | \bwhile\s*\(\s*(?:true|1)\s*\)
            | \bprocess\. | (?:^|\|\||^[^(]*(?:\(\)\s*\{)?\s*return)\s*(?:true\b|'?\d+'?\s*==)";
        Regex::new(pattern).ok()
    });
    is_match(&HOSTILE, script)
}
