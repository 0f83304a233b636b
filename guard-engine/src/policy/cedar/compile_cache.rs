//! What the sections of a policy share while it is compiled, so that none of it is built twice.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use cedar_policy_core::ast::Value;

use super::{CedarRule, RuleSet, bounds, rule};
use crate::policy::Layer;
use crate::policy::error::Fault;
use crate::policy::facts::LayerName;
use crate::policy::lists::List;
use crate::policy::typed::Spanned;
use crate::policy::yaml::unknown;

/// The most tokens in all the Cedar files of one layer.
const MAX_LAYER_TOKENS: usize = 2 * bounds::MAX_FILE_TOKENS;

/// The most rules in all the different `cedar` keys of one layer.
const MAX_LAYER_RULES: usize = 8192;

/// The Cedar files, rule sets and lists that have been compiled so far for one policy.
#[derive(Debug, Default)]
pub struct CompileCache(Mutex<Contents>);

#[derive(Clone, Debug, Default)]
struct Contents {
    /// By the layer's name.
    layers: HashMap<String, Compiled>,
    lists: HashMap<String, Value>,
    facts: BTreeSet<(LayerName, String)>,
}

#[derive(Clone, Debug, Default)]
struct Compiled {
    files: HashMap<String, Vec<Arc<CedarRule>>>,
    sets: HashMap<(LayerName, Vec<String>), Arc<RuleSet>>,
    tokens: usize,
    rules: usize,
}

/// A copy is made to compile further layers, which may reuse the names of earlier ones.
impl Clone for CompileCache {
    fn clone(&self) -> Self {
        let mut contents = self.contents().clone();
        contents.layers.clear();
        Self(Mutex::new(contents))
    }
}

impl CompileCache {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        crate::sync::lock(&self.0)
    }

    fn of_layer<T>(&self, layer: &Layer, work: impl FnOnce(&mut Compiled) -> T) -> T {
        work(
            self.contents()
                .layers
                .entry(layer.name.clone())
                .or_default(),
        )
    }

    pub(super) fn rules(
        &self,
        layer: &Layer,
        path: &Spanned<String>,
    ) -> Result<Vec<Arc<CedarRule>>, Fault> {
        self.of_layer(layer, |compiled| {
            if let Some(rules) = compiled.files.get(&path.value) {
                return Ok(rules.clone());
            }
            let file = rule::File::new(&path.value, layer.file(path)?);
            let tokens = bounds::measure(&file.text);
            compiled.tokens += tokens.map_err(|(at, cause)| file.fault(at, cause))?;
            if compiled.tokens > MAX_LAYER_TOKENS {
                let cause = "this policy's Cedar files have more than 100,000 tokens together";
                return Err(Fault::at(path, cause));
            }
            let rules = rule::parse(&Arc::new(file))?;
            compiled.files.insert(path.value.clone(), rules.clone());
            Ok(rules)
        })
    }

    pub(super) fn set(
        &self,
        layer: &Layer,
        files: &[String],
        origin: &LayerName,
        build: impl FnOnce() -> Result<RuleSet, Fault>,
    ) -> Result<Arc<RuleSet>, Fault> {
        let key = (origin.clone(), files.to_vec());
        if let Some(set) = self.of_layer(layer, |compiled| compiled.sets.get(&key).cloned()) {
            return Ok(set);
        }
        let set = Arc::new(build()?);
        self.of_layer(layer, |compiled| {
            compiled.rules += set.rules.len() + set.by_spelling.len() / 8;
            if compiled.rules > MAX_LAYER_RULES {
                return Err(Fault::new(
                    1,
                    1,
                    "the `cedar` keys hold more than 8,192 rules together",
                ));
            }
            compiled.sets.insert(key, Arc::clone(&set));
            Ok(set)
        })
    }

    /// A list as a Cedar set.
    pub(super) fn list(&self, name: &str, list: &List) -> Value {
        let convert = || Value::set(list.iter().map(|value| value.as_str().into()), None);
        self.contents()
            .lists
            .entry(name.to_owned())
            .or_insert_with(convert)
            .clone()
    }

    pub(in crate::policy) fn declare_fact(&self, origin: &LayerName, name: &str) {
        self.contents()
            .facts
            .insert((origin.clone(), name.to_owned()));
    }

    /// Says what is wrong if rules of this origin have no such fact.
    pub(super) fn find_fact(&self, origin: &LayerName, name: &str) -> Result<(), String> {
        let contents = self.contents();
        let visible = contents
            .facts
            .iter()
            .filter(|(of, _)| of.is_none() || of == origin);
        let known: Vec<_> = visible.map(|(_, name)| name.as_str()).collect();
        match known.as_slice() {
            known if known.contains(&name) => Ok(()),
            [] => Err("no fact is declared for these rules: add it under `facts`".to_owned()),
            known => Err(unknown("fact", name, known)),
        }
    }
}
