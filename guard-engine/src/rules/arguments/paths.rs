//! Which files an argument or a resource's URI would make the server open.

use percent_encoding::percent_decode_str;

use super::walk::Argument;
use super::{ArgumentCheck, command};
use crate::detect::path::{self, FileSensitivity, Location, MAX_PATH_BYTES, MAX_URI_BYTES, Root};
use crate::detect::purpose::Purpose::*;
use crate::model::{Answer, Lookup, Question};
use crate::normalise::words;
use crate::policy::{Enforcement, Home, UriReadings};

/// How sure it is that a value is a path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Certainty {
    /// It is meant as one, or starts as only a path does. Every rule applies.
    Path,
    /// It has a slash. It is only kept from the files that are refused by name.
    Possible,
}

pub(super) fn is_file_url(text: &str) -> bool {
    let letters = text.bytes().filter(|&byte| byte > b' ').take(5);
    letters.map(|byte| byte.to_ascii_lowercase()).eq(*b"file:")
}

impl<'a> ArgumentCheck<'a, '_> {
    pub(super) fn paths(&mut self, argument: Argument<'_>) {
        let Argument {
            text,
            purpose,
            base,
            ..
        } = argument;
        let first_word = || path::decoded(words::first_word(text).0);
        match purpose {
            Prose | Code | FileContent | Pattern | Search | Secret => {}
            _ if is_file_url(text) => self.file_url(text),
            Command if text.contains(' ') => {
                for word in command::files(text) {
                    if is_file_url(word) {
                        self.file_url(word)
                    } else {
                        self.path(word, None, Certainty::Possible)
                    }
                }
            }
            Path => {
                self.path(text, base, Certainty::Path);
                if argument.traits.writes && Location::of(path::decoded(text).trim()).runs_code() {
                    let action = self.inspector.rules.paths.sensitive;
                    self.about(Some(text), None).raise(path::SENSITIVE, action);
                }
            }
            Uri | Unknown | Operand if is_rooted(&first_word()) && !text.contains('\n') => {
                self.path(text, base, Certainty::Path);
            }
            _ if is_web_url(text) => {}
            _ if first_word().contains(['/', '\\']) => self.path(text, None, Certainty::Possible),
            _ => {}
        }
    }

    pub(super) fn resource_path(&mut self, uri: &str) {
        if path::uri_climbs(uri) {
            self.raise(path::TRAVERSAL, self.inspector.rules.paths.traversal);
        }
        if is_file_url(uri) || uri.trim_start().starts_with('/') {
            self.file_url(uri);
        }
    }

    fn file_url(&mut self, url: &str) {
        if url.len() > MAX_URI_BYTES {
            return self.raise(path::UNRESOLVED, Enforcement::Block);
        }
        if path::uri_climbs(url) {
            // Reading a URL tidies its path, which would hide that it climbed.
            let after_scheme = url.split_once(':').map_or(url, |(_, rest)| rest);
            self.path(
                after_scheme.trim_start_matches('/'),
                None,
                Certainty::Possible,
            );
        }
        for path in UriReadings::of(url).paths {
            // Servers that cut off `file://` expand what is left.
            let path = path
                .strip_prefix('/')
                .filter(|rest| rest.starts_with("~/"))
                .unwrap_or(&path);
            self.path(path, None, Certainty::Path);
        }
    }

    /// Judges a path as written, as a server that decodes or trims it would, and by its symlinks.
    fn path(&mut self, written: &str, base: Option<&str>, certainty: Certainty) {
        let decoded = path::decoded(written);
        if path::hides_a_climb(written, &decoded) {
            self.raise(path::TRAVERSAL, self.inspector.rules.paths.traversal);
        }
        let trimmed = decoded.trim().trim_matches(['\'', '"']);
        self.reading(written, base, certainty);
        if trimmed != written {
            // Folding changes honest names too, and an allowed `/srv/José` is not `/srv/Jose`.
            self.reading(trimmed, base, Certainty::Possible);
            let unescaped = percent_decode_str(written.trim()).decode_utf8_lossy();
            let unescaped = unescaped.trim_matches(['\'', '"']);
            if unescaped != written {
                self.reading(unescaped, base, certainty);
            }
        }
    }

    fn reading(&mut self, path: &str, base: Option<&str>, certainty: Certainty) {
        self.about(Some(path), None)
            .judge_reading(path, base, certainty);
    }

    fn judge_reading(&mut self, path: &str, base: Option<&str>, certainty: Certainty) {
        let rules = &self.inspector.rules.paths;
        let location = Location::of(path);
        let base = base.filter(|base| base.len() <= MAX_PATH_BYTES);
        if location.may_lead_to_credentials() {
            self.place(&location, base);
        }
        if !rules.has_lists() {
            return self.contents(&location, certainty);
        }
        if let Some(base) = base.filter(|_| location.root == Root::Relative) {
            self.reading(path, None, Certainty::Possible);
            // The path as written gets the built-in checks too, so that a list only ever adds to them.
            self.contents(&location, certainty);
            return self.reading(&format!("{base}/{path}"), None, certainty);
        }
        let home = self.home();
        if rules.denies(&location, home) {
            self.raise(path::DENY, Enforcement::Block);
        }
        if certainty == Certainty::Path {
            // Until the home is known, a path under it would look as if it were outside.
            let is_pending =
                rules.mentions_home() && matches!(self.ask(home_question()), Lookup::Unasked);
            let is_placed = location.root == Root::Absolute && !is_pending;
            if is_placed && !rules.allows(&location, home) {
                self.raise(path::ALLOW, Enforcement::Block);
            }
            if !is_pending {
                self.follow(path, &location, home);
            }
        }
        self.contents(&location, certainty);
    }

    /// Judges a relative path by the file that it names from the server's working folder.
    fn place(&mut self, location: &Location<'_>, base: Option<&str>) {
        let path = format!("{}/{location}", base.unwrap_or("."));
        if path.len() > MAX_PATH_BYTES {
            return;
        }
        match self.ask(Question::RealPath(path)) {
            Lookup::Answered(Answer::Path(real)) => {
                self.about(Some(real), None)
                    .contents(&Location::of(real), Certainty::Possible);
            }
            Lookup::Answered(_) => {
                self.raise(path::CREDENTIALS, self.inspector.rules.paths.credentials);
            }
            Lookup::Offline | Lookup::Unasked => {}
        }
    }

    /// Applies the lists to where a path really leads.
    fn follow(&mut self, path: &str, location: &Location<'_>, home: Home<'_>) {
        let rules = &self.inspector.rules.paths;
        let path = path.split('\0').next().unwrap_or_default();
        // The kernel follows a link before the `..` after it, and a server that tidies does not.
        let is_tidied = location.climbs || path.len() > MAX_PATH_BYTES;
        let tidied = is_tidied.then(|| location.to_string());
        for path in [path].into_iter().chain(tidied.as_deref()) {
            let lookup = if path.len() <= MAX_PATH_BYTES {
                self.ask(Question::RealPath(path.to_owned()))
            } else {
                Lookup::Offline
            };
            match lookup {
                Lookup::Answered(Answer::Path(real)) => {
                    let mut check = self.about(Some(real), None);
                    let real = Location::of(real);
                    if rules.denies(&real, home) {
                        check.raise(path::DENY, Enforcement::Block);
                    }
                    if !rules.allows(&real, home) {
                        check.raise(path::ALLOW, Enforcement::Block);
                    }
                    check.contents(&real, Certainty::Path);
                }
                Lookup::Answered(_) => self.raise(path::UNRESOLVED, Enforcement::Block),
                // With nobody to ask, a relative path passes as long as it stays below its start.
                Lookup::Offline if location.root == Root::Relative && location.escapes == 0 => {}
                Lookup::Offline if !rules.allows(location, home) => {
                    self.raise(path::ALLOW, Enforcement::Block);
                }
                Lookup::Offline | Lookup::Unasked => {}
            }
        }
    }

    fn home(&mut self) -> Home<'a> {
        let is_needed = self.inspector.rules.paths.mentions_home();
        let folder = match is_needed.then(|| self.ask(home_question())) {
            Some(Lookup::Answered(Answer::Path(folder))) => Some(folder.as_str()),
            _ => None,
        };
        Home {
            user: &self.inspector.peers.user,
            folder,
        }
    }

    /// Judges a file by what files of its name hold.
    fn contents(&mut self, location: &Location<'_>, certainty: Certainty) {
        let rules = &self.inspector.rules.paths;
        if location.climbs_to_system() {
            self.raise(path::TRAVERSAL, rules.traversal);
        }
        match location.holds() {
            Some(FileSensitivity::Credentials) => self.raise(path::CREDENTIALS, rules.credentials),
            Some(FileSensitivity::MaybeSecrets)
                if certainty == Certainty::Path || rules.sensitive == Enforcement::Block =>
            {
                self.raise(path::SENSITIVE, rules.sensitive);
            }
            Some(FileSensitivity::MaybeSecrets | FileSensitivity::SystemState) | None => {}
        }
    }
}

fn home_question() -> Question {
    Question::RealPath("~".to_owned())
}

pub(super) fn is_rooted(word: &str) -> bool {
    let starts = ["/", "~/", "./", "../", "..\\", "$HOME/"];
    starts.iter().any(|start| word.starts_with(start)) && !word.starts_with("/*") && word != "//"
}

fn is_web_url(text: &str) -> bool {
    text.starts_with("https://") || text.starts_with("http://")
}
