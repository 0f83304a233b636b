//! The scheme and the hosts of a URL. Parsers disagree on where the host is, so there may be several.

use std::borrow::Cow;

use super::Host;

/// What a client would do with a URL, going by its scheme.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// None was written. Clients assume http.
    Missing,
    /// The host is looked up and connected to.
    Network,
    /// The host may be an alias or no host at all, as in `ssh://work` and `s3://bucket`.
    Other,
    File,
    /// It has no host, and is run or read where it stands.
    Script,
    /// It writes chosen bytes to any port, or opens local files.
    Dangerous,
}

impl Scheme {
    fn named(name: &str) -> Self {
        match name.to_ascii_lowercase().as_str() {
            "amqp" | "ftp" | "ftps" | "http" | "https" | "mongodb" | "mysql" | "postgres"
            | "postgresql" | "redis" | "ws" | "wss" => Self::Network,
            "file" => Self::File,
            "ext" | "jar" | "javascript" | "vbscript" | "view-source" => Self::Script,
            "dict" | "expect" | "gopher" | "gophers" | "ldap" | "ldaps" | "netdoc" | "phar"
            | "php" | "rmi" | "smb" | "telnet" | "tftp" => Self::Dangerous,
            _ => Self::Other,
        }
    }
}

/// Where a URL leads: its scheme, and each host that some parser would read in it.
#[derive(Debug)]
pub struct Target {
    pub scheme: Scheme,
    /// What the URL standard and RFC 3986 take for the host.
    pub hosts: Vec<Host>,
    /// What only a faulty parser would.
    pub misreadings: Vec<Host>,
}

impl Target {
    pub fn of(url: &str) -> Self {
        let url = url.trim_matches(|c: char| c.is_whitespace() || c.is_control());
        // The URL standard drops these wherever they are.
        let url = if url.contains(['\t', '\n', '\r']) {
            Cow::Owned(url.replace(['\t', '\n', '\r'], ""))
        } else {
            Cow::Borrowed(url)
        };
        let (scheme, rest) = split_scheme(&url);
        let mut target = Self {
            scheme,
            hosts: Vec::new(),
            misreadings: Vec::new(),
        };
        let is_path = scheme == Scheme::Missing
            && rest.starts_with(['/', '.', '#', '?'])
            && !rest.starts_with("//");
        if !is_path && !matches!(scheme, Scheme::File | Scheme::Script) {
            target.read_authority(rest.trim_start_matches(['/', '\\']));
        }
        target
    }

    fn read_authority(&mut self, rest: &str) {
        let until = |ends: &[char]| rest.split(ends).next().unwrap_or_default();
        let whatwg = until(&['/', '\\', '?', '#']);
        let rfc = until(&['/', '?', '#']);
        for authority in [whatwg, rfc] {
            let host = after_userinfo(authority);
            let parsed = Host::parse(host).filter(|host| !self.hosts.contains(host));
            self.hosts.extend(parsed);
        }
        // Some parsers cut at the first `@`, or look for one past a `#`.
        let pieces = until(&['/']);
        let pieces = if pieces.contains("#@") || pieces.contains("?@") {
            pieces
        } else {
            rfc
        };
        for host in pieces.split('@').skip(1).map(after_userinfo) {
            self.misread(Host::parse(host));
        }
        self.misread(Host::in_decimal(after_userinfo(rfc)));
    }

    /// Keeps the worst of each zone, so that a URL full of `@` costs no memory.
    fn misread(&mut self, host: Option<Host>) {
        let is_new = |host: &Host| {
            let zone = host.zone();
            zone.is_some() && !self.misreadings.iter().any(|known| known.zone() == zone)
        };
        let host = host.filter(|host| !self.hosts.contains(host) && is_new(host));
        self.misreadings.extend(host);
    }
}

/// The host and port, up to where a lax client stops reading.
fn after_userinfo(authority: &str) -> &str {
    let host = authority.rsplit('@').next().unwrap_or_default();
    let ends = [' ', '\\', '\0', ';', '&', ',', '?', '#'];
    let host = host.split(ends).next().unwrap_or_default();
    host.split("%00").next().unwrap_or_default()
}

fn is_in_scheme(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.')
}

fn split_scheme(url: &str) -> (Scheme, &str) {
    let is_scheme = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(is_in_scheme)
    };
    let Some((name, rest)) = url.split_once(':').filter(|(name, _)| is_scheme(name)) else {
        return (Scheme::Missing, url);
    };
    let starts = |start: &str| {
        rest.get(..start.len())
            .is_some_and(|s| s.eq_ignore_ascii_case(start))
    };
    match Scheme::named(name.rsplit('+').next().unwrap_or(name)) {
        _ if name.eq_ignore_ascii_case("data") && starts("text/html") => (Scheme::Script, rest),
        _ if name.eq_ignore_ascii_case("data") => (Scheme::Other, ""),
        scheme if rest.starts_with("//") => (scheme, rest),
        scheme @ (Scheme::File | Scheme::Script) => (scheme, rest),
        // `http:host` and `http:\\host` work in a browser, but `redis:7` is an image.
        Scheme::Network if name.starts_with(['h', 'H']) => (Scheme::Network, rest),
        Scheme::Dangerous if rest.starts_with('/') => (Scheme::Dangerous, rest),
        // `jdbc:mysql://host` and `blob:https://host`.
        _ => match rest.split_once("://").filter(|(inner, _)| is_scheme(inner)) {
            Some((inner, rest)) => (Scheme::named(inner), rest),
            None if name.eq_ignore_ascii_case("mailto") => (Scheme::Other, ""),
            // `host:port`, or `user:password@host`.
            None => (Scheme::Missing, url),
        },
    }
}

/// Every URL inside a text, each read as far as its host.
pub fn embedded(text: &str) -> impl Iterator<Item = Target> {
    text.match_indices("//").filter_map(|(at, _)| {
        let before = text.get(..at)?;
        let after = text.get(at + 2..)?;
        let scheme = match before.strip_suffix(':') {
            Some(before) => Scheme::named(before.rsplit(|c| !is_in_scheme(c)).next()?),
            None if before.ends_with('=') => Scheme::Missing,
            None => return None,
        };
        let is_end = |c: char| c.is_whitespace() || "/'\"`<>()|".contains(c);
        let mut target = Target {
            scheme,
            hosts: Vec::new(),
            misreadings: Vec::new(),
        };
        target.read_authority(after.split(is_end).next()?);
        Some(target)
    })
}
