//! Lets frames that were read together leave together, so that their peer wakes once and not for each.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::kafka::link::Link;

/// Knows whether the kernel holds back a link's last write.
pub struct Cork {
    link: Arc<Link>,
    is_set: AtomicBool,
}

impl Cork {
    pub fn new(link: Arc<Link>) -> Arc<Self> {
        Arc::new(Self { link, is_set: AtomicBool::new(false) })
    }

    pub fn note_write(&self, is_corked: bool) {
        self.is_set.store(is_corked, Relaxed);
    }
}

/// Pulls the corks whenever `work` waits or ends, so nothing is held back while weir waits for its answer.
pub async fn pulling<T>(corks: [Arc<Cork>; 2], mut work: Pin<&mut impl Future<Output = T>>) -> T {
    poll_fn(|context| {
        let poll = work.as_mut().poll(context);
        for cork in corks.iter().filter(|cork| cork.is_set.load(Relaxed)) {
            cork.note_write(false);
            cork.link.uncork();
        }
        poll
    })
    .await
}
