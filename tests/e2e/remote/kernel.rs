//! What depends on the kernel, with plain sockets alone, so that it also runs in QEMU.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::SystemTime;

use guard_host::trust::{RootsEditor, Since};

use super::hello::client_hello;
use crate::harness::{Agent, Client, Process, Scratch, Wire, command, eventually};

/// Sends a file to a port on loopback, prints the line that comes back, and waits for its input to
/// end. It needs none of Perl's modules.
const CLIENT: &str = r#"
    socket(S, 2, 1, 0) && connect(S, pack("S n C4 x8", 2, $ARGV[0], 127, 0, 0, 1)) or die;
    open(F, $ARGV[1]) && sysread(F, $hello, 65536) && syswrite(S, $hello) or die;
    syswrite(STDOUT, <S> // "nothing\n");
    <STDIN>;
"#;

fn accept(listener: &TcpListener) -> TcpStream {
    eventually(|| listener.accept().map_err(|error| error.to_string())).0
}

#[track_caller]
fn assert_reset_unread(mut connection: TcpStream) {
    let outcome = connection.read(&mut [0]).map_err(|error| error.kind());
    assert_eq!(outcome, Err(ErrorKind::ConnectionReset));
}

#[test]
fn a_handshake_passes_or_is_reset_or_goes_to_the_relay() {
    require!(Kernel);
    let origin = TcpListener::bind("127.0.0.1:0").unwrap();
    origin.set_nonblocking(true).unwrap();
    let port = origin.local_addr().unwrap().port().to_string();
    let agent = Agent::guarding_cgroup(&format!(
        "version: 1
servers:
  banned: {{match: {{url: 'https://banned.test:{port}/*'}}, launch: deny}}
  named: {{match: {{url: 'https://named.test:{port}/*'}}, mode: observe}}
"
    ));
    // Only the client is given the root, so no store of the system's changes.
    let (files, mut editor) = (
        Scratch::new(),
        RootsEditor::open(&agent.state_dir()).unwrap(),
    );
    editor.create("named.test", SystemTime::now()).unwrap();
    let root = editor.roots.hosts.get_mut("named.test").unwrap();
    let roots = files.write("roots.pem", &root.pem);
    root.trusted_since = Some(Since::now().unwrap());
    editor.save().unwrap();
    drop(editor);
    agent.process.await_log("with a root: 1");

    let connect = |host: &str| -> (Process, Client) {
        let mut perl = command("perl", &["-e", CLIENT, &port]);
        perl.arg(files.write(host, client_hello(host)));
        perl.env("SSL_CERT_FILE", &roots).env("HOME", files.root());
        agent.spawn(&perl, Wire::Pipes)
    };
    let assert_carried = |host: &str, client: &mut Client| {
        let (mut connection, sent) = (accept(&origin), files.read(host));
        let mut received = vec![0; sent.len()];
        connection.read_exact(&mut received).unwrap();
        assert_eq!(received, sent);
        connection.write_all(b"answer\n").unwrap();
        assert_eq!(client.receive_line(), b"answer\n");
    };

    let (_process, mut client) = connect("banned.test");
    assert_reset_unread(accept(&origin));
    assert_eq!(client.receive_line(), b"nothing\n");

    let (_process, mut client) = connect("other.test");
    assert_carried("other.test", &mut client);
    let (_process, mut client) = connect("mcp.other.test");
    assert_carried("mcp.other.test", &mut client);
    assert_eq!(agent.session()["server"], format!("mcp.other.test:{port}"));

    // This origin hangs up on the relay's own handshake. In observe mode the client's is passed on.
    let (_process, mut client) = connect("named.test");
    assert_reset_unread(accept(&origin));
    drop(accept(&origin));
    assert_carried("named.test", &mut client);
}
