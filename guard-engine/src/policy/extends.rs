//! `extends`: the base that a policy tightens.

use schemars::JsonSchema;
use serde::Deserialize;

use super::error::Fault;
use super::typed::Spanned;

#[derive(Deserialize, JsonSchema)]
pub(super) struct ExtendsSource(String);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extends {
    Path(String),
}

impl Extends {
    pub(super) fn compile(source: &Spanned<ExtendsSource>) -> Result<Self, Fault> {
        Ok(Self::Path(source.value.0.clone()))
    }
}
