//! Turns the steps of `cases.txt` into calls and results, on customers of the shop's database.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::Call;

/// A customer with what the cases need: three payment methods, and an order of two products.
pub struct Scenario<'a> {
    user: &'a Value,
    order: &'a Value,
    products: [&'a Value; 2],
    stranger: &'a Value,
    strangers_order: &'a Value,
    /// The ids of items and payment methods, by the names that the cases give them.
    ids: Value,
    total_cents: i64,
    /// How much more `a2` costs than `a`.
    difference_cents: i64,
}

fn members(object: &Value) -> impl Iterator<Item = &Value> {
    object
        .as_object()
        .into_iter()
        .flat_map(|members| members.values())
}

fn at<'a>(value: &'a Value, pointer: &str) -> &'a Value {
    value.pointer(pointer).unwrap_or(&Value::Null)
}

fn cents(amount: &Value) -> Option<i64> {
    Some((amount.as_f64()? * 100.0).round() as i64)
}

fn with(mut value: Value, pointer: &str, part: Value) -> Value {
    value
        .pointer_mut(pointer)
        .into_iter()
        .for_each(|old| *old = part.clone());
    value
}

impl<'a> Scenario<'a> {
    pub fn all(db: &'a Value) -> impl Iterator<Item = Self> {
        members(at(db, "/orders")).filter_map(move |order| Self::of(db, order))
    }

    fn of(db: &'a Value, order: &'a Value) -> Option<Self> {
        let row = |table: &str, id: &Value| db.get(table)?.get(id.as_str()?);
        let user = row("users", &order["user_id"])?;
        let [a, b] = order["items"].as_array()?.as_slice() else {
            return None;
        };
        let products = [
            row("products", &a["product_id"])?,
            row("products", &b["product_id"])?,
        ];
        let [of_a, of_b] = products.map(|product| &product["variants"]);
        let others = |variants, item: &'a Value, available: bool| {
            members(variants).filter(move |variant| {
                variant["available"] == available && variant["item_id"] != item["item_id"]
            })
        };
        let a2 =
            others(of_a, a, true).find(|variant| cents(&variant["price"]) > cents(&a["price"]))?;
        let original = at(order, "/payment_history/0/payment_method_id");
        let method = |user: &'a Value, is_gift: bool| {
            let mut methods = members(&user["payment_methods"]);
            methods.find(|method| {
                (method["source"] == "gift_card") == is_gift && method["id"] != *original
            })
        };
        let stranger = members(at(db, "/users")).find(|other| {
            *other != user && method(other, true).is_some() && !at(other, "/orders/0").is_null()
        })?;
        let ids = json!({
            "a": a["item_id"],
            "b": b["item_id"],
            "a2": a2["item_id"],
            "a3": others(of_a, a, true).find(|variant| *variant != a2)?["item_id"],
            "b2": others(of_b, b, true).next()?["item_id"],
            "sold-out": others(of_a, a, false).next()?["item_id"],
            "nothing": "0",
            "original": original,
            "other": method(user, false)?["id"],
            "gift": method(user, true)?["id"],
            "stranger": method(stranger, true)?["id"],
        });
        (of_a != of_b).then_some(Self {
            user,
            order,
            products,
            stranger,
            strangers_order: row("orders", at(stranger, "/orders/0"))?,
            ids,
            total_cents: cents(at(order, "/payment_history/0/amount"))?,
            difference_cents: cents(&a2["price"])? - cents(&a["price"])?,
        })
    }

    pub fn calls(&self, step: &str) -> Result<Vec<Call>> {
        let (verb, rest) = step.split_once(' ').unwrap_or((step, ""));
        let exchanges = match verb.trim_end_matches(['!', '?']) {
            "products" => Vec::from(self.products.map(|product| {
                (
                    "get_product_details",
                    json!({"product_id": product["product_id"]}),
                    product.clone(),
                )
            })),
            plain => vec![
                self.exchange(plain, rest)
                    .with_context(|| format!("in the step `{step}`"))?,
            ],
        };
        let call = |(name, arguments, result): (&str, Value, Value)| Call {
            name: name.into(),
            arguments,
            result: match result {
                _ if verb.ends_with('?') => None,
                _ if verb.ends_with('!') => Some("Error: try again".into()),
                Value::String(text) => Some(text),
                other => Some(other.to_string()),
            },
            error: verb.ends_with('!'),
        };
        Ok(exchanges.into_iter().map(call).collect())
    }

    /// The tool, its arguments and its result.
    fn exchange(&self, verb: &str, rest: &str) -> Result<(&'static str, Value, Value)> {
        let id = |name: &str| {
            self.ids
                .get(name)
                .with_context(|| format!("no id is called `{name}`"))
        };
        let ids = |names: &str| names.split(',').map(id).collect::<Result<Vec<_>>>();
        let order = |status: &str| with(self.order.clone(), "/status", status.into());
        let (order_id, other_id) = (&self.order["order_id"], &self.strangers_order["order_id"]);
        let login = |user: &Value| {
            (
                "find_user_id_by_email",
                json!({"email": user["email"]}),
                user["user_id"].clone(),
            )
        };
        let profile = |user: Value| {
            (
                "get_user_details",
                json!({"user_id": at(&user, "/user_id")}),
                user,
            )
        };
        let addressed = |key: &str, id: &Value| {
            let mut arguments = self.user["address"]
                .as_object()
                .cloned()
                .unwrap_or_default();
            arguments.insert(key.into(), id.clone());
            Value::Object(arguments)
        };
        let swap = |old, new, method| -> Result<Value> {
            Ok(
                json!({"order_id": order_id, "item_ids": ids(old)?, "new_item_ids": ids(new)?, "payment_method_id": id(method)?}),
            )
        };
        let words: Vec<_> = rest.split_whitespace().collect();
        Ok(match (verb, words.as_slice()) {
            ("login", []) => login(self.user),
            ("stranger-login", []) => login(self.stranger),
            ("login-by-name", []) => {
                let part = |pointer| at(self.user, pointer);
                let name = json!({"first_name": part("/name/first_name"), "last_name": part("/name/last_name"), "zip": part("/address/zip")});
                (
                    "find_user_id_by_name_zip",
                    name,
                    self.user["user_id"].clone(),
                )
            }
            ("profile", []) => profile(self.user.clone()),
            ("profile", [balance]) => {
                let needed = if balance.starts_with("total") {
                    self.total_cents
                } else {
                    self.difference_cents
                };
                let cents = needed - i64::from(balance.ends_with("-1"));
                let pointer = format!(
                    "/payment_methods/{}/balance",
                    id("gift")?.as_str().unwrap_or_default()
                );
                profile(with(
                    self.user.clone(),
                    &pointer,
                    json!(cents as f64 / 100.0),
                ))
            }
            ("stranger-profile", []) => profile(self.stranger.clone()),
            ("order", [status]) => (
                "get_order_details",
                json!({"order_id": order_id}),
                order(status),
            ),
            ("mistyped-order", []) => (
                "get_order_details",
                json!({"order_id": "1234"}),
                "Error: not found".into(),
            ),
            ("stranger-order", []) => (
                "get_order_details",
                json!({"order_id": other_id}),
                with(self.strangers_order.clone(), "/status", "pending".into()),
            ),
            ("stranger-cancel", []) => (
                "cancel_pending_order",
                json!({"order_id": other_id, "reason": "no longer needed"}),
                self.strangers_order.clone(),
            ),
            ("cancel", _) => (
                "cancel_pending_order",
                json!({"order_id": order_id, "reason": rest}),
                order("cancelled"),
            ),
            ("address", []) => (
                "modify_pending_order_address",
                addressed("order_id", order_id),
                order("pending"),
            ),
            ("payment", [method]) => (
                "modify_pending_order_payment",
                json!({"order_id": order_id, "payment_method_id": id(method)?}),
                order("pending"),
            ),
            ("modify", [old, new, method]) => (
                "modify_pending_order_items",
                swap(old, new, method)?,
                order("pending (item modified)"),
            ),
            ("exchange", [old, new, method]) => (
                "exchange_delivered_order_items",
                swap(old, new, method)?,
                order("exchange requested"),
            ),
            ("return", [items, method]) => {
                let arguments = json!({"order_id": order_id, "item_ids": ids(items)?, "payment_method_id": id(method)?});
                (
                    "return_delivered_order_items",
                    arguments,
                    order("return requested"),
                )
            }
            ("user-address", [whose]) => {
                let user = if *whose == "own" {
                    self.user
                } else {
                    self.stranger
                };
                (
                    "modify_user_address",
                    addressed("user_id", &user["user_id"]),
                    user.clone(),
                )
            }
            ("transfer", []) => (
                "transfer_to_human_agents",
                json!({"summary": "Wants a person."}),
                "Done".into(),
            ),
            _ => bail!("there is no such step"),
        })
    }
}
