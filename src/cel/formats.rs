//! Confluent's functions that say whether a string has some format.

use std::net::{Ipv4Addr, Ipv6Addr};

use reqwest::Url;

use super::{Budget, Result};
use crate::codec::dynamic::Value;

pub fn call<'a>(name: &str, arguments: &[Value<'a>], _: &mut Budget) -> Result<Option<Value<'a>>> {
    let [Value::Text(text)] = arguments else { return Ok(None) };
    Ok(Some(Value::Bool(match name {
        "isEmail" => is_email(text),
        "isHostname" => is_hostname(text),
        "isIpv4" => text.parse::<Ipv4Addr>().is_ok(),
        "isIpv6" => text.parse::<Ipv6Addr>().is_ok(),
        "isUri" => is_uri_reference(text) && Url::parse(text).is_ok(),
        "isUriRef" => is_uri_reference(text),
        _ => uuid::Uuid::try_parse(text).is_ok(),
    })))
}

fn is_hostname(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let labels = || text.strip_suffix('.').unwrap_or(text).rsplit('.');
    let ends_in_number = labels().take(1).all(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
    text.len() <= 253 && labels().all(is_label) && !ends_in_number
}

fn is_email(text: &str) -> bool {
    let Some((user, host)) = text.split_once('@') else { return false };
    let is_allowed = |character: char| character.is_alphanumeric() || ".!#$%&'*+-/=?^_`{|}~".contains(character);
    text.len() <= 254 && (1..=64).contains(&user.len()) && user.chars().all(is_allowed) && is_hostname(host)
}

fn is_uri_reference(text: &str) -> bool {
    !text.contains(|character: char| character.is_control() || " \"<>\\^`{|}".contains(character))
}
