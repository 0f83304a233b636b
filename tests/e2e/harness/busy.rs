//! Calls that go on while the agent is replaced.

use std::sync::mpsc::{self, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Server;
use super::message::{self, text_of};

/// A session that makes calls without a break, each of which must run once and be answered.
pub struct Busy(Sender<()>, JoinHandle<Server>);

impl Busy {
    pub fn start(server: Server) -> Self {
        // An emulated CPU has an upgrade to see to as well.
        Self::pausing(server, Duration::from_millis(200))
    }

    pub fn pausing(mut server: Server, pause: Duration) -> Self {
        let (stop, stopped) = mpsc::channel();
        let calls = thread::spawn(move || {
            server.mock.clear_records();
            let mut count = 0;
            while stopped.try_recv() == Err(TryRecvError::Empty) {
                count += 1;
                let text = format!("call {count}");
                let reply = server.client.ask(message::echo(count, &text));
                assert_eq!((&reply["id"], text_of(&reply)), (&count.into(), &*text));
                thread::sleep(pause);
            }
            assert_eq!(server.mock.acted().len(), count);
            assert!(count > 0);
            println!("{count} calls were answered");
            server
        });
        Self(stop, calls)
    }

    pub fn finish(self) -> Server {
        drop(self.0);
        self.1.join().expect("no call fails")
    }
}
