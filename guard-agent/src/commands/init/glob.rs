//! Turns a configuration's words into globs that hold no secret.

use std::sync::LazyLock;

use guard_engine::scrub;
use guard_host::identity::mask::mask;
use regex::Regex;

/// Stands for text that is not known until the client starts the server.
pub const UNKNOWN: char = '\0';

/// A glob for exactly this text, apart from what is unknown in it.
pub fn escape(text: &str) -> String {
    let mut characters = Vec::from_iter(crate::glob::exact(text).chars());
    // Two stars would cross folders.
    characters.dedup_by(|next, last| [*next, *last] == [UNKNOWN; 2]);
    String::from_iter(characters).replace(UNKNOWN, "*")
}

/// Replaces `${name}` and `$name` with the value that `known` gives, its default, or [`UNKNOWN`].
pub fn expand(word: &str, known: impl Fn(&str) -> Option<String>) -> String {
    static VARIABLE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\$\{([^}]*)\}|\$(\w+|[@*])|\$\([^)]*\)()|^(~)\B").ok());
    let Some(variable) = &*VARIABLE else {
        return UNKNOWN.into();
    };
    let value = |found: &regex::Captures<'_>| {
        let name = found
            .iter()
            .skip(1)
            .flatten()
            .next()
            .map_or("", |it| it.as_str());
        let (name, default) = (name.split_once(":-")).map_or((name, None), |(a, b)| (a, Some(b)));
        let value = known(name.strip_prefix("env:").unwrap_or(name));
        value.or(default.map(Into::into)).unwrap_or(UNKNOWN.into())
    };
    variable.replace_all(word, value).into_owned()
}

/// Whether neither the command-line mask nor the engine's detectors see anything in it.
pub fn is_harmless(text: &str) -> bool {
    mask(&[text.into()]) == text && scrub(text) == text
}

/// A path with each folder that may be a token made unknown. `None` if no name is left of it.
pub fn path(text: &str) -> Option<String> {
    let mut names: Vec<_> = text.split('/').map(String::from).collect();
    let (last, folders) = names.split_last_mut()?;
    // A long name with digits in it is usual for a program, so only the detectors judge it.
    if scrub(last) != *last || last.contains('=') {
        return None;
    }
    for folder in folders.iter_mut().filter(|it| !is_harmless(it)) {
        *folder = UNKNOWN.into();
    }
    let named = names.iter().rfind(|it| !it.is_empty())?;
    (named.contains(char::is_alphanumeric)).then(|| escape(&names.join("/")))
}

/// A URL's scheme, its host with the port, and whether anything follows them.
pub fn origin(url: &str) -> Option<(&str, &str, bool)> {
    let (scheme, rest) = url.split_once("://")?;
    let authority = rest.split(['/', '?', '#']).next()?;
    let host = authority.rsplit('@').next()?;
    let is_plain = |text: &str| {
        let fits = |c: char| c.is_alphanumeric() || "+-._:[]".contains(c);
        !text.is_empty() && text.chars().all(fits)
    };
    // After an `@` further on, what looked like the host is part of a password.
    let is_sure = rest.matches('@').count() == authority.matches('@').count();
    let has_port = |(_, port): (_, &str)| port.ends_with(']') || port.parse::<u16>().is_ok();
    let is_host = is_plain(host) && host.rsplit_once(':').is_none_or(has_port);
    let is_public = host.split(['.', ':']).all(is_harmless);
    (is_plain(scheme) && is_host && is_sure && is_public).then_some((
        scheme,
        host,
        rest.len() > authority.len(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_has_no_part_of_a_password() {
        let host = |url| origin(url).map(|(_, host, _)| host);
        assert_eq!(host("postgres://me:p@ss@db:5432/app"), Some("db:5432"));
        assert_eq!(host("postgres://me:12/34@db/app"), None);
        assert_eq!(host("https://example.com?key=1"), Some("example.com"));
        assert_eq!(host("http://[::1]:80/mcp"), Some("[::1]:80"));
        assert_eq!(host("https://${HOST}/mcp"), None);
    }
}
