//! Opens the tunnel through a client's proxy, with the client's own `CONNECT` and credentials.

use std::io;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const MAX_HEAD_BYTES: usize = 64 << 10;

/// Passes the client's request to the proxy and the answer back. Returns the request, if the tunnel
/// is open.
pub async fn open_for_client(client: &mut TcpStream, proxy: &mut TcpStream) -> io::Result<Vec<u8>> {
    let request = read_head(client).await?;
    proxy.write_all(&request).await?;
    let answer = read_head(proxy).await?;
    client.write_all(&answer).await?;
    if !is_success(&answer) {
        // The client gets the rest of the refusal, and needs a new connection for its next try.
        proxy.shutdown().await?;
        tokio::io::copy(proxy, client).await?;
        return Err(refused());
    }
    Ok(request)
}

/// Opens another tunnel with the same request.
pub async fn open(proxy: &mut TcpStream, request: &[u8]) -> io::Result<()> {
    proxy.write_all(request).await?;
    let answer = read_head(proxy).await?;
    is_success(&answer).then_some(()).ok_or_else(refused)
}

fn is_success(answer: &[u8]) -> bool {
    let status = answer.split(|byte| *byte == b' ').nth(1);
    status.is_some_and(|status| status.starts_with(b"2"))
}

fn refused() -> io::Error {
    io::Error::other("the proxy refused the tunnel")
}

/// One byte at a time, since what follows the head is the tunnel's.
async fn read_head(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if head.len() == MAX_HEAD_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        head.push(stream.read_u8().await?);
    }
    Ok(head)
}
