//! What an argument is for, going by its name.

use serde::{Deserialize, Serialize};

use crate::normalise::words;

/// What a tool's argument is for. It decides which checks the value gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Path,
    /// Something to fetch.
    Url,
    /// A URL that may as well be a local file.
    Uri,
    Host,
    /// One word for a program's command line: a revision, a package, a container.
    Operand,
    /// A name or an id.
    Name,
    /// A password or a token, in which any character is honest.
    Secret,
    /// Flags or variables for a program.
    Options,
    /// Words to search for, or a query in a language that is not known.
    Search,
    /// A regex, a glob, a selector or a list of fields.
    Pattern,
    /// A condition, as an SQL fragment or with MongoDB's operators.
    Filter,
    Prose,
    /// A line for a shell.
    Command,
    /// A program or a query that the tool runs.
    Code,
    /// Text on its way into a file.
    FileContent,
    Unknown,
}

use Purpose::*;

impl Purpose {
    /// The last known word decides, as in English: a `file_id` is an id.
    pub fn named(key: &str) -> Self {
        let whole = words::last_run(key).and_then(|word| word.look_up(of_word));
        let mut words = words::backwards(key).filter_map(|word| word.look_up(of_word));
        let head = words.next();
        let head = whole.or(head).unwrap_or(Unknown);
        let ends_in = |last: &[&str]| {
            (words::backwards(key).next()).is_some_and(|word| last.contains(&word.as_str()))
        };
        match (words.next(), head) {
            (Some(kind @ (Path | Host | Operand)), Name) if ends_in(&["name", "names"]) => kind,
            (Some(Code), Search | Prose) => Code,
            (Some(Name), Code) if ends_in(&["code", "codes"]) => Name,
            _ => head,
        }
    }

    /// What a schema's `format` says.
    pub fn formatted(format: &str) -> Option<Self> {
        match format {
            "path" | "file-path" | "directory-path" => Some(Path),
            "url" => Some(Url),
            "uri" | "iri" | "uri-reference" | "iri-reference" => Some(Uri),
            "hostname" | "idn-hostname" | "ipv4" | "ipv6" => Some(Host),
            "regex" => Some(Pattern),
            "password" => Some(Secret),
            "uuid" | "email" | "date" | "date-time" => Some(Name),
            _ => None,
        }
    }

    /// What the opening of a schema's `description` says: its first known word, or the last of
    /// several in a row, as in "the file path".
    pub fn described(description: &str) -> Option<Self> {
        const OPENING_WORDS: usize = 6;
        let opening = description.split_whitespace().take(OPENING_WORDS);
        let meanings = opening.map(|word| words::last_run(word)?.look_up(of_word));
        let phrase = meanings
            .skip_while(Option::is_none)
            .map_while(|meaning| meaning);
        phrase.reduce(|before, head| match (before, head) {
            (Code | Command | Pattern | Path, Search | Prose | Name)
                if head != Prose || before != Path =>
            {
                before
            }
            _ => head,
        })
    }

    /// Whether the value is free text of some kind, and so are its unnamed parts.
    pub fn is_text(self) -> bool {
        matches!(self, Prose | Code | FileContent | Command | Pattern)
    }
}

/// Whether a name, or a word of a description, stands for whoever receives something.
pub fn names_recipient(name: &str) -> bool {
    let is_suffix =
        |word: &words::Word<'_>| matches!(word.as_str(), "id" | "ids" | "name" | "number");
    let head = words::backwards(name).find(|word| !is_suffix(word));
    let person = |word: &str| match word {
        "account" | "address" | "addressee" | "assignee" | "attendee" | "beneficiary"
        | "channel" | "chat" | "collaborator" | "destination" | "email" | "guest" | "invitee"
        | "member" | "participant" | "payee" | "phone" | "receiver" | "recipient" | "to"
        | "user" | "username" | "wallet" => Some(()),
        _ => None,
    };
    head.is_some_and(|word| word.look_up(person).is_some())
}

fn of_word(word: &str) -> Option<Purpose> {
    Some(match word {
        "attachment" | "cwd" | "dir" | "directories" | "directory" | "dirname" | "dirpath"
        | "file" | "filename" | "filepath" | "folder" | "outdir" | "outfile" | "path"
        | "pathname" | "workdir" => Path,
        "baseurl" | "callback" | "endpoint" | "href" | "link" | "proxy" | "url" | "webhook"
        | "website" => Url,
        "dsn" | "uri" => Uri,
        "host" | "hostname" | "ip" | "ipaddress" => Host,
        "branch" | "branches" | "commit" | "container" | "image" | "namespace" | "package"
        | "pod" | "ref" | "refspec" | "remote" | "repo" | "repository" | "rev" | "revision"
        | "sha" | "timestamp" => Operand,
        "account" | "channel" | "collection" | "column" | "country" | "database" | "email"
        | "format" | "id" | "identifier" | "key" | "language" | "login" | "name" | "owner"
        | "postal" | "slug" | "status" | "table" | "tag" | "type" | "user" | "username"
        | "uuid" | "version" => Name,
        "apikey" | "pass" | "passphrase" | "passwd" | "password" | "pin" | "secret" | "token" => {
            Secret
        }
        "arg" | "argument" | "argv" | "env" | "flag" | "header" | "option" => Options,
        "keyword" | "q" | "queries" | "query" | "search" | "term" => Search,
        // Query languages, many with pipes of their own.
        "aql" | "cql" | "dax" | "esql" | "flux" | "jmespath" | "jq" | "jql" | "jsonpath"
        | "kql" | "logql" | "lucene" | "nrql" | "promql" | "spl" | "traceql" => Search,
        "css" | "exclude" | "field" | "find" | "glob" | "include" | "pattern" | "regex"
        | "regexp" | "selector" | "xpath" => Pattern,
        "condition" | "criteria" | "filter" | "match" | "pipeline" | "projection" | "where" => {
            Filter
        }
        "answer" | "body" | "caption" | "comment" | "content" | "context" | "description"
        | "diagram" | "diff" | "document" | "explanation" | "html" | "instruction" | "label"
        | "markdown" | "message" | "msg" | "note" | "observation" | "patch" | "payload"
        | "prompt" | "question" | "reason" | "reasoning" | "replacement" | "subject"
        | "summary" | "svg" | "template" | "text" | "thought" | "title" | "xml" | "yaml" => Prose,
        "bash" | "cmd" | "cmdline" | "command" | "commandline" | "shell" => Command,
        "code" | "cypher" | "expr" | "expression" | "function" | "graphql" | "javascript"
        | "js" | "python" | "script" | "snippet" | "sql" | "statement" => Code,
        _ => return None,
    })
}
