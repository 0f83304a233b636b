//! One policy file with the files that it names, as a driver hands them in.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::error::Fault;
use super::extends::Extends;
use super::lists::Lists;
use super::typed::Spanned;
use super::{PolicyError, yaml};
use crate::sanitise::printable;

/// One policy file, with the contents of the files that it names. A policy is a stack of these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    /// Only used in errors and reports.
    pub name: String,
    pub text: Vec<u8>,
    /// What each of [`LayerOutline::files`] holds, or why it could not be read.
    pub files: BTreeMap<String, Result<Vec<u8>, String>>,
}

/// What a driver has to know of a layer before it can be compiled.
#[derive(Debug, Serialize, Deserialize)]
pub struct LayerOutline {
    pub extends: Option<Extends>,
    /// The paths of its Cedar files and lists, as written.
    pub files: Vec<String>,
    /// Later layers are ignored, so they need not be read.
    pub locked: bool,
}

impl Layer {
    pub fn new(name: &str, text: &[u8]) -> Self {
        Self {
            name: name.to_owned(),
            text: text.to_vec(),
            files: BTreeMap::new(),
        }
    }

    pub fn outline(&self) -> Result<LayerOutline, PolicyError> {
        let outline = || {
            let source = yaml::read(&self.text)?;
            let sections = source.sections();
            let cedar = sections
                .flat_map(|section| &section.cedar)
                .flat_map(|cedar| cedar.files());
            let lists = source.lists.iter().flat_map(|lists| &lists.0);
            let paths = cedar.chain(lists.filter_map(|(_, list)| list.file.as_ref()));
            let mut files: Vec<_> = paths.map(|path| path.value.clone()).collect();
            files.sort();
            files.dedup();
            Ok(LayerOutline {
                extends: source.extends.as_ref().map(Extends::compile).transpose()?,
                files,
                locked: source.is_locked(),
            })
        };
        outline().map_err(|fault: Fault| fault.in_file(&self.name))
    }

    /// The text of a file that the layer names.
    pub(super) fn file(&self, path: &Spanned<String>) -> Result<&str, Fault> {
        let cause = match self.files.get(&path.value) {
            Some(Ok(bytes)) => {
                return yaml::decode(bytes).map_err(|fault| fault.in_named_file(&path.value));
            }
            Some(Err(cause)) => cause,
            None => "it did not come with the policy",
        };
        let shown = printable(&path.value);
        Err(Fault::at(path, format!("cannot read `{shown}`: {cause}")))
    }
}

/// What a section may refer to outside itself: its layer's files, and the named lists.
#[derive(Clone, Copy)]
pub(super) struct LayerScope<'a> {
    pub layer: &'a Layer,
    /// Those of this layer and of earlier ones.
    pub lists: &'a Lists,
}
