//! The image that `docker run` or the like has been asked for.

use super::tables::{CONTAINER_RUN, CONTAINER_RUNTIME};
use super::{Invocation, Package, Words};

/// Docker Hub, where an image with no registry is.
const DEFAULT_REGISTRIES: [&str; 3] = ["docker.io/", "index.docker.io/", "registry-1.docker.io/"];

impl Invocation {
    pub(super) fn parse_container(&mut self, rest: &mut Words<'_>) {
        let mut takes = |name| CONTAINER_RUNTIME.subcommand(rest, name).is_some();
        takes("container");
        let is_run = takes("run");
        self.runs_container = is_run || takes("exec");
        if !is_run {
            return;
        }
        match CONTAINER_RUN.scan(rest).sure_operand() {
            Some((index, image)) => {
                self.program_words.push(index);
                self.package = Some(image_package(image));
            }
            None => self.is_unknown = true,
        }
    }
}

fn image_package(image: &str) -> Package {
    let image = image.strip_prefix("docker://").unwrap_or(image);
    let image = image.split_once('@').map_or(image, |(name, _digest)| name);
    let (name, tag) = match image.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag.into())),
        _ => (image, None),
    };
    let name = (DEFAULT_REGISTRIES
        .iter()
        .find_map(|registry| name.strip_prefix(registry)))
    .unwrap_or(name);
    Package {
        name: name.strip_prefix("library/").unwrap_or(name).into(),
        version: tag,
    }
}
