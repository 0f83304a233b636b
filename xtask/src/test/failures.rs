//! Picks the failed tests' messages out of libtest's output.

const LINES_EACH: usize = 12;
const CHARACTERS_EACH_LINE: usize = 400;

/// The name of each failed test, and the start of its first panic.
pub fn summary(output: &[String]) -> String {
    let mut summary = Vec::new();
    let (mut wants_panic, mut room) = (false, 0);
    for line in output {
        if line.starts_with("---- ") && line.ends_with(" stdout ----") {
            (wants_panic, room) = (true, 0);
            summary.push(format!("\n{line}"));
        } else if wants_panic && line.contains(" panicked at ") {
            (wants_panic, room) = (false, LINES_EACH);
        } else if ends_message(line) {
            room = 0;
        }
        if room > 0 {
            room -= 1;
            summary.push(line.chars().take(CHARACTERS_EACH_LINE).collect());
        }
    }
    summary.join("\n")
}

fn ends_message(line: &str) -> bool {
    let starts = [
        "stack backtrace:",
        "note: run with",
        "--- stderr of",
        "failures:",
    ];
    starts.iter().any(|start| line.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_failure_keeps_its_name_and_message_and_nothing_else() {
        let output = "test a ... FAILED\nfailures:\n\
            ---- a stdout ----\nchatter\nthread 'a' panicked at a.rs:1:1:\nwrong\nstack backtrace:\n 0: main\n\
            ---- b stdout ----\nthread 'b' panicked at b.rs:2:2:\nlate\n--- stderr of agent\nlog\n\
            failures:\n    a\n    b";
        let output: Vec<_> = output.lines().map(String::from).collect();
        assert_eq!(
            summary(&output),
            "\n---- a stdout ----\nthread 'a' panicked at a.rs:1:1:\nwrong\n\
             \n---- b stdout ----\nthread 'b' panicked at b.rs:2:2:\nlate"
        );
    }
}
