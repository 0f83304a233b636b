//! The JSON Schema of a policy file, for editors.

use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator, json_schema};

use super::source::LayerSource;

/// In draft 7, which is the newest that all the common YAML editors read.
pub fn policy_schema() -> String {
    let generator = SchemaSettings::draft07().into_generator();
    let schema = generator.into_root_schema_for::<LayerSource>();
    format!("{:#}\n", schema.as_value())
}

pub(super) fn version(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"enum": [1, "1"]})
}
