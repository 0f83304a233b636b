//! Finds the tools that a rule is about, so that no other call pays for it.

use std::collections::BTreeSet;

use cedar_policy_core::ast::{BinaryOp, EntityUID, Expr, ExprKind, Literal, Var};
use smol_str::SmolStr;

/// What is certain about a condition.
#[derive(Default)]
struct Scope {
    /// For any other tool it is false.
    tools: Option<BTreeSet<SmolStr>>,
    /// It is always true or false. Only then may a test after it spare the whole rule, since an
    /// error in it would have denied.
    never_fails: bool,
}

pub fn tools(condition: &Expr) -> Option<BTreeSet<SmolStr>> {
    scope(condition).tools
}

/// A condition without the terms that hold whenever it is asked about one of its `tools`.
pub fn simplified(condition: &Expr, tools: Option<&BTreeSet<SmolStr>>) -> Expr {
    doubtful_part(condition, tools).unwrap_or_else(|| Expr::val(true))
}

fn doubtful_part(condition: &Expr, tools: Option<&BTreeSet<SmolStr>>) -> Option<Expr> {
    let is_only_tool = |expr: &Expr| match expr.expr_kind() {
        ExprKind::Lit(Literal::EntityUID(entity)) => {
            tools.is_some_and(|tools| tools.iter().eq(&tool_name(entity)) && !tools.is_empty())
        }
        _ => false,
    };
    match condition.expr_kind() {
        ExprKind::Lit(Literal::Bool(true)) => None,
        ExprKind::And { left, right } => match [left, right].map(|side| doubtful_part(side, tools))
        {
            [Some(left), Some(right)] => Some(Expr::and(left, right)),
            [left, right] => left.or(right),
        },
        ExprKind::BinaryApp {
            op: BinaryOp::Eq,
            arg1,
            arg2,
        } if variable(arg1) == Some(Var::Resource) && is_only_tool(arg2) => None,
        _ => Some(condition.clone()),
    }
}

/// The name in `Tool::"name"`.
pub fn tool_name(entity: &EntityUID) -> Option<SmolStr> {
    (entity.entity_type().to_string() == "Tool").then(|| entity.eid().clone().into_smolstr())
}

fn scope(condition: &Expr) -> Scope {
    let certain = |tools| Scope {
        tools,
        never_fails: true,
    };
    match condition.expr_kind() {
        ExprKind::Lit(Literal::Bool(_)) => certain(None),
        ExprKind::Is { expr, .. } if variable(expr).is_some() => certain(None),
        ExprKind::And { left, right } => {
            let left = scope(left);
            let right = scope(right);
            Scope {
                never_fails: left.never_fails && right.never_fails,
                tools: left.tools.or(right.tools.filter(|_| left.never_fails)),
            }
        }
        ExprKind::Or { left, right } => {
            let left = scope(left);
            let right = scope(right);
            Scope {
                never_fails: left.never_fails && right.never_fails,
                tools: left.tools.zip(right.tools).map(|(mut all, more)| {
                    all.extend(more);
                    all
                }),
            }
        }
        ExprKind::BinaryApp {
            op: BinaryOp::Eq | BinaryOp::In,
            arg1,
            arg2,
        } => match (variable(arg1), entities(arg2)) {
            (Some(Var::Resource), Some(entities)) => {
                certain(entities.into_iter().map(tool_name).collect())
            }
            (Some(_), Some(_)) => certain(None),
            _ => Scope::default(),
        },
        _ => Scope::default(),
    }
}

fn variable(expr: &Expr) -> Option<Var> {
    match expr.expr_kind() {
        ExprKind::Var(variable) if *variable != Var::Context => Some(*variable),
        _ => None,
    }
}

/// An entity, or a set of them, written out.
fn entities(expr: &Expr) -> Option<Vec<&EntityUID>> {
    let members = match expr.expr_kind() {
        ExprKind::Set(members) => members.as_slice(),
        _ => std::slice::from_ref(expr),
    };
    let entities = members.iter().map(|member| match member.expr_kind() {
        ExprKind::Lit(Literal::EntityUID(entity)) => Some(&**entity),
        _ => None,
    });
    entities.collect()
}
