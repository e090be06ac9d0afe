//! Runs a topology on a log in memory.
