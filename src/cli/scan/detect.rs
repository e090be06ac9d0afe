//! Finds what looks like personal data or a secret in a text.
//!
//! A pattern finds candidates. Each is then judged by what stands around it, and by its check digits if it has any.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use regex::{Match, Regex};
use serde::Serialize;

use crate::cli::init::personal::words;
use crate::kms::envelope::TEXT_PREFIX;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Email,
    Card,
    Iban,
    Phone,
    Ip,
    Token,
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Self::Email => "e-mail addresses",
            Self::Card => "card numbers",
            Self::Iban => "IBANs",
            Self::Phone => "phone numbers",
            Self::Ip => "IP addresses",
            Self::Token => "tokens",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    Certain,
    /// Its check digits are right, as those of some ids are by chance. The other numbers of its column decide.
    Checked,
    /// It has the length of the kind, and is not valid.
    Against,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Hit<'t> {
    pub kind: Kind,
    pub text: &'t str,
    pub evidence: Evidence,
}

/// What a column's name says of values that have no form of their own.
#[derive(Clone, Copy, Default)]
pub struct Hint {
    is_card: bool,
    is_phone: bool,
    is_version: bool,
    /// The least length of a secret, if the name is that of one.
    secret_length: Option<usize>,
}

impl Hint {
    pub fn of(name: &str) -> Self {
        let words = words(name);
        let joined = words.concat();
        let subject = ["number", "no", "nr", "num", "s"].iter().find_map(|end| joined.strip_suffix(end));
        let ends_in = |terms: &str| {
            terms.split(' ').any(|term| joined.ends_with(term) || subject.is_some_and(|it| it.ends_with(term)))
        };
        let has = |terms: &str| terms.split(' ').any(|term| words.iter().any(|word| word == term));
        let is_cursor = has("page next continuation pagination resume sync idempotency fencing");
        let secret_length = if ends_in("password passwd passphrase pwd secret") {
            Some(6)
        } else {
            (ends_in("token apikey accesskey secretkey privatekey authorization") && !is_cursor).then_some(16)
        };
        Self {
            is_card: ends_in("card") || has("pan cc"),
            is_phone: ends_in("phone mobile msisdn fax") || words.last().is_some_and(|last| last == "tel"),
            is_version: has("version ver build release firmware oid"),
            secret_length,
        }
    }
}

const EMAIL: &str = r"[\p{L}\p{N}._%+'*-]+@(?:[\p{L}\p{N}-]+\.)+\p{L}{2,}";
const CARD: &str = r"[0-9]{13,}|[0-9]{4}[ -][0-9]{6}[ -][0-9]{4,5}|[0-9]{4}(?:[ -][0-9]{4}){3}";
const IBAN_START: &str = r"(?-u:\b)[A-Za-z]{2}[0-9]{2}";
const PHONE: &str = concat!(
    r"\+[1-9](?:[ .()/-]{0,2}[0-9]){7,14}",
    r"|(?:1[ .-])?(?:\([2-9][0-9]{2}\) ?[0-9]{3}[ .-]|[2-9][0-9]{2}(?:-[0-9]{3}-|\.[0-9]{3}\.))[0-9]{4}",
);
const IPV4: &str = r"[0-9]+(?:\.[0-9]+){3,}";
const IPV6: &str = r"[0-9A-Fa-f]{4}(?::[0-9A-Fa-f]{0,4}){2,}";
const TOKEN: &str = concat!(
    r"eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
    r"|-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----",
    r"|(?-u:\b)(?:",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[A-Za-z0-9_-]{35}",
    r"|gh[pousr]_[A-Za-z0-9]{30,}|(?:github_pat_|glpat-|xox[abeprs]-|hvs\.|ya29\.)[A-Za-z0-9_-]{20,}",
    r"|(?:[sr]k_(?:live|test)|whsec|npm)_[A-Za-z0-9]{16,}|sk-(?:proj-|ant-)[A-Za-z0-9_-]{20,}|sk-[A-Za-z0-9]{32,}",
    r")",
);

/// A secret that only the text before it marks as one. The last group that matches is the secret.
const LABELLED_TOKEN: &str = concat!(
    r"(?-u:\b)(?:[Bb]earer|Basic) ([A-Za-z0-9._~+/-]{8,}=*)",
    r"|://[^\s/:@]*:([^\s/@]+)@",
    r"|(?i-u:password|passwd|secret|api_?key|access_token|auth_token)=([^\s&;,]{6,})",
);

/// What follows the `@` in the names of files and services, as in `logo@2x.png`.
const NOT_DOMAINS: [&str; 9] = ["png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "service"];

/// The countries that have IBANs, by the length of theirs.
const IBAN_LENGTHS: [(usize, &str); 18] = [
    (15, "NO"),
    (16, "BE"),
    (18, "DK FI FK FO GL NL SD"),
    (19, "MK SI"),
    (20, "AT BA EE KZ LT LU MN XK"),
    (21, "CH HR LI LV"),
    (22, "BG BH CR DE GB GE IE ME RS VA"),
    (23, "AE GI IL IQ OM SO TL"),
    (24, "AD CZ ES MD PK RO SA SE SK TN VG"),
    (25, "LY PT ST"),
    (26, "IS TR"),
    (27, "BI DJ FR GR IT MC MR SM"),
    (28, "AL AZ BY CY DO GT HN HU LB NI PL SV"),
    (29, "BR EG PS QA UA"),
    (30, "JO KW MU YE"),
    (31, "MT SC"),
    (32, "LC"),
    (33, "RU"),
];

/// Judges a match of a pattern in a text.
type Judge = for<'t> fn(&'t str, Match<'t>, Hint) -> Option<(&'t str, Evidence)>;

static DETECTORS: LazyLock<Vec<(Kind, Regex, Judge)>> = LazyLock::new(|| {
    let detectors: [(Kind, &str, Judge); 7] = [
        (Kind::Email, EMAIL, email),
        (Kind::Card, CARD, card),
        (Kind::Iban, IBAN_START, iban),
        (Kind::Phone, PHONE, phone),
        (Kind::Ip, IPV4, ipv4),
        (Kind::Ip, IPV6, ipv6),
        (Kind::Token, TOKEN, |_, found, _| Some((found.as_str(), Evidence::Certain))),
    ];
    detectors.into_iter().map(|(kind, pattern, judge)| (kind, compile(pattern), judge)).collect()
});

static LABELLED_TOKENS: LazyLock<Regex> = LazyLock::new(|| compile(LABELLED_TOKEN));

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constants")
}

pub fn find(text: &str, hint: Hint) -> Vec<Hit<'_>> {
    let mut hits = Vec::new();
    for (kind, pattern, judge) in DETECTORS.iter() {
        let judged = pattern.find_iter(text).filter_map(|found| judge(text, found, hint));
        hits.extend(judged.map(|(text, evidence)| Hit { kind: *kind, text, evidence }));
    }
    let certain = |kind, text| Hit { kind, text, evidence: Evidence::Certain };
    for groups in LABELLED_TOKENS.captures_iter(text) {
        let secret = groups.iter().flatten().last().map_or("", |secret| secret.as_str());
        // "Basic subscription" is no login.
        let is_word = groups.get(1).is_some() && secret.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
        if !is_word && !is_hidden(secret) {
            hits.push(certain(Kind::Token, secret));
        }
    }
    if hint.is_phone && is_national_phone(text) {
        hits.push(certain(Kind::Phone, text));
    }
    if hint.secret_length.is_some_and(|least| text.len() >= least) && !is_hidden(text) {
        hits.push(certain(Kind::Token, text));
    }
    hits
}

/// Returns whether a text is what a mask, a cipher or a password hash makes of a secret.
fn is_hidden(text: &str) -> bool {
    let is_hmac = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_hash = text.starts_with('$') && text.matches('$').count() >= 3;
    let is_placeholder = text.contains("***") || text.starts_with("${") || text.to_lowercase().contains("redacted");
    is_hmac || is_hash || is_placeholder || text.starts_with(TEXT_PREFIX)
}

/// Returns whether a match is no part of a longer word, or of a number or id whose parts have `joiners` between them.
fn stands_alone(text: &str, found: Match, joiners: &str) -> bool {
    let continues = |side: &mut dyn Iterator<Item = char>| match side.next() {
        Some(next) if joiners.contains(next) => side.next().is_some_and(|beyond| beyond.is_ascii_digit()),
        next => next.is_some_and(|next| next.is_ascii_alphanumeric()),
    };
    !continues(&mut text[..found.start()].chars().rev()) && !continues(&mut text[found.end()..].chars())
}

fn email<'t>(text: &'t str, found: Match<'t>, _: Hint) -> Option<(&'t str, Evidence)> {
    let address = found.as_str();
    let is_file = NOT_DOMAINS.contains(&address.rsplit('.').next()?);
    // As in `postgres://user:password@host.example`.
    let before = text[..found.start()].rsplit(['/', ' ']).next()?;
    let is_login = text[..found.start() - before.len()].ends_with("://") && before.ends_with(':');
    (!is_file && !is_login && !address.contains('*')).then_some((address, Evidence::Certain))
}

fn card<'t>(text: &'t str, found: Match<'t>, hint: Hint) -> Option<(&'t str, Evidence)> {
    let number = found.as_str();
    let digits: Vec<_> = number.chars().filter_map(|digit| digit.to_digit(10)).collect();
    if digits.len() > 19 || !stands_alone(text, found, if number.contains('-') { ".-" } else { "." }) {
        return None;
    }
    let before = text[..found.start()].split_whitespace().rev().take(3);
    let is_announced = hint.is_card || before.into_iter().any(|word| word.to_lowercase().contains("card"));
    let evidence = if !is_issued(&digits) || !passes_luhn(&digits) {
        Evidence::Against
    } else if is_announced || number.contains(' ') {
        Evidence::Certain
    } else {
        Evidence::Checked
    };
    Some((number, evidence))
}

/// Returns whether a card network issues numbers that have this start and length.
fn is_issued(digits: &[u32]) -> bool {
    let start = digits[..4].iter().fold(0, |start, digit| start * 10 + digit);
    matches!(
        (start, digits.len()),
        (4000..=4999, 13 | 16 | 19)
            | (2200..=2204 | 2221..=2720 | 5100..=5599, 16)
            | (3400..=3499 | 3700..=3799, 15)
            | (3000..=3059 | 3600..=3699 | 3800..=3999, 14 | 16)
            | (3528..=3589 | 5018 | 5020 | 5038 | 5893 | 6011 | 6200..=6299 | 6304 | 6440..=6599 | 6759..=6763, 16..=19)
    )
}

fn passes_luhn(digits: &[u32]) -> bool {
    let weighted = |(index, digit): (usize, &u32)| if index % 2 == 0 { *digit } else { digit * 2 % 10 + digit / 5 };
    digits.iter().rev().enumerate().map(weighted).sum::<u32>() % 10 == 0
}

fn iban<'t>(text: &'t str, start: Match<'t>, _: Hint) -> Option<(&'t str, Evidence)> {
    let country = start.as_str()[..2].to_uppercase();
    let (length, _) = IBAN_LENGTHS.iter().find(|(_, countries)| countries.contains(&country))?;
    let rest = &text[start.start()..];
    let mut symbols = Vec::new();
    let mut end = 0;
    while symbols.len() < *length {
        end += usize::from(symbols.len() % 4 == 0 && rest[end..].starts_with([' ', '-']));
        symbols.push(rest[end..].chars().next()?.to_digit(36)?);
        end += 1;
    }
    if rest[end..].starts_with(|next: char| next.is_ascii_alphanumeric()) {
        return None;
    }
    symbols.rotate_left(4);
    let remainder = symbols.iter().fold(0, |sum, symbol| (sum * if *symbol < 10 { 10 } else { 100 } + symbol) % 97);
    Some((&rest[..end], if remainder == 1 { Evidence::Checked } else { Evidence::Against }))
}

fn phone<'t>(text: &'t str, found: Match<'t>, _: Hint) -> Option<(&'t str, Evidence)> {
    let number = found.as_str();
    let is_amount = number.matches('.').count() == 1 && !number.contains([' ', '(', '-']);
    // Base64 has `+` and `/` among its digits.
    let is_encoded = text[..found.start()].ends_with('+') || text[found.end()..].starts_with(['+', '=']);
    (!is_amount && !is_encoded && stands_alone(text, found, ".-")).then_some((number, Evidence::Certain))
}

fn is_national_phone(text: &str) -> bool {
    let digits = text.chars().filter(char::is_ascii_digit).count();
    let is_allowed = |character: char| character.is_ascii_digit() || " +-./()".contains(character);
    (7..=15).contains(&digits) && text.chars().all(is_allowed) && text.contains(|digit| ('1'..='9').contains(&digit))
}

fn ipv4<'t>(text: &'t str, found: Match<'t>, hint: Hint) -> Option<(&'t str, Evidence)> {
    let address: Ipv4Addr = found.as_str().parse().ok()?;
    let before = &text[..found.start()];
    // As in `Chrome/120.0.6.109`.
    let is_product = before.strip_suffix('/').is_some_and(|path| {
        path.rsplit([' ', '(']).next().is_some_and(|name| !name.is_empty() && name.chars().all(char::is_alphabetic))
    });
    let is_version = hint.is_version || is_product || before.ends_with("version ") || before.ends_with("version=");
    let [first, .., last] = address.octets();
    let is_host = (1..224).contains(&first) && last != 0 && !address.is_loopback();
    (is_host && !is_version && stands_alone(text, found, "")).then_some((found.as_str(), Evidence::Certain))
}

fn ipv6<'t>(text: &'t str, found: Match<'t>, _: Hint) -> Option<(&'t str, Evidence)> {
    let address: Ipv6Addr = found.as_str().parse().ok()?;
    let [first, .., last] = address.segments();
    let is_unicast = (0x2000..0x4000).contains(&first) || address.is_unique_local() || address.is_unicast_link_local();
    (is_unicast && last != 0 && stands_alone(text, found, "")).then_some((found.as_str(), Evidence::Certain))
}
