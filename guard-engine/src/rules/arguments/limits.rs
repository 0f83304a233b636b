//! The policy's limits on single arguments.

use std::borrow::Cow;

use super::ArgumentCheck;
use crate::cause::Cause;
use crate::json::{Ambiguous, Kind, Value};
use crate::policy::{Enforcement, Limit, Trigger};

impl ArgumentCheck<'_, '_> {
    pub(super) fn limits(
        &mut self,
        tool: &str,
        arguments: Option<Value<'_>>,
    ) -> Result<(), Ambiguous> {
        let mut limits = self.inspector.rules.arguments.of_tool(tool.trim());
        limits.try_for_each(|limit| self.limit(limit, Some(&limit.name), arguments))
    }

    /// The same for a form that the user has filled in, which need not have every argument.
    pub(super) fn limits_of_answer(
        &mut self,
        tool: &str,
        answer: Value<'_>,
    ) -> Result<(), Ambiguous> {
        for limit in self.inspector.rules.arguments.of_tool(tool.trim()) {
            let first_key = limit.name.split('.').next().unwrap_or_default();
            if answer.field(first_key)?.is_some() {
                self.limit(limit, Some(&limit.name), Some(answer))?;
            }
        }
        Ok(())
    }

    /// Follows the `keys` that are left down from `value`, through every element of any array.
    fn limit(
        &mut self,
        limit: &Limit,
        keys: Option<&str>,
        value: Option<Value<'_>>,
    ) -> Result<(), Ambiguous> {
        let Some(value) = value.filter(|value| value.kind() != Kind::Null) else {
            if limit.required {
                self.refuse(limit, "arguments.required", format_args!("is required"));
            }
            return Ok(());
        };
        if value.kind() == Kind::Array {
            return (value.elements()).try_for_each(|one| self.limit(limit, keys, Some(one)));
        }
        if let Some(keys) = keys {
            let (key, rest) = keys
                .split_once('.')
                .map_or((keys, None), |(key, rest)| (key, Some(rest)));
            return self.limit(limit, rest, value.field(key)?);
        }
        let text = value
            .as_str()
            .map_or(Cow::Borrowed(value.raw()), |text| text.decode());
        let trigger = Trigger {
            value: Some(&text),
            ..Trigger::at(Some(value.start()))
        };
        if let Some(most) = limit
            .max_length
            .filter(|&most| text.chars().nth(most).is_some())
        {
            let fault = format_args!("is longer than {most} characters");
            self.on_value(trigger, |check| {
                check.refuse(limit, "arguments.max_length", fault)
            });
        }
        if (limit.has_pattern() && value.kind() == Kind::Object) || !limit.fits_pattern(&text) {
            let fault = format_args!("does not have the form that the policy asks for");
            self.on_value(trigger, |check| {
                check.refuse(limit, "arguments.pattern", fault)
            });
        }
        Ok(())
    }

    /// The argument's name is the policy's spelling, so nothing here comes from the message.
    fn refuse(&mut self, limit: &Limit, id: &'static str, fault: std::fmt::Arguments<'_>) {
        let cause = Cause {
            id: id.into(),
            reason: format!("the argument `{}` {fault}", limit.name).into(),
            advice: "Correct the argument and call again.".into(),
        };
        self.raise(&cause, Enforcement::Block);
    }
}
