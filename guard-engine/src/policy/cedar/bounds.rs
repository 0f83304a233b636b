//! Measures a Cedar file before its parser sees it, since that recurses without a limit.

use std::sync::LazyLock;

use regex::Regex;

pub const MAX_FILE_TOKENS: usize = 50_000;
const MAX_NESTING: usize = 32;
/// Each one can put a rule's tree a level deeper.
const MAX_OPERATORS: usize = 2000;

/// A comment, a string, a word, or any other character. A comment ends where Cedar's does.
static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"//[^\n\r]*|"(?:\\.|[^"\\])*"|[A-Za-z_][A-Za-z_0-9]*|[0-9]+|&&|\|\||::|\S"#).ok()
});

/// What is inside one pair of brackets.
#[derive(Default)]
struct Level {
    tokens: usize,
    /// `x is T in y` is read as two tests of `x`, so nesting it doubles the tree each time.
    has_is: bool,
    ifs: usize,
}

/// The number of tokens, or the offset at which a limit is passed.
pub fn measure(text: &str) -> Result<usize, (usize, &'static str)> {
    let token = TOKEN.as_ref().ok_or((0, "Cedar files cannot be read"))?;
    let mut level = Level::default();
    let mut outer = Vec::new();
    let mut total = 0;
    let mut operators = 0;
    let mut ifs = 0;
    for token in token
        .find_iter(text)
        .filter(|token| !token.as_str().starts_with("//"))
    {
        level.tokens += 1;
        total += 1;
        match token.as_str() {
            "\"" => return Err((token.start(), "this string is not closed")),
            bracket @ ("(" | "[" | "{") => {
                operators += usize::from(bracket != "{");
                outer.push(std::mem::take(&mut level));
            }
            ")" | "]" | "}" => {
                let inner = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                let copied = if inner.has_is { inner.tokens } else { 0 };
                level.tokens += inner.tokens + copied;
                total += copied;
                ifs -= inner.ifs;
            }
            ";" if outer.is_empty() => (level, operators, ifs) = (Level::default(), 0, 0),
            "is" => level.has_is = true,
            "if" => (level.ifs, ifs) = (level.ifs + 1, ifs + 1),
            "&&" | "||" | "." | "+" | "-" | "*" | "!" | "<" | ">" | "=" | "in" | "when"
            | "unless" => operators += 1,
            _ => {}
        }
        let cause = if outer.len() + ifs > MAX_NESTING {
            "this rule is nested more than 32 levels deep"
        } else if operators > MAX_OPERATORS {
            "this rule has more than 2,000 operators: split it, or use a list"
        } else if total > MAX_FILE_TOKENS {
            "the file has more than 50,000 tokens: put long sets of values under `lists`"
        } else {
            continue;
        };
        return Err((token.start(), cause));
    }
    Ok(total)
}
