//! A server's `match`: which processes or URLs the entry is for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::Fault;
use super::patterns::{Case, Patterns};
use super::remote::UrlPattern;
use super::typed::Spanned;
use super::versions::VersionRange;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SelectorSource {
    /// The name of an npm or PyPI package.
    package: Option<Spanned<String>>,
    /// With `package`, a range such as `>=1.2 <1.4`.
    version: Option<Spanned<String>>,
    /// A glob on the whole command line.
    command: Option<Spanned<String>>,
    /// A remote server's URL, in place of the other keys. `*` may be the host's first label, and
    /// anywhere in the path.
    url: Option<Spanned<String>>,
}

/// A server's `match`: the package or command line by which its process is known, or its URL.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selector {
    /// The name of an npm or PyPI package.
    pub package: Option<String>,
    /// A glob on the whole command line, as typed.
    pub command: Option<String>,
    /// If it is set, nothing else is.
    pub url: Option<UrlPattern>,
    command_glob: Option<Patterns>,
    versions: Option<VersionRange>,
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        (&self.package, &self.command, &self.versions, &self.url)
            == (&other.package, &other.command, &other.versions, &other.url)
    }
}

impl Selector {
    pub(super) fn compile(source: &Spanned<SelectorSource>) -> Result<Self, Fault> {
        let SelectorSource {
            package,
            version,
            command,
            url,
        } = &source.value;
        let is_for_process = package.is_some() || command.is_some();
        if !is_for_process && url.is_none() {
            return Err(Fault::at(
                source,
                "`match` needs `package`, `command` or `url`",
            ));
        }
        if let Some(url) = url.as_ref().filter(|_| is_for_process) {
            let cause =
                "`url` goes alone: it also matches a bridge, such as mcp-remote, to that URL";
            return Err(Fault::at(url, cause));
        }
        if let Some(package) = package.as_ref().filter(|name| name.value.trim().is_empty()) {
            return Err(Fault::at(package, "the package's name is empty"));
        }
        if let Some(version) = version.as_ref().filter(|_| package.is_none()) {
            return Err(Fault::at(version, "`version` needs `package`"));
        }
        let versions = version.as_ref().map(|range| {
            VersionRange::parse(&range.value).map_err(|error| {
                Fault::at(
                    range,
                    format!("not a version range such as \">=1.2 <1.4\": {error}"),
                )
            })
        });
        let glob = command
            .as_ref()
            .map(|glob| Patterns::glob(glob, Case::Exact));
        Ok(Self {
            package: package.as_ref().map(|name| name.value.clone()),
            command: command.as_ref().map(|glob| glob.value.clone()),
            url: url.as_ref().map(UrlPattern::compile).transpose()?,
            command_glob: glob.transpose()?,
            versions: versions.transpose()?,
        })
    }

    /// Whether `command` is set and matches this command line. `*` crosses `/`.
    pub fn matches_command(&self, command_line: &str) -> bool {
        let glob = self.command_glob.as_ref();
        glob.is_some_and(|glob| glob.matches(command_line))
    }

    /// Whether this version is in the range, if there is one. `None` if that cannot be told.
    pub fn matches_version(&self, version: Option<&str>) -> Option<bool> {
        (self.versions.as_ref()).map_or(Some(true), |range| range.contains(version?))
    }

    /// Whether `package` is set and is this name. As on PyPI, case is ignored, and `-`, `_` and
    /// `.` are the same.
    pub fn matches_package(&self, name: &str) -> bool {
        let folded = |name: &str| name.to_lowercase().replace(['_', '.'], "-");
        let package = self.package.as_deref();
        package.is_some_and(|package| folded(package) == folded(name))
    }
}
