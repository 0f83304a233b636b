//! Accepts connections for a small service, a bounded number at a time and each with a deadline.

use std::{io, sync::Arc, time::Duration};

use tokio::{sync::Semaphore, task::spawn_local, time};

const MAX_CONNECTIONS: usize = 64;
pub const DEADLINE: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub async fn serve<Stream, Peer, Answer: Future + 'static>(
    accept: impl AsyncFn() -> io::Result<(Stream, Peer)>,
    answer: impl Fn(Stream) -> Answer,
) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
        let Ok((stream, _)) = accept().await else {
            time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let answered = time::timeout(DEADLINE, answer(stream));
        spawn_local(async move {
            // A caller that hangs up, dawdles or talks nonsense is its own concern.
            let _ = answered.await;
            drop(slot);
        });
    }
}
