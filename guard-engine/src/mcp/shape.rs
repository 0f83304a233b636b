//! Where content travels in a message, and which fields belong to the protocol.
//!
//! Only an exact key at its exact place is exempt. Everything else is content, so a field that a
//! later revision adds is inspected from its first day.

/// What a piece of content is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Region {
    /// The arguments of a tool or prompt.
    Argument,
    /// The text of a content block or a resource.
    Text,
    /// A tool's `structuredContent`.
    Structured,
    /// An entry of a list, with its schemas.
    Definition,
    /// The address of an elicitation or of a resource, which only works whole.
    Link,
    Other,
}

/// The lists that a server offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    Tools,
    Resources,
    Templates,
    Prompts,
    Skills,
    /// Content blocks, a resource's contents, or the turns of a conversation.
    Blocks,
}

/// What is expected at a place in a message. An array's elements have the array's shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Message,
    Params,
    Result,
    Error,
    ErrorData,
    /// What a subscription is for.
    Filter,
    Meta,
    Task,
    /// A content block, a resource's contents, or a turn of a conversation.
    Block,
    /// Requests under keys of the server's choosing.
    InputRequests,
    /// Results under the same keys.
    InputResponses,
    Entry(List),
    /// A string or number that peers hand back or compare, and that no model reads.
    Opaque,
    /// An array of those.
    OpaqueList,
    /// A number that the protocol defines.
    Quantity,
    /// Base64, if the block round it is an image or a sound.
    Media,
    Base64,
    /// Data in which no key has a meaning to the protocol.
    Content(Region),
}

const OTHER: Shape = Shape::Content(Region::Other);

impl Shape {
    /// The shape of the member with this key.
    pub fn member(self, key: &str) -> Self {
        match (self, key) {
            (Self::Content(_), _) => self,

            (Self::Message, "jsonrpc" | "id") => Self::Opaque,
            (Self::Message, "params") => Self::Params,
            (Self::InputRequests, _) => Self::Message,
            (Self::InputResponses, _) => Self::Result,

            (Self::Params, "arguments") => Self::Content(Region::Argument),
            (Self::Params, "cursor" | "progressToken" | "requestId" | "elicitationId") => {
                Self::Opaque
            }
            (Self::Params, "progress" | "total" | "maxTokens") => Self::Quantity,
            (Self::Params, "inputResponses") => Self::InputResponses,
            (Self::Params, "tools") => Self::Content(Region::Definition),

            (Self::Params, "url") | (Self::Block, "uri") => Self::Content(Region::Link),
            (Self::Params, "notifications") => Self::Filter,
            (Self::Filter, "taskIds") => Self::OpaqueList,
            (Self::Error, "data") => Self::ErrorData,
            (Self::ErrorData, "elicitations") => Self::Params,

            (Self::Result, "nextCursor") => Self::Opaque,
            (Self::Result, "tools") => Self::Entry(List::Tools),
            (Self::Result, "resources") => Self::Entry(List::Resources),
            (Self::Result, "resourceTemplates") => Self::Entry(List::Templates),
            (Self::Result, "prompts") => Self::Entry(List::Prompts),
            (Self::Result, "skills" | "skill") => Self::Entry(List::Skills),
            (Self::Entry(List::Skills), "resources") => Self::Entry(List::Resources),
            (Self::Result, "content" | "contents") => Self::Block,
            (Self::Result | Self::Block, "structuredContent") => Self::Content(Region::Structured),

            // A task's fields come on their own, or spread in a result or a notification.
            (Self::Message | Self::Params | Self::Result | Self::Task, "result") => Self::Result,
            (Self::Message | Self::Params | Self::Result | Self::Task, "error") => Self::Error,
            (Self::Params | Self::Result | Self::Task, key) => match key {
                "taskId" | "requestState" => Self::Opaque,
                "ttl" | "ttlMs" | "pollInterval" | "pollIntervalMs" => Self::Quantity,
                "task" | "tasks" => Self::Task,
                "inputRequests" => Self::InputRequests,
                "messages" => Self::Block,
                "_meta" => Self::Meta,
                _ => OTHER,
            },

            (Self::Error, "code") | (Self::Block | Self::Entry(_), "size") => Self::Quantity,
            (Self::Entry(_), _) => Self::Content(Region::Definition),

            (Self::Block, "text") => Self::Content(Region::Text),
            (Self::Block, "content" | "resource") => Self::Block,
            (Self::Block, "input") => Self::Content(Region::Argument),
            (Self::Block, "data") => Self::Media,
            (Self::Block, "blob") => Self::Base64,

            (
                Self::Meta,
                "progressToken"
                | "traceparent"
                | "tracestate"
                | "baggage"
                | "io.modelcontextprotocol/subscriptionId",
            ) => Self::Opaque,
            (Self::Meta, "io.modelcontextprotocol/related-task") => Self::Task,

            _ => OTHER,
        }
    }

    pub fn region(self) -> Region {
        match self {
            Self::Content(region) => region,
            Self::Entry(_) => Region::Definition,
            _ => Region::Other,
        }
    }

    /// Whether a repeated key here could make a peer act on something else than the guard saw.
    pub fn needs_distinct_keys(self) -> bool {
        match self {
            Self::Content(region) => region == Region::Argument,
            other => other != Self::ErrorData,
        }
    }

    /// The list whose entries have this shape.
    pub fn list(self) -> Option<List> {
        match self {
            Self::Entry(list) => Some(list),
            Self::Block => Some(List::Blocks),
            _ => None,
        }
    }
}
