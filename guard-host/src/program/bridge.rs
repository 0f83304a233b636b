//! Bridges: stdio servers, such as mcp-remote, that stand for the remote server in their arguments.

use guard_engine::RemoteUrl;

use super::invocation::{Invocation, file_name, has};

/// The names of their packages, images and programs.
pub const NAMES: [&str; 3] = ["mcp-remote", "mcp-proxy", SUPERGATEWAY];
const SUPERGATEWAY: &str = "supergateway";
/// It has the server's URL under one of these, where the others have it as their first operand.
const SUPERGATEWAY_OPTIONS: &str = "--sse --streamableHttp --streamable-http";
/// Their values are URLs, but not the server's.
const OTHER_URL_OPTIONS: &str = "--resource --token-url --allow-origin";
/// In mcp-proxy, each takes a name and a value.
const PAIR_OPTIONS: &str = "-H --headers -e --env --named-server";

/// The URL that a command line bridges to. `package` is the installed one that it runs, if known.
pub fn url(words: &[String], package: Option<&str>) -> Option<RemoteUrl> {
    let invocation = Invocation::parse(words);
    let requested = invocation.package.as_ref().map(|asked| asked.name.as_str());
    let names = [package, requested, Some(&invocation.program)];
    let name = (names.into_iter().flatten().map(file_name)).find(|name| NAMES.contains(name))?;
    let arguments = words.get(invocation.program_words.iter().max()? + 1..)?;
    match name {
        SUPERGATEWAY => option_url(arguments),
        _ => operand_url(arguments),
    }
}

fn option_url(arguments: &[String]) -> Option<RemoteUrl> {
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        match word.split_once('=') {
            Some((option, url)) if has(SUPERGATEWAY_OPTIONS, option) => {
                return RemoteUrl::parse(url);
            }
            None if has(SUPERGATEWAY_OPTIONS, word) => return RemoteUrl::parse(words.next()?),
            _ => {}
        }
    }
    None
}

/// Any other first operand is a command, and a URL after it is that command's own.
fn operand_url(arguments: &[String]) -> Option<RemoteUrl> {
    let mut words = arguments.iter();
    let mut may_be_value = false;
    while let Some(word) = words.next() {
        if has(OTHER_URL_OPTIONS, word) {
            words.next();
            may_be_value = false;
        } else if has(PAIR_OPTIONS, word) {
            words.nth(1);
            may_be_value = false;
        } else if word.starts_with('-') {
            may_be_value = word != "--" && !word.contains('=');
        } else {
            let url = RemoteUrl::parse(word);
            if url.is_some() || !std::mem::take(&mut may_be_value) {
                return url;
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_bridge_s_own_server_counts() {
        const URL: &str = "https://a.example/mcp";
        for (command, is_bridge) in [
            ("npx -y mcp-remote@0.1.16 URL?k=1 --resource OTHER", true),
            ("npx --registry OTHER mcp-remote --header A:b URL", true),
            ("npm exec mcp-remote URL 3334", true),
            ("node /x/node_modules/.bin/mcp-remote URL", true),
            ("uvx mcp-proxy --transport streamablehttp URL", true),
            ("mcp-proxy -H Referer OTHER --token-url OTHER URL", true),
            (
                "docker run -i ghcr.io/sparfenyuk/mcp-proxy:latest URL",
                true,
            ),
            ("npx supergateway --baseUrl OTHER --sse URL", true),
            ("npx supergateway --streamableHttp=URL", true),
            ("npx supergateway --stdio x --baseUrl URL", false),
            ("mcp-proxy --port 8080 uvx fetcher URL", false),
            ("mcp-proxy --port=8080 -- fetcher URL", false),
            ("npx fetcher URL", false),
            ("grep mcp-remote URL", false),
        ] {
            let line = (command.replace("OTHER", "https://b.example/")).replace("URL", URL);
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            let found = super::url(&words, None).map(|url| url.to_string());
            assert_eq!(found.as_deref(), is_bridge.then_some(URL), "{command}");
        }
    }
}
