mod backoff;
mod lag;
mod lookup_cache;
mod renewing;
