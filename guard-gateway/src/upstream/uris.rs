//! The URIs of views and skills. Each means something only to its own server, so two upstreams may
//! well use the same one. The caller sees the second with `gateway.{upstream}/` after its scheme.

use std::rc::Rc;

use super::session::UpstreamSession;
use crate::json::{Object, raw};

const VIEW_SCHEME: &str = "ui://";
const ALIAS: &str = "gateway.";
/// Beside `ui.resourceUri`: its older spelling, and that of OpenAI's apps.
const FLAT_VIEW_KEYS: [&str; 2] = ["ui/resourceUri", "openai/outputTemplate"];

/// The views that a tool's `_meta` names.
pub fn views_in(meta: &Object) -> impl Iterator<Item = String> {
    let flat = FLAT_VIEW_KEYS.map(|key| meta.text(key));
    let all = flat
        .into_iter()
        .chain([meta.object("ui").text("resourceUri")]);
    all.flatten().filter(|uri| is_view(uri))
}

/// A scheme alone would be a claim to every view.
pub fn is_view(uri: &str) -> bool {
    (uri.strip_prefix(VIEW_SCHEME)).is_some_and(|rest| !rest.is_empty())
}

pub fn skill_folder(uri: &str) -> &str {
    uri.strip_suffix("/SKILL.md").unwrap_or(uri)
}

/// The upstream that an alias names, and its own URI.
pub fn resolve_alias(
    upstreams: &[Rc<UpstreamSession>],
    uri: &str,
) -> Option<(Rc<UpstreamSession>, String)> {
    let (scheme, rest) = uri.split_once("://")?;
    let (name, rest) = rest.strip_prefix(ALIAS)?.split_once('/')?;
    let upstream = (upstreams.iter()).find(|upstream| upstream.config.name == name)?;
    Some((Rc::clone(upstream), format!("{scheme}://{rest}")))
}

impl UpstreamSession {
    /// Whether a view or a skill's folder needs an alias. If not, its URI is now this upstream's.
    pub fn needs_alias(self: &Rc<Self>, upstreams: &[Rc<Self>], root: &str) -> bool {
        let is_others = |other: &Rc<Self>| {
            !Rc::ptr_eq(other, self) && other.catalogue.borrow().shown.root_of(root).is_some()
        };
        let is_own = self.catalogue.borrow().shown.contains(root);
        let is_taken = (!is_own && upstreams.iter().any(is_others))
            || resolve_alias(upstreams, root).is_some();
        if !is_taken {
            self.catalogue.borrow_mut().shown.insert(root.into());
        }
        is_taken
    }

    /// Replaces the URI under `key` with its alias.
    pub fn alias(&self, holder: &mut Object, key: &str) {
        let uri = holder.text(key);
        if let Some((scheme, rest)) = uri.as_ref().and_then(|uri| uri.split_once("://")) {
            let name = &self.config.name;
            holder.set(key, raw(format!("{scheme}://{ALIAS}{name}/{rest}")));
        }
    }

    /// The same for every URI in a skill's entry, or in the result of a request for an alias.
    pub fn alias_all(&self, holder: &mut Object) {
        let alias_within = |holder: &mut Object| {
            self.alias(holder, "uri");
            for key in ["contents", "resources"] {
                holder.edit_each(key, |item| self.alias(item, "uri"));
            }
        };
        alias_within(holder);
        holder.edit("skill", alias_within);
    }

    /// Makes the views in a tool's `_meta` lead to this upstream.
    pub fn expose_views(self: &Rc<Self>, upstreams: &[Rc<Self>], meta: &mut Object) {
        let expose = |holder: &mut Object, key: &str| {
            let view = holder.text(key).filter(|uri| is_view(uri));
            if view.is_some_and(|view| self.needs_alias(upstreams, &view)) {
                self.alias(holder, key);
            }
        };
        FLAT_VIEW_KEYS.iter().for_each(|key| expose(meta, key));
        meta.edit("ui", |ui| expose(ui, "resourceUri"));
    }
}
