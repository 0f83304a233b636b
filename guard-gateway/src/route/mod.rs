//! Which upstream a request is for, and the requests that the gateway answers itself.

mod forward;
mod lists;
mod resources;
mod session;
mod sessions;
mod subscriptions;

use std::rc::Rc;

use guard_engine::{Era, Mode, printable, receipt::Event};
use guard_host::receipts::note;
use lists::LISTS;
pub use lists::{MAX_PAGES, TOOLS};
use serde_json::json;
pub use session::{Answer, QUEUED_MESSAGES, Session, Sink};
pub use sessions::{Gateway, Limits};
pub use subscriptions::Watch;

use crate::{
    json::{Object, raw},
    protocol::{
        CHANGES, INVALID_PARAMS, Replied, STATELESS, failure, message, own_info, severity, success,
        unknown_method,
    },
    task,
    upstream::{Audience, Leg, Link, names},
};

const MAX_CAPABILITY_DEPTH: usize = 8;

impl Session {
    pub async fn route(
        self: &Rc<Self>,
        method: &str,
        mut request: Object,
        audience: Audience,
    ) -> Replied {
        let (legs, mut params) = (self.legs(), request.object("params"));
        let shakes_hands = self.era == Era::Handshake;
        if !shakes_hands && matches!(method, "tasks/list" | "tasks/result") {
            return Err(unknown_method());
        }
        if let Some(list) = LISTS.into_iter().find(|it| it.method == method) {
            return self.list(list, request).await;
        }
        let leg = match method {
            "initialize" if shakes_hands => return Ok(success(self.introduce().await)),
            "server/discover" if !shakes_hands => return Ok(success(self.introduce().await)),
            "ping" if shakes_hands => return Ok(success(Object::default())),
            "logging/setLevel" if shakes_hands => return self.set_level(&params).await,
            "resources/subscribe" if shakes_hands => return self.subscribe(&params).await,
            "resources/unsubscribe" if shakes_hands => return self.unsubscribe(&params).await,
            "subscriptions/listen" if !shakes_hands => {
                return self.listen(&request, audience).await;
            }
            "initialize"
            | "server/discover"
            | "ping"
            | "logging/setLevel"
            | "resources/subscribe"
            | "resources/unsubscribe"
            | "subscriptions/listen" => return Err(unknown_method()),
            "tools/call" => self.owner_of_tool(&legs, &mut params)?,
            "prompts/get" => unprefix(&legs, &mut params, "name", "prompt")?,
            "resources/read" => self.owner_of(&params).await?,
            "completion/complete" => {
                let mut reference = params.object("ref");
                if reference.text("type").as_deref() == Some("ref/prompt") {
                    let leg = unprefix(&legs, &mut reference, "name", "prompt")?;
                    params.set("ref", reference);
                    leg
                } else {
                    self.owner_of(&reference).await?
                }
            }
            "tasks/get" | "tasks/result" | "tasks/cancel" | "tasks/update" => {
                let leg = unprefix(&legs, &mut params, "taskId", "task")?;
                let is_own = params.text("taskId").is_some_and(|id| leg.owns_task(&id));
                is_own
                    .then_some(leg)
                    .ok_or_else(|| failure(INVALID_PARAMS, "Unknown task"))?
            }
            _ => {
                // A lax server could take it for a method whose checks above it has missed.
                let is_plain = method.bytes().all(|it| it.is_ascii_graphic());
                let is_routed = method.to_ascii_lowercase().starts_with("tasks/");
                let leg = names::fallback(&legs)
                    .filter(|_| is_plain && !is_routed)
                    .ok_or_else(unknown_method)?;
                return self.forward(leg, request, audience).await;
            }
        };
        leg.restore_tasks(&mut params);
        request.set("params", params);
        self.forward(&leg, request, audience).await
    }

    /// A call that no engine will see gets its receipt here.
    fn owner_of_tool(&self, legs: &[Rc<Leg>], params: &mut Object) -> Replied<Rc<Leg>> {
        let owner = unprefix(legs, params, "name", "tool");
        let (rule, server) = match &owner {
            Ok(leg) if leg.is_denied => ("launch.deny", Some(leg.upstream.name.clone())),
            Ok(_) => return owner,
            Err(_) => ("gateway.unknown_tool", None),
        };
        let mut subject = self.pool.shared.policy_subject();
        (subject.user, subject.server) = (Some(printable(&self.caller.user)), server);
        // It is refused in observe mode too.
        subject.mode = Some(Mode::Enforce.as_str().into());
        let draft = note(Event::Message, subject).denied().under_rule(rule);
        self.pool.shared.record(match params.text("name") {
            Some(name) => draft.about_tool(&name),
            None => draft,
        });
        owner
    }

    /// The links that are up, or come up soon.
    pub async fn links(self: &Rc<Self>) -> Vec<(Rc<Leg>, Rc<Link>)> {
        let waits = self
            .legs()
            .into_iter()
            .map(async |leg| Some((Rc::clone(&leg), leg.link_soon().await?)));
        task::all(waits).await.into_iter().flatten().collect()
    }

    /// The result of `initialize` or `server/discover`.
    async fn introduce(self: &Rc<Self>) -> Object {
        let (links, mut capabilities, mut instructions) =
            (self.links().await, Object::default(), Vec::new());
        for (leg, greeting) in links
            .iter()
            .filter_map(|(leg, link)| Some((leg, link.greeting.get()?)))
        {
            let mut offered = greeting.capabilities.clone();
            if greeting.era != self.era {
                // The two kinds of revision have different tasks, which are not translated.
                drop((offered.remove("tasks"), offered.remove("extensions")));
            }
            unite(&mut capabilities, &offered, MAX_CAPABILITY_DEPTH);
            instructions.extend(greeting.instructions.iter().map(|text| {
                match leg.upstream.is_prefixed {
                    true => format!(
                        "# {0} (its tools and prompts start with {0}_)\n\n{text}",
                        leg.upstream.name
                    ),
                    false => text.clone(),
                }
            }));
        }
        // What a missing upstream will offer is not known, and cannot be declared later.
        let is_partial = links.len() < self.legs().iter().filter(|it| !it.is_denied).count();
        for (kind, ..) in CHANGES {
            if kind == "tools" || is_partial || capabilities.has(kind) {
                capabilities.edit(kind, |it| it.set("listChanged", "true"));
            }
        }
        let mut result = match self.hello.get("protocolVersion") {
            Some(version) => Object::default()
                .with("protocolVersion", version.clone())
                .with("serverInfo", own_info()),
            None => Object::default().with("supportedVersions", raw(json!([STATELESS]))),
        };
        if !instructions.is_empty() {
            result.set("instructions", raw(instructions.join("\n\n")));
        }
        result.with("capabilities", capabilities)
    }

    async fn set_level(self: &Rc<Self>, params: &Object) -> Replied {
        let level = params.text("level").filter(|it| severity(it).is_some());
        let level = level.ok_or_else(|| failure(INVALID_PARAMS, "Unknown log level"))?;
        self.log_level.replace(Some(level));
        task::all(self.links().await.into_iter().map(|(leg, link)| {
            let session = Rc::clone(self);
            async move { session.pass_level_on(&leg, &link).await }
        }))
        .await;
        Ok(success(Object::default()))
    }

    /// A shared process keeps its own level, and the gateway filters for each caller.
    pub async fn pass_level_on(&self, leg: &Rc<Leg>, link: &Rc<Link>) {
        let takes_it =
            !link.is_stateless() && !leg.upstream.is_shared && link.capability("logging").is_some();
        let level = self.log_level.borrow().clone();
        if let Some(level) = level.filter(|_| takes_it) {
            let params = Object::default().with("level", raw(level));
            let _ = self
                .query(leg, link, message("logging/setLevel", params))
                .await;
        }
    }
}

/// Gives `holder` the upstream's own name for a thing. The name need not be in any list.
fn unprefix(legs: &[Rc<Leg>], holder: &mut Object, key: &str, kind: &str) -> Replied<Rc<Leg>> {
    let found = holder
        .text(key)
        .and_then(|name| names::resolve(legs, &name));
    let unknown = || {
        failure(
            INVALID_PARAMS,
            &format!("Unknown {kind}: `{key}` must start with an upstream's name and `_`"),
        )
    };
    let (leg, name) = found.ok_or_else(unknown)?;
    holder.set(key, raw(name));
    Ok(leg)
}

fn unite(all: &mut Object, more: &Object, depth: usize) {
    for (key, value) in more.members() {
        match Object::parse(value).filter(|_| all.has(key) && depth > 0) {
            Some(inner) => all.edit(key, |it| unite(it, &inner, depth - 1)),
            None if value == "true" => all.set(key, value.clone()),
            None => all.set_default(key, value.clone()),
        }
    }
}
