//! Systems other than Linux do not tell who writes to a file.

use std::path::Path;

pub struct Writers;

impl Writers {
    pub fn new() -> Self {
        Self
    }

    pub fn follow(&mut self, _file: &Path) {}

    /// Returns `None`, as no file is known to be open.
    pub fn open_among<'a>(&mut self, _files: &[&'a Path]) -> Option<&'a Path> {
        None
    }

    pub fn was_written(&mut self, _file: &Path) -> Option<bool> {
        None
    }
}
