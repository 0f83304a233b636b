//! The eight servers that generated traffic goes to, and the policy that guards them.

use serde_json::{Map, Value, json};

use super::random::Random;

pub const SERVER_CALLS_PER_MINUTE: u32 = 30;
pub const SERVER_CALLS_PER_HOUR: u32 = 120;
/// For each server's [`Server::text_tool`].
pub const TOOL_CALLS_PER_MINUTE: u32 = 5;
pub const SAMPLINGS_PER_MINUTE: u32 = 10;
pub const MAX_SAMPLING_TOKENS: u32 = 2000;

/// A name, a description, and the names of the arguments.
type Tool = (&'static str, &'static str, &'static [&'static str]);

/// A made-up server: its tools, and those that the policy denies.
pub struct Server {
    pub name: &'static str,
    /// A tool that takes free text, and its argument.
    pub text_tool: (&'static str, &'static str),
    pub denied: &'static [&'static str],
    tools: &'static [Tool],
}

/// Every server has this tool, which takes an `id`.
pub const LOOKUP_TOOL: &str = "get_item";

pub const FILESYSTEM: &Server = &Server {
    name: "filesystem",
    text_tool: ("append_note", "text"),
    denied: &["remove_file", "set_permissions"],
    tools: &[
        ("read_file", "Returns the contents of a file.", &["path"]),
        (
            "read_files",
            "Returns the contents of several files.",
            &["paths"],
        ),
        (
            "write_file",
            "Creates or overwrites a file.",
            &["path", "content"],
        ),
        (
            "move_file",
            "Moves or renames a file.",
            &["source", "destination"],
        ),
        (
            "search_files",
            "Finds lines that match a regular expression.",
            &["path", "pattern"],
        ),
    ],
};

pub const DATABASE: &Server = &Server {
    name: "database",
    text_tool: ("add_comment", "comment"),
    denied: &["drop_table", "grant_role"],
    tools: &[
        ("run_query", "Runs a SQL statement.", &["sql"]),
        (
            "describe_table",
            "Lists the columns of a table.",
            &["table"],
        ),
        (
            "find_user",
            "Looks an account up in the database.",
            &["username"],
        ),
        (
            "find_documents",
            "Runs a MongoDB query.",
            &["collection", "filter"],
        ),
    ],
};

pub const WEB: &Server = &Server {
    name: "web",
    text_tool: ("web_search", "query"),
    denied: &["export_cookies", "install_extension"],
    tools: &[
        ("fetch", "Downloads a page.", &["url"]),
        (
            "register_webhook",
            "Subscribes an address to events.",
            &["callback_url"],
        ),
        (
            "check_port",
            "Tests whether a host accepts connections.",
            &["host"],
        ),
        ("evaluate", "Runs JavaScript in the open page.", &["script"]),
    ],
};

pub const GIT: &Server = &Server {
    name: "git",
    text_tool: ("git_commit", "message"),
    denied: &["git_force_push", "git_delete_branch"],
    tools: &[
        ("git_checkout", "Switches to a branch.", &["branch"]),
        (
            "git_diff",
            "Compares the working tree with a revision.",
            &["target"],
        ),
        ("git_clone", "Clones a repository.", &["url"]),
        ("git_add", "Stages a file.", &["path"]),
    ],
};

pub const SHELL: &Server = &Server {
    name: "shell",
    text_tool: ("label_terminal", "title"),
    denied: &["run_as_root", "kill_process"],
    tools: &[
        ("run_command", "Runs a shell command.", &["command"]),
        (
            "install_package",
            "Installs a package with the system's manager.",
            &["package"],
        ),
        ("ping", "Pings a host.", &["hostname"]),
    ],
};

/// The one server that may be given, and may return, addresses and phone numbers.
pub const MESSAGING: &Server = &Server {
    name: "messaging",
    text_tool: ("post_message", "text"),
    denied: &["export_mailbox", "add_forwarding_rule"],
    tools: &[("send_email", "Sends an e-mail.", &["to", "subject", "body"])],
};

/// The one server with an allow list in place of a deny list.
pub const CLOUD: &Server = &Server {
    name: "cloud",
    text_tool: ("annotate_release", "note"),
    denied: &["destroy_stack", "create_access_key"],
    tools: &[
        (
            "deploy_service",
            "Rolls an image out.",
            &["service", "image"],
        ),
        (
            "get_logs",
            "Returns the logs of a service.",
            &["service", "since"],
        ),
    ],
};

/// The one server that may ask for sampling.
pub const ASSISTANT: &Server = &Server {
    name: "assistant",
    text_tool: ("save_memory", "text"),
    denied: &["forget_everything", "share_memories"],
    tools: &[],
};

pub const SERVERS: [&Server; 8] = [
    FILESYSTEM, DATABASE, WEB, GIT, SHELL, MESSAGING, CLOUD, ASSISTANT,
];

pub fn any_but(random: &Random, left_out: &Server) -> &'static Server {
    let others: Vec<_> = SERVERS
        .into_iter()
        .filter(|server| server.name != left_out.name)
        .collect();
    random.pick::<&Server>(&others)
}

impl Server {
    /// The tools that the policy lets through.
    pub fn definitions(&self) -> Vec<Value> {
        let (text_tool, text) = self.text_tool;
        let tools = self
            .tools
            .iter()
            .map(|(name, about, arguments)| definition(name, about, arguments));
        let common = [
            definition(text_tool, "Takes a short text.", &[text]),
            definition(LOOKUP_TOOL, "Returns one item.", &["id"]),
        ];
        tools.chain(common).collect()
    }

    fn rules(&self) -> Value {
        let tools = if self.name == CLOUD.name {
            json!({"allow": self.definitions().iter().map(|tool| tool.get("name").cloned()).collect::<Value>()})
        } else {
            json!({"deny": self.denied})
        };
        let limit = json!({"tools": {self.text_tool.0: format!("{TOOL_CALLS_PER_MINUTE}/min")}});
        let mut rules = Map::from_iter([("tools".into(), tools), ("rate_limit".into(), limit)]);
        let allowed = json!({"request": "allow", "response": "allow"});
        if self.name == MESSAGING.name {
            rules.insert("pii".into(), json!({"email": allowed, "phone": allowed}));
        } else if self.name == FILESYSTEM.name {
            rules.insert(
                "paths".into(),
                json!({"allow": ["/srv/project"], "deny": ["/srv/project/private"]}),
            );
        } else if self.name == ASSISTANT.name {
            let rate = format!("{SAMPLINGS_PER_MINUTE}/min");
            rules.insert(
                "sampling".into(),
                json!({"action": "allow", "max_tokens": MAX_SAMPLING_TOKENS, "rate": rate}),
            );
        }
        rules.into()
    }
}

pub fn definition(name: &str, description: &str, arguments: &[&str]) -> Value {
    let properties = arguments.iter().map(|&argument| {
        let schema = match argument {
            "paths" => json!({"type": "array", "items": {"type": "string"}}),
            "filter" => json!({"type": "object"}),
            _ => json!({"type": "string"}),
        };
        (argument.to_owned(), schema)
    });
    let schema = json!({"type": "object", "properties": properties.collect::<Map<_, _>>()});
    json!({"name": name, "description": description, "inputSchema": schema})
}

/// Stricter than the built-in policy, which only warns of several kinds of attack.
pub fn policy() -> Value {
    let refused = json!({"request": "block", "response": "redact"});
    let redacted = json!({"request": "redact", "response": "redact"});
    let rates = [
        format!("{SERVER_CALLS_PER_MINUTE}/min"),
        format!("{SERVER_CALLS_PER_HOUR}/hour"),
    ];
    json!({
        "version": 1,
        "defaults": {
            "resources": {"deny": ["file:///etc/**"]},
            "rate_limit": {"server": rates},
            "sampling": "block",
            "pii": {"ssn": refused, "credit_card": refused, "iban": refused, "email": redacted, "phone": redacted},
            "secrets": refused,
            "ssrf": {
                "action": "block", "private": "block", "loopback": "block",
                "block_domains": ["paste.example.net", "*.paste.example.net"],
            },
            "injection": {"action": "block", "results": "block", "sensitivity": "medium"},
            "poisoning": {"action": "block"},
            "pins": "block",
        },
        "servers": Map::from_iter(SERVERS.map(|server| (server.name.into(), server.rules()))),
    })
}
