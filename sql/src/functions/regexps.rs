//! The kernels that take text out by a regular expression. DataFusion's `regexp_match` leaves out the groups that did
//! not match, so its results cannot be picked by a group's number.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListBuilder, StringBuilder};
use arrow::datatypes::{DataType, Int64Type};
use datafusion_common::{Result, exec_datafusion_err, plan_datafusion_err};
use regex::{Captures, Regex};

use crate::kernel::{Latest, strict_cast, texts};

/// The text, the regular expression and the group of one row.
type Search<'a> = (&'a str, &'a Regex, usize);

pub fn compile(pattern: &str) -> Result<Regex> {
    // The library's message quotes the pattern.
    Regex::new(pattern).map_err(|_| plan_datafusion_err!("the regular expression is not valid, or too large"))
}

/// Gives a group of the first match, or empty text.
pub fn extract(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    first_match(arguments, Some(""))
}

/// Gives a group of the first match, or null.
pub fn find(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    first_match(arguments, None)
}

/// Gives a group of each match.
pub fn extract_all(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringBuilder::new());
    for_each_row(arguments, |search| {
        lists.append_option(search.map(|(text, regex, at)| regex.captures_iter(text).map(move |it| group(&it, at))));
    })?;
    Ok(Arc::new(lists.finish()))
}

/// Gives the text between the matches.
pub fn split(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringBuilder::new());
    for_each_row(arguments, |search| lists.append_option(search.map(|(text, regex, _)| regex.split(text).map(Some))))?;
    Ok(Arc::new(lists.finish()))
}

fn first_match(arguments: &[ArrayRef], otherwise: Option<&str>) -> Result<ArrayRef> {
    let mut found = StringBuilder::new();
    for_each_row(arguments, |search| match search {
        Some((text, regex, at)) => {
            found.append_option(regex.captures(text).and_then(|captures| group(&captures, at)).or(otherwise));
        }
        None => found.append_null(),
    })?;
    Ok(Arc::new(found.finish()))
}

fn group<'a>(captures: &Captures<'a>, at: usize) -> Option<&'a str> {
    captures.get(at).map(|group| group.as_str())
}

/// Visits each row, with `None` where an argument is null.
fn for_each_row(arguments: &[ArrayRef], mut visit: impl FnMut(Option<Search>)) -> Result<()> {
    let subjects = texts(&arguments[0])?;
    let patterns = texts(&arguments[1])?;
    let groups = strict_cast(&arguments[2], &DataType::Int64)?;
    let mut compiled = Latest::new(compile);
    for ((text, pattern), group) in subjects.iter().zip(&patterns).zip(groups.as_primitive::<Int64Type>()) {
        let (Some(text), Some(pattern), Some(group)) = (text, pattern, group) else {
            visit(None);
            continue;
        };
        let regex = compiled.of(pattern)?;
        let group = usize::try_from(group).ok().filter(|group| *group < regex.captures_len());
        visit(Some((text, regex, group.ok_or_else(|| exec_datafusion_err!("the pattern has no such group"))?)));
    }
    Ok(())
}
