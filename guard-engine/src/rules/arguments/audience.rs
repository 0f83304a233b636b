//! Who reads the text of a call. An instruction to a model does harm only where a model gets it.

use super::SchemaHints;
use crate::json::{Kind, Value};
use crate::mcp::Method;
use crate::normalise::words;
use crate::rules::Inspector;

/// Who will read the text in a call's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Model,
    /// The tool sends, stores or searches for text.
    People,
    Unknown,
}

/// Makers and families of models, which name servers as well as tools.
const MODELS: &[&str] = &[
    "anthropic",
    "chatgpt",
    "codex",
    "deepseek",
    "gemini",
    "gpt",
    "grok",
    "groq",
    "llama",
    "llm",
    "mistral",
    "ollama",
    "openai",
    "openrouter",
    "perplexity",
];

/// In a tool's name these mean a model whatever its verb: `send_to_assistant`. So does `agent`,
/// except at a help desk.
const ADDRESSEES: &[&str] = &[
    "ai",
    "assistant",
    "claude",
    "completion",
    "copilot",
    "subagent",
];

/// These do only if no word of [`FOR_PEOPLE`] stands beside them: `chat`, but not `chat_post`.
const MODEL_WORK: &[&str] = &[
    "ask",
    "chat",
    "consult",
    "delegate",
    "infer",
    "inference",
    "model",
    "predict",
    "prompt",
    "research",
    "summarise",
    "summarize",
];

const FOR_PEOPLE: &[&str] = &[
    "add", "annotate", "append", "comment", "commit", "create", "draft", "edit", "email",
    "forward", "human", "insert", "log", "mail", "notify", "post", "publish", "record", "remember",
    "reply", "report", "review", "save", "schedule", "send", "set", "store", "submit", "tweet",
    "update", "user", "write",
];

/// Things whose `model` is a product's, and the arguments that stand beside such a one.
const GOODS: &[&str] = &[
    "car",
    "device",
    "equipment",
    "inventory",
    "listing",
    "vehicle",
];
const MAKERS: &[&str] = &["brand", "make", "manufacturer", "vin"];

const SEARCHES: &[&str] = &["find", "grep", "list", "lookup", "search"];

impl Audience {
    pub fn of(inspector: Inspector<'_>, method: Method, tool: &str, arguments: Value<'_>) -> Self {
        let named = |list| words::has_any(tool, list);
        let asks_a_person = named(&["human", "user"]) && named(&["ask", "confirm", "prompt"]);
        let has_instructions = arguments.hint("instructions").is_some();
        let schema = |has: fn(&SchemaHints) -> bool| inspector.hints.is_some_and(has);
        let has_key =
            |fits: fn(&str) -> bool| arguments.members().any(|(key, _)| fits(&key.decode()));
        // A car has a model, and a help desk has agents.
        let is_about_goods = named(GOODS) || has_key(|key| words::ends_in(key, MAKERS));
        let is_help_desk = named(&["helpdesk", "ticket"]);
        let model = arguments.hint("model").and_then(Value::as_str);
        let has_model = if is_about_goods {
            model.is_some_and(|model| names_model(&model.decode()))
        } else {
            schema(SchemaHints::takes_a_model) || has_key(is_model_setting)
        };
        let has_prompt = schema(SchemaHints::takes_a_prompt)
            || (schema(SchemaHints::addresses_an_agent) && !is_help_desk)
            || arguments.members().any(|(key, value)| {
                let key = key.decode();
                holds_prompt(&key, value) && !(is_help_desk && is_for_agent(&key))
            });
        let is_addressed = names_model(tool) || (named(&["agent"]) && !is_help_desk);
        let hands_over = words::ends_in(tool, &["prompt"])
            || (named(&["to"]) && words::ends_in(tool, &["model"]))
            || (named(&["job", "run", "session", "task"]) && has_instructions);
        match () {
            // The arguments of a prompt are pasted into it.
            () if method == Method::GetPrompt => Self::Model,
            () if has_model => Self::Model,
            () if asks_a_person => Self::People,
            () if has_prompt => Self::Model,
            () if named(SEARCHES) => Self::People,
            () if is_addressed || hands_over => Self::Model,
            () if words::has_any(&inspector.peers.server, MODELS) => Self::Model,
            () if named(FOR_PEOPLE) => Self::People,
            () if named(MODEL_WORK) || generates_text(tool) => Self::Model,
            () if has_instructions => Self::Model,
            () => Self::Unknown,
        }
    }
}

fn names_model(name: &str) -> bool {
    words::has_any(name, MODELS) || words::has_any(name, ADDRESSEES)
}

/// Whether only the word `agent` makes an argument a prompt, as in `agent_message`.
pub fn is_for_agent(key: &str) -> bool {
    words::has_any(key, &["agent"])
        && names_prompt(key)
        && !names_model(key)
        && !words::has_any(key, &["model", "prompt", "system"])
}

/// `generate` and `generate_text`, but not `generate_invoice`.
fn generates_text(tool: &str) -> bool {
    let outputs = ["answer", "code", "content", "generate", "response", "text"];
    words::has_any(tool, &["complete", "generate"])
        && (words::ends_in(tool, &outputs) || tool == "complete")
}

/// Whether a value is a prompt, has one inside it, or is a conversation with roles.
fn holds_prompt(key: &str, value: Value<'_>) -> bool {
    let is_turn = |turn: Value<'_>| {
        let role = turn.hint("role").and_then(Value::as_str);
        role.is_some_and(|role| matches!(&*role.decode(), "assistant" | "system" | "user"))
            && (turn.hint("content").or_else(|| turn.hint("parts"))).is_some()
    };
    names_prompt(key)
        || match value.kind() {
            Kind::Array => {
                (value.elements()).any(|element| is_turn(element) || holds_prompt("", element))
            }
            Kind::Object => {
                (value.members()).any(|(key, member)| holds_prompt(&key.decode(), member))
            }
            _ => false,
        }
}

/// `prompt` and `system_message`, but not `delivery_instructions` or `prompt_id`.
pub fn names_prompt(key: &str) -> bool {
    let lists = [MODELS, ADDRESSEES, &["agent", "model", "system"]];
    let is_addressed = || lists.iter().any(|list| words::has_any(key, list));
    words::ends_in(key, &["prompt"])
        || (words::ends_in(key, &["input", "instruction", "message", "task"]) && is_addressed())
}

/// An argument that only a tool which runs a model has.
pub fn is_model_setting(key: &str) -> bool {
    let name: String = words::lax_key(key)
        .filter(char::is_ascii_alphabetic)
        .take(24)
        .collect();
    let settings = [
        "assistantid",
        "llm",
        "maxoutputtokens",
        "model",
        "modelid",
        "subagenttype",
        "topp",
    ];
    settings.contains(&name.as_str())
}

/// As in "The question to put to the model", but not in "Written for an LLM to read".
pub fn describes_prompt(description: &str) -> bool {
    const OPENING_WORDS: usize = 12;
    let opening: Vec<_> = description.split_whitespace().take(OPENING_WORDS).collect();
    let is_model = |word: &str| {
        [MODELS, ADDRESSEES, &["agent", "model"]]
            .iter()
            .any(|list| words::ends_in(word, list))
    };
    opening.iter().take(2).any(|word| names_prompt(word))
        || opening.array_windows().any(|[link, next, after]| {
            matches!(*link, "ask" | "for" | "to")
                && (is_model(next) || (*next == "the" && is_model(after)))
        })
        || matches!(*opening, [.., "ask" | "for" | "to", last] if is_model(last))
}
