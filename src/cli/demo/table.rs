//! Prints the demo's orders before and after, side by side.

use std::fmt::Write;

use apache_avro::types::Value;

const WIDTH: usize = 62;

/// What became of an order.
pub enum Outcome {
    Kept(Value),
    Dropped,
    Refused(String),
}

pub fn render(orders: &[(Value, Outcome)], after: &str) -> String {
    let heading = columns(["id", "status", "amount", "card", "customer.email"].map(str::to_owned));
    let mut lines =
        vec![("Before: what the application sent".to_owned(), after.to_owned()), (heading.clone(), heading)];
    lines.extend(orders.iter().map(|(order, outcome)| match outcome {
        Outcome::Kept(kept) => (row(order), row(kept)),
        Outcome::Dropped => (row(order), "   (dropped)".to_owned()),
        Outcome::Refused(reason) => (row(order), format!("   (refused: {reason})")),
    }));
    let mut table = String::new();
    for (left, right) in &lines {
        writeln!(table, "{left:WIDTH$} | {right}").ok();
    }
    let kept = orders.iter().filter(|(_, outcome)| matches!(outcome, Outcome::Kept(_))).count();
    writeln!(table, "\n{} orders sent, {kept} kept.", orders.len()).ok();
    table
}

fn row(order: &Value) -> String {
    columns([&["id"][..], &["status"], &["amount"], &["card"], &["customer", "email"]].map(|path| text(order, path)))
}

fn columns([id, status, amount, card, email]: [String; 5]) -> String {
    format!("{id:>2} {status:7} {amount:>7}  {card:16}  {email}")
}

fn text(value: &Value, path: &[&str]) -> String {
    match (value, path) {
        (Value::Record(fields), [name, rest @ ..]) => {
            fields.iter().find(|(field, _)| field == name).map(|(_, inner)| text(inner, rest)).unwrap_or_default()
        }
        (Value::String(text) | Value::Enum(_, text), _) => text.clone(),
        (Value::Long(number), _) => number.to_string(),
        (Value::Double(number), _) => format!("{number:.2}"),
        _ => String::new(),
    }
}
