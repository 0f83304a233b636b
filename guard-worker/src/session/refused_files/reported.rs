//! Finds refused paths in a server's own errors, where there are no probes to report them.

use std::collections::HashSet;

use guard_engine::mentions_denial;
use serde_json::Value;

use super::shown;

const MAX_REPLY_BYTES: usize = 256 * 1024;
const MAX_PATHS: usize = 64;

/// The paths that one session's server has complained of.
#[derive(Default)]
pub struct ReportedFiles(HashSet<String>);

impl ReportedFiles {
    /// Those that a failed reply names for the first time, fit for a log.
    pub fn new_in(&mut self, reply: &[u8]) -> Vec<String> {
        let is_worth_reading = reply.len() <= MAX_REPLY_BYTES && mentions_denial(reply);
        let reply = is_worth_reading.then(|| serde_json::from_slice::<Value>(reply).ok());
        let Some(reply) = reply.flatten() else {
            return Vec::new();
        };
        let has_failed = reply.pointer("/result/isError") == Some(&Value::Bool(true));
        let content =
            (reply.pointer("/result/content").and_then(Value::as_array)).filter(|_| has_failed);
        let texts = content.into_iter().flatten().map(|item| item.get("text"));
        let texts = texts.chain([reply.pointer("/error/message")]);
        (texts.filter_map(|text| text?.as_str()).flat_map(str::lines))
            .filter(|line| mentions_denial(line.as_bytes()))
            .take(MAX_PATHS)
            .map(|line| path_in(line).map_or_else(|| "a file".into(), shown))
            .filter(|path| self.0.len() < MAX_PATHS && self.0.insert(path.clone()))
            .collect()
    }
}

/// The last absolute path, since a program's own comes first. Only a quoted one can have spaces.
fn path_in(line: &str) -> Option<&str> {
    let is_path = |word: &&str| word.starts_with('/');
    let quoted = ['\'', '"'].into_iter().find_map(|quote| {
        let (before, _) = line.rsplit_once(quote)?;
        before.rsplit(quote).find(is_path)
    });
    quoted.or_else(|| {
        Some(
            line.split_whitespace()
                .rfind(is_path)?
                .trim_end_matches(':'),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_found_in_each_runtime_s_wording() {
        for line in [
            "EACCES: permission denied, open '/a/b'",
            "[Errno 13] Permission denied: '/a/b'",
            "stderr: 'warning: unable to access '/a/b': Permission denied",
            "open /a/b: permission denied",
            "/bin/cat: /a/b: Permission denied",
        ] {
            assert_eq!(path_in(line), Some("/a/b"), "{line}");
        }
        assert_eq!(path_in("Permission denied (os error 13)"), None);
    }
}
