//! The files of a config: the one that is named, and those that its `include` or `--include` matches.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use globset::Glob;
use toml::de::DeTable;

use super::expand::expand;
use super::problem::ConfigError;
use super::values::Secret;

pub const INCLUDE: &str = "include";
pub(super) const INCLUDE_FLAG: &str = "--include";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct File {
    pub path: PathBuf,
    /// The text, with no byte order mark and no CRLF.
    pub text: Secret,
    /// Whether the file is part of the policy, which the other files cannot weaken.
    pub is_policy: bool,
}

/// The texts of a config's files, as they were when they were read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Files {
    pub main: File,
    /// The included files, in the order in which they load.
    pub included: Vec<File>,
    pub(super) failures: Vec<Failure>,
}

/// A pattern that has not given its files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Failure {
    /// The pattern's place in the main file, unless the flag gave it.
    pub span: Option<Range<usize>>,
    pub message: String,
    pub remedy: &'static str,
}

impl File {
    fn new(path: &Path, text: &str, is_policy: bool) -> Self {
        let text = Secret(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"));
        Self { path: path.to_owned(), text, is_policy }
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// Returns true if the file has no text, as a failed template or a half-written file may leave it.
    fn is_empty(&self) -> bool {
        self.text.0.trim().is_empty()
    }
}

impl Files {
    /// Reads a config file, and then does what [`Self::gather`] does.
    pub fn read(path: &Path, flag_patterns: &[String]) -> Result<Self, ConfigError> {
        let text = std::fs::read_to_string(path).map_err(|error| ConfigError::unreadable(path, &error))?;
        let files = Self::gather(&text, path, flag_patterns);
        if files.main.is_empty() {
            let remedy = "write a config, or for a pass-through proxy remove the file and pass --bootstrap-servers";
            return Err(ConfigError::about(&path.display().to_string(), "the file is empty".to_owned(), remedy));
        }
        Ok(files)
    }

    /// Reads the files that the flag's patterns match, and then those that the text includes.
    ///
    /// With the flag, only its files are the policy. Otherwise the text could add files of its own to that.
    pub fn gather(text: &str, path: &Path, flag_patterns: &[String]) -> Self {
        let mut files = Self { main: File::new(path, text, false), included: Vec::new(), failures: Vec::new() };
        for pattern in flag_patterns {
            files.include(Path::new(""), pattern, None, true);
        }
        let folder = files.main.folder().to_owned();
        for (pattern, span) in own_patterns(&files.main) {
            files.include(&folder, &pattern, Some(span), flag_patterns.is_empty());
        }
        files
    }

    /// Returns all files, in the order in which they load.
    pub fn in_order(&self) -> impl Iterator<Item = &File> {
        self.included.iter().chain([&self.main])
    }

    fn include(&mut self, folder: &Path, pattern: &str, span: Option<Range<usize>>, is_policy: bool) {
        let mut fail = |message, remedy| self.failures.push(Failure { span: span.clone(), message, remedy });
        let mut paths = match matching_paths(folder, pattern) {
            Ok(paths) => paths,
            Err((message, remedy)) => return fail(message, remedy),
        };
        paths.retain(|path| !is_same_file(path, &self.main.path));
        if paths.is_empty() {
            return fail(format!("\"{pattern}\" matches no file"), "put the files in place, or correct the pattern");
        }
        for path in paths {
            if self.included.iter().any(|known| is_same_file(&path, &known.path)) {
                continue;
            }
            match std::fs::read_to_string(&path).map(|text| File::new(&path, &text, is_policy)) {
                Ok(file) if file.is_empty() => fail(format!("{} is empty", path.display()), "fill it, or remove it"),
                Ok(file) => self.included.push(file),
                Err(error) => {
                    fail(format!("cannot read {}: {error}", path.display()), "match only readable files in UTF-8")
                }
            }
        }
    }
}

/// Returns the expanded patterns of a file's `include`. The config's reader reports any that is left out here.
fn own_patterns(file: &File) -> Vec<(String, Range<usize>)> {
    let (root, _) = DeTable::parse_recoverable(&file.text.0);
    let Some(value) = root.get_ref().get(INCLUDE) else { return Vec::new() };
    let items = value.get_ref().as_array().map_or(vec![value], |items| items.iter().collect());
    let patterns = items.into_iter().filter_map(|item| {
        let (pattern, _) = expand(item.get_ref().as_str()?, file.folder(), |name| std::env::var(name).ok()).ok()?;
        Some((pattern, item.span()))
    });
    patterns.collect()
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

/// Returns the paths that a pattern matches, sorted by their bytes, or a message and a remedy.
fn matching_paths(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, (String, &'static str)> {
    if pattern.contains("**") {
        return Err((format!("\"{pattern}\" has `**`"), "write a pattern for each depth, as in \"policy/*/*.toml\""));
    }
    let mut paths = vec![folder.to_owned()];
    for component in Path::new(pattern).components() {
        let part = component.as_os_str().to_string_lossy();
        if !part.contains(['*', '?', '[', '{']) {
            paths = paths.iter().map(|path| path.join(component)).collect();
            continue;
        }
        let malformed = |_| (format!("\"{pattern}\" is not a pattern"), "write it as in \"policy/*.toml\"");
        let matcher = Glob::new(&part).map_err(malformed)?.compile_matcher();
        // Editors keep their copies under such names, and a ConfigMap its versions.
        let is_hidden = |name: &OsString| name.as_encoded_bytes().starts_with(b".") && !part.starts_with('.');
        for parent in std::mem::take(&mut paths) {
            let unlisted = |error| (format!("cannot list {}: {error}", parent.display()), "let weir read the folder");
            let mut names = names_in(&parent).map_err(unlisted)?;
            names.retain(|name| matcher.is_match(name) && !is_hidden(name));
            names.sort();
            paths.extend(names.iter().map(|name| parent.join(name)));
        }
    }
    // A broken link stays, to be reported.
    paths.retain(|path| !path.symlink_metadata().is_err_and(|error| is_absence(&error)));
    Ok(paths)
}

fn names_in(folder: &Path) -> std::io::Result<Vec<OsString>> {
    match std::fs::read_dir(Path::new(".").join(folder)) {
        Ok(entries) => entries.map(|entry| Ok(entry?.file_name())).collect(),
        Err(error) if is_absence(&error) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

fn is_absence(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
