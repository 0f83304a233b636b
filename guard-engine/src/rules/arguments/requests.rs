//! Where each kind of message has values that a server acts on.

use super::audience::Audience;
use super::{ArgumentCheck, walk};
use crate::json::{Ambiguous, Value, text_of};
use crate::mcp::{Body, Method};
use crate::model::Side;
use crate::policy::Enforcement;
use crate::rules::{Inspector, Report, input_requests};

type Outcome = Result<(), Ambiguous>;

/// Applies the rules to the arguments of a call, a prompt or a completion, and to a user's answers.
pub fn check(inspector: Inspector<'_>, body: Body<'_>, report: &mut Report) {
    let is_from_client = inspector.from == Side::Client;
    let mut check = ArgumentCheck::new(inspector, report);
    let outcome = match body {
        Body::Request {
            method,
            params: Some(params),
        } if is_from_client || matches!(method, Method::CallTool | Method::GetPrompt) => {
            check.request(method, params)
        }
        Body::Reply {
            result: Some(result),
        } if is_from_client => input_requests::answer(result)
            .and_then(|answer| check.arguments(Method::Elicit, "", answer)),
        _ => Ok(()),
    };
    if let Err(ambiguous) = outcome {
        check.raise(ambiguous.into(), Enforcement::Block);
    }
}

impl ArgumentCheck<'_, '_> {
    fn request(&mut self, method: Method, params: Value<'_>) -> Outcome {
        let mut name = Default::default();
        match method {
            Method::CallTool | Method::GetPrompt => {
                let [called, arguments] = params.fields(["name", "arguments"])?;
                name = called
                    .and_then(Value::as_str)
                    .map_or(name, |name| name.decode());
                if method == Method::CallTool {
                    self.limits(&name, arguments)?;
                }
                self.arguments(method, &name, arguments)?;
            }
            Method::Complete => self.completion(params)?,
            Method::Other => self.unknown(params)?,
            _ => {}
        }
        // The tool's schema says nothing about the fields of a form.
        self.inspector.hints = None;
        for answer in input_requests::answers(params)? {
            if method == Method::CallTool {
                self.limits_of_answer(&name, answer)?;
            }
            self.arguments(method, &name, Some(answer))?;
        }
        Ok(())
    }

    fn arguments(&mut self, method: Method, name: &str, arguments: Option<Value<'_>>) -> Outcome {
        if let Some(arguments) = arguments {
            let inspector = self.inspector;
            walk::arguments(self, name, arguments)?;
            self.raise_injection(|| Audience::of(inspector, method, name, arguments));
        }
        Ok(())
    }

    fn completion(&mut self, params: Value<'_>) -> Outcome {
        let [argument, context] = params.fields(["argument", "context"])?;
        if let Some(argument) = argument
            && let [_, Some(value)] = argument.fields(["name", "value"])?
        {
            walk::argument(self, &text_of(argument, "name").unwrap_or_default(), value)?;
            self.raise_injection(|| Audience::Unknown);
        }
        let given = context.map_or(Ok(None), |context| context.field("arguments"))?;
        self.arguments(Method::Complete, "", given)
    }

    /// Nothing says that an unknown method runs its text, so only what it names is judged.
    fn unknown(&mut self, params: Value<'_>) -> Outcome {
        self.arguments(Method::Other, "", params.field("arguments")?)?;
        self.seeks_injection = false;
        let members = params.members().map(|(key, value)| (key.decode(), value));
        let listed = params.elements().map(|value| ("".into(), value));
        for (key, value) in members.chain(listed) {
            if !matches!(
                &*key,
                "_meta" | "arguments" | "inputResponses" | "requestState" | "cursor"
            ) {
                walk::argument(self, &key, value)?;
            }
        }
        self.seeks_injection = true;
        Ok(())
    }
}
