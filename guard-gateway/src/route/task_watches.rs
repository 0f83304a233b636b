//! A stateless caller's subscription to tasks, which may be those of several upstreams.

use std::{collections::HashSet, rc::Rc};

use guard_engine::Cleared;
use tokio::sync::mpsc;

use super::session::Session;
use crate::{
    downstream::{QUEUED_MESSAGES, Recipient},
    json::{Object, raw},
    protocol::message,
    upstream::{
        UpstreamRequest, names,
        watches::{MAX_WATCHED, open_subscription},
    },
};

pub const TASKS_KEY: &str = "taskIds";

/// To drop it is to end the subscriptions.
pub struct TaskWatches {
    /// The tasks that their upstreams will report on, as the caller knows them.
    pub granted: Vec<String>,
    notices: mpsc::Receiver<Cleared>,
    _requests: Vec<UpstreamRequest>,
}

impl TaskWatches {
    /// `params` are those of the caller's `subscriptions/listen`.
    pub async fn open(session: &Session, params: &Object) -> Self {
        let wanted: Option<Vec<String>> = params.object("notifications").read(TASKS_KEY);
        let upstreams = session.upstreams();
        let wanted = wanted.iter().flatten().take(MAX_WATCHED);
        let wanted = Vec::from_iter(wanted.filter_map(|id| names::resolve(&upstreams, id)));
        let (sink, notices) = mpsc::channel(QUEUED_MESSAGES);
        let (mut granted, mut requests) = (Vec::new(), Vec::new());
        for upstream in &upstreams {
            let ids = (wanted.iter())
                .filter(|(owner, id)| Rc::ptr_eq(owner, upstream) && upstream.owns_task(id));
            let ids = Vec::from_iter(ids.map(|(_, id)| id.clone()));
            let connection = upstream.connection_now();
            let Some(connection) = connection.filter(|own| own.is_stateless() && !ids.is_empty())
            else {
                continue;
            };
            let filter = Object::default().with(TASKS_KEY, raw(ids.clone()));
            let request = message(
                "subscriptions/listen",
                params.clone().with("notifications", filter),
            );
            let recipient = Recipient {
                sink: sink.clone(),
                progress_token: None,
                log_level: None,
            };
            let opened = open_subscription(upstream, &connection, request, Some(recipient)).await;
            if let Ok((request, agreed)) = opened {
                let agreed: HashSet<String> = agreed.read(TASKS_KEY).unwrap_or_default();
                let ids = ids.iter().filter(|id| agreed.contains(*id));
                granted.extend(ids.map(|id| names::expose(&upstream.config, id)));
                requests.push(request);
            }
        }
        Self {
            granted,
            notices,
            _requests: requests,
        }
    }

    /// The next news of a granted task. Nothing once every upstream has ended its subscription.
    pub async fn next(&mut self) -> Option<Object> {
        loop {
            let notice = Object::parse(self.notices.recv().await?.as_bytes()).unwrap_or_default();
            let id = notice.object("params").text("taskId");
            if id.is_some_and(|id| self.granted.contains(&id)) {
                return Some(notice);
            }
        }
    }
}
