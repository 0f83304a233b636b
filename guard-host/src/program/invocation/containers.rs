//! The image that `docker run` or the like has been asked for.

use super::{Invocation, Package, Words, has};

/// `docker run` has far fewer options without a value than with one.
const CONTAINER_SWITCHES: &str = "--rm --init --interactive --tty --detach --privileged --quiet \
    --read-only --publish-all --no-healthcheck --sig-proxy --no-hosts --replace --rootfs --debug \
    --oom-kill-disable --env-host --remote --rmi --tls --tlsverify";

impl Invocation {
    pub(super) fn parse_container(&mut self, rest: &mut Words<'_>) {
        let mut operand = || {
            while let Some((index, word)) = rest.next() {
                let Some(letters) = word.strip_prefix('-') else {
                    return Some((index, word));
                };
                let switches = letters.chars().all(|letter| "ditPqD".contains(letter));
                let attached =
                    word.contains('=') || (!letters.starts_with('-') && letters.len() > 1);
                if !switches && !attached && !has(CONTAINER_SWITCHES, word) {
                    rest.next();
                }
            }
            None
        };
        let command = operand().and_then(|found| {
            if found.1 == "container" {
                operand()
            } else {
                Some(found)
            }
        });
        self.runs_container = command.is_some_and(|(_, word)| word == "run" || word == "exec");
        if let Some((index, image)) =
            operand().filter(|_| command.is_some_and(|(_, word)| word == "run"))
        {
            self.program_words.push(index);
            self.package = Some(image_package(image));
        }
    }
}

fn image_package(image: &str) -> Package {
    let image = image.split_once('@').map_or(image, |(name, _digest)| name);
    let (name, tag) = match image.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag.into())),
        _ => (image, None),
    };
    let name = name.strip_prefix("docker.io/").unwrap_or(name);
    Package {
        name: name.strip_prefix("library/").unwrap_or(name).into(),
        version: tag,
    }
}
