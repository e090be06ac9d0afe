//! The keys of `encrypt` and `decrypt`.
