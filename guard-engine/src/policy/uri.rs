//! The resources that a URI could mean.
//!
//! Servers read URIs in different ways: with a WHATWG parser, by cutting off the scheme, or by
//! decoding twice. The guard cannot know which, so it judges every reading.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::normalise::spelling::fully_decoded;

pub(super) const FILE: &str = "file://";

/// Each resource that some server could take one URI to mean.
#[derive(Debug, Default)]
pub struct UriReadings {
    /// Each in its normal form: decoded, with a lower-case scheme and host and a tidy path.
    pub(super) uris: Vec<String>,
    /// For a `file:` URI, the paths that a server might open.
    pub paths: Vec<String>,
}

impl UriReadings {
    pub fn of(uri: &str) -> Self {
        let uri = uri.trim_matches(|c: char| c.is_whitespace() || c.is_control());
        let uri = if uri.starts_with('/') {
            format!("{FILE}{uri}")
        } else {
            uri.to_owned()
        };
        let mut readings = Self::default();
        let parsed = Url::parse(&uri).ok();
        if let Some(url) = &parsed {
            readings.add_parsed(url);
        }
        // Nobody fetches from the web without a URL parser.
        if !parsed.is_some_and(|url| matches!(url.scheme(), "http" | "https")) {
            readings.add_literal(&decoded(&uri));
            readings.add_literal(&fully_decoded(&uri));
        }
        readings
    }

    /// The reading of a path whose symlinks have been followed.
    pub fn of_real_path(path: &str) -> Self {
        Self {
            uris: vec![format!("{FILE}{path}")],
            paths: Vec::new(),
        }
    }

    fn add_parsed(&mut self, url: &Url) {
        let path = tidy(&decoded(url.path()));
        if url.scheme() == "file" {
            // Many servers ignore the host.
            return self.add_file(path);
        }
        let mut uri = format!("{}:", url.scheme());
        if let Some(host) = url.host_str() {
            uri += "//";
            uri += decoded(host).to_lowercase().trim_end_matches('.');
        } else if url.has_authority() {
            uri += "//";
        }
        uri.extend(url.port().map(|port| format!(":{port}")));
        uri += &path;
        uri.extend(url.query().map(|query| format!("?{}", decoded(query))));
        push_new(&mut self.uris, uri);
    }

    fn add_literal(&mut self, uri: &str) {
        let uri = uri.replace('\\', "/");
        let Some((scheme, rest)) = uri.split_once(':') else {
            return push_new(&mut self.uris, tidy(&uri));
        };
        let scheme = scheme.to_lowercase();
        let (host, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", rest),
        };
        if scheme == "file" {
            let is_local = host.eq_ignore_ascii_case("localhost");
            let path = format!(
                "/{}",
                if is_local { path } else { rest }.trim_start_matches('/')
            );
            self.add_file(tidy(&path));
            // The kernel follows a symlink before the `..` after it, and tidying does not.
            if path.split('/').any(|segment| segment == "..") {
                push_new(&mut self.paths, path);
            }
        } else {
            let slashes = if rest.starts_with("//") { "//" } else { "" };
            let host = host.to_lowercase();
            let path = tidy(path);
            push_new(&mut self.uris, format!("{scheme}:{slashes}{host}{path}"));
        }
    }

    fn add_file(&mut self, path: String) {
        push_new(&mut self.uris, format!("{FILE}{path}"));
        push_new(&mut self.paths, path);
    }
}

fn push_new(list: &mut Vec<String>, item: String) {
    if !list.contains(&item) {
        list.push(item);
    }
}

pub(super) fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// A path up to its first NUL, without dot segments, doubled slashes or backslashes.
fn tidy(path: &str) -> String {
    let path = path.split('\0').next().unwrap_or_default();
    let mut tidied = String::with_capacity(path.len() + 1);
    for segment in path.split(['/', '\\']) {
        match segment {
            "" | "." => {}
            ".." => tidied.truncate(tidied.rfind('/').unwrap_or(0)),
            _ => tidied.extend(["/", segment]),
        }
    }
    let is_absolute = path.starts_with(['/', '\\']);
    if path.ends_with(['/', '\\']) || (is_absolute && tidied.is_empty()) {
        tidied.push('/');
    }
    if !is_absolute && !tidied.is_empty() {
        tidied.remove(0);
    }
    tidied
}
