mod offsets;
mod session;
