//! Rule ids, and the words that explain each in a refusal.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// What a rule is called and what it says. None of it comes from a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub id: Cow<'static, str>,
    pub reason: Cow<'static, str>,
    pub advice: Cow<'static, str>,
}

pub(crate) const ASK_OWNER: &str = "Do not retry under another spelling. If it is needed, tell the \
                                    user, who can have the guard's policy changed.";
pub(crate) const LEAVE_OUT: &str =
    "Go on without that value, or ask the user to handle it directly.";
const SEND_LESS: &str = "Send or ask for less at a time.";
const SENDER_FAULT: &str = "This is a fault in the program that sent it: tell the user.";

/// Declares each cause as `NAME = id, reason, advice;`. A detector declares its own beside it.
macro_rules! causes {
    ($($name:ident = $id:literal, $reason:literal, $advice:expr;)*) => {
        $(pub(crate) const $name: &$crate::cause::Cause = &$crate::cause::Cause {
            id: std::borrow::Cow::Borrowed($id),
            reason: std::borrow::Cow::Borrowed($reason),
            advice: std::borrow::Cow::Borrowed($advice),
        };)*
    };
}
pub(crate) use causes;

causes! {
    LAUNCH_DENY = "launch.deny", "the policy does not allow this server to run", ASK_OWNER;
    TOOLS_DENY = "tools.deny", "the policy denies this tool", ASK_OWNER;
    TOOLS_ALLOW = "tools.allow", "this tool is not on the policy's allow list", ASK_OWNER;
    TOOLS_APPROVE = "tools.approve", "a call to this tool needs approval", ASK_OWNER;
    RESOURCES_DENY = "resources.deny", "the policy denies this resource", ASK_OWNER;
    RESOURCES_ALLOW = "resources.allow",
        "this resource is not on the policy's allow list", ASK_OWNER;
    RESOURCES_UNRESOLVED = "resources.unresolved",
        "the guard could not find out which file this resource is",
        "Check the path and try again.";
    PII_OUTPUT_SCHEMA = "pii.output_schema",
        "it holds a sensitive value that cannot be redacted within the tool's output schema",
        "Ask for a result without that field, or ask the user to look it up.";
    FRAME_OVERSIZE = "frame.oversize", "it is larger than 64 MiB", SEND_LESS;
    FRAME_DISCARDED = "frame.oversize",
        "it is larger than the guard has memory for", SEND_LESS;
    FRAME_DEPTH = "frame.depth", "it is nested more than 256 levels deep", "Use flatter data.";
    FRAME_BATCH_SIZE = "frame.batch_size", "its batch has more than 1,024 messages", SEND_LESS;
    FRAME_UTF8 = "frame.utf8", "it is not valid UTF-8", SENDER_FAULT;
    FRAME_SYNTAX = "frame.syntax", "it is not valid JSON", SENDER_FAULT;
    FRAME_CARRIAGE_RETURN = "frame.carriage_return",
        "it has a carriage return inside the line, where some programs would split it",
        SENDER_FAULT;
    FRAME_DUPLICATE_KEY = "frame.duplicate_key",
        "it has a repeated or re-cased key, which programs read in different ways",
        "Give each key once, spelled exactly.";
    FRAME_MALFORMED = "frame.malformed", "it is not a well-formed MCP message", SENDER_FAULT;
    FRAME_BANNER = "frame.banner", "it is not a JSON-RPC message", SENDER_FAULT;
    FRAME_LATE_REPLY = "frame.late_reply",
        "its request has already been answered with an error", "Nothing more is needed.";
}
