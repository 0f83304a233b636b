//! What a tool does, going by its name, and how that changes what its arguments are for.

use crate::detect::purpose::Purpose::{self, *};
use crate::normalise::words;

/// What a tool's name suggests that it does.
#[derive(Clone, Copy, Debug, Default)]
pub struct ToolTraits {
    pub fetches: bool,
    pub is_git: bool,
    /// It shows pages in a browser.
    pub browses: bool,
    /// Its things are notes and the like, whose names are titles.
    pub on_notes: bool,
    pub writes: bool,
    /// It passes a URL on or acts on a record of it, and does not load it.
    pub refers: bool,
    on_files: bool,
    moves: bool,
    runs: bool,
    is_shell: bool,
    is_sql: bool,
    is_document_store: bool,
}

impl ToolTraits {
    pub fn of(tool: &str) -> Self {
        let mut traits = Self::default();
        for word in words::backwards(tool) {
            match word.as_str() {
                "crawl" | "curl" | "download" | "fetch" | "http" | "scrape" | "url" | "urls"
                | "web" | "webpage" => traits.fetches = true,
                "browse" | "goto" | "navigate" => (traits.fetches, traits.browses) = (true, true),
                "browser" | "playwright" | "puppeteer" | "screenshot" | "tab" | "tabs" => {
                    traits.browses = true;
                }
                "bookmark" | "card" | "document" | "label" | "entities" | "entity" | "memories"
                | "memory" | "note" | "notes" | "observation" | "observations" | "page"
                | "relation" | "relations" | "task" | "todo" => traits.on_notes = true,
                "delete" | "post" | "register" | "remove" | "send" | "set" | "share"
                | "subscribe" | "webhook" => traits.refers = true,
                "git" => traits.is_git = true,
                "add" | "append" | "create" | "edit" | "insert" | "modify" | "push" | "put"
                | "replace" | "save" | "update" | "upload" | "write" => traits.writes = true,
                "editor" | "multiedit" | "patch" => (traits.writes, traits.on_files) = (true, true),
                "directory" | "file" | "files" | "folder" | "gist" | "notebook" => {
                    traits.on_files = true;
                }
                "copy" | "cp" | "move" | "mv" | "rename" => traits.moves = true,
                "eval" | "evaluate" | "exec" | "execute" | "run" => traits.runs = true,
                "bash" | "cmd" | "command" | "powershell" | "process" | "sh" | "shell"
                | "terminal" => traits.is_shell = true,
                "mysql" | "postgres" | "sql" | "sqlite" => traits.is_sql = true,
                "aggregate" | "documents" | "many" | "mongo" | "mongodb" => {
                    traits.is_document_store = true;
                }
                _ => {}
            }
        }
        // Chrome's and the memory server's own names, whose words alone say too little.
        traits.browses |= tool.ends_with("new_page");
        traits.on_notes |= tool.ends_with("open_nodes");
        traits
    }

    /// A tool that is given a path works on files, whatever it is called.
    pub fn given_a_path(&mut self) {
        self.on_files = true;
    }

    /// What an argument of this tool is for, from what its own name or schema says.
    pub fn refine(self, key: &str, purpose: Purpose) -> Purpose {
        let is_any =
            |names: &[&str]| words::backwards(key).any(|word| names.contains(&word.as_str()));
        let writes_files = self.writes && self.on_files;
        let text = [
            "data", "edits", "line", "lines", "new", "old", "replace", "source", "str",
        ];
        let ends = [
            "dest",
            "destination",
            "dst",
            "from",
            "source",
            "src",
            "target",
            "to",
        ];
        match purpose {
            Prose | Code | Search | Pattern if writes_files => FileContent,
            Unknown if self.moves && self.on_files && is_any(&ends) => Path,
            Unknown if writes_files && is_any(&text) => FileContent,
            Unknown if self.is_git => Operand,
            Options if (self.is_shell || self.runs) && is_any(&["args", "arguments", "argv"]) => {
                Command
            }
            Unknown | Prose if self.is_shell && is_any(&["input", "line", "stdin", "text"]) => {
                Command
            }
            Unknown if self.runs && is_any(&["input", "program", "source"]) => Code,
            Code if self.is_shell => Command,
            Search if self.is_sql => Code,
            Unknown if self.is_document_store => Filter,
            Unknown if self.fetches && is_any(&["address", "site", "source", "target"]) => Url,
            Uri if self.fetches => Url,
            _ => purpose,
        }
    }
}
