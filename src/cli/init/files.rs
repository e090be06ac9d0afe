//! Writes the config and the files beside it: all of them or none, and over nothing.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub struct Files {
    config: PathBuf,
    companions: Vec<(PathBuf, String)>,
}

impl Files {
    /// Starts a set of files. It fails if the config exists, so that no time goes into reading topics first.
    pub fn beside(config: &Path) -> Result<Self> {
        ensure_absent(config)?;
        Ok(Self { config: config.to_owned(), companions: Vec::new() })
    }

    /// Adds a file, whose `name` is relative to the config's folder.
    pub fn add(&mut self, name: &str, text: String) {
        self.companions.push((self.config.with_file_name(name), text));
    }

    /// Adds a file, unless it exists with this text already.
    pub fn add_unless_present(&mut self, name: &str, text: String) {
        if !std::fs::read(self.config.with_file_name(name)).is_ok_and(|present| present == text.as_bytes()) {
            self.add(name, text);
        }
    }

    /// Writes the files and returns their paths, the config's last.
    pub fn write(self, config_text: String) -> Result<Vec<PathBuf>> {
        let mut files = self.companions;
        files.push((self.config, config_text));
        for (path, _) in &files {
            ensure_absent(path)?;
        }
        let mut created = Vec::new();
        for (path, text) in files {
            if let Err(error) = create(&path, &text, &mut created) {
                for path in created {
                    std::fs::remove_file(path).ok();
                }
                return Err(error).with_context(|| format!("cannot write {}", path.display()));
            }
        }
        Ok(created)
    }
}

fn ensure_absent(path: &Path) -> Result<()> {
    ensure!(
        path.symlink_metadata().is_err(),
        "{} exists, so nothing was written; move it away, or name a file in another folder with --config",
        path.display()
    );
    Ok(())
}

fn create(path: &Path, text: &str, created: &mut Vec<PathBuf>) -> std::io::Result<()> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    let mut file = File::create_new(path)?;
    created.push(path.to_owned());
    file.write_all(text.as_bytes())
}
