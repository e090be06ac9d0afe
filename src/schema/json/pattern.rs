//! Rewrites a pattern that Java or JavaScript accepts in ECMAScript's strict syntax, which alone the validator takes.

use std::ops::RangeInclusive;

const ANY_CHARACTER: &str = r"[\s\S]";
const NO_CHARACTER: &str = r"[^\s\S]";

/// The halves of UTF-16's pairs. Text holds none by itself.
const SURROGATES: RangeInclusive<u32> = 0xd800..=0xdfff;

/// Java's classes that Unicode has no property for.
const JAVA_CLASSES: [(&str, &str); 12] = [
    ("Alnum", "0-9A-Za-z"),
    ("XDigit", "0-9A-Fa-f"),
    ("Blank", r" \t"),
    ("Graph", "!-~"),
    ("Print", " -~"),
    ("InBasicLatin", r"\x00-\x7f"),
    ("javaLowerCase", r"\p{Lowercase}"),
    ("javaUpperCase", r"\p{Uppercase}"),
    ("javaWhitespace", r"\s"),
    ("javaDigit", r"\p{Nd}"),
    ("javaLetter", r"\p{L}"),
    ("javaLetterOrDigit", r"\p{L}\p{Nd}"),
];

/// What matches one character.
enum Atom {
    Point(u32),
    /// Several characters, as they are written between brackets.
    Set(String),
}

/// Returns the strict form of `pattern`. A pattern that is malformed in every dialect stays so.
pub fn strict(pattern: &str) -> String {
    let is_flags = |flags: &str| !flags.is_empty() && flags.chars().all(|flag| "ims".contains(flag));
    match pattern.strip_prefix("(?").and_then(|rest| rest.split_once(')')) {
        Some((flags, rest)) if is_flags(flags) => format!("(?{flags}:{})", Parser { rest }.pattern()),
        _ => Parser { rest: pattern }.pattern(),
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn pattern(&mut self) -> String {
        let mut out = String::new();
        while let Some(character) = self.character() {
            match character {
                '[' => out += &self.class(),
                '{' if let Some(bounds) = self.bounds() => out += &format!("{{{bounds}}}"),
                '{' | '}' | ']' => out += &literal(character.into()),
                '\\' if self.eat("A") => out.push('^'),
                '\\' if self.eat("z") => out.push('$'),
                '\\' if self.eat("Z") => out += r"(?=\n?$)",
                '\\' if self.eat("Q") => out.extend(self.quotation().chars().map(|each| literal(each.into()))),
                '\\' if self.is_at_assertion_or_reference() => out.push('\\'),
                '\\' => match self.escape() {
                    Atom::Point(point) if SURROGATES.contains(&point) => out += NO_CHARACTER,
                    Atom::Point(point) => out += &literal(point),
                    Atom::Set(set) => out += &format!("[{set}]"),
                },
                _ => out.push(character),
            }
        }
        out
    }

    fn character(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        let first = characters.next()?;
        self.rest = characters.as_str();
        Some(first)
    }

    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    /// Takes the text up to a closing brace, if there is one and all before it is `allowed`.
    fn braced(&mut self, opening: &str, allowed: fn(char) -> bool) -> Option<&'a str> {
        let inside = self.rest.strip_prefix(opening)?;
        let (inside, rest) = inside.split_at(inside.find(|each| !allowed(each))?);
        self.rest = rest.strip_prefix('}')?;
        Some(inside)
    }

    /// Takes the rest of a quantifier such as `{2,5}`.
    fn bounds(&mut self) -> Option<&'a str> {
        self.rest.chars().next().filter(char::is_ascii_digit)?;
        self.braced("", |each| each.is_ascii_digit() || each == ',')
    }

    fn quotation(&mut self) -> &'a str {
        let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
        self.rest = rest;
        quoted
    }

    fn is_at_assertion_or_reference(&self) -> bool {
        matches!(self.rest.as_bytes(), [] | [b'b' | b'B' | b'1'..=b'9', ..] | [b'k', b'<', ..])
    }

    /// Rewrites a class, whose opening bracket has been taken.
    fn class(&mut self) -> String {
        let negation = if self.eat("^") { "^" } else { "" };
        let mut items = String::new();
        // To Java a bracket that comes first is a character, and to JavaScript it is the end.
        if self.rest.matches(['[', ']']).take(2).eq(["]", "]"]) && self.eat("]") {
            items += r"\]";
        }
        while !self.eat("]") {
            // Java's intersection. No JavaScript pattern would list `&` twice before a bracket.
            if !items.is_empty() && self.eat("&&[") {
                let other = self.simple_class();
                if !self.eat("]") {
                    return "[".to_owned();
                }
                let both = format!("(?={other})[{items}]");
                return if negation.is_empty() {
                    format!("(?:{both})")
                } else {
                    format!("(?:(?!{both}){ANY_CHARACTER})")
                };
            }
            let Some(first) = self.class_atom() else { return "[".to_owned() };
            let is_range = matches!(first, Atom::Point(_)) && !self.rest.starts_with("-]") && self.eat("-");
            match (first, is_range.then(|| self.class_atom()).flatten()) {
                (Atom::Point(first), Some(Atom::Point(last))) => items += &range(first, last),
                (first, Some(last)) => items.extend([first, Atom::Point('-'.into()), last].map(class_item)),
                (only, None) => items += &class_item(only),
            }
        }
        match (negation, items.as_str()) {
            ("", "") => NO_CHARACTER.to_owned(),
            (_, "") => ANY_CHARACTER.to_owned(),
            _ => format!("[{negation}{items}]"),
        }
    }

    /// Rewrites a class that ends at the next closing bracket, so that classes cannot nest without end.
    fn simple_class(&mut self) -> String {
        let Some((inside, rest)) = self.rest.split_at_checked(self.rest.find(']').map_or(0, |at| at + 1)) else {
            return "[".to_owned();
        };
        self.rest = rest;
        if inside.contains("&&[") { "[".to_owned() } else { Parser { rest: inside }.class() }
    }

    fn class_atom(&mut self) -> Option<Atom> {
        let character = self.character()?;
        Some(if character == '\\' { self.escape() } else { Atom::Point(character.into()) })
    }

    /// Reads what follows a backslash. A character that means nothing there stands for itself.
    fn escape(&mut self) -> Atom {
        if let Some(point) = [3, 2, 1].into_iter().find_map(|digits| self.number(digits, 8)) {
            return Atom::Point(point);
        }
        let character = self.character().unwrap_or('\\');
        Atom::Point(match character {
            'd' | 'D' | 's' | 'S' | 'w' | 'W' => return Atom::Set(format!(r"\{character}")),
            'p' | 'P' if let Some(set) = self.property(character) => return Atom::Set(set),
            'h' => return Atom::Set(r"\t\p{Zs}".to_owned()),
            'x' | 'u' if let Some(point) = self.code_point(character) => point,
            'c' if self.rest.starts_with(|letter: char| letter.is_ascii_alphabetic()) => {
                self.character().map_or(0, u32::from) % 32
            }
            'a' => 0x07,
            'b' => 0x08,
            't' => 0x09,
            'n' => 0x0a,
            'v' => 0x0b,
            'f' => 0x0c,
            'r' => 0x0d,
            'e' => 0x1b,
            _ => character.into(),
        })
    }

    fn property(&mut self, letter: char) -> Option<String> {
        let name = match self.braced("{", |each| each.is_ascii_alphanumeric() || "_=".contains(each)) {
            Some(name) => name.to_owned(),
            None if self.rest.starts_with(['C', 'L', 'M', 'N', 'P', 'S', 'Z']) => self.character()?.to_string(),
            None => return None,
        };
        let java = JAVA_CLASSES.iter().find(|(known, _)| letter == 'p' && *known == name);
        Some(java.map_or_else(|| format!(r"\{letter}{{{name}}}"), |(_, set)| (*set).to_owned()))
    }

    /// Reads the digits behind `\x` or `\u`. Two halves of a pair are one character.
    fn code_point(&mut self, letter: char) -> Option<u32> {
        if let Some(digits) = self.braced("{", |each| each.is_ascii_hexdigit()) {
            return u32::from_str_radix(digits, 16).ok();
        }
        let first = self.number(if letter == 'x' { 2 } else { 4 }, 16)?;
        let mut ahead = Self { rest: self.rest };
        if SURROGATES.contains(&first)
            && ahead.eat(r"\u")
            && let Some(second) = ahead.number(4, 16)
            && let Some(Ok(whole)) = char::decode_utf16([first as u16, second as u16]).next()
        {
            *self = ahead;
            return Some(whole.into());
        }
        Some(first)
    }

    fn number(&mut self, digits: usize, radix: u32) -> Option<u32> {
        let (digits, rest) = self.rest.split_at_checked(digits)?;
        let number = digits.chars().try_fold(0, |number, digit| Some(number * radix + digit.to_digit(radix)?))?;
        self.rest = rest;
        Some(number)
    }
}

fn class_item(atom: Atom) -> String {
    match atom {
        Atom::Point(point) if SURROGATES.contains(&point) => String::new(),
        Atom::Point(point) => literal(point),
        Atom::Set(set) => set,
    }
}

fn range(first: u32, last: u32) -> String {
    match (SURROGATES.contains(&first), SURROGATES.contains(&last)) {
        (true, true) => String::new(),
        (true, false) => range(SURROGATES.end() + 1, last),
        (false, true) => range(first, SURROGATES.start() - 1),
        (false, false) => format!("{}-{}", literal(first), literal(last)),
    }
}

/// Returns what matches just this character, inside brackets or outside.
fn literal(point: u32) -> String {
    match char::from_u32(point) {
        Some(character) if r"\^$.*+?()[]{}|-&~".contains(character) => format!(r"\{character}"),
        Some(character) => character.to_string(),
        None => format!(r"\u{{{point:x}}}"),
    }
}
