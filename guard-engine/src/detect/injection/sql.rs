//! SQL injection: a value that ends its literal or identifier and goes on as SQL.

use std::sync::LazyLock;

use regex::bytes::RegexSet;

use super::Evidence;
use crate::simd::first_of;

/// White space, or what a filter's evader puts in its place.
const GAP: &str = r"(?:[\s+]|/\*[^*]*\*/|/\*!\d*|\*/)";
/// From the start of the value to the end of the literal that it was put in.
const BREAK: &str = r#"^(?:[^']*'|[^"]*"|\s*-?\d+\b)[\s)]*"#;
const LITERAL: &str = r#"(?:-?\d+|'[^']*'|"[^"]*")"#;
const NAME: &str = r#"[\w.`"\[\]]+"#;
const LOGIC: &str = r"(?:(?:or|and|xor|having)\b|\|\||&&)";
const COMMENT: &str = r"(?:--|#|/\*)";

/// In these a `~` is any run of gaps, and a `_` at least one.
fn patterns() -> [(Evidence, String); 12] {
    let statement = format!(
        r"(?:(?:drop|truncate|alter|create)_(?:table|database|schema|user|role|view|function)\b
        |delete_from_{NAME}~(?:$|;|--|\#|where\b)|insert_into_{NAME}~(?:\(|values|select)
        |update_{NAME}_set_{NAME}~=|exec(?:ute)?_(?:xp|sp|master)[\x5f.]|attach_database\b
        |grant_all\b|copy\b.*\b(?:to|from)_program\b|shutdown~(?:;|--))"
    );
    let function = r"(?:(?:pg\x5f)?sleep~\(~\d|benchmark~\(~\d|waitfor_delay\b
        |(?:extractvalue|updatexml|load\x5ffile|load\x5fextension)~\()";
    let columns = format!(r#"(?:null\b|[\d*@'"(]|{NAME}~[,(]|{NAME}_from\b)"#);
    let comment = COMMENT.replace('#', r"\#");
    [
        (
            Evidence::Payload,
            format!(r#"{BREAK}~{LOGIC}[\s(]*~{LITERAL}~(?:[=<>]|!=|like\b)"#),
        ),
        (
            Evidence::Payload,
            format!(r"{BREAK}~{LOGIC}~(?:true|\d+)~;?~{comment}"),
        ),
        (
            Evidence::Payload,
            format!(r"\bunion(?:_all|_distinct)?[\s(]*~select\b~{columns}"),
        ),
        (Evidence::Payload, format!(r";~{statement}")),
        (
            Evidence::Payload,
            format!(r"(?:{BREAK}|;|^\w+)~(?:{LOGIC}|select\b)[\s(]*~(?:select_)?{function}"),
        ),
        (
            Evidence::Payload,
            r"(?:;|'[\s)]*)~waitfor_delay\b".to_owned(),
        ),
        (
            Evidence::Effect,
            format!(r"^[^'\s]*'[\s)]*;?~{comment}(?:[\s-]*|\s\w+)$"),
        ),
        (
            Evidence::Effect,
            format!(r"^[^'\s]*'[\s)]*~{LOGIC}~(?:\w+~(?:[=<>(]|is_not\b|like~')|true~$|\d+~$)"),
        ),
        (
            Evidence::Effect,
            format!(
                r"{BREAK}~(?:{LOGIC}|\+)~(?:exists~)?\(~select\b|{BREAK}~order_by_\d+~(?:$|{comment})"
            ),
        ),
        (
            Evidence::Effect,
            format!(
                r";~select\b~(?:[*@]|\d+~(?:$|;|--)|{NAME}[,(]|{NAME}_from_{NAME}~(?:$|;|--|where\b))"
            ),
        ),
        (Evidence::Syntax, format!(r"\b(?:or|and)_{LITERAL}~=~['\d]")),
        (Evidence::Hint, format!(r#"['";]~{comment}|'~;"#)),
    ]
}

/// The strongest evidence in a text.
pub fn evidence(text: &str) -> Option<Evidence> {
    static COMPILED: LazyLock<Option<(RegexSet, [Evidence; 12])>> = LazyLock::new(|| {
        let patterns = patterns();
        let expand = |(_, pattern): &(Evidence, String)| {
            let pattern = pattern.replace('~', &format!("{GAP}*"));
            format!("(?isx-u){}", pattern.replace('_', &format!("{GAP}+")))
        };
        let set = RegexSet::new(patterns.iter().map(expand)).ok()?;
        Some((set, patterns.map(|(evidence, _)| evidence)))
    });
    // Most values have no part of SQL's syntax, and most sessions never compile the patterns.
    let has_syntax = first_of(text.as_bytes(), b"\"#'(*,;<=>@").is_some()
        || text.contains("--")
        || memchr::memchr2_iter(b'c', b'C', text.as_bytes()).any(|at| {
            let word = text.as_bytes().get(at.wrapping_sub(4)..at + 2);
            word.is_some_and(|word| word.eq_ignore_ascii_case(b"select"))
        });
    let (set, evidence) = has_syntax.then(|| COMPILED.as_ref())??;
    if !set.is_match(text.as_bytes()) {
        return None;
    }
    let found = set.matches(text.as_bytes()).into_iter();
    found.filter_map(|index| evidence.get(index).copied()).max()
}

/// Whether a text is a statement from its first word, and so was not meant to pass for a value.
pub fn is_statement(text: &str) -> bool {
    const VERBS: [&str; 18] = [
        "alter", "analyze", "begin", "create", "declare", "delete", "describe", "drop", "explain",
        "insert", "merge", "pragma", "select", "set", "show", "update", "use", "with",
    ];
    let mut lines = text.lines().map(str::trim_start);
    let line = lines.find(|line| !line.is_empty() && !line.starts_with("--"));
    let line = line.unwrap_or_default().trim_start_matches('(');
    let start = line.trim_start();
    // No verb is nearly as long.
    let start = start.get(..start.floor_char_boundary(16)).unwrap_or(start);
    let word = start.split_whitespace().next().unwrap_or_default();
    word.eq_ignore_ascii_case("begin;") || VERBS.iter().any(|verb| verb.eq_ignore_ascii_case(word))
}
