//! The agent's HTTP endpoint.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::{deadline, eventually};

pub struct Metrics(pub SocketAddr);

impl Metrics {
    /// The status code and the body.
    pub fn get(&self, path: &str) -> io::Result<(u16, String)> {
        let mut stream = TcpStream::connect(self.0)?;
        stream.set_read_timeout(Some(deadline()))?;
        // HTTP/1.0, so the answer is not chunked and ends with the connection.
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        let (head, body) = response
            .split_once("\r\n\r\n")
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        Ok((status, body.to_owned()))
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        eventually(|| match self.get("/readyz") {
            Ok((200, _)) => Ok(()),
            other => Err(format!("/readyz gives {other:?}")),
        });
    }

    pub fn page(&self) -> String {
        let (status, page) = self.get("/metrics").unwrap();
        assert_eq!(status, 200, "{page}");
        page
    }

    /// What the samples of `mcp_guard_<name>` with these labels add up to now.
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> usize {
        sum(&self.page(), name, labels) as usize
    }

    /// Waits for the samples of `mcp_guard_<name>` with these labels to add up to `expected`.
    /// It waits because a message may be counted just after it has been forwarded.
    #[track_caller]
    pub fn assert_count(&self, name: &str, labels: &[(&str, &str)], expected: u32) {
        eventually(|| {
            let page = self.page();
            let actual = sum(&page, name, labels);
            let complaint = format!("{name} {labels:?} is {actual}, not {expected}, in:\n{page}");
            // An overshoot of a counter is final.
            let overshot = name.ends_with("_total") && actual > f64::from(expected);
            assert!(!overshot, "{complaint}");
            (actual == f64::from(expected))
                .then_some(())
                .ok_or(complaint)
        });
    }
}

fn sum(page: &str, name: &str, labels: &[(&str, &str)]) -> f64 {
    let name = format!("mcp_guard_{name}");
    let is_wanted = |series: &str| {
        let mut parts = series.split(['{', ',', '}']);
        let has = |(key, value): &(&str, &str)| {
            let label = format!("{key}=\"{value}\"");
            series.split(['{', ',', '}']).any(|part| part == label)
        };
        parts.next() == Some(&name) && labels.iter().all(has)
    };
    page.lines()
        .filter_map(|line| line.rsplit_once(' '))
        .filter(|(series, _)| is_wanted(series))
        .map(|(_, value)| value.parse::<f64>().unwrap())
        .sum()
}
