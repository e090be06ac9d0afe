mod compare;
mod shared_scan;
