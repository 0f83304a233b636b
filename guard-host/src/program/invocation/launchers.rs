//! The package that npx, uvx or the like has been asked for.

use super::options::Options;
use super::tables::{BUNX, NPM, NPX, PIPX, PNPM, UV, YARN};
use super::{Invocation, Package, Words, file_name, has};

/// A launcher's name, the subcommands that make it run a package, its options, and those of them
/// that name the package.
const LAUNCHERS: [(&str, &[&str], Options, &str); 13] = [
    ("npx", &[""], NPX, "-p --package"),
    ("npm", &["exec", "x"], NPM, "--package"),
    ("pnpx", &[""], PNPM, "-p --package"),
    ("pnpm", &["dlx"], PNPM, "-p --package"),
    ("pnx", &[""], PNPM, "-p --package"),
    ("pn", &["dlx"], PNPM, "-p --package"),
    ("yarn", &["dlx"], YARN, "-p --package"),
    ("bunx", &[""], BUNX, "-p --package"),
    ("bun", &["x"], BUNX, "-p --package"),
    ("uvx", &[""], UV, "--from"),
    ("uv", &["tool run", "tool uvx"], UV, "--from"),
    ("pipx", &["run"], PIPX, "--spec"),
    ("corepack", &["pnpm dlx", "yarn dlx"], PNPM, "-p --package"),
];

/// Packages that are installed beside a server to run it.
const RUNTIMES: &str = "node npm bun deno typescript";

impl Invocation {
    /// Recognises `self.program` as a package launcher whose arguments are `rest`.
    pub(super) fn parse_launcher(&mut self, rest: Words<'_>) -> bool {
        let name = self.program.strip_suffix("-cli").unwrap_or(&self.program);
        let Some((_, subcommands, options, naming)) =
            LAUNCHERS.iter().find(|(known, ..)| *known == name)
        else {
            return false;
        };
        let after_subcommand = subcommands.iter().find_map(|subcommand| {
            let (mut rest, mut named) = (rest.clone(), Vec::new());
            for part in subcommand.split_whitespace() {
                named.extend(options.subcommand(&mut rest, part)?.values_of(naming));
            }
            Some((rest, named))
        });
        if name == "bun" && after_subcommand.is_none() {
            return false;
        }
        (self.is_launcher, self.code) = (true, None);
        if let Some((mut rest, mut named)) = after_subcommand {
            let scanned = options.scan(&mut rest);
            named.extend(scanned.values_of(naming));
            self.asks_for(&named, scanned.sure_operand());
        }
        true
    }

    /// Chooses between the packages that options have `named`, or else takes the command's own.
    pub(super) fn asks_for(&mut self, named: &[(usize, &str)], command: Option<(usize, &String)>) {
        let command = command.map(|(index, command)| (index, command.as_str()));
        let name_of = |spec: &str| {
            spec_package(spec)
                .map(|package| package.name)
                .unwrap_or_default()
        };
        let is_command = |(_, spec): &&(usize, &str)| {
            command.is_some_and(|(_, command)| file_name(&name_of(spec)) == command)
        };
        let others = Vec::from_iter(
            named
                .iter()
                .filter(|(_, spec)| !has(RUNTIMES, &name_of(spec))),
        );
        let chosen = match (named, &others[..]) {
            ([], _) => command,
            ([only], _) => Some(*only),
            (_, [only]) => Some(**only),
            _ => named.iter().find(is_command).copied(),
        };
        self.is_unknown = chosen.is_none();
        if let Some((index, spec)) = chosen {
            self.program_words.extend(command.map(|(index, _)| index));
            self.program_words
                .extend((!named.is_empty()).then_some(index));
            self.package = spec_package(spec);
        }
    }
}

/// `name`, `name@1.2.3`, `@scope/name@latest`, `name[extra]==1.2.3`, `name>=1`, or one of those after
/// `npm:`, `jsr:` or `alias@npm:`.
pub(super) fn spec_package(spec: &str) -> Option<Package> {
    let in_registry = (spec.strip_prefix("npm:").or(spec.strip_prefix("jsr:")))
        .or(spec.split_once("@npm:").map(|(_, real)| real));
    // There, what follows the name and the version is a file of the package.
    let spec = in_registry.map_or(spec, |spec| {
        let mut slashes = spec
            .match_indices('/')
            .skip(usize::from(spec.starts_with('@')));
        slashes
            .next()
            .and_then(|(end, _)| spec.get(..end))
            .unwrap_or(spec)
    });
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
