//! The Skills extension: a skill's entry is judged as a tool's is, and its files share its fate.

use super::definitions::Definitions;
use super::pins::{self, ListedDefinition};
use super::{Inspector, Report};
use crate::cause::Cause;
use crate::json::{Value, text_of};
use crate::mcp::{Body, Method};
use crate::model::{Decision, Digest, Hits, Side};
use crate::normalise::spelling::name_key;
use crate::policy::Trigger;

/// The file by whose URI a skill is known.
const MAIN_FILE: &str = "SKILL.md";

/// A skill is looked for in this many folders of a URI, from the outermost.
const MAX_DEPTH: usize = 64;
const MAX_FOLDER_BYTES: usize = 4096;

/// One skill of a result, to be remembered once the verdict is settled.
#[derive(Debug)]
pub struct ListedSkill {
    pub name: Digest,
    pub hidden_for: Option<&'static Cause>,
}

/// The skills of one message.
#[derive(Default)]
pub struct Skills {
    pub listed: Vec<ListedSkill>,
    pub pinned: Vec<ListedDefinition>,
}

impl Skills {
    /// Whether the client may have a skill's entry.
    pub fn keeps(
        &mut self,
        inspector: Inspector<'_>,
        definitions: &mut Definitions<'_>,
        entry: Value<'_>,
        hits: &mut Hits,
    ) -> bool {
        let hidden_for = definitions.hides_skill(inspector, entry, hits);
        let Some(uri) = text_of(entry, "uri") else {
            return hidden_for.is_none();
        };
        self.listed.push(ListedSkill {
            name: Digest::of(name_key(&uri)),
            hidden_for,
        });
        let in_list = match Decision::from(inspector.rules.pins.0) {
            Decision::Allow => return hidden_for.is_none(),
            Decision::Block => Decision::Redact,
            // The skill stays listed, since it is the read that waits.
            _ => Decision::Warn,
        };
        if self.pinned.len() >= pins::MAX_TOOLS {
            return hidden_for.is_none();
        }
        // The entry has a digest of each file, so the pin covers those too.
        let pinned = pins::sight(inspector, &pins::PinnedServer::of(inspector), &uri, entry);
        let trigger = Trigger::at(Some(entry.start()));
        let is_withheld = pinned.is_changed
            && inspector.raise_at(hits, pins::CHANGED, in_list, trigger) == Decision::Redact;
        // A poisoned entry is not pinned, or the mended one would later count as a change.
        if pinned.is_changed || hidden_for.is_none() {
            self.pinned.push(pinned);
        }
        hidden_for.is_none() && !is_withheld
    }
}

/// Judges a read of a file or folder of a skill that was hidden, or has changed.
pub fn check(inspector: Inspector<'_>, body: Body<'_>, report: &mut Report) {
    let (Body::Request { method, params }, Side::Client) = (body, inspector.from) else {
        return;
    };
    if !matches!(method, Method::ReadResource | Method::ReadDirectory)
        || (inspector.hidden_tools.is_empty() && inspector.changed_tools.is_empty())
    {
        return;
    }
    let uri = params.and_then(|params| text_of(params, "uri"));
    let uri = uri.unwrap_or_default() + "/";
    let ends = uri.match_indices('/').map(|(at, _)| at).take(MAX_DEPTH);
    for folder in ends.filter_map(|end| uri.get(..end).filter(|_| end <= MAX_FOLDER_BYTES)) {
        let name = Digest::of(name_key(&format!("{folder}/{MAIN_FILE}")));
        if let Some(cause) = inspector.hidden_tools.cause(name) {
            inspector.raise(
                &mut report.hits,
                cause,
                inspector.rules.poisoning.action.into(),
            );
        }
        if inspector.changed_tools.has(inspector, name) {
            inspector.raise(
                &mut report.hits,
                pins::CHANGED,
                inspector.rules.pins.0.into(),
            );
        }
    }
}
