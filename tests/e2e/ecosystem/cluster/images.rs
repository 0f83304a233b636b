//! The images, which Docker builds in the guest, since it can pull none.

use std::sync::Once;

use crate::harness::Scratch;
use crate::harness::guest::{sh, stage};

pub const AGENT: &str = concat!("guard-agent:", env!("CARGO_PKG_VERSION"));
/// The mock server, and socat as a client for it.
pub const SERVER: &str = "notes:1.2.3";
/// The demo's client and server.
pub const CLIENT: &str = "my-client";

pub fn build() {
    static BUILT: Once = Once::new();
    sh("systemctl start docker");
    BUILT.call_once(|| {
        stage("build the images");
        // Like the default base, it has libraries and no shell.
        import("base", "", "guard-agent");
        import(SERVER, "mock-server socat sleep", "mock-server socat");
        import(CLIENT, "guard-demo", "guard-demo guard-agent");
        build_agent("--base base");
    });
}

pub fn build_agent(flags: &str) {
    sh(&format!(
        "xtask image --engine docker --binary /opt/bin/guard-agent {flags}"
    ));
}

fn import(name: &str, programs: &str, libraries_of: &str) {
    let folder = Scratch::new();
    let root = folder.root().display();
    sh(&format!(
        r#"set -e; cd {root}; chmod 755 .; mkdir -p usr/bin
        for program in {programs}; do cp "$(command -v "$program")" usr/bin; done
        for program in {libraries_of}; do ldd "$(command -v "$program")"; done |
            grep -o '/[^ ]*' | sort -u | xargs cp --dereference --parents --target-directory .
        tar -c . | docker import --change 'CMD ["/usr/bin/sleep", "infinity"]' - {name}"#
    ));
}
