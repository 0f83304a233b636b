//! The methods of every revision: the closed set that labels come from.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::json::lax_eq;

macro_rules! methods {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Method {
            $($variant,)*
            /// A method that no revision has.
            Other,
            /// There is no method to read: a reply that pairs with nothing, or a broken line.
            Unknown,
        }

        impl Method {
            const NAMED: &[Self] = &[$(Self::$variant,)*];

            pub fn label(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Other => "other",
                    Self::Unknown => "unknown",
                }
            }
        }
    };
}

methods! {
    CallTool = "tools/call",
    ListTools = "tools/list",
    Initialize = "initialize",
    Discover = "server/discover",
    Ping = "ping",
    ListResources = "resources/list",
    ListTemplates = "resources/templates/list",
    ReadResource = "resources/read",
    ReadDirectory = "resources/directory/read",
    ListSkills = "skills/list",
    GetSkill = "skills/get",
    Subscribe = "resources/subscribe",
    Unsubscribe = "resources/unsubscribe",
    Listen = "subscriptions/listen",
    ListPrompts = "prompts/list",
    GetPrompt = "prompts/get",
    Complete = "completion/complete",
    SetLevel = "logging/setLevel",
    CreateMessage = "sampling/createMessage",
    Elicit = "elicitation/create",
    ListRoots = "roots/list",
    GetTask = "tasks/get",
    TaskResult = "tasks/result",
    ListTasks = "tasks/list",
    CancelTask = "tasks/cancel",
    UpdateTask = "tasks/update",
    Initialized = "notifications/initialized",
    Cancelled = "notifications/cancelled",
    Progress = "notifications/progress",
    Log = "notifications/message",
    ToolsChanged = "notifications/tools/list_changed",
    PromptsChanged = "notifications/prompts/list_changed",
    ResourcesChanged = "notifications/resources/list_changed",
    ResourceUpdated = "notifications/resources/updated",
    RootsChanged = "notifications/roots/list_changed",
    ElicitationComplete = "notifications/elicitation/complete",
    Acknowledged = "notifications/subscriptions/acknowledged",
    TaskStatus = "notifications/tasks/status",
    TaskChanged = "notifications/tasks",
}

impl Method {
    /// The method that the laxest peer would run for this name.
    pub fn parse(name: &str) -> Self {
        let name = name.trim_matches(|c: char| c.is_whitespace() || c.is_control());
        let named = || Self::NAMED.iter().copied();
        named()
            .find(|method| method.label() == name)
            .or_else(|| named().find(|method| lax_eq(name, method.label())))
            .unwrap_or(Self::Other)
    }

    /// Whether the name is too plain to prove, without more, that a stream is MCP.
    pub fn is_generic(self) -> bool {
        matches!(
            self,
            Self::Ping | Self::Initialized | Self::Cancelled | Self::Progress | Self::Log
        ) || self.label().starts_with("tasks/")
    }

    /// Whether only a client sends it.
    pub fn is_for_servers(self) -> bool {
        let families = [
            "tools/",
            "resources/",
            "prompts/",
            "skills/",
            "subscriptions/",
        ];
        matches!(
            self,
            Self::Initialize | Self::Initialized | Self::Discover | Self::Complete | Self::SetLevel
        ) || families
            .iter()
            .any(|family| self.label().starts_with(family))
    }
}

impl Serialize for Method {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.label())
    }
}

impl<'de> Deserialize<'de> for Method {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(match String::deserialize(from)? {
            label if label == Self::Unknown.label() => Self::Unknown,
            label => Self::parse(&label),
        })
    }
}
