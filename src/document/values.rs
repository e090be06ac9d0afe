//! Kinds of value that many tables share: secrets, sizes, durations and URLs.

use std::time::Duration;

use reqwest::Url;

use super::{Item, Table};

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("<secret>")
    }
}

/// Returns `value` if it lies from `least` to `most`, and otherwise notes a problem at `item`.
pub fn within(item: Item, value: usize, least: usize, most: usize) -> Option<usize> {
    if value < least {
        return item.problem(format!("{value} is too low for this limit"), &format!("use at least {least}"));
    }
    if value > most {
        return item.problem(format!("{value} is too high for this limit"), &format!("use at most {most}"));
    }
    Some(value)
}

pub fn bytes(item: Item) -> Option<usize> {
    const UNITS: [(&str, u64); 8] = [
        ("", 1),
        ("B", 1),
        ("KB", 1_000),
        ("MB", 1_000_000),
        ("GB", 1_000_000_000),
        ("KiB", 1 << 10),
        ("MiB", 1 << 20),
        ("GiB", 1 << 30),
    ];
    quantity(item, &UNITS, "write a size such as \"64MiB\" (B, KB, MB, GB, KiB, MiB or GiB)").map(|size| size as usize)
}

pub fn duration(item: Item) -> Option<Duration> {
    const UNITS: [(&str, u64); 5] = [("ms", 1), ("s", 1_000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
    quantity(item, &UNITS, "write a duration such as \"30s\" (ms, s, m, h or d)").map(Duration::from_millis)
}

fn quantity(item: Item, units: &[(&str, u64)], remedy: &str) -> Option<u64> {
    let text = item.scalar_text()?;
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (number, unit) = text.split_at(digits);
    let scale = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
    let value = scale.and_then(|(_, scale)| number.parse::<u64>().ok()?.checked_mul(*scale)).filter(|value| *value > 0);
    value.or_else(|| item.problem(format!("\"{text}\" is not a positive whole number with a unit"), remedy))
}

/// Parses an HTTP or HTTPS URL. The error message leaves the URL out, as it may hold a password.
pub fn url(text: &str) -> Result<Url, String> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err("the URL must start with http:// or https://".to_owned()),
        Err(error) => Err(format!("the URL is not valid: {error}")),
    }
}

/// Reads the UTF-8 file whose path is the value of `item`.
pub fn file_text(table: &Table, item: Item) -> Option<String> {
    let path = table.folder().join(item.text()?);
    match std::fs::read(&path) {
        Ok(bytes) if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") => {
            item.problem(format!("{} is in UTF-16", path.display()), "save it as UTF-8")
        }
        Ok(bytes) => Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()),
        Err(error) => item.problem(
            format!("{} cannot be read: {error}", path.display()),
            "name a file; a relative path starts at the config file",
        ),
    }
}
