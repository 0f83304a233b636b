//! Shapes that many keys share, which keep their place in the file for an error.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_saphyr::Location;

/// A value, and where it was written.
#[derive(Clone, Debug)]
pub(super) struct Spanned<T> {
    pub value: T,
    pub defined: Location,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Spanned<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let serde_saphyr::Spanned { value, defined, .. } = Deserialize::deserialize(deserializer)?;
        Ok(Self { value, defined })
    }
}

/// For a key that a template must not drop by leaving its value out.
pub(super) fn not_empty<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let value = Option::<T>::deserialize(deserializer)?;
    let empty = || serde::de::Error::custom("this key has no value: give one, or remove the key");
    value.map(Some).ok_or_else(empty)
}

/// A mapping whose keys the author chooses, in the file's order. An empty value is the default.
#[derive(Default)]
pub(super) struct Named<T>(pub Vec<(Spanned<String>, T)>);

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de, T: Deserialize<'de> + Default> Visitor<'de> for Named<T> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a mapping from each name to its value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<_, Option<T>>()? {
            self.0.push((name, value.unwrap_or_default()));
        }
        Ok(self)
    }
}

/// Gives a wrapper the JSON Schema of what it is written as.
macro_rules! written_as {
    ($wrapper:ty, $written:ty) => {
        impl<T: JsonSchema> JsonSchema for $wrapper {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                <$written>::schema_name()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                generator.subschema_for::<$written>()
            }
        }
    };
}
written_as!(Spanned<T>, T);
written_as!(Named<T>, BTreeMap<String, Option<T>>);
