//! A stateless step: it rejects a card number whose check digit is wrong, and adds the card's brand.

use serde::Deserialize;
use weir::arrow::array::{AsArray, StringArray};
use weir::arrow::datatypes::DataType;
use weir::step::{Effects, PlanError, Step, StepPlan, StepPlanner};

/// The step's config, as in `{ check_card = { column = "card" } }`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CheckCard {
    column: String,
}

impl Step for CheckCard {
    fn effects(&self) -> Effects {
        Effects::kernel().reads(&self.column, DataType::Utf8).writes("brand", DataType::Utf8)
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        planner.kernel(|input, output| {
            let cards = input.column(0).as_string::<i32>();
            for (row, card) in cards.iter().enumerate() {
                if !card.is_some_and(passes_luhn) {
                    output.reject(row, "the card number is not valid");
                }
            }
            output.set("brand", cards.iter().map(|card| card.map(brand)).collect::<StringArray>());
            Ok(())
        })
    }
}

/// Checks the last digit by the Luhn algorithm.
fn passes_luhn(card: &str) -> bool {
    let mut sum = 0;
    for (index, character) in card.chars().rev().enumerate() {
        let Some(digit) = character.to_digit(10) else { return false };
        let weighted = if index % 2 == 1 { digit * 2 } else { digit };
        sum += weighted / 10 + weighted % 10;
    }
    !card.is_empty() && sum % 10 == 0
}

fn brand(card: &str) -> &'static str {
    match card.as_bytes() {
        [b'4', ..] => "visa",
        [b'5', b'1'..=b'5', ..] => "mastercard",
        [b'3', b'4' | b'7', ..] => "amex",
        _ => "other",
    }
}
