//! Finds what a rule reads, and checks that each name in it exists.

use std::collections::{BTreeMap, BTreeSet};

use cedar_policy_core::ast::{
    BinaryOp, EntityType, EntityUID, Expr, ExprKind, Literal, Name, Value, Var,
};
use cedar_policy_core::extensions::Extensions;
use smol_str::SmolStr;

use super::scope::tool_name;
use crate::policy::yaml::unknown;
use crate::sanitise::printable;

/// The only action.
pub const CALL: &str = "MCP::Tool::call";
pub const ANNOTATIONS: [&str; 4] = [
    "readOnlyHint",
    "destructiveHint",
    "idempotentHint",
    "openWorldHint",
];
const TYPES: &[&str] = &["User", "Group", "Role", "Tool", "Server", "Action", "Agent"];
const OF_CONTEXT: &[&str] = &["input", "facts", "lists", "request", "tier"];
const OF_PRINCIPAL: &[&str] = &["name", "groups", "roles", "tier", "agent_id"];
const OF_RESOURCE: &[&str] = &["name", "server", "listed", "annotations"];
const DECIMAL_METHODS: &[&str] = &[
    "lessThan",
    "lessThanOrEqual",
    "greaterThan",
    "greaterThanOrEqual",
];

const MAX_DEPTH: usize = 512;

/// An offset in the file, and what is wrong there.
type Outcome = Result<(), (usize, String)>;

/// What a rule does with a value. With nothing set, it only asks whether the value is there.
#[derive(Debug, Default)]
pub struct Reads {
    pub members: BTreeMap<SmolStr, Reads>,
    pub is_whole: bool,
    /// It is given to one of `decimal`'s methods.
    pub is_decimal: bool,
    /// Each `n` of `value < n` and `value >= n`.
    pub below: Vec<i64>,
    /// Each `n` of `value > n` and `value <= n`.
    pub above: Vec<i64>,
    /// Where it is first named.
    pub at: usize,
}

#[derive(Clone, Copy)]
enum Use {
    Presence,
    Whole,
    Decimal,
    Below(i64),
    Above(i64),
}

/// Everything that one Cedar rule reads, so that nothing else is built for it.
#[derive(Debug, Default)]
pub struct Uses {
    pub input: Reads,
    pub facts: Reads,
    pub lists: Reads,
    /// The arguments that it reads as `context.NAME`, as protect-mcp's hook offers them.
    pub bare_arguments: Vec<SmolStr>,
    pub tools: BTreeSet<SmolStr>,
    pub request: bool,
    /// It needs the attributes or parents of the principal or the tool.
    pub entities: bool,
    /// It names protect-mcp's type of principal.
    pub agent: bool,
    /// At most how many times it goes over each byte that it is given.
    pub passes: usize,
    pub depth: usize,
}

/// Where an expression is in its rule.
#[derive(Clone, Copy)]
struct Place {
    at: usize,
    depth: usize,
}

impl Uses {
    pub(super) fn of(condition: &Expr, at: usize) -> Result<Self, (usize, String)> {
        let mut uses = Self::default();
        uses.visit(condition, Use::Whole, Place { at, depth: 0 })?;
        Ok(uses)
    }

    fn visit(&mut self, expr: &Expr, usage: Use, outer: Place) -> Outcome {
        let at = expr.source_loc().map_or(outer.at, |place| place.start());
        let place = Place {
            at,
            depth: outer.depth + 1,
        };
        let path = path(expr);
        self.depth = self
            .depth
            .max(place.depth + path.as_ref().map_or(0, |(_, names)| names.len()));
        if self.depth > MAX_DEPTH {
            return Err((
                at,
                "this rule is a chain of more than 500 steps: use a list".into(),
            ));
        }
        if let Some((root, names)) = path {
            let is_test = matches!(
                expr.expr_kind(),
                ExprKind::HasAttr { .. } | ExprKind::ExtHasAttr { .. }
            );
            let usage = if is_test { Use::Presence } else { usage };
            return self
                .read(root, &names, usage, at)
                .map_err(|cause| (at, cause));
        }
        let (usage, children): (_, Vec<&Expr>) = match expr.expr_kind() {
            ExprKind::Lit(Literal::EntityUID(entity)) => {
                let at = entity.loc().map_or(at, |place| place.start());
                return self.entity(entity).map_err(|cause| (at, cause));
            }
            ExprKind::Lit(_) | ExprKind::Var(_) | ExprKind::Slot(_) | ExprKind::Unknown(_) => {
                return Ok(());
            }
            ExprKind::If {
                test_expr,
                then_expr,
                else_expr,
            } => (Use::Whole, vec![test_expr, then_expr, else_expr]),
            ExprKind::And { left, right } | ExprKind::Or { left, right } => {
                (Use::Whole, vec![left, right])
            }
            ExprKind::UnaryApp { arg, .. } => (Use::Whole, vec![arg]),
            ExprKind::BinaryApp { op, arg1, arg2 } => match (op, integer(arg1), integer(arg2)) {
                (BinaryOp::Less, _, Some(n)) => (Use::Below(n), vec![arg1]),
                (BinaryOp::LessEq, _, Some(n)) => (Use::Above(n), vec![arg1]),
                (BinaryOp::Less, Some(n), _) => (Use::Above(n), vec![arg2]),
                (BinaryOp::LessEq, Some(n), _) => (Use::Below(n), vec![arg2]),
                _ => (Use::Whole, vec![arg1, arg2]),
            },
            ExprKind::ExtensionFunctionApp { fn_name, args } => {
                check_constant(fn_name, args).map_err(|cause| (at, cause))?;
                let is_decimal = DECIMAL_METHODS.contains(&fn_name.to_string().as_str());
                (
                    if is_decimal { Use::Decimal } else { Use::Whole },
                    args.iter().collect(),
                )
            }
            ExprKind::GetAttr { expr, .. }
            | ExprKind::HasAttr { expr, .. }
            | ExprKind::ExtHasAttr { expr, .. } => {
                self.entities = true;
                (Use::Whole, vec![expr])
            }
            ExprKind::Like { expr, pattern } => {
                self.passes += pattern.len();
                (Use::Whole, vec![expr])
            }
            ExprKind::Is { expr, entity_type } => {
                self.entity_type(entity_type).map_err(|cause| (at, cause))?;
                (Use::Whole, vec![expr])
            }
            ExprKind::Set(members) => (Use::Whole, members.iter().collect()),
            ExprKind::Record(members) => (Use::Whole, members.values().collect()),
        };
        children
            .into_iter()
            .try_for_each(|child| self.visit(child, usage, place))
    }

    fn entity_type(&mut self, entity_type: &EntityType) -> Result<String, String> {
        let name = entity_type.to_string();
        self.agent |= name == "Agent";
        known("type", &name, TYPES).map(|()| name)
    }

    fn entity(&mut self, entity: &EntityUID) -> Result<(), String> {
        let id: &str = entity.eid().as_ref();
        match self.entity_type(entity.entity_type())?.as_str() {
            "Action" if id != CALL => {
                let id = printable(id);
                return Err(format!(
                    "unknown action `{id}`: every call is `Action::\"{CALL}\"`, with its tool as the resource"
                ));
            }
            "Action" => {}
            "Tool" => self.tools.extend(tool_name(entity)),
            _ => self.entities = true,
        }
        Ok(())
    }

    fn read(&mut self, root: Var, path: &[&SmolStr], usage: Use, at: usize) -> Result<(), String> {
        let names: Vec<_> = path.iter().map(|name| name.as_str()).collect();
        self.entities |= root != Var::Context && !names.is_empty();
        let is_test = matches!(usage, Use::Presence);
        self.passes += usize::from(root == Var::Context && !is_test);
        let (mut reads, skipped) = match (root, names.as_slice()) {
            (Var::Context, []) => {
                return Err("name a part of the context, such as `context.input`".into());
            }
            (_, []) => return Ok(()),
            (Var::Action, _) => return Err("the action has no attributes".into()),
            (Var::Principal, [name, ..]) => return known("attribute", name, OF_PRINCIPAL),
            (Var::Resource, ["annotations", name, ..]) => {
                return known("annotation", name, &ANNOTATIONS);
            }
            (Var::Resource, [name, ..]) => return known("attribute", name, OF_RESOURCE),
            (_, [key @ ("facts" | "lists")]) if !is_test => {
                return Err(format!("name one of them, as in `context.{key}.NAME`"));
            }
            (_, ["input", ..]) => (&mut self.input, 1),
            (_, ["facts", ..]) => (&mut self.facts, 1),
            (_, ["lists", ..]) => (&mut self.lists, 1),
            (_, [key @ ("request" | "tier"), ..]) => {
                self.request |= *key == "request";
                return Ok(());
            }
            (_, [name, ..]) => {
                let is_near = |key: &&str| strsim::osa_distance(key, &name.to_lowercase()) <= 1;
                if OF_CONTEXT.iter().any(is_near) {
                    return known("key of the context", name, OF_CONTEXT);
                }
                self.bare_arguments.push((*name).into());
                (&mut self.input, 0)
            }
        };
        for &name in path.iter().skip(skipped) {
            let first = || Reads {
                at,
                ..Reads::default()
            };
            reads = reads.members.entry(name.clone()).or_insert_with(first);
        }
        match usage {
            Use::Presence => {}
            Use::Whole => reads.is_whole = true,
            Use::Decimal => reads.is_decimal = true,
            Use::Below(n) => reads.below.push(n),
            Use::Above(n) => reads.above.push(n),
        }
        Ok(())
    }
}

fn known(what: &str, name: &str, names: &[&str]) -> Result<(), String> {
    names
        .contains(&name)
        .then_some(())
        .ok_or_else(|| unknown(what, name, names))
}

/// A variable and the attributes after it, the last of which may be tested with `has`.
fn path(expr: &Expr) -> Option<(Var, Vec<&SmolStr>)> {
    let (mut expr, mut names) = match expr.expr_kind() {
        ExprKind::HasAttr { expr, attr } => (&**expr, vec![attr]),
        ExprKind::ExtHasAttr { expr, attrs } => (&**expr, attrs.iter().rev().collect()),
        _ => (expr, Vec::new()),
    };
    while let ExprKind::GetAttr { expr: owner, attr } = expr.expr_kind() {
        names.push(attr);
        expr = owner;
    }
    names.reverse();
    match expr.expr_kind() {
        ExprKind::Var(root) => Some((*root, names)),
        _ => None,
    }
}

fn integer(expr: &Expr) -> Option<i64> {
    match expr.expr_kind() {
        ExprKind::Lit(Literal::Long(n)) => Some(*n),
        _ => None,
    }
}

/// Catches `ip("10.0.0/8")` and its like, which would fail on every call.
fn check_constant(function: &Name, arguments: &[Expr]) -> Result<(), String> {
    let ([argument], Ok(function)) = (arguments, Extensions::all_available().func(function)) else {
        return Ok(());
    };
    let ExprKind::Lit(literal) = argument.expr_kind() else {
        return Ok(());
    };
    let made = function.call(&[Value::from(literal.clone())]);
    made.map(drop)
        .map_err(|error| printable(&error.to_string()))
}
