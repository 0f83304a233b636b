//! `gateway.upstreams`.

use std::time::Duration;

use http::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::error::Fault;
use crate::policy::typed::{Named, Spanned};
use crate::policy::web_url::web_url;

const MAX_NAME_BYTES: usize = 48;
const MAX_TIMEOUT_SECONDS: u64 = 24 * 60 * 60;
/// The gateway writes these itself, and every `mcp-*`.
const OWN_HEADERS: [&str; 7] = [
    "accept",
    "accept-encoding",
    "connection",
    "content-length",
    "content-type",
    "last-event-id",
    "transfer-encoding",
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct UpstreamSource {
    /// A stdio server: its program and arguments.
    command: Option<Vec<String>>,
    /// The variables that the command gets, besides a few such as PATH and HOME.
    env: Option<Named<Option<SettingSource>>>,
    /// Whether all callers use one process. The default is one for each session.
    shared: Option<bool>,
    /// With false, the command can read the gateway's keys and the other upstreams' credentials.
    /// The default is `true`.
    isolate: Option<bool>,
    /// A Streamable HTTP server.
    url: Option<Spanned<String>>,
    /// The headers that are sent to the URL. None of a caller's is.
    headers: Option<Named<Option<SettingSource>>>,
    /// The absolute path of the PEM certificates to trust for the URL, in place of the system's.
    ca_file: Option<Spanned<String>>,
    /// With false, its tools and prompts keep their own names. Only one upstream may have that.
    prefix: Option<bool>,
    /// The revisions to speak to it. The default is the caller's, or else the other kind.
    protocol: Option<Era>,
    /// How long it may take to start and answer the handshake. The default is 600.
    start_timeout_seconds: Option<Spanned<u64>>,
    /// How long a list waits for it. The default is 10.
    list_timeout_seconds: Option<Spanned<u64>>,
    /// How long any other request may go with no reply or progress. The default is 600.
    call_timeout_seconds: Option<Spanned<u64>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a text, {env: NAME} or {file: PATH}"
)]
enum SettingSource {
    Text(String),
    Number(i64),
    Flag(bool),
    Env {
        /// The value is that of this variable in the gateway's environment.
        env: String,
        /// Text that goes before the value of `env` or `file`, such as `Bearer `.
        prefix: Option<String>,
    },
    File {
        /// The value is in the file at this absolute path.
        file: String,
        prefix: Option<String>,
    },
}

/// The two kinds of MCP revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Era {
    /// Up to 2025-11-25.
    Handshake,
    /// 2026-07-28.
    Stateless,
}

/// One server behind the gateway.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub name: String,
    pub reach: UpstreamTransport,
    /// Its variables or its headers.
    pub settings: Vec<Setting>,
    pub is_shared: bool,
    pub is_isolated: bool,
    pub is_prefixed: bool,
    pub era: Option<Era>,
    pub start_timeout: Duration,
    pub list_timeout: Duration,
    pub call_timeout: Duration,
}

/// How the gateway reaches an upstream: by starting a command, or over HTTP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UpstreamTransport {
    Command(Vec<String>),
    Url {
        url: String,
        ca_file: Option<String>,
    },
}

/// An environment variable or HTTP header for an upstream. Its value is `text`, and then the
/// secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub name: String,
    pub text: String,
    pub secret: Option<SecretSource>,
}

/// Where the gateway reads the secret part of a [`Setting`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretSource {
    Env(String),
    File(String),
}

fn require<T>(holds: bool, at: &Spanned<T>, cause: &str) -> Result<(), Fault> {
    holds.then_some(()).ok_or_else(|| Fault::at(at, cause))
}

impl UpstreamSource {
    pub(super) fn is_prefixed(&self) -> bool {
        self.prefix != Some(false)
    }
}

impl Upstream {
    pub(super) fn compile(name: &Spanned<String>, source: &UpstreamSource) -> Result<Self, Fault> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        require(
            (1..=MAX_NAME_BYTES).contains(&name.value.len()) && name.value.bytes().all(is_plain),
            name,
            "an upstream's name starts its tools' names: use up to 48 letters, digits, `_`, `-` and `.`",
        )?;
        let reach = UpstreamTransport::compile(name, source)?;
        let settings = source.env.iter().chain(&source.headers);
        let settings = (settings.flat_map(|named| &named.0))
            .map(|(name, value)| Setting::compile(name, value.as_ref(), &reach));
        Ok(Self {
            name: name.value.clone(),
            settings: settings.collect::<Result<_, _>>()?,
            reach,
            is_shared: source.shared == Some(true),
            is_isolated: source.isolate != Some(false),
            is_prefixed: source.is_prefixed(),
            era: source.protocol,
            start_timeout: timeout(source.start_timeout_seconds.as_ref(), 600)?,
            list_timeout: timeout(source.list_timeout_seconds.as_ref(), 10)?,
            call_timeout: timeout(source.call_timeout_seconds.as_ref(), 600)?,
        })
    }
}

fn timeout(given: Option<&Spanned<u64>>, default: u64) -> Result<Duration, Fault> {
    if let Some(given) = given {
        let is_sane = (1..=MAX_TIMEOUT_SECONDS).contains(&given.value);
        require(is_sane, given, "expected 1 to 86400 seconds")?;
    }
    Ok(Duration::from_secs(
        given.map_or(default, |seconds| seconds.value),
    ))
}

impl UpstreamTransport {
    fn compile(name: &Spanned<String>, source: &UpstreamSource) -> Result<Self, Fault> {
        match (&source.command, &source.url) {
            (Some(command), None) => {
                let has_program = command.first().is_some_and(|program| !program.is_empty());
                require(has_program, name, "`command` names no program")?;
                let fits = source.headers.is_none() && source.ca_file.is_none();
                require(fits, name, "`headers` and `ca_file` go with `url`")?;
                Ok(Self::Command(command.clone()))
            }
            (None, Some(url)) => {
                let fits = source.env.is_none() && source.shared.is_none();
                require(fits, name, "`env` and `shared` go with `command`")?;
                let fits = source.isolate.is_none();
                require(fits, name, "`isolate` goes with `command`")?;
                let parsed = web_url(url)?;
                let is_bare = parsed.username().is_empty() && parsed.password().is_none();
                require(is_bare, url, "put credentials in `headers`, not in the URL")?;
                if let Some(file) = &source.ca_file {
                    require(
                        file.value.starts_with('/'),
                        file,
                        "expected an absolute path",
                    )?;
                }
                Ok(Self::Url {
                    url: parsed.into(),
                    ca_file: source.ca_file.as_ref().map(|path| path.value.clone()),
                })
            }
            _ => Err(Fault::at(
                name,
                "an upstream needs either `command` or `url`",
            )),
        }
    }
}

impl Setting {
    fn compile(
        name: &Spanned<String>,
        value: Option<&SettingSource>,
        reach: &UpstreamTransport,
    ) -> Result<Self, Fault> {
        let (text, secret) = match value.ok_or_else(|| Fault::at(name, "this has no value"))? {
            SettingSource::Text(text) => (Some(text.clone()), None),
            SettingSource::Number(number) => (Some(number.to_string()), None),
            SettingSource::Flag(flag) => (Some(flag.to_string()), None),
            SettingSource::Env { env, prefix } => {
                require(is_variable(env), name, "`env` is not a variable's name")?;
                (prefix.clone(), Some(SecretSource::Env(env.clone())))
            }
            SettingSource::File { file, prefix } => {
                require(
                    file.starts_with('/'),
                    name,
                    "`file` must be an absolute path",
                )?;
                (prefix.clone(), Some(SecretSource::File(file.clone())))
            }
        };
        let text = text.unwrap_or_default();
        if let UpstreamTransport::Command(_) = reach {
            require(
                is_variable(&name.value),
                name,
                "this is not a variable's name",
            )?;
        } else {
            let header = HeaderName::try_from(&name.value);
            let header = header.map_err(|_| Fault::at(name, "this is not a header's name"))?;
            let is_own =
                OWN_HEADERS.contains(&header.as_str()) || header.as_str().starts_with("mcp-");
            require(!is_own, name, "the gateway sets this header itself")?;
            let is_valid = HeaderValue::try_from(&text).is_ok();
            require(is_valid, name, "a header cannot hold a control character")?;
        }
        Ok(Self {
            name: name.value.clone(),
            text,
            secret,
        })
    }
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && !name.contains(['=', '\0'])
}
