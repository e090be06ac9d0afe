//! Parses the strings that Protobuf's JSON mapping has for a `Duration` and a `FieldMask`.

use super::scalar::scaled;
use crate::codec::common::time::NANOS_PER_SECOND;
use crate::codec::json::text::syntax::is_number;

/// Parses a duration such as `-2.5s` into seconds and nanoseconds, which have the same sign.
pub fn duration(text: &str) -> Option<(i64, i32)> {
    let seconds = text.strip_suffix('s').filter(|seconds| is_number(seconds))?;
    let nanos = scaled(seconds, 9)?.to_i128()?;
    let per_second = i128::from(NANOS_PER_SECOND);
    Some(((nanos / per_second).try_into().ok()?, (nanos % per_second) as i32))
}

/// Returns the paths of a field mask, with the names as the schema has them: `homeAddress` is `home_address`.
pub fn paths(text: &str) -> impl Iterator<Item = String> {
    text.split(',').filter(|path| !path.is_empty()).map(snake_case)
}

fn snake_case(path: &str) -> String {
    let mut snake = String::with_capacity(path.len());
    for character in path.chars() {
        if character.is_ascii_uppercase() {
            snake.push('_');
        }
        snake.push(character.to_ascii_lowercase());
    }
    snake
}
