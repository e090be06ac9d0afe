//! Quotes names and rows, which may hold any character, for TOML, its comments and the shell.

use serde_json::Value;

use crate::document::problem::printable;

/// Lists and rows that are longer than this take several lines.
const LINE_WIDTH: usize = 90;

/// A longer cell of a table does not move the other rows' cells.
const MAX_PADDING: usize = 56;

/// Formats a TOML string that the config reader gives back as `text`. TOML knows every escape that JSON's writer uses.
pub fn string(text: &str) -> String {
    printable(&Value::from(unexpanded(text)).to_string())
}

/// Formats a TOML list of strings, for a line of `steps` or a top-level key.
pub fn list(items: &[String]) -> String {
    let quoted: Vec<_> = items.iter().map(|item| string(item)).collect();
    let line = quoted.join(", ");
    if line.len() <= LINE_WIDTH {
        return format!("[{line}]");
    }
    format!("[\n    {},\n  ]", quoted.join(",\n    "))
}

/// Formats a row of a test as a literal TOML string.
pub fn row(row: &Value) -> String {
    // All that this escapes lies inside JSON's strings, where the escapes mean the same.
    let escaped = |json: &str| printable(&unexpanded(json)).replace('\'', "\\u0027");
    let compact = row.to_string();
    if compact.len() <= LINE_WIDTH {
        return format!("'{}'", escaped(&compact));
    }
    let lines: Vec<_> = format!("{row:#}").split('\n').map(escaped).collect();
    format!("'''{}'''", lines.join("\n"))
}

/// Keeps the config reader from taking a part of the text for a variable.
fn unexpanded(text: &str) -> String {
    text.replace("${", "$${")
}

/// Formats a line for each row, behind `indent`, with the cells aligned.
pub fn table(indent: &str, rows: &[Vec<String>]) -> String {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |index: usize| {
        let widths = rows.iter().filter_map(|row| row.get(index)).map(|cell| cell.chars().count());
        widths.filter(|width| *width <= MAX_PADDING).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{indent}{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

/// Returns the start of a text, on one line.
pub fn shortened(text: &str, max_characters: usize) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(max_characters) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

pub fn shell_word(text: &str) -> String {
    if text.chars().all(|character| character.is_alphanumeric() || "/._-".contains(character)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
