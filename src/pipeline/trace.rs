//! Tells what became of each record in a chain.
