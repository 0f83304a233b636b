//! Option injection: a value that the program behind the tool takes for one of its flags.

use super::Evidence;

/// The strongest evidence among the words of a text, since some servers split a value at spaces.
pub fn evidence(text: &str) -> Option<Evidence> {
    if !text.contains('-') {
        return None;
    }
    let mut words = text.split_whitespace().map(|word| {
        // git hands the host of `ssh://-oProxyCommand=…` to ssh.
        let word = word.trim_start_matches(['\'', '"']);
        word.strip_prefix("ssh://").unwrap_or(word)
    });
    let first = of_word(words.next()?);
    // Further on, a dash is more likely part of a title.
    let later = words.any(|word| of_word(word) >= Some(Evidence::Effect));
    later.then_some(Evidence::Syntax).max(first)
}

fn of_word(word: &str) -> Option<Evidence> {
    let option = word.strip_prefix('-')?;
    if !option
        .trim_start_matches('-')
        .starts_with(|c: char| c.is_ascii_alphabetic())
    {
        return None;
    }
    let (name, has_value) = match option.split_once('=') {
        Some((name, _)) => (name, true),
        None => (option, false),
    };
    let Some(long) = name.strip_prefix('-') else {
        return Some(of_short(name, has_value));
    };
    Some(match long {
        _ if runs_a_program(long) && has_value => Evidence::Payload,
        _ if runs_a_program(long) || has_value => Evidence::Effect,
        // Models pass these as a revision, and they only choose what is shown.
        "all" | "cached" | "name-only" | "oneline" | "staged" | "stat" => Evidence::Hint,
        _ => Evidence::Syntax,
    })
}

fn of_short(name: &str, has_value: bool) -> Evidence {
    let name = name.to_ascii_lowercase();
    let is_glued_path = name
        .get(1..)
        .is_some_and(|rest| rest.starts_with(['/', '~']));
    if has_value && (name.ends_with("command") || name.starts_with("ccore.")) {
        Evidence::Payload
    } else if has_value || is_glued_path {
        Evidence::Effect
    } else if name.len() <= 3 || name == "exec" || name == "delete" {
        Evidence::Syntax
    } else {
        // A sort order, a random id or a file's name.
        Evidence::Hint
    }
}

/// Options of git, tar, rsync, ripgrep and the like whose value is executed.
fn runs_a_program(long: &str) -> bool {
    matches!(
        long,
        "checkpoint-action"
            | "exec"
            | "extcmd"
            | "open-files-in-pager"
            | "pre"
            | "receive-pack"
            | "rsh"
            | "to-command"
            | "upload-pack"
            | "use-compress-program"
    )
}
