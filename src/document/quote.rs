//! Quotes a line of the config with no secret in it.
//!
//! Only what is known to be harmless is shown: keys, and values that weir has read under a key that holds no
//! secret. So comments are left out, and so is the value of a key that is misspelt beyond recognition.

use std::collections::HashSet;
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::merge::shifted;
use super::problem::{Quote, printable};
use super::usage::{Usage, Use};

const HIDDEN: &str = "***";
const SECRET_WORDS: [&str; 8] =
    ["pass", "secret", "token", "url", "credential", "authoriz", "properties", "extensions"];

/// The most characters that are shown of a line.
const WIDTH: usize = 110;

/// The most characters that are shown before the problem, in a line that is cut.
const LEAD: usize = 60;

pub struct Quoter<'a> {
    text: &'a str,
    is_valid_toml: bool,
    keys: HashSet<&'a str>,
    /// Every value that is no table or array, and whether it may be shown.
    values: Vec<(Range<usize>, bool)>,
}

fn is_secret_key(key: &str) -> bool {
    let key = key.to_lowercase();
    key == "key" || SECRET_WORDS.iter().any(|word| key.contains(word))
}

/// Returns true if the text is one reference and nothing else, as in `"${PASSWORD}"`.
fn is_reference(text: &str) -> bool {
    let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| !name.contains('}') && !name.contains(":-"))
}

impl<'a> Quoter<'a> {
    pub fn new(text: &'a str, root: &'a DeTable, usage: &Usage, is_valid_toml: bool) -> Self {
        let mut quoter =
            Self { text, is_valid_toml, keys: usage.read_keys().into_iter().collect(), values: Vec::new() };
        for (key, value) in root {
            quoter.add(key.get_ref(), value, usage, key.get_ref() == "keys");
        }
        quoter
    }

    fn add(&mut self, key: &'a str, value: &'a Spanned<DeValue>, usage: &Usage, is_in_secret: bool) {
        // In broken TOML, a piece of a secret can pass for a key.
        if self.is_valid_toml {
            self.keys.insert(key);
        }
        let is_known_use = |how: &Use| match how {
            Use::TypoOf(meant) => !is_secret_key(meant),
            _ => true,
        };
        let is_known = usage.uses(value).iter().any(is_known_use);
        // A `key` that may be a secret is one text. One that takes several is the SQL of a record's key.
        let is_record_key = key == "key" && usage.uses(value).contains(&Use::Several);
        let is_secret = is_in_secret || is_secret_key(key) && !is_record_key;
        let mut pending = vec![value];
        while let Some(value) = pending.pop() {
            match value.get_ref() {
                DeValue::Array(items) => pending.extend(items.iter()),
                DeValue::Table(table) => {
                    for (key, value) in table {
                        self.add(key.get_ref(), value, usage, is_secret);
                    }
                }
                other => {
                    let text = other.as_str().unwrap_or_default();
                    let is_choice = usage.uses(value).contains(&Use::Choice);
                    let holds_secret = text.contains("-----BEGIN")
                        || text.contains("://")
                        // A string that lacks its closing quote runs on into the keys after it.
                        || !self.is_valid_toml && (text.contains("key") || is_secret_key(text));
                    let is_harmless = is_known && (is_choice || !is_secret) && !holds_secret;
                    self.values.push((value.span(), is_harmless || is_reference(text)));
                }
            }
        }
    }

    fn may_show(&self, kind: TokenKind, token: &Range<usize>) -> bool {
        use TokenKind::{Atom, BasicString, LiteralString, MlBasicString, MlLiteralString};
        match self.values.iter().find(|(value, _)| value.start <= token.start && token.end <= value.end) {
            Some((_, is_shown)) => *is_shown,
            None if matches!(kind, Atom | BasicString | LiteralString | MlBasicString | MlLiteralString) => {
                self.keys.contains(self.text[token.clone()].trim_matches(['"', '\'']))
            }
            None => true,
        }
    }

    /// Quotes the line on which `span` starts. `file` is the part of the text that holds its file.
    pub fn quote(&self, span: &Range<usize>, file: &Range<usize>) -> Quote {
        let at = self.text.floor_char_boundary(span.start.min(file.end));
        let start = self.text[..at].rfind('\n').map_or(0, |end| end + 1);
        let end = self.text[start..].find('\n').map_or(self.text.len(), |length| start + length);
        // Each character, and whether it is marked.
        let mut line: Vec<(char, bool)> = Vec::new();
        let mut is_hiding = false;
        let tokens = Source::new(&self.text[file.clone()]).lex();
        for token in tokens.take_while(|token| file.start + token.span().start() < end) {
            let whole = shifted(token.span().start()..token.span().end(), file.start);
            if whole.end <= start || token.kind() == TokenKind::Comment {
                continue;
            }
            let is_marked = whole.start < span.end.max(at + 1) && at < whole.end;
            // In broken TOML there is no telling where a secret ends.
            let was_hiding = is_hiding;
            is_hiding = was_hiding && !self.is_valid_toml || !self.may_show(token.kind(), &whole);
            if was_hiding && is_hiding {
                for (_, marked) in line.iter_mut().rev().take(HIDDEN.len()) {
                    *marked |= is_marked;
                }
            } else {
                let shown = if is_hiding { HIDDEN } else { &self.text[whole.start.max(start)..whole.end.min(end)] };
                line.extend(printable(&shown.replace('\t', " ")).chars().map(|character| (character, is_marked)));
            }
        }
        cut(&line)
    }
}

/// Cuts a line to [`WIDTH`] characters around the first one that is marked.
fn cut(line: &[(char, bool)]) -> Quote {
    let first = line.iter().position(|(_, is_marked)| *is_marked).unwrap_or(line.len());
    let from = if line.len() > WIDTH { first.saturating_sub(LEAD).min(line.len() - WIDTH) } else { 0 };
    let shown = &line[from..line.len().min(from + WIDTH)];
    let mut text: String = shown.iter().map(|(character, _)| *character).collect();
    if from > 0 {
        text.insert(0, '…');
    }
    if from + shown.len() < line.len() {
        text.push('…');
    }
    let start = first - from + usize::from(from > 0);
    let marked = shown.iter().filter(|(_, is_marked)| *is_marked).count().max(1);
    Quote { text: text.trim_end().to_owned(), marked: start..start + marked }
}
