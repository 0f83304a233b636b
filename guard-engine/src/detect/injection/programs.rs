//! The programs that an injected command calls.

/// How strongly a known program's name suggests that a text is a shell command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// Does its work with no operand.
    Probe,
    /// Rarely a word of prose, so any operand makes it a command.
    Utility,
    /// Also a word or a product's name, so it needs a flag or a path after it.
    Word,
}

/// Case matters, as it does to a shell: `Docker & Bash` runs nothing.
pub fn known(name: &str) -> Option<Program> {
    let name = name.strip_suffix(".exe").unwrap_or(name);
    let name = if name.starts_with("python") {
        "python"
    } else {
        name
    };
    match name {
        "bash" | "env" | "hostname" | "id" | "ifconfig" | "ipconfig" | "ls" | "netstat"
        | "poweroff" | "printenv" | "ps" | "pwd" | "reboot" | "sh" | "uname" | "whoami" | "zsh" => {
            Some(Program::Probe)
        }
        "awk" | "base64" | "busybox" | "cat" | "cd" | "certutil" | "chmod" | "chown" | "cp"
        | "crontab" | "curl" | "dd" | "echo" | "eval" | "exec" | "grep" | "killall" | "ln"
        | "mkdir" | "mkfifo" | "mkfs" | "mkfs.ext4" | "mv" | "nc" | "ncat" | "netcat" | "nohup"
        | "npx" | "nslookup" | "openssl" | "passwd" | "pkill" | "powershell" | "printf"
        | "pwsh" | "rm" | "rmdir" | "rsync" | "scp" | "sed" | "socat" | "ssh" | "sudo"
        | "systemctl" | "tee" | "telnet" | "touch" | "useradd" | "wget" | "xargs" | "xxd" => {
            Some(Program::Utility)
        }
        "cmd" | "dash" | "del" | "dig" | "dir" | "docker" | "export" | "find" | "ftp" | "git"
        | "head" | "kill" | "kubectl" | "less" | "more" | "mount" | "node" | "npm" | "perl"
        | "php" | "ping" | "pip" | "python" | "ruby" | "shred" | "shutdown" | "sleep"
        | "source" | "su" | "tail" | "tar" | "type" | "zip" => Some(Program::Word),
        _ => None,
    }
}
