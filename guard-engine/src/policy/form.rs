//! Keys with a short form, which is one text, and a long one, which is a mapping or a list.
//!
//! They are read by hand, since serde's `untagged` loses the position and the cause of an error.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Unexpected, Visitor};

use super::typed::Spanned;

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
pub(super) enum ShortOrLong<Short, Long> {
    Short(Short),
    Long(Long),
}

impl<'de, Short: Deserialize<'de>, Long: Deserialize<'de>> ShortOrLong<Short, Long> {
    /// `expected` names both forms, for the error about a value that has neither.
    pub fn read<D: Deserializer<'de>>(from: D, expected: &'static str) -> Result<Self, D::Error> {
        from.deserialize_any(FormVisitor {
            expected,
            is_switch: false,
            form: PhantomData,
        })
    }

    /// The same where the text may be `on` or `off`, which YAML 1.1 reads as booleans.
    pub fn read_switch<D: Deserializer<'de>>(
        from: D,
        expected: &'static str,
    ) -> Result<Self, D::Error> {
        from.deserialize_any(FormVisitor {
            expected,
            is_switch: true,
            form: PhantomData,
        })
    }
}

struct FormVisitor<Short, Long> {
    expected: &'static str,
    is_switch: bool,
    form: PhantomData<ShortOrLong<Short, Long>>,
}

impl<'de, Short: Deserialize<'de>, Long: Deserialize<'de>> Visitor<'de>
    for FormVisitor<Short, Long>
{
    type Value = ShortOrLong<Short, Long>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.expected)
    }

    fn visit_bool<E: de::Error>(self, is_on: bool) -> Result<Self::Value, E> {
        if !self.is_switch {
            return Err(E::invalid_type(Unexpected::Bool(is_on), &self));
        }
        self.visit_str(if is_on { "on" } else { "off" })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Short::deserialize(text.into_deserializer()).map(ShortOrLong::Short)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Long::deserialize(MapAccessDeserializer::new(map)).map(ShortOrLong::Long)
    }
}

/// One word, or keys.
#[derive(JsonSchema)]
#[serde(untagged)]
pub(super) enum Either<Word, Keys> {
    Word(Word),
    Keys(Keys),
    /// YAML 1.1 reads `off` and `on` so.
    #[expect(
        dead_code,
        reason = "it is read as the word, and is here for the JSON Schema"
    )]
    Flag(bool),
}

impl<'de, Word: Deserialize<'de>, Keys: Deserialize<'de>> Deserialize<'de> for Either<Word, Keys> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = "one word, or keys with values";
        Ok(match ShortOrLong::read_switch(deserializer, expected)? {
            ShortOrLong::Short(word) => Self::Word(word),
            ShortOrLong::Long(keys) => Self::Keys(keys),
        })
    }
}

/// One text, or a list of them.
#[derive(Default)]
pub(super) struct OneOrMany(pub Vec<String>);

impl OneOrMany {
    /// Each text, with the place of the whole value.
    pub fn entries(source: &Spanned<Self>) -> Vec<Spanned<String>> {
        let entry = |text: &String| Spanned {
            value: text.clone(),
            defined: source.defined,
        };
        source.value.0.iter().map(entry).collect()
    }
}

impl JsonSchema for OneOrMany {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "OneOrMany".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        ShortOrLong::<String, Vec<String>>::json_schema(generator)
    }
}

impl<'de> Deserialize<'de> for OneOrMany {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for OneOrMany {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a text, or a list of them")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(vec![text.into()]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Self)
    }
}
