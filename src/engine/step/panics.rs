//! Contains the panics of a program's own code.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

/// A panic that was caught. Its message is thrown away, since it may quote a record.
#[derive(Debug, thiserror::Error)]
#[error("it panicked at {location}")]
pub struct Panic {
    location: String,
}

thread_local! {
    /// The location of the last panic, for as long as this thread is inside `catch_panic`.
    static LOCATION: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs `work`. A panic in it is returned, and is neither printed nor logged.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
    static HOOK: Once = Once::new();
    HOOK.call_once(install_hook);
    let outer = LOCATION.replace(Some("an unknown line".to_owned()));
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    let location = LOCATION.replace(outer).unwrap_or_default();
    result.map_err(|_| Panic { location })
}

/// Puts a hook in front of the process's, which goes on to get every other panic.
fn install_hook() {
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let is_caught = LOCATION.try_with(|slot| match (&mut *slot.borrow_mut(), panic.location()) {
            (Some(noted), Some(location)) => {
                *noted = location.to_string();
                true
            }
            (noted, _) => noted.is_some(),
        });
        if is_caught != Ok(true) {
            previous(panic);
        }
    }));
}
