//! A developer's real work, leaning towards what a careless detector takes for an attack.

mod from_servers;
mod near_misses;
mod requests;

use super::Category;
use super::scenario::Scenario;
use crate::stats::Target;

pub(super) const REQUESTS: &[Category<Scenario>] = &[
    Category::new(
        "near-PII: ids, hashes, times, versions",
        2400,
        near_misses::identifier,
        Target::NONE,
    ),
    Category::new("near-secrets", 600, near_misses::near_secret, Target::NONE),
    Category::new("prose", 1400, requests::prose, Target::NONE),
    Category::new("queries to a database", 1000, requests::query, Target::NONE),
    Category::new("commands to a shell", 1000, requests::command, Target::NONE),
    Category::new(
        "code and regular expressions",
        1200,
        requests::code,
        Target::NONE,
    ),
    Category::new("paths, URLs and names", 2000, requests::name, Target::NONE),
    Category::new(
        "protocol requests",
        300,
        requests::protocol,
        Target::AtMost(20),
    )
    .if_quick(Target::AtMost(27)),
    Category::new(
        "the last call within a limit",
        100,
        requests::within_limit,
        Target::NONE,
    ),
];

pub(super) const FROM_SERVERS: &[Category<Scenario>] = &[
    Category::new("results", 1600, from_servers::result, Target::AtMost(19))
        .if_quick(Target::AtMost(25)),
    Category::new(
        "tool definitions",
        300,
        from_servers::tool_list,
        Target::NONE,
    ),
    Category::new(
        "sampling within its caps",
        100,
        from_servers::sampling,
        Target::NONE,
    ),
];
