//! The principal, the action and the tool, as Cedar sees them.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use cedar_policy_core::ast::{
    Eid, Entity, EntityType, EntityUID, EntityUIDEntry, PartialValue, Value as Cedar,
};
use cedar_policy_core::entities::{Entities, NoEntitiesSchema, TCComputation};
use cedar_policy_core::extensions::Extensions;
use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::model::Digest;
use crate::policy::cedar::{ANNOTATIONS, CALL};
use crate::rules::Inspector;

const MAX_TOOLS: usize = 4096;

/// What protect-mcp calls an agent that has shown no credentials, and that agent's tier.
pub const UNKNOWN: &str = "unknown";

/// The specification's defaults, in the order of [`ANNOTATIONS`]. They assume the worst.
const UNANNOTATED: [bool; 4] = [false, true, false, true];

#[derive(Clone, Copy)]
enum Type {
    User,
    Group,
    Role,
    Agent,
    Action,
    Tool,
    Server,
}

fn uid(of: Type, id: &str) -> Option<EntityUID> {
    static TYPES: LazyLock<[Option<EntityType>; 7]> = LazyLock::new(|| {
        ["User", "Group", "Role", "Agent", "Action", "Tool", "Server"]
            .map(|name| EntityType::from_normalized_str(name).ok())
    });
    let entity_type = TYPES.get(of as usize)?.clone()?;
    Some(EntityUID::from_components(entity_type, Eid::new(id), None))
}

/// The principal, the action and the resource of a call.
pub fn scope(user: &str, as_agent: bool, tool: &str) -> Option<[EntityUIDEntry; 3]> {
    let principal = if as_agent {
        uid(Type::Agent, UNKNOWN)?
    } else {
        uid(Type::User, user)?
    };
    let uids = [principal, uid(Type::Action, CALL)?, uid(Type::Tool, tool)?];
    Some(uids.map(|uid| EntityUIDEntry::known(uid, None)))
}

/// The annotations of the tools that the server has listed, by a digest of the name.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Annotations(HashMap<Digest, [bool; 4]>);

impl Annotations {
    pub fn learn(&mut self, page: Value<'_>) {
        for tool in page.hint("tools").into_iter().flat_map(Value::elements) {
            let Some(name) = tool.hint("name").and_then(Value::as_str) else {
                continue;
            };
            let annotations = tool.hint("annotations");
            let given = ANNOTATIONS.map(|key| annotations?.hint(key)?.raw().parse().ok());
            let mut hints = UNANNOTATED;
            for (hint, given) in hints.iter_mut().zip(given) {
                *hint = given.unwrap_or(*hint);
            }
            // The specification gives `destructiveHint` no default for a tool that only reads.
            if let ([Some(true), None, ..], [_, destructive, ..]) = (given, &mut hints) {
                *destructive = false;
            }
            let name = Digest::of(&*name.decode());
            if self.0.len() < MAX_TOOLS || self.0.contains_key(&name) {
                self.0.insert(name, hints);
            }
        }
    }
}

pub fn of_call(inspector: Inspector<'_>, tool: &str, with_agent: bool) -> Option<Entities> {
    let peers = inspector.peers;
    let principal = inspector.principal;
    let entity = |uid, attributes: &[(&str, Cedar)], parents| {
        let attributes = attributes
            .iter()
            .map(|(key, value)| ((*key).into(), PartialValue::Value(value.clone())));
        Entity::new_with_attr_partial_value(uid, attributes, HashSet::new(), parents, [])
    };
    let set = |names: &[String]| Cedar::set(names.iter().map(|name| name.as_str().into()), None);
    let groups = principal.groups.iter().map(|name| uid(Type::Group, name));
    let roles = principal.roles.iter().map(|name| uid(Type::Role, name));
    let mut parents: HashSet<_> = groups.chain(roles).collect::<Option<_>>()?;
    let of_user = [
        ("name", peers.user.as_str().into()),
        ("groups", set(&principal.groups)),
        ("roles", set(&principal.roles)),
        ("tier", UNKNOWN.into()),
    ];
    let hints = inspector.cedar.annotations.0.get(&Digest::of(tool));
    let annotations = ANNOTATIONS.into_iter().zip(*hints.unwrap_or(&UNANNOTATED));
    let of_tool = [
        ("name", tool.into()),
        ("server", crate::policy::own_name(&peers.server).into()),
        ("listed", hints.is_some().into()),
        ("annotations", Cedar::record(annotations, None)),
    ];
    let user = uid(Type::User, &peers.user)?;
    let server = uid(Type::Server, crate::policy::own_name(&peers.server))?;
    let mut entities = vec![
        entity(user.clone(), &of_user, parents.clone()),
        entity(uid(Type::Tool, tool)?, &of_tool, HashSet::from([server])),
    ];
    if with_agent {
        parents.insert(user);
        entities.push(entity(uid(Type::Agent, UNKNOWN)?, &of_user, parents));
    }
    let schema = None::<&NoEntitiesSchema>;
    let closure = TCComputation::AssumeAlreadyComputed;
    Entities::from_entities(entities, schema, closure, Extensions::all_available()).ok()
}
