//! Tasks that end with their owner.

use tokio::task::{JoinHandle, spawn_local};

/// A spawned task that is aborted when this is dropped.
pub struct Task<T = ()>(pub JoinHandle<T>);

impl<T: 'static> Task<T> {
    pub fn spawn(work: impl Future<Output = T> + 'static) -> Self {
        Self(spawn_local(work))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs them all at once, and gives the outputs in order.
pub async fn all<T: 'static>(
    works: impl IntoIterator<Item = impl Future<Output = T> + 'static>,
) -> Vec<T> {
    let mut outputs = Vec::new();
    for mut task in Vec::from_iter(works.into_iter().map(Task::spawn)) {
        outputs.extend((&mut task.0).await);
    }
    outputs
}
