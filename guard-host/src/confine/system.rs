//! What any program needs of the system. None of it holds a secret.

use std::path::{Path, PathBuf};

use super::{FILE_RIGHTS, READ};
use crate::{program::package_files::children, sys::landlock::RESOLVE_UNIX};

/// Folders, each with the entries of it that may be read.
const READABLE: [(&str, &str); 8] = [
    ("/", "bin sbin lib lib32 lib64 nix/store"),
    ("/usr", "bin sbin lib lib32 lib64 libexec share"),
    ("/usr/local", "bin sbin lib lib64 libexec share"),
    (
        "/etc",
        "ld.so.cache ld.so.preload ld-musl-x86_64.path ld-musl-aarch64.path \
         ssl/certs ssl/cert.pem ssl/openssl.cnf \
         ca-certificates pki/ca-trust pki/tls/certs pki/tls/openssl.cnf crypto-policies \
         resolv.conf hosts host.conf nsswitch.conf gai.conf services protocols passwd group \
         localtime timezone locale.alias os-release debian_version mime.types \
         httpd/conf/mime.types apache2/mime.types",
    ),
    ("/run", "systemd/resolve resolvconf"),
    ("/dev", "random urandom"),
    (
        "/proc",
        "cpuinfo meminfo stat loadavg uptime version filesystems sys/vm/overcommit_memory \
         sys/crypto/fips_enabled",
    ),
    (
        "/sys",
        "devices/system/cpu fs/cgroup kernel/mm/transparent_hugepage",
    ),
];
const SINKS: (&str, &str) = ("/dev", "null zero full");
/// The sockets on which libc looks up hosts and users.
const NAME_SERVICES: (&str, &str) = (
    "/run",
    "nscd systemd/resolve systemd/userdb avahi-daemon/socket /var/lib/sss/pipes/nss",
);

pub fn paths() -> Vec<(PathBuf, u64)> {
    let with = |(folder, entries): (&'static str, &'static str), rights| {
        (entries.split_whitespace()).map(move |entry| (Path::new(folder).join(entry), rights))
    };
    // Debian keeps each Python's `sitecustomize` there.
    let python = children(Path::new("/etc"))
        .filter(|path| path.to_string_lossy().starts_with("/etc/python3"))
        .map(|path| (path, READ));
    (READABLE.into_iter().flat_map(|group| with(group, READ)))
        .chain(with(SINKS, FILE_RIGHTS))
        .chain(with(NAME_SERVICES, RESOLVE_UNIX))
        .chain(python)
        .collect()
}
