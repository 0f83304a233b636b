//! A web server on loopback that keeps what is posted to it: a webhook, or a collector.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use super::eventually;

/// One request, and what it was answered.
#[derive(Clone, Debug)]
pub struct Posted {
    /// The request line and the headers.
    pub head: String,
    pub body: Vec<u8>,
    pub is_accepted: bool,
    pub at: Instant,
}

#[derive(Default)]
struct Script {
    posts: Vec<Posted>,
    /// Answers for the next requests, each a status with any headers, and a body.
    next: VecDeque<(String, Vec<u8>)>,
    /// The answer after those. With none, requests are kept waiting.
    usual: Option<String>,
}

pub struct Inbox {
    address: SocketAddr,
    script: Arc<Mutex<Script>>,
}

impl Inbox {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let inbox = Self {
            address: listener.local_addr().unwrap(),
            script: Arc::default(),
        };
        inbox.answer("200 OK");
        let script = Arc::downgrade(&inbox.script);
        thread::spawn(move || {
            let mut waiting = Vec::new();
            for stream in listener.incoming().flatten() {
                let Some(script) = script.upgrade() else {
                    return;
                };
                if serve(&stream, &script).is_none() {
                    waiting.push(stream);
                }
            }
        });
        inbox
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// `head` is the status, and any header lines after it.
    pub fn answer(&self, head: &str) {
        self.script.lock().unwrap().usual = Some(head.into());
    }

    pub fn answer_once(&self, head: &str, body: &[u8]) {
        (self.script.lock().unwrap().next).push_back((head.into(), body.into()));
    }

    pub fn never_answer(&self) {
        self.script.lock().unwrap().usual = None;
    }

    pub fn posts(&self) -> Vec<Posted> {
        self.script.lock().unwrap().posts.clone()
    }

    #[track_caller]
    pub fn await_posts(&self, least: usize) -> Vec<Posted> {
        eventually(|| {
            let posts = self.posts();
            match posts.len() >= least {
                true => Ok(posts),
                false => Err(format!("only {} posts", posts.len())),
            }
        })
    }

    /// The bodies that were accepted, as one text.
    pub fn accepted(&self) -> String {
        let accepted = self.posts().into_iter().filter(|post| post.is_accepted);
        let texts = accepted.map(|post| String::from_utf8_lossy(&post.body).into_owned() + "\n");
        texts.collect()
    }

    /// The same, once it holds `text`.
    #[track_caller]
    pub fn await_accepted(&self, text: &str) -> String {
        eventually(|| {
            let accepted = self.accepted();
            match accepted.contains(text) {
                true => Ok(accepted),
                false => Err(format!("no {text} in {accepted}")),
            }
        })
    }
}

/// `None` if the request has got no answer.
fn serve(mut stream: &TcpStream, script: &Mutex<Script>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let length = (head.iter()).find_map(|line| line.strip_prefix("content-length: "))?;
    let mut body = vec![0; length.parse().unwrap()];
    reader.read_exact(&mut body).ok()?;
    let mut script = script.lock().unwrap();
    let usual = script.usual.clone().map(|head| (head, Vec::new()));
    let answer = script.next.pop_front().or(usual);
    script.posts.push(Posted {
        head: head.join("\n"),
        body,
        is_accepted: answer
            .as_ref()
            .is_some_and(|(head, _)| head.starts_with('2')),
        at: Instant::now(),
    });
    let (head, body) = answer?;
    let head = format!("HTTP/1.0 {head}\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), &body].concat()).ok()
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.script = Arc::default();
        let _ = TcpStream::connect(self.address);
    }
}
