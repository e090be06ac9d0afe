//! Globs over the names of topics and principals.

#[cfg(test)]
mod tests;

use globset::{GlobBuilder, GlobMatcher};

/// The text that stands for what a wildcard matches in a made-up name. No real name has it.
pub const FILLER: &str = "\u{1}\u{1}\u{1}\u{1}\u{1}\u{1}\u{1}";

/// A name, or a glob with `*`, `?`, `[a-z]` and `{a,b}`. It always matches its own text.
#[derive(Debug, Clone)]
pub struct Glob {
    pub text: String,
    matcher: Option<GlobMatcher>,
}

impl Glob {
    pub fn parse(text: &str) -> Result<Self, globset::Error> {
        if !text.contains(['*', '?', '[', ']', '{', '}']) {
            return Ok(Self::name(text));
        }
        // A backslash is an ordinary character in a certificate's subject.
        let matcher = GlobBuilder::new(text).backslash_escape(false).build()?.compile_matcher();
        Ok(Self { text: text.to_owned(), matcher: Some(matcher) })
    }

    pub fn name(name: &str) -> Self {
        Self { text: name.to_owned(), matcher: None }
    }

    pub fn is_name(&self) -> bool {
        self.matcher.is_none()
    }

    pub fn matches(&self, name: &str) -> bool {
        self.text == name || self.matcher.as_ref().is_some_and(|matcher| matcher.is_match(name))
    }

    /// Returns names that the glob matches, one for each choice in braces, with made-up text for its wildcards.
    pub fn samples(&self) -> Vec<String> {
        if self.is_name() { vec![self.text.clone()] } else { samples(&self.text) }
    }

    /// Returns made-up names that both globs match. It is empty only if they share no name.
    pub fn common_samples(&self, other: &Self) -> Vec<String> {
        let mut names = Vec::new();
        if self.is_name() || other.is_name() {
            names.push(if self.is_name() { self.text.clone() } else { other.text.clone() });
        } else {
            let others = alternatives(&other.text);
            for one in alternatives(&self.text) {
                names.extend(others.iter().filter_map(|other| intersect(&one, other)));
            }
        }
        names.retain(|name| self.matches(name) && other.matches(name));
        names
    }
}

/// Returns what [`Glob::samples`] does, for the text of a glob.
pub fn samples(glob: &str) -> Vec<String> {
    alternatives(glob).iter().filter_map(|tokens| intersect(tokens, &[Token::Star])).collect()
}

#[derive(Clone)]
enum Token {
    Star,
    /// One of these characters. A made-up name takes the first that fits.
    One(Vec<char>),
    Any,
}

/// Returns the globs without braces that together match what `glob` does.
fn alternatives(glob: &str) -> Vec<Vec<Token>> {
    let braces = glob.split_once('}').and_then(|(head, tail)| Some((head.rsplit_once('{')?, tail)));
    match braces {
        Some(((head, choices), tail)) => {
            choices.split(',').flat_map(|choice| alternatives(&format!("{head}{choice}{tail}"))).collect()
        }
        None => vec![tokens(glob)],
    }
}

fn tokens(mut glob: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    while let Some(first) = glob.chars().next() {
        let class = glob.find(']').filter(|_| first == '[').map(|end| &glob[..=end]);
        tokens.push(match (first, class) {
            ('*', _) => Token::Star,
            ('?', _) => Token::Any,
            (_, Some(class)) => Token::One(members(class)),
            _ => Token::One(vec![first]),
        });
        glob = &glob[class.map_or(first.len_utf8(), str::len)..];
    }
    tokens
}

/// Returns the ASCII characters that a class such as `[a-z]` matches.
fn members(class: &str) -> Vec<char> {
    let Ok(glob) = globset::Glob::new(class) else { return Vec::new() };
    let matcher = glob.compile_matcher();
    ('\u{1}'..='~').filter(|character| matcher.is_match(character.to_string())).collect()
}

/// Returns a name that both globs match.
fn intersect(one: &[Token], other: &[Token]) -> Option<String> {
    // `names[i][j]` is matched by `one[i..]` and by `other[j..]`.
    let mut names = vec![vec![None::<String>; other.len() + 1]; one.len() + 1];
    for i in (0..=one.len()).rev() {
        for j in (0..=other.len()).rev() {
            let before = |start: &str, rest: &Option<String>| Some(format!("{start}{}", rest.as_ref()?));
            let step = |rest: &Option<String>| before(&common(&one[i], &other[j])?.to_string(), rest);
            names[i][j] = match (one.get(i), other.get(j)) {
                (None, None) => Some(String::new()),
                (Some(Token::Star), Some(Token::Star)) => {
                    before(FILLER, &names[i + 1][j]).or_else(|| before(FILLER, &names[i][j + 1]))
                }
                (Some(Token::Star), None) => names[i + 1][j].clone(),
                (None, Some(Token::Star)) => names[i][j + 1].clone(),
                (Some(Token::Star), Some(_)) => step(&names[i][j + 1]).or_else(|| names[i + 1][j].clone()),
                (Some(_), Some(Token::Star)) => step(&names[i + 1][j]).or_else(|| names[i][j + 1].clone()),
                (Some(_), Some(_)) => step(&names[i + 1][j + 1]),
                (Some(_), None) | (None, Some(_)) => None,
            };
        }
    }
    names[0][0].take()
}

/// Returns a character that both tokens match.
fn common(one: &Token, other: &Token) -> Option<char> {
    match (one, other) {
        (Token::One(one), Token::One(other)) => one.iter().copied().find(|character| other.contains(character)),
        (Token::One(only), _) | (_, Token::One(only)) => only.first().copied(),
        _ => FILLER.chars().next(),
    }
}
