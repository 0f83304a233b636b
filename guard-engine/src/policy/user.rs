//! What a user's own file may hold. It is compiled in a process that serves everyone.

use regex::bytes::RegexBuilder;

use super::Layer;
use super::error::Fault;
use super::patterns::as_regex;
use super::source::{LayerSource, Section};
use super::typed::Spanned;

/// For the file and those that it names, together.
const MAX_BYTES: usize = 256 << 10;
const MAX_SERVERS: usize = 32;
const MAX_PATTERNS: usize = 512;
const MAX_PATTERN_BYTES: usize = 256;
const MAX_REGEXES: usize = 16;
const MAX_COMPILED_REGEX_BYTES: usize = 256 << 10;
const MAX_RATES: usize = 64;

pub(super) fn check_size(layer: &Layer) -> Result<(), Fault> {
    let files = layer.files.values().flatten().map(Vec::len);
    let cause = "a user's file, with the files that it names, is at most 256 KiB";
    if layer.text.len() + files.sum::<usize>() <= MAX_BYTES {
        Ok(())
    } else {
        Err(Fault::new(1, 1, cause))
    }
}

pub(super) fn check(source: &LayerSource) -> Result<(), Fault> {
    refuse("extends", source.extends.as_ref())?;
    refuse("locked", source.locked.as_ref())?;
    let mut modes = source
        .sections()
        .filter_map(|section| section.mode.as_ref());
    refuse("mode", source.mode.as_ref().or_else(|| modes.next()))?;
    refuse("on_failure", source.on_failure.as_ref())?;
    refuse("remote", source.remote.as_ref())?;
    refuse("contact", source.contact.as_ref())?;
    refuse("gateway", source.gateway.as_ref())?;
    refuse("audit", source.audit.as_ref())?;
    refuse("notify", source.notify.iter().flatten().next())?;
    refuse("approvals", source.approvals.as_ref())?;
    refuse("exceptions", source.exceptions.iter().flatten().next())?;
    let mut observed = source
        .sections()
        .flat_map(|section| section.observe.iter().flatten());
    refuse("observe", observed.next())?;
    let mut roles = source.roles.iter().flat_map(|roles| &roles.0);
    refuse("roles", roles.next().map(|(name, _)| name))?;
    refuse(
        "match",
        source
            .sections()
            .find_map(|section| section.selector.as_ref()),
    )?;

    let servers = source.servers.iter().flat_map(|servers| &servers.0);
    at_most(MAX_SERVERS, "servers", servers.map(|(name, _)| name))?;
    if source.sections().map(count_rates).sum::<usize>() > MAX_RATES {
        let cause = format!("a user's file has at most {MAX_RATES} rates");
        return Err(Fault::new(1, 1, cause));
    }
    let patterns: Vec<_> = source.sections().flat_map(patterns).collect();
    at_most(
        MAX_PATTERNS,
        "patterns",
        patterns.iter().map(|pattern| pattern.0),
    )?;
    if let Some((long, _)) =
        (patterns.iter()).find(|pattern| pattern.0.value.len() > MAX_PATTERN_BYTES)
    {
        let cause = format!("a pattern in a user's file is at most {MAX_PATTERN_BYTES} bytes");
        return Err(Fault::at(long, cause));
    }
    let mut regexes = patterns
        .iter()
        .filter_map(|&(at, regex)| Some((at, regex?)));
    at_most(MAX_REGEXES, "regexes", regexes.clone().map(|regex| regex.0))?;
    match regexes.find(|(_, regex)| is_too_large(regex)) {
        Some((at, _)) => Err(Fault::at(at, "this regex is too large for a user's file")),
        None => Ok(()),
    }
}

fn refuse<T>(key: &str, value: Option<&Spanned<T>>) -> Result<(), Fault> {
    let cause = format!("a user's file holds rules only: remove `{key}`");
    value.map_or(Ok(()), |value| Err(Fault::at(value, cause)))
}

fn at_most<'a>(
    most: usize,
    what: &str,
    mut items: impl Iterator<Item = &'a Spanned<String>>,
) -> Result<(), Fault> {
    let cause = format!("a user's file has at most {most} {what}");
    (items.nth(most)).map_or(Ok(()), |item| Err(Fault::at(item, cause)))
}

/// Each of a section's patterns, with its regex if it is one.
fn patterns(section: &Section) -> impl Iterator<Item = (&Spanned<String>, Option<&str>)> {
    let listed = section.lists().flat_map(|(_, _, entries)| entries);
    let limits = section.arguments.iter().flatten();
    let limits = limits.flat_map(|limit| limit.pattern.iter().chain([&limit.tool]));
    let rated = section.rate_limit.iter().flat_map(|limits| &limits.tools);
    let rated = rated.flat_map(|tools| &tools.0).map(|(tool, _)| tool);
    let types = section.pii.iter().flat_map(|pii| &pii.0);
    let types = types.filter_map(|(_, source)| source.pattern.as_ref());
    (listed
        .chain(limits)
        .chain(rated)
        .chain(super::compression::patterns(section).chain(super::cache::patterns(section))))
    .map(|pattern| (pattern, as_regex(&pattern.value)))
    .chain(types.map(|pattern| (pattern, Some(pattern.value.as_str()))))
}

fn count_rates(section: &Section) -> usize {
    let limits = section.rate_limit.iter().flat_map(|limits| {
        let tools = limits.tools.iter().flat_map(|tools| &tools.0);
        let shared = limits.user.iter().chain(&limits.server);
        shared.chain(tools.map(|(_, rates)| rates))
    });
    let sampling = section.sampling.iter().flat_map(|source| &source.0.rate);
    limits.chain(sampling).map(|rates| rates.0.len()).sum()
}

/// One that is wrong in another way is reported when it is compiled.
fn is_too_large(regex: &str) -> bool {
    let mut builder = RegexBuilder::new(regex);
    let built = builder.size_limit(MAX_COMPILED_REGEX_BYTES).build();
    matches!(built, Err(regex::Error::CompiledTooBig(_)))
}
