//! `lists`: named sets of values, for Cedar and provenance.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Layer;
use super::cedar::CompileCache;
use super::error::Fault;
use super::typed::{Named, Spanned};
use super::yaml::unknown;
use crate::sanitise::printable;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListSource {
    /// One value a line. Blank lines, and those that start with `#`, are skipped.
    pub file: Option<Spanned<String>>,
    values: Option<Vec<String>>,
}

/// The values of one named list.
pub type List = Arc<BTreeSet<String>>;

/// The `lists` of the layers so far, by name.
#[derive(Clone, Debug, Default)]
pub struct Lists {
    named: BTreeMap<String, List>,
    /// It is kept here because every section that is compiled is handed the lists.
    pub(super) compile_cache: CompileCache,
}

impl Lists {
    /// Adds a layer's lists. It cannot change an earlier one's, on which that one's rules rest.
    pub(super) fn add(&mut self, sources: &Named<ListSource>, layer: &Layer) -> Result<(), Fault> {
        for (name, source) in &sources.0 {
            if self.named.contains_key(&name.value) {
                let shown = printable(&name.value);
                let cause = format!("an earlier layer has a list `{shown}`: use another name");
                return Err(Fault::at(name, cause));
            }
            if source.file.is_none() && source.values.is_none() {
                return Err(Fault::at(name, "a list needs `file`, `values` or both"));
            }
            let text = source.file.as_ref().map(|path| layer.file(path));
            let lines = text.transpose()?.unwrap_or_default().split(['\n', '\r']);
            let lines = lines.map(str::trim);
            let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
            let values = source.values.iter().flatten().cloned();
            let list = values.chain(lines.map(str::to_owned)).collect();
            self.named.insert(name.value.clone(), Arc::new(list));
        }
        Ok(())
    }

    pub(super) fn get(&self, name: &Spanned<String>) -> Result<&List, Fault> {
        self.find(&name.value)
            .map_err(|cause| Fault::at(name, cause))
    }

    pub(super) fn find(&self, name: &str) -> Result<&List, String> {
        self.named.get(name).ok_or_else(|| {
            let known: Vec<_> = self.named.keys().map(String::as_str).collect();
            if known.is_empty() {
                "no list is defined: add it under `lists`".to_owned()
            } else {
                unknown("list", name, &known)
            }
        })
    }
}
