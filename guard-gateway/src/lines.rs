//! Messages on a pipe, one to a line.

use bytes::Buf;
use guard_engine::{Cleared, Frame, Framer};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
};

pub async fn write_lines(mut output: impl AsyncWrite + Unpin, mut lines: mpsc::Receiver<Cleared>) {
    while let Some(line) = lines.recv().await {
        let mut line = Buf::chain(line.trim_ascii_end(), &b"\n"[..]);
        if output.write_all_buf(&mut line).await.is_err() {
            return;
        }
    }
}

/// Reads a pipe, and gives each line as a frame.
pub struct Lines<R> {
    input: R,
    framer: Framer,
    buffer: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            framer: Framer::new(),
            buffer: vec![0; 32 * 1024],
        }
    }

    pub async fn next(&mut self) -> Option<Frame> {
        loop {
            if let Some(frame) = self.framer.next_frame() {
                return Some(frame);
            }
            match self.input.read(&mut self.buffer).await {
                Ok(0) | Err(_) => return self.framer.finish(),
                Ok(len) => self.framer.push(self.buffer.get(..len)?),
            }
        }
    }
}
