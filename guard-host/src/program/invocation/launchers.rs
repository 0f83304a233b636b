//! The package that npx, uvx or the like has been asked for.

use super::{Invocation, Package, Words, has, next_operand};

// Options that take the next word as their value.
const NODE_LAUNCHER: &str = "-p --package -c --call --registry --cache --prefix -w --workspace \
    --loglevel --userconfig -C --dir --allow-build --store-dir";
const PYTHON_LAUNCHER: &str = "--from --spec --with -w --with-editable --with-requirements -p \
    --python -i --index --index-url --default-index --extra-index-url -f --find-links --directory \
    --project --cache-dir --env-file --pip-args -c --constraints --exclude-newer --backend";

/// A launcher's name, the subcommands that make it run a package, and its options with a value.
const LAUNCHERS: [(&str, &[&str], &str); 13] = [
    ("npx", &[""], NODE_LAUNCHER),
    ("npm", &["exec", "x"], NODE_LAUNCHER),
    ("pnpx", &[""], NODE_LAUNCHER),
    ("pnpm", &["dlx"], NODE_LAUNCHER),
    ("pnx", &[""], NODE_LAUNCHER),
    ("pn", &["dlx"], NODE_LAUNCHER),
    ("yarn", &["dlx"], NODE_LAUNCHER),
    ("bunx", &[""], NODE_LAUNCHER),
    ("bun", &["x"], NODE_LAUNCHER),
    ("uvx", &[""], PYTHON_LAUNCHER),
    ("uv", &["tool run", "tool uvx"], PYTHON_LAUNCHER),
    ("pipx", &["run"], PYTHON_LAUNCHER),
    ("corepack", &["pnpm dlx", "yarn dlx"], NODE_LAUNCHER),
];

impl Invocation {
    /// Recognises `self.program` as a package launcher whose arguments are `rest`.
    pub(super) fn parse_launcher(&mut self, rest: Words<'_>) -> bool {
        let name = self.program.strip_suffix("-cli").unwrap_or(&self.program);
        let Some((_, subcommands, options)) = LAUNCHERS.iter().find(|(known, ..)| *known == name)
        else {
            return false;
        };
        let after_subcommand = subcommands.iter().find_map(|subcommand| {
            let mut rest = rest.clone();
            let mut parts = subcommand.split_whitespace();
            parts
                .all(|part| next_operand(&mut rest, options).is_some_and(|(_, word)| word == part))
                .then_some(rest)
        });
        if name == "bun" && after_subcommand.is_none() {
            return false;
        }
        (self.is_launcher, self.code) = (true, None);
        if let Some((index, command)) =
            after_subcommand.and_then(|mut rest| next_operand(&mut rest, options))
        {
            let package_options = if *options == NODE_LAUNCHER {
                "-p --package"
            } else {
                "--from --spec"
            };
            let named = option_value(rest.take_while(|(at, _)| *at < index), package_options);
            self.program_words
                .extend([index].into_iter().chain(named.map(|(at, _)| at)));
            self.package = spec_package(named.map_or(command, |(_, spec)| spec));
        }
        true
    }
}

fn option_value<'a>(
    mut words: impl Iterator<Item = (usize, &'a String)>,
    names: &str,
) -> Option<(usize, &'a str)> {
    loop {
        let (index, word) = words.next()?;
        match word.split_once('=') {
            Some((name, value)) if has(names, name) => return Some((index, value)),
            None if has(names, word) => {
                return words.next().map(|(index, value)| (index, value.as_str()));
            }
            _ => {}
        }
    }
}

/// `name`, `name@1.2.3`, `@scope/name@latest`, `name[extra]==1.2.3` or `name>=1`.
fn spec_package(spec: &str) -> Option<Package> {
    if spec.contains(':') || spec.starts_with(['.', '/', '~']) {
        return None;
    }
    let end = spec
        .char_indices()
        .skip(1)
        .find(|(_, c)| "@=<>~![ ".contains(*c));
    let (name, rest) = spec.split_at_checked(end.map_or(spec.len(), |(at, _)| at))?;
    let exact = rest
        .split_once("==")
        .map(|(_, version)| version)
        .or(rest.strip_prefix('@'));
    let is_exact = |version: &&str| {
        version.starts_with(|c: char| c.is_ascii_digit())
            && !version.contains(['x', '*', ',', ' '])
            && (rest.contains("==") || version.matches('.').count() >= 2)
    };
    Some(Package {
        name: name.into(),
        version: exact.filter(is_exact).map(Into::into),
    })
}
