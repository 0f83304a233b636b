//! Version ranges, for npm's and PyPI's numbering alike.

use semver::{Prerelease, Version, VersionReq};

use serde::{Deserialize, Serialize};

/// A range of package versions, such as `>=1.2 <1.4`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VersionRange(Vec<VersionReq>);

impl VersionRange {
    /// Comparisons joined by commas or spaces, and alternatives by `||`. A bare version is exact.
    pub fn parse(text: &str) -> Result<Self, semver::Error> {
        let alternatives = text
            .split("||")
            .map(|range| VersionReq::parse(&in_semver_syntax(range)));
        alternatives.collect::<Result<_, _>>().map(Self)
    }

    /// `None` if the text is not a version. A pre-release counts as the release that it leads to.
    pub fn contains(&self, version: &str) -> Option<bool> {
        let version = version.trim_start_matches('v');
        let release = version
            .split(|c: char| !c.is_ascii_digit() && c != '.')
            .next()?;
        let mut numbers = release.split('.').map(|number| number.parse().ok());
        let major = numbers.next()??;
        let [minor, patch] = [(); 2].map(|()| numbers.next().flatten().unwrap_or(0));
        let version = Version::new(major, minor, patch);
        Some(self.0.iter().any(|range| {
            range.comparators.iter().all(|bound| {
                semver::Comparator {
                    pre: Prerelease::EMPTY,
                    ..bound.clone()
                }
                .matches(&version)
            })
        }))
    }
}

fn in_semver_syntax(range: &str) -> String {
    let mut comparisons = Vec::new();
    let mut operator = "";
    for word in range.split([',', ' ']).filter(|word| !word.is_empty()) {
        let (attached, number) =
            word.split_at(word.len() - word.trim_start_matches(['<', '>', '=', '^', '~']).len());
        if number.is_empty() {
            operator = attached;
            continue;
        }
        let sign = match [std::mem::take(&mut operator), attached].concat().as_str() {
            "" if number == "*" => String::new(),
            "" | "==" => "=".into(),
            other => other.into(),
        };
        comparisons.push(sign + number);
    }
    // An operator with nothing after it is left for the parser to refuse.
    comparisons.extend((!operator.is_empty()).then(|| operator.into()));
    comparisons.join(",")
}

#[cfg(test)]
mod tests {
    use super::VersionRange;

    #[test]
    fn ranges_read_as_on_npm_and_pypi() {
        for (range, inside, outside) in [
            ("<2025.7.1", "2025.3.28", "2025.7.1"),
            (">=1.2 <1.4", "1.3.9-beta.1", "1.4.0"),
            (">= 1.2, < 1.4", "1.2rc1", "1.1.post3"),
            ("1.0.16", "v1.0.16", "1.0.17"),
            ("==0.6.*", "0.6.2", "0.7"),
            ("^1.2 || 3", "3.1.0", "2.0.0"),
        ] {
            let range = VersionRange::parse(range).unwrap();
            assert_eq!(
                [range.contains(inside), range.contains(outside)],
                [Some(true), Some(false)],
                "{range:?}"
            );
        }
        assert_eq!(VersionRange::parse("*").unwrap().contains("latest"), None);
    }

    #[test]
    fn nonsense_is_refused() {
        for range in ["", "old", "<", "1.2 <", "1 ||"] {
            assert!(VersionRange::parse(range).is_err(), "{range:?}");
        }
    }
}
