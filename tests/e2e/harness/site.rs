//! A web server on loopback that serves one document.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Site {
    pub address: SocketAddr,
    response: Arc<Mutex<Vec<u8>>>,
}

impl Site {
    pub fn serving(document: &[u8]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self {
            address: listener.local_addr().unwrap(),
            response: Arc::default(),
        };
        site.serve(document);
        let response = Arc::downgrade(&site.response);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(response) = response.upgrade() else {
                    return;
                };
                let response = response.lock().unwrap().clone();
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                lines.take_while(|line| !line.is_empty()).for_each(drop);
                let _ = stream.write_all(&response);
            }
        });
        site
    }

    pub fn url(&self) -> String {
        format!("http://{}/base", self.address)
    }

    pub fn serve(&self, document: &[u8]) {
        self.answer("200 OK", document);
    }

    /// `head` is the status, and any header lines after it.
    pub fn answer(&self, head: &str, body: &[u8]) {
        let head = format!("HTTP/1.0 {head}\r\nContent-Length: {}\r\n\r\n", body.len());
        *self.response.lock().unwrap() = [head.as_bytes(), body].concat();
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.response = Arc::default();
        let _ = TcpStream::connect(self.address);
    }
}
