//! Links that a person is asked to open in a browser.

use unicode_security::{RestrictionLevel, RestrictionLevelDetection, skeleton};
use url::Url;

use super::{Host, Zone};
use crate::normalise::is_invisible;

/// Browsers open no longer link.
const MAX_LINK_BYTES: usize = 2 << 20;

/// The host of a link that is safe to open: a web page whose address shows where it is.
pub fn safe_link_host(link: &str) -> Option<Host> {
    // Parsers differ on these, and some clients hand the link to a shell.
    let is_odd = |c: char| c.is_control() || is_invisible(c) || "\\\"`<>".contains(c);
    if link.len() > MAX_LINK_BYTES || link.contains(is_odd) || link.contains("$(") {
        return None;
    }
    let (_, rest) = link.split_once("://")?;
    // What stands before an `@` looks like the host, and is not.
    if rest.split(['/', '?', '#']).next()?.contains('@') {
        return None;
    }
    let url = Url::parse(link).ok()?;
    let host = Host::parse(url.host_str()?)?;
    let zone = host.zone().or(host.zone_of_single_label());
    let is_safe = match (url.scheme(), zone) {
        (_, Some(Zone::LinkLocal | Zone::Metadata)) => false,
        ("https", _) | ("http", Some(Zone::Loopback | Zone::Private)) => true,
        _ => false,
    };
    let is_honest = url.username().is_empty() && !url.domain().is_some_and(imitates_a_name);
    (is_safe && is_honest).then_some(host)
}

/// Whether a domain mixes scripts, or spells what reads as Latin in another one.
fn imitates_a_name(domain: &str) -> bool {
    let domain = url::quirks::domain_to_unicode(domain);
    let has_latin_ending = domain.rsplit('.').next().is_some_and(str::is_ascii);
    let mut foreign = domain.split('.').filter(|label| !label.is_ascii());
    foreign.any(|label| {
        let reads_as_latin = !label.contains(|c: char| c.is_ascii_alphabetic())
            && skeleton(label).all(|c| c.is_ascii());
        !label.check_restriction_level(RestrictionLevel::HighlyRestrictive)
            || (has_latin_ending && reads_as_latin)
    })
}
