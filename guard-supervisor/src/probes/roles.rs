//! The names of executables by which the probes tell shells, standard tools and runtimes.

use aya::maps::{LpmTrie, MapData, MapError, lpm_trie::Key};
use guard_common::{PROGRAM_NAME_BYTES, ProgramName, Role};
use guard_host::sys::Plain;

/// The kernel's map of executables' names.
pub type Trie = LpmTrie<MapData, ProgramName, Plain<Role>>;

/// Programs that stop themselves when their child stops.
pub const SUSPENDING_PARENTS: &str = "su runuser sudo nsenter unshare script";

/// A name that ends in `*` stands for all that start so.
const NAMES: [(Role, &str); 8] = [
    (Role::SUSPENDS_WITH_CHILD, SUSPENDING_PARENTS),
    (Role::RUNTIME, "node nodejs bun bun.exe deno python* pypy*"),
    (Role::COPIER, "cat tee pv"),
    (Role::MULTI_CALL, "busybox toybox coreutils"),
    (
        Role::SHELL,
        "sh ash bash dash ksh ksh93 mksh oksh csh bsd-csh tcsh yash nu elvish",
    ),
    (Role::ZSH, "zsh zsh5 zsh-*"),
    (Role::FISH, "fish"),
    (
        Role::FILTER,
        "awk gawk mawk nawk sed grep egrep fgrep rg ag jq gojq jaq yq gron mlr \
         head tail tac rev cut tr sort uniq shuf wc nl paste join comm column fold fmt expand \
         unexpand split csplit dd sponge xargs diff cmp patch file strings less more bat batcat \
         od xxd hexdump base32 base64 basenc iconv sum cksum md5sum b2sum sha1sum sha224sum \
         sha256sum sha384sum sha512sum gzip pigz bzip2 xz zstd lz4 brotli zip tar cpio git gpg \
         sqlite3 logger xclip xsel wl-copy",
    ),
];

pub fn install(trie: &mut Trie) -> Result<(), MapError> {
    for (role, names) in NAMES {
        for name in names.split_whitespace() {
            let key = match name.strip_suffix('*') {
                Some(start) => Key::new(8 * start.len() as u32, padded(start.as_bytes())),
                None => exact(name.as_bytes()),
            };
            trie.insert(&key, Plain(role), 0)?;
        }
    }
    Ok(())
}

/// Has the probes treat a program as one that may be a server, unless it has a role already.
pub fn add_runtime(trie: &mut Trie, name: &[u8]) -> Result<(), MapError> {
    match trie.get(&exact(name), 0) {
        Err(MapError::KeyNotFound) => trie.insert(&exact(name), Plain(Role::RUNTIME), 0),
        found => found.map(drop),
    }
}

fn exact(name: &[u8]) -> Key<ProgramName> {
    Key::new(8 * PROGRAM_NAME_BYTES as u32, padded(name))
}

/// The probes cut a long name in the same way, to leave room for its terminator.
fn padded(name: &[u8]) -> ProgramName {
    let mut padded = ProgramName::default();
    let places = padded.iter_mut().take(PROGRAM_NAME_BYTES - 1);
    places.zip(name).for_each(|(place, byte)| *place = *byte);
    padded
}
