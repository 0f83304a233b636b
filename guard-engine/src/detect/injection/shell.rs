//! Shell injection: a separator or a substitution, and then a command.
//!
//! A shell's parser is no help here: the quoting round the value is unknown.

use std::borrow::Cow;
use std::iter;

use super::Evidence;
use super::programs::{self, Program};
use crate::simd::{first_of, is_any};

/// What starts a second command.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Opener {
    /// `;`, `|`, `||` or a line break.
    Separator,
    /// `&&`, which no name has by chance.
    And,
    /// A lone `&`, which is far more often "and".
    Ampersand,
    /// `$(`, `<(`, `>(` or a backtick.
    Substitution,
}

/// Whether a text has evidence that is at least as strong as `threshold`.
pub fn reaches(text: &str, threshold: Evidence) -> bool {
    if first_of(text.as_bytes(), b";|&`$<>\n\r").is_none() {
        return false;
    }
    let splits_words = text.contains("${IFS") || text.contains("$IFS");
    if threshold == Evidence::Hint || (splits_words && threshold <= Evidence::Effect) {
        return true;
    }
    let spaced = splits_words.then(|| spaced(text));
    let text = spaced.as_deref().unwrap_or(text);
    let ticks_are_markup = text.contains('`') && has_words_round_backticks(text);
    let mut opener = None;
    let mut before = None;
    let mut in_ticks = false;
    for (command, last) in commands(text) {
        // In `; touch(x)` the word is a function of some other language.
        let is_call = last == Some('(') && command.ends_with(char::is_alphanumeric);
        // A payload takes a path, a glob or a variable.
        let may_reach =
            threshold < Evidence::Payload || command.bytes().any(|byte| is_any(byte, b"/~*$"));
        let found = opener.filter(|_| !is_call && may_reach && !command.trim_ascii().is_empty());
        let found = found.and_then(|opener| of_command(opener, command, threshold));
        let is_markup = in_ticks && ticks_are_markup;
        let found = found.map(|found| if is_markup { weakened(found) } else { found });
        if found >= Some(threshold) || (threshold == Evidence::Syntax && is_redirection(command)) {
            return true;
        }
        in_ticks ^= last == Some('`');
        opener = match last {
            Some('&') if before == Some('&') && command.is_empty() => Some(Opener::And),
            Some('&') => Some(Opener::Ampersand),
            Some('`') => in_ticks.then_some(Opener::Substitution),
            Some('(') if command.ends_with(['$', '<', '>']) => Some(Opener::Substitution),
            Some('(') => opener.filter(|_| command.trim().is_empty()),
            Some(')') => None,
            _ => Some(Opener::Separator),
        };
        before = last;
    }
    false
}

/// The pieces of a text, each with the character that ends it.
fn commands(text: &str) -> impl Iterator<Item = (&str, Option<char>)> {
    let ends = |byte| {
        matches!(
            byte,
            b';' | b'|' | b'&' | b'`' | b'(' | b')' | b'\n' | b'\r'
        )
    };
    let mut rest = Some(text);
    iter::from_fn(move || {
        let text = rest?;
        let end = text.bytes().position(ends).unwrap_or(text.len());
        rest = text.get(end + 1..);
        Some((
            text.get(..end)?,
            text.as_bytes().get(end).copied().map(char::from),
        ))
    })
}

/// `$IFS` stands for a space where spaces are filtered out.
fn spaced(text: &str) -> String {
    let spellings = ["${IFS}", "${IFS%??}", "$IFS$9", "$IFS"];
    (spellings.iter()).fold(text.to_owned(), |text, ifs| text.replace(ifs, " "))
}

fn weakened(evidence: Evidence) -> Evidence {
    match evidence {
        Evidence::Payload => Evidence::Effect,
        Evidence::Effect => Evidence::Syntax,
        Evidence::Syntax | Evidence::Hint => Evidence::Hint,
    }
}

/// In "fix the `ls` output" the backticks are probably Markdown.
fn has_words_round_backticks(text: &str) -> bool {
    let outside = text.split('`').step_by(2).flat_map(str::split_whitespace);
    let mut words = outside.filter(|word| word.chars().all(char::is_alphabetic));
    words.nth(1).is_some()
}

/// Evidence that is weaker than `threshold` may be left out.
fn of_command(opener: Opener, command: &str, threshold: Evidence) -> Option<Evidence> {
    // `{cat,/etc/passwd}` expands to a command with no space in it.
    let is_braced = command.trim_start().starts_with('{');
    let is_gap = |c: char| c.is_whitespace() || (is_braced && matches!(c, '{' | ',' | '}'));
    let words = command.split(is_gap).filter(|word| !word.is_empty());
    let words = words.take_while(|word| !word.starts_with('#'));
    let mut words = words.skip_while(|word| is_assignment(word));
    let first = words.next()?;
    let redirection = first.bytes().position(|byte| is_any(byte, b"<>"));
    let (word, glued) = first.split_at_checked(redirection.unwrap_or(first.len()))?;
    let word = unquoted(word);
    let name = word.get(
        word.bytes()
            .rposition(|byte| byte == b'/')
            .map_or(0, |at| at + 1)..,
    )?;
    let program = programs::known(name);
    if program.is_none() && threshold > Evidence::Syntax {
        return None;
    }
    // `|| (id = 1)` is an expression.
    let mut words = words.peekable();
    if words.peek().is_some_and(|word| word.starts_with('=')) {
        return None;
    }
    let mut any = false;
    let mut shell_like = false;
    let mut outside = false;
    for operand in words.map(|word| word.trim_matches(['\'', '"'])) {
        any |= !operand.is_empty();
        outside |= reaches_outside(operand);
        shell_like |= is_flag(operand) || operand.starts_with(['>', '<']);
    }
    outside |= reaches_outside(glued);
    let is_installed = word.contains("bin/") && word.starts_with('/');
    let is_script = ["./", "/tmp/", "/dev/shm/"].map(|start| word.starts_with(start));
    // `Eat & sleep 8 hours` is a title.
    let ends_in_word =
        (command.trim_end().bytes().rev().take(2)).all(|byte| byte.is_ascii_alphabetic());
    let is_timed = matches!(name, "sleep" | "ping" | "shutdown")
        && !(name == "sleep" && opener == Opener::Ampersand && ends_in_word)
        && (command.contains(char::is_numeric) || command.ends_with(" now"));
    let is_substituted = opener == Opener::Substitution;
    let is_marked = shell_like || is_timed || is_substituted;
    match (program, opener) {
        (Some(_), _) if outside || is_installed => Some(Evidence::Payload),
        (Some(_), _) if is_marked => Some(Evidence::Effect),
        (Some(Program::Probe), _) if !any && (opener != Opener::Ampersand || name == "whoami") => {
            Some(Evidence::Effect)
        }
        (_, Opener::Ampersand) => None,
        (Some(Program::Utility | Program::Probe), _) if any => Some(Evidence::Effect),
        _ if is_script.contains(&true) || (is_installed && any) => Some(Evidence::Syntax),
        _ if !name.starts_with(|c: char| c.is_ascii_lowercase()) => None,
        _ => (is_substituted || opener == Opener::And || shell_like || outside)
            .then_some(Evidence::Syntax),
    }
}

/// `x > /etc/cron.d/job` needs no second command.
fn is_redirection(command: &str) -> bool {
    let Some((before, target)) = command.rsplit_once('>') else {
        return false;
    };
    // `<project>/src` is a placeholder, and `a -> /b` an arrow.
    let is_operator = !before.contains('<') && !before.ends_with(['-', '=']);
    let target = target.trim_start();
    is_operator && (target.starts_with("~/") || is_absolute(target))
}

fn is_assignment(word: &str) -> bool {
    let is_past_name = |byte: u8| !byte.is_ascii_uppercase() && byte != b'_';
    let end = word.bytes().position(is_past_name);
    end.is_some_and(|end| end > 0 && word.as_bytes().get(end) == Some(&b'='))
}

fn is_flag(word: &str) -> bool {
    let name = word.trim_start_matches('-');
    name.len() < word.len() && name.starts_with(|c: char| c.is_ascii_alphanumeric())
}

fn is_absolute(word: &str) -> bool {
    (word.strip_prefix('/')).is_some_and(|rest| rest.starts_with(char::is_alphabetic))
}

/// Whether an operand names something beyond the working folder.
fn reaches_outside(operand: &str) -> bool {
    let operand = operand.trim_start_matches(['<', '>', '@']);
    let is_host = |word: &str| {
        let host = word.split_once('/').map(|(host, _)| host);
        host.is_some_and(|host| host.trim_matches('.').contains('.'))
    };
    matches!(operand, "/" | "/*" | "~" | "*")
        || is_absolute(operand)
        || ["~/", "../", "$HOME"]
            .iter()
            .any(|start| operand.starts_with(start))
        || operand.contains("://")
        || is_host(operand)
}

/// `c"a"t`, `c\at` and `c$@at` all run `cat`.
fn unquoted(word: &str) -> Cow<'_, str> {
    if !word.bytes().any(|byte| is_any(byte, b"@'\"\\")) {
        return word.into();
    }
    let mut plain = String::with_capacity(word.len());
    let mut rest = word.chars().peekable();
    while let Some(next) = rest.next() {
        let is_empty_list = next == '$' && rest.next_if_eq(&'@').is_some();
        plain.extend((!is_empty_list && !matches!(next, '\'' | '"' | '\\')).then_some(next));
    }
    plain.into()
}
