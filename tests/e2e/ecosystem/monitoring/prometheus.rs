//! A real Prometheus with the job and the alerts of `deploy/`, only faster.

use std::{net::SocketAddr, process::Command, time::SystemTime};

use serde_json::{Value, json};

use super::{found, read};
use crate::harness::{Metrics, Process, Scratch, eventually, needs::installed};

pub struct Prometheus {
    api: Metrics,
    _process: Process,
    _files: Scratch,
}

impl Prometheus {
    pub fn scraping(hosts: &[SocketAddr]) -> Self {
        let files = Scratch::new();
        let settings = read("deploy/prometheus/prometheus.yml");
        files.write(
            "prometheus.yml",
            settings.replace(": 15s", ": 1s").replace(": 1m", ": 1s"),
        );
        files.write("alerts.yml", read("deploy/prometheus/alerts.yml"));
        files.write("hosts.yml", json!([{"targets": hosts}]).to_string());
        let mut server = Command::new(installed("prometheus/usr/bin/prometheus"));
        server.current_dir(files.root()).env_clear().args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
        ]);
        let process = Process::spawn(server);
        let address = eventually(|| {
            let log = process.stderr();
            assert!(!process.has_exited(), "{log}");
            let address = found(r"address=(127\.0\.0\.1:[1-9]\d*)\s", &log).pop_first();
            address
                .filter(|_| log.contains("Server is ready"))
                .ok_or(log)
        });
        Self {
            api: Metrics(address.parse().unwrap()),
            _process: process,
            _files: files,
        }
    }

    pub fn now(&self, query: &str) -> Vec<Value> {
        self.ask("query?", query)
    }

    pub fn over_the_last_minute(&self, query: &str) -> Vec<Value> {
        let end = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        self.ask(
            &format!("query_range?step=1&start={}&end={end}&", end - 60),
            query,
        )
    }

    #[track_caller]
    pub fn await_value(&self, query: &str, expected: &str) {
        eventually(|| match &self.now(query)[..] {
            [only] if only["value"][1] == expected => Ok(()),
            other => Err(format!("{query} gives {other:?}, not {expected}")),
        });
    }

    fn ask(&self, path: &str, query: &str) -> Vec<Value> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let (status, body) = self
            .api
            .get(&format!("/api/v1/{path}query={encoded}"))
            .unwrap();
        assert_eq!(status, 200, "{query}: {body}");
        let answer: Value = body.parse().unwrap();
        answer["data"]["result"].as_array().unwrap().clone()
    }
}
