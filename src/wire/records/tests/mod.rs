mod batch;
mod digest;
mod lz4;
mod split;
