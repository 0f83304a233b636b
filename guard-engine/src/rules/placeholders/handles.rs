//! Values that go back to the server that they came from, and so leak to nobody.

use crate::detect::values::{Class, Finding, WINDOW_BYTES};
use crate::normalise::words::{ends_in, has_any};
use crate::rules::Inspector;

/// The last words of arguments that take a handle.
const HANDLE_KEYS: &[&str] = &["cursor", "handle", "id", "jwt", "state", "ticket", "token"];

/// Whether the whole of this argument may be a token that the server has issued.
pub fn takes_handle(inspector: Inspector<'_>, key: &str) -> bool {
    inspector.access.is_some_and(|access| access.asks_server) && ends_in(key, HANDLE_KEYS)
}

/// Words of the parameters that hold a standing credential, which no link needs.
const STANDING: &[&str] = &[
    "access", "api", "apikey", "bearer", "password", "private", "refresh", "secret",
];

/// Whether a value in a link is the server's own token for one step or one resource.
pub fn is_part_of_link(finding: &Finding<'_>, link: &str) -> bool {
    let start = link.floor_char_boundary(finding.span.start.saturating_sub(WINDOW_BYTES));
    let before = link.get(start..finding.span.start).unwrap_or_default();
    let parameter = before
        .rsplit(['?', '&', '#', '/'])
        .next()
        .unwrap_or_default();
    finding.kind.class == Class::Secret
        && matches!(&*finding.kind.name, "jwt" | "generic")
        && !has_any(parameter, STANDING)
}

/// Whether the server that a request is for has itself shown this value to this user.
///
/// One that was redacted only counts where its placeholder would: as a handle, or in the same file.
pub fn is_returning(
    inspector: Inspector<'_>,
    finding: &Finding<'_>,
    text: &str,
    key: &str,
) -> bool {
    let Inspector { ledger, peers, .. } = inspector;
    let value = text.get(finding.span.clone()).unwrap_or_default();
    let namer = inspector.namer();
    if ledger.was_issued(peers, namer.digest(&[value])) {
        return true;
    }
    // A value that can be guessed never counts: the verdict would tell the model that its guess was
    // right.
    if finding.kind.class != Class::Secret || !ledger.has_sources(peers) {
        return false;
    }
    let is_handle = value.len() == text.len() && takes_handle(inspector, key);
    let targets = inspector.access.iter().flat_map(|access| &access.targets);
    let sources =
        targets.filter_map(|target| ledger.source_spelled(peers, target.spelling(namer.tagger)));
    let tag = namer.tagger.tag(value);
    (sources.chain(is_handle.then(|| namer.handles())))
        .filter_map(|id| inspector.source(id))
        .any(|source| {
            source
                .secret(&tag)
                .is_some_and(|secret| secret.is_telling())
        })
}
