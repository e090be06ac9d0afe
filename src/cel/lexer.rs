//! Splits an expression into tokens.

use super::expr::Literal;

/// The longer symbols come first, as the shorter ones start them.
const SYMBOLS: [&str; 24] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "!", "+", "-", "*", "/", "%", "?", ":", ".", ",", "(", ")", "[", "]",
    "{", "}",
];

#[derive(Clone, PartialEq)]
pub enum Token<'t> {
    Literal(Literal),
    Name(&'t str),
    Symbol(&'static str),
    End,
}

/// Returns each token with its offset. An error has the offset of the token that is malformed.
pub fn tokens(text: &str) -> Result<Vec<(usize, Token<'_>)>, usize> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let offset = text.len() - rest.len();
        if rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        } else {
            tokens.push((offset, token(&mut rest).ok_or(offset)?));
        }
        rest = rest.trim_start();
    }
    tokens.push((text.len(), Token::End));
    Ok(tokens)
}

fn take<'t>(rest: &mut &'t str, length: usize) -> Option<&'t str> {
    let (taken, after) = rest.split_at_checked(length)?;
    *rest = after;
    Some(taken)
}

fn take_while<'t>(rest: &mut &'t str, is_wanted: impl Fn(char) -> bool) -> &'t str {
    let length = rest.len() - rest.trim_start_matches(is_wanted).len();
    take(rest, length).unwrap_or_default()
}

fn take_prefix(rest: &mut &str, prefix: &str) -> bool {
    rest.starts_with(prefix) && take(rest, prefix.len()).is_some()
}

fn token<'t>(rest: &mut &'t str) -> Option<Token<'t>> {
    if matches!(rest.as_bytes(), [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..]) {
        return number(rest).map(Token::Literal);
    }
    let name = take_while(rest, |character| character.is_ascii_alphanumeric() || character == '_');
    if rest.starts_with(['"', '\'']) && name != "in" {
        return quoted(&name.to_ascii_lowercase(), rest).map(Token::Literal);
    }
    Some(match name {
        "" => Token::Symbol(SYMBOLS.into_iter().find(|symbol| take_prefix(rest, symbol))?),
        "in" => Token::Symbol("in"),
        "null" => Token::Literal(Literal::Null),
        "true" | "false" => Token::Literal(Literal::Bool(name == "true")),
        _ => Token::Name(name),
    })
}

fn number(rest: &mut &str) -> Option<Literal> {
    let start = *rest;
    let is_digit = |character: char| character.is_ascii_digit();
    let whole = if take_prefix(rest, "0x") {
        u64::from_str_radix(take_while(rest, |character| character.is_ascii_hexdigit()), 16)
    } else {
        let digits = take_while(rest, is_digit);
        if matches!(rest.as_bytes(), [b'.', b'0'..=b'9', ..]) {
            take(rest, 1);
            take_while(rest, is_digit);
        }
        if take_prefix(rest, "e") || take_prefix(rest, "E") {
            take_while(rest, |character| matches!(character, '+' | '-'));
            take_while(rest, is_digit);
        }
        let written = &start[..start.len() - rest.len()];
        if written != digits {
            return written.parse().ok().map(Literal::Double);
        }
        digits.parse()
    };
    let is_unsigned = take_prefix(rest, "u") || take_prefix(rest, "U");
    Some(if is_unsigned { Literal::Uint(whole.ok()?) } else { Literal::Int(whole.ok()?.into()) })
}

/// Reads a string or bytes. `prefix` has `b` for bytes, and `r` if there are no escapes.
fn quoted(prefix: &str, rest: &mut &str) -> Option<Literal> {
    if !["", "r", "b", "br", "rb"].contains(&prefix) {
        return None;
    }
    let is_bytes = prefix.contains('b');
    let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| take_prefix(rest, quote))?;
    let mut bytes = Vec::new();
    while !take_prefix(rest, quote) {
        let character = rest.chars().next().filter(|character| quote.len() > 1 || *character != '\n')?;
        let written = take(rest, character.len_utf8())?;
        if character == '\\' && !prefix.contains('r') {
            escape(rest, is_bytes, &mut bytes)?;
        } else {
            bytes.extend(written.bytes());
        }
    }
    Some(if is_bytes { Literal::Bytes(bytes) } else { Literal::Text(String::from_utf8(bytes).ok()?) })
}

/// Reads what follows a backslash.
fn escape(rest: &mut &str, is_bytes: bool, out: &mut Vec<u8>) -> Option<()> {
    let digits = |rest: &mut &str, length, radix| u32::from_str_radix(take(rest, length)?, radix).ok();
    let is_octal = rest.starts_with(['0', '1', '2', '3']);
    let letter = if is_octal { "" } else { take(rest, 1)? };
    let code = match letter {
        "" => digits(rest, 3, 8)?,
        "x" | "X" => digits(rest, 2, 16)?,
        "u" => digits(rest, 4, 16)?,
        "U" => digits(rest, 8, 16)?,
        "\\" | "?" | "\"" | "'" | "`" => letter.as_bytes()[0].into(),
        _ => 7 + "abtnvfr".find(letter)? as u32,
    };
    if is_bytes && !matches!(letter, "u" | "U") {
        out.push(code as u8);
    } else {
        out.extend(char::from_u32(code)?.to_string().bytes());
    }
    Some(())
}
