//! The script or module that Node, Python or a shell has been given.

use super::{Code, Invocation, Words, has, next_operand, program_of};

// Options that take the next word as their value.
const NODE: &str = "-r --require --import --loader --experimental-loader -C --conditions --env-file \
    --title --preload --cwd --config";
const PYTHON: &str = "-W -X --check-hash-based-pycs";

impl Invocation {
    fn runs(&mut self, index: usize, path: &str) {
        self.program = program_of(path);
        self.program_words.push(index);
    }

    pub(super) fn parse_node(&mut self, rest: &mut Words<'_>) {
        let is_inline = |word: &str| matches!(word, "-e" | "--eval" | "-p" | "--print");
        let inline = rest
            .clone()
            .map(|(_, word)| word)
            .take_while(|word| word.starts_with('-'))
            .any(|word| is_inline(word));
        let mut script = next_operand(rest, NODE);
        if script.is_some_and(|(_, word)| word == "run") {
            script = next_operand(rest, NODE);
        }
        if let Some((index, script)) = script.filter(|_| !inline) {
            self.runs(index, script);
            self.code = Some(Code::NodeScript(script.clone()));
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
