//! Lets frames that were read together leave together, so that their peer wakes once and not for each.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::stream::ByteStream;

/// Tracks whether the kernel holds back a stream's last write (`MSG_MORE`).
pub struct Cork {
    stream: Arc<ByteStream>,
    is_set: AtomicBool,
}

impl Cork {
    pub fn new(stream: Arc<ByteStream>) -> Arc<Self> {
        Arc::new(Self { stream, is_set: AtomicBool::new(false) })
    }

    pub fn note_write(&self, is_corked: bool) {
        self.is_set.store(is_corked, Relaxed);
    }
}

/// Runs `task`, and uncorks whenever it waits or ends, so that no request is held back while weir waits for its
/// response.
pub async fn uncorking<T>(corks: [Arc<Cork>; 2], mut task: Pin<&mut impl Future<Output = T>>) -> T {
    poll_fn(|context| {
        let poll = task.as_mut().poll(context);
        for cork in corks.iter().filter(|cork| cork.is_set.load(Relaxed)) {
            cork.note_write(false);
            cork.stream.uncork();
        }
        poll
    })
    .await
}
