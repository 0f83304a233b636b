//! An HTTPS origin and its client, each as small as it can be.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use rcgen::{CertifiedKey, KeyPair};
use serde_json::{Value, json};
use tokio_rustls::rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
    client::Resumption,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, pem::PemObject},
};

pub const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

pub fn serve(listener: &TcpListener, origin: &CertifiedKey<KeyPair>) -> Result<()> {
    let key = PrivatePkcs8KeyDer::from(origin.signing_key.serialize_der());
    let builder = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    let config = Arc::new(builder.with_single_cert(vec![origin.cert.der().clone()], key.into())?);
    for socket in listener.incoming() {
        let (socket, tls) = (socket?, ServerConnection::new(Arc::clone(&config))?);
        socket.set_nodelay(true)?;
        thread::spawn(move || answer(BufReader::new(StreamOwned::new(tls, socket))));
    }
    Ok(())
}

fn answer(mut stream: BufReader<impl Read + Write>) -> Result<()> {
    loop {
        let request = receive(&mut stream)?;
        let result = json!({"content": [{"type": "text", "text": "fn main() {}"}]});
        let reply = json!({"jsonrpc": "2.0", "id": request.get("id"), "result": result});
        send(stream.get_mut(), "HTTP/1.1 200 OK", &reply)?;
    }
}

/// For each line of input, makes a call and prints the nanoseconds that it took. After `connect`,
/// that includes a new connection.
pub fn call(host: &str, port: u16) -> Result<()> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_file_iter(BUNDLE)?.flatten());
    let builder = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let mut config = builder.with_no_client_auth();
    config.resumption = Resumption::disabled();
    let config = Arc::new(config);
    let connect = || {
        let socket = TcpStream::connect(("127.0.0.1", port))?;
        socket.set_nodelay(true)?;
        let tls = ClientConnection::new(Arc::clone(&config), host.to_owned().try_into()?)?;
        anyhow::Ok(BufReader::new(StreamOwned::new(tls, socket)))
    };
    let head = format!("POST /mcp HTTP/1.1\r\nHost: {host}:{port}");
    let params = json!({"name": crate::client::TOOL, "arguments": {"path": "src/main.rs"}});
    let mut stream = connect()?;
    for (id, work) in io::stdin().lines().enumerate() {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params});
        let start = Instant::now();
        if work? == "connect" {
            stream = connect()?;
        }
        send(stream.get_mut(), &head, &request)?;
        let reply = receive(&mut stream)?;
        let took = start.elapsed();
        ensure!(reply.to_string().contains("fn main"), "{reply}");
        println!("{}", took.as_nanos());
    }
    Ok(())
}

fn send(stream: &mut impl Write, head: &str, message: &Value) -> io::Result<()> {
    let body = message.to_string();
    let headers = format!(
        "content-type: application/json\r\ncontent-length: {}",
        body.len()
    );
    stream.write_all(format!("{head}\r\n{headers}\r\n\r\n{body}").as_bytes())?;
    stream.flush()
}

fn receive(stream: &mut impl BufRead) -> Result<Value> {
    let mut length = None;
    for line in stream.lines() {
        match line?.to_ascii_lowercase().as_str() {
            "" => break,
            line => length = (line.strip_prefix("content-length: ").map(str::parse)).or(length),
        }
    }
    let mut body = vec![0; length.context("the connection has ended")??];
    stream.read_exact(&mut body)?;
    Ok(serde_json::from_slice(&body)?)
}
