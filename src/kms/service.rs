//! The interface of a key service, which holds a master key and wraps data keys under it.
//!
//! To add a service, write one file that implements [`KeyService`] and [`ServiceConfig`], as `vault.rs` does. Then
//! declare its key of `[keys.NAME]` in `config.rs`, and list that in `SERVICES`.

use std::any::Any;
use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::key_bytes::KeyBytes;
use crate::http::transport::Failure;

/// A data key that is encrypted under the master key, in the form in which each ciphertext carries it.
pub type WrappedKey = Arc<[u8]>;

/// A response that a key service has yet to give.
pub type ResponseFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, Failure>> + Send + 'a>>;

/// A data key in both its forms.
#[derive(Clone)]
pub struct DataKey {
    pub key: KeyBytes,
    pub wrapped: WrappedKey,
}

/// A service's response for one wrapped key.
pub enum UnwrapResult {
    Key(KeyBytes),
    /// The key is forged, or its version is retired. Records that carry it are bad.
    Refused,
    /// The node that responded has no such version. A standby may not have seen a rotation yet.
    TooNew,
    /// The service has an error that says nothing about the key. It counts as an outage.
    Failed(Failure),
}

/// A client of a key service. Its caller does the caching, the retries and the rate limiting.
pub trait KeyService: Send + Sync {
    /// Requests a new data key. Its wrapped form may have [`MAX_KEY_NAME`](super::envelope::MAX_KEY_NAME) bytes.
    fn generate_data_key(&self) -> ResponseFuture<'_, DataKey>;

    /// Unwraps keys in one round of requests. The response has one result for each key, in their order.
    fn unwrap_keys<'a>(&'a self, keys: &'a [WrappedKey]) -> ResponseFuture<'a, Vec<UnwrapResult>>;

    /// Returns the most keys that [`Self::unwrap_keys`] takes at once.
    fn max_keys_per_request(&self) -> usize {
        1
    }

    /// Returns false if the bytes cannot be a wrapped key of this service, and so are not worth a request.
    fn may_be_wrapped_key(&self, bytes: &[u8]) -> bool;

    /// Returns the version of the master key that wraps a key. It matters only for [`UnwrapResult::TooNew`].
    fn master_key_version(&self, _wrapped: &[u8]) -> u32 {
        0
    }

    /// Returns how long a data key may be used without another request to the service.
    fn cache_time(&self) -> Duration;

    /// Returns the service's URL for logs, with no secret in it.
    fn redacted_url(&self) -> String;
}

/// The settings of a key service.
pub trait ServiceConfig: Any + Debug + Send + Sync {
    /// Creates a client, without connecting yet.
    fn client(&self) -> Box<dyn KeyService>;

    /// Returns true if `other` is of this type and equal. A reload then keeps the cached data keys.
    fn equals(&self, other: &dyn Any) -> bool;

    /// Returns whether `other` may name the same master key. A service has many addresses, so those do not count.
    fn may_share_key(&self, other: &dyn Any) -> bool;
}

impl PartialEq for dyn ServiceConfig {
    fn eq(&self, other: &Self) -> bool {
        self.equals(other)
    }
}
