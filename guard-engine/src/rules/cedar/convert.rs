//! Turns the JSON that rules read into Cedar values. What Cedar cannot hold is never left out.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, LazyLock};

use cedar_policy_core::ast::{Name, PartialValue, Value as Cedar};
use cedar_policy_core::extensions::Extensions;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::{INPUT_SIZE, INPUT_VALUE, Outcome};
use crate::cause::FRAME_DUPLICATE_KEY;
use crate::json::{Kind, Value, lax_eq};
use crate::policy::cedar::Reads;

const MAX_DEPTH: usize = 32;

/// What a value takes besides its text.
pub const VALUE_BYTES: usize = 128;

/// From here on a double no longer tells neighbouring integers apart.
const EXACT_LIMIT: f64 = 9_007_199_254_740_992.0;

/// The members of a Cedar record.
pub type Record = BTreeMap<SmolStr, Cedar>;

/// Turns JSON into Cedar values, within a limit on their size.
pub struct Converter {
    /// About how much memory the values so far take.
    pub bytes: usize,
    max_bytes: usize,
    /// Makes every number a whole one, this many times as large.
    scale: Option<u32>,
}

impl Converter {
    pub fn new(max_bytes: usize, scale: Option<u32>) -> Self {
        Self {
            bytes: 0,
            max_bytes,
            scale,
        }
    }

    pub fn charge(&mut self, bytes: usize) -> Outcome<()> {
        self.bytes += bytes;
        if self.bytes > self.max_bytes {
            Err(INPUT_SIZE)
        } else {
            Ok(())
        }
    }

    pub fn whole(&mut self, value: Value<'_>) -> Outcome<Cedar> {
        self.value(value, &[], true, 0)
    }

    /// The members of an object that the rules read. A null one is absent, as servers take it.
    pub fn members(
        &mut self,
        object: Value<'_>,
        reads: &[&Reads],
        is_whole: bool,
        depth: usize,
    ) -> Outcome<Record> {
        let is_whole = is_whole || reads.iter().any(|read| read.is_whole);
        let names = || reads.iter().flat_map(|read| read.members.keys());
        let mut record = Record::new();
        let name_count = names().count();
        if !is_whole && name_count == 0 {
            return Ok(record);
        }
        let mut named = SmallVec::<[_; 8]>::new();
        let mut folded = HashSet::new();
        for (key, value) in object.members() {
            self.charge(name_count / 8)?;
            let key = key.decode();
            let inner: SmallVec<[_; 8]> = reads
                .iter()
                .filter_map(|read| read.members.get(&*key))
                .collect();
            let is_ambiguous = if inner.is_empty() {
                names().any(|name| lax_eq(&key, name))
            } else {
                named.contains(&key)
            };
            if is_ambiguous || (is_whole && !folded.insert(key.to_lowercase())) {
                return Err(FRAME_DUPLICATE_KEY);
            }
            if is_whole || !inner.is_empty() {
                self.charge(key.len() + VALUE_BYTES)?;
                if value.kind() != Kind::Null {
                    record.insert(
                        SmolStr::new(&key),
                        self.value(value, &inner, is_whole, depth + 1)?,
                    );
                }
            }
            if !inner.is_empty() {
                named.push(key);
            }
        }
        Ok(record)
    }

    fn value(
        &mut self,
        value: Value<'_>,
        reads: &[&Reads],
        is_whole: bool,
        depth: usize,
    ) -> Outcome<Cedar> {
        let is_whole = is_whole || reads.iter().any(|read| read.is_whole);
        let is_compared = reads
            .iter()
            .any(|read| !(read.below.is_empty() && read.above.is_empty()));
        let is_decimal = reads.iter().any(|read| read.is_decimal);
        self.charge(VALUE_BYTES)?;
        match value.kind() {
            _ if depth > MAX_DEPTH => Err(INPUT_SIZE),
            Kind::Object => {
                let record = self.members(value, reads, is_whole, depth)?;
                Ok(Cedar::record_arc(Arc::new(record), None))
            }
            Kind::Number if is_whole => self.number(value.raw()),
            Kind::Number if is_compared => stand_in(value.raw(), reads).map(Cedar::from),
            Kind::Number if is_decimal => decimal(double(value.raw())?),
            // A rule only tests that it is present, or it has the wrong type and the rule will fail
            // on it.
            _ if !is_whole => Ok(true.into()),
            Kind::Array => {
                let elements = value
                    .elements()
                    .map(|element| self.value(element, &[], true, depth + 1));
                Ok(Cedar::set(elements.collect::<Outcome<Vec<_>>>()?, None))
            }
            Kind::String => {
                self.charge(value.raw().len())?;
                let text = value.as_str().ok_or(INPUT_VALUE)?.decode();
                Ok(Cedar::from(&*text))
            }
            Kind::Boolean => Ok((value.raw() == "true").into()),
            Kind::Number | Kind::Null => Err(INPUT_VALUE),
        }
    }

    pub fn number(&self, text: &str) -> Outcome<Cedar> {
        let scale = self.scale.unwrap_or(1);
        if let Ok(whole) = text.parse::<i64>() {
            return whole
                .checked_mul(scale.into())
                .map(Cedar::from)
                .ok_or(INPUT_VALUE);
        }
        let number = double(text)? * f64::from(scale);
        if self.scale.is_none() && number.fract() != 0.0 {
            decimal(number)
        } else if number.abs() < EXACT_LIMIT {
            Ok((number.round() as i64).into())
        } else {
            Err(INPUT_VALUE)
        }
    }
}

fn double(text: &str) -> Outcome<f64> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.abs() < EXACT_LIMIT)
        .ok_or(INPUT_VALUE)
}

fn decimal(number: f64) -> Outcome<Cedar> {
    static NAME: LazyLock<Option<Name>> = LazyLock::new(|| "decimal".parse().ok());
    let text = if number.fract() == 0.0 {
        format!("{number}.0")
    } else {
        number.to_string()
    };
    let function = NAME
        .as_ref()
        .and_then(|name| Extensions::all_available().func(name).ok());
    match function.and_then(|function| function.call(&[text.as_str().into()]).ok()) {
        Some(PartialValue::Value(value)) => Ok(value),
        _ => Err(INPUT_VALUE),
    }
}

/// An integer that each of the rules' comparisons treats as it would treat the number itself.
fn stand_in(text: &str, reads: &[&Reads]) -> Outcome<i64> {
    if let Ok(whole) = text.parse() {
        return Ok(whole);
    }
    let number = double(text)?;
    let floor = number.floor() as i64;
    let ceiling = number.ceil() as i64;
    let needs_floor = reads.iter().any(|read| read.below.contains(&ceiling));
    let needs_ceiling = reads.iter().any(|read| read.above.contains(&floor));
    match (needs_floor, needs_ceiling) {
        (true, true) if floor != ceiling => Err(INPUT_VALUE),
        (true, _) => Ok(floor),
        (false, _) => Ok(ceiling),
    }
}
