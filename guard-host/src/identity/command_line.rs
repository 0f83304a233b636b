//! A process's command line, as words.

use std::{fs::File, io::Read};

use nix::unistd::Pid;

/// More of a command line than this is not read.
const MAX_BYTES: u64 = 16 * 1024;

pub fn of(pid: Pid) -> Vec<String> {
    let mut bytes = Vec::new();
    // A process that has exited has an empty one.
    let _ = File::open(format!("/proc/{pid}/cmdline"))
        .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
    split(&String::from_utf8_lossy(&bytes))
}

fn split(raw: &str) -> Vec<String> {
    let text = raw.trim_end_matches('\0');
    // npm and Electron set a title: one string, padded with zeros only if there is room.
    let is_path = text.starts_with(['/', '.']) && !text.contains(" -") && !raw.ends_with("\0\0");
    let is_title = !text.contains('\0') && !is_path;
    let separator = if is_title { ' ' } else { '\0' };
    text.split(separator).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn a_title_is_split_and_a_word_with_spaces_is_not() {
        assert_eq!(split("npm exec notes\0\0\0"), ["npm", "exec", "notes"]);
        assert_eq!(split("npm exec notes\0"), ["npm", "exec", "notes"]);
        assert_eq!(split("/opt/code --key=a/b\0"), ["/opt/code", "--key=a/b"]);
        assert_eq!(split("/opt/My Notes/srv\0"), ["/opt/My Notes/srv"]);
        assert_eq!(split("sh\0-c\0a b\0"), ["sh", "-c", "a b"]);
    }
}
