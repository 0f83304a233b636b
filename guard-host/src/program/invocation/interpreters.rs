//! The script or module that Node, Bun, Deno, Python or a shell has been given.

use super::launchers::spec_package;
use super::options::Scanned;
use super::tables::{BUN, DENO, NODE};
use super::{Code, Invocation, Task, Words, file_name, has, program_of};

/// With one of these, the code is on the command line.
const INLINE: &str = "-e --eval -p --print";
/// Its options that take the next word as their value.
const PYTHON: &str = "-W -X --check-hash-based-pycs";

impl Invocation {
    fn runs(&mut self, index: usize, path: &str) {
        self.program = program_of(path);
        self.program_words.push(index);
    }

    fn runs_script(&mut self, index: usize, script: &str) {
        self.runs(index, script);
        self.code = Some(Code::NodeScript(script.into()));
    }

    fn runs_task(&mut self, word: usize, options: [&Scanned<'_>; 2]) {
        let mut folders = options
            .into_iter()
            .flat_map(|scanned| scanned.values_of("--cwd"));
        let folder = folders.next_back().map(|(_, folder)| folder.into());
        self.task = Some(Task { word, folder });
    }

    pub(super) fn parse_node(&mut self, rest: &mut Words<'_>) {
        let scanned = NODE.scan(rest);
        if let Some((index, script)) = scanned.operand
            && scanned.values_of(INLINE).is_empty()
        {
            self.runs_script(index, script);
        }
    }

    pub(super) fn parse_bun(&mut self, rest: &mut Words<'_>) {
        let before = BUN.subcommand(rest, "run");
        let scanned = BUN.scan(rest);
        match scanned.operand {
            Some(_) if !scanned.values_of(INLINE).is_empty() => {}
            Some((index, script)) if is_file(script) => self.runs_script(index, script),
            Some((index, _)) => {
                self.runs_task(index, [before.as_ref().unwrap_or(&scanned), &scanned])
            }
            None => {}
        }
    }

    pub(super) fn parse_deno(&mut self, rest: &mut Words<'_>) {
        let mut known = ["run", "serve", "x", "task"].into_iter();
        let command = known.find_map(|name| Some((name, DENO.subcommand(rest, name)?)));
        let scanned = DENO.scan(rest);
        let Some((index, operand)) = scanned.operand else {
            return;
        };
        let is_package = operand.starts_with("npm:") || operand.starts_with("jsr:");
        match &command {
            Some(("task", before)) => self.runs_task(index, [before, &scanned]),
            Some(("x", _)) if !operand.contains("://") => {
                self.asks_for(&scanned.values_of("-p --package"), scanned.operand);
            }
            _ if is_package => {
                self.program_words.push(index);
                self.package = spec_package(operand);
            }
            _ if is_file(operand) => self.runs_script(index, operand),
            // `deno run` falls back on a task of that name.
            Some((_, before)) => self.runs_task(index, [before, &scanned]),
            None => {}
        }
        if let Some(package) = &self.package {
            self.program = file_name(&package.name).into();
        }
    }

    pub(super) fn parse_python(&mut self, interpreter: &str, rest: &mut Words<'_>) {
        while let Some((index, word)) = rest.next() {
            let Some(letters) = word.strip_prefix('-') else {
                self.runs(index, word);
                self.code = Some(Code::PythonScript(word.clone()));
                return;
            };
            if has(PYTHON, word) {
                rest.next();
            } else if let Some((switches, attached)) = letters.split_once(['m', 'c'])
                && !switches.contains(['-', 'W', 'X'])
            {
                let value = if attached.is_empty() {
                    rest.next().map(|(at, word)| (at, word.as_str()))
                } else {
                    Some((index, attached))
                };
                if let Some((index, module)) =
                    value.filter(|_| letters.as_bytes().get(switches.len()) == Some(&b'm'))
                {
                    self.program = module.into();
                    self.program_words.push(index);
                    self.code = Some(Code::PythonModule {
                        interpreter: interpreter.into(),
                        module: module.into(),
                    });
                }
                return;
            }
        }
    }

    pub(super) fn parse_shell(&mut self, rest: &mut Words<'_>) {
        self.is_launcher = true;
        let inline =
            |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
        if let Some((index, script)) = rest.find(|(_, word)| inline(word) || !word.starts_with('-'))
            && !inline(script)
        {
            self.runs(index, script);
        }
    }
}

/// A bare word is the name of a task or a subcommand.
fn is_file(operand: &str) -> bool {
    operand.contains(['/', '.'])
}
