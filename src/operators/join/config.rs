//! A join, as the config has it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use serde_json::{Value, json};

use super::interval::IntervalJoin;
use super::sides::{JoinType, LEFT, RIGHT, Sides};
use super::table::TableJoin;
use crate::document::declare::{Key, declare_table};
use crate::document::{Item, Table};
use crate::engine::Description;
use crate::engine::config::{KeyFormat, NamedExpr};
use crate::operators::api::read::{self, stateful_keys};
use crate::operators::api::{
    Bound, Emits, Keeps, Operator, OperatorEffects, OperatorInput, OperatorKind, OperatorOutput, OperatorTask,
    OutputColumns, ReadOperator, StateTypes, Surroundings, Window, Withdrawals, all_columns, common_type,
    fingerprint_of, key_type, nullable,
};
use crate::store::Store;
use crate::store::encoding::CorruptState;

const TYPES: [(&str, JoinType); 3] = [("inner", JoinType::Inner), ("left", JoinType::Left), ("full", JoinType::Full)];
const SIDE_NAMES: [&str; 2] = ["left", "right"];

declare_table! {
    mod keys {
        /// Pairs the rows of two streams, of a stream and a table, or of two tables, whose keys are equal.
        join: join_keys::TABLE,
    }
}

declare_table! {
    mod join_keys + stateful_keys {
        /// The node or table on the left side.
        left: Text => Required("orders"),
        /// The node or table on the right side.
        right: Text => Required("orders"),
        /// The left side's key: a SQL expression, or a list of them. For a table, by default its records' key.
        left_key: List(&Text),
        /// The right side's key, with as many parts as the left's. For a table, by default its records' key.
        right_key: List(&Text),
        /// How far apart the times of a pair may be. A join of two streams needs it, and one with a table has none.
        window: Scalar,
        /// With "left", a left row that finds no partner comes out with nulls. With "full", so does a right row.
        r#type: Choice(&TYPES) => Default("inner"),
        /// Goes before the names of the left side's columns.
        left_prefix: Text => Default("left_"),
        /// Goes before the names of the right side's columns.
        right_prefix: Text => Default("right_"),
    }
}

pub const KIND: OperatorKind =
    OperatorKind { key: keys::join, read: |item| ReadOperator::WithSides(item.table().as_ref().and_then(read)) };

/// Each array has the left side's item, and then the right's.
#[derive(Debug, Clone)]
struct Join {
    /// A side that names no key has none until the join is bound.
    keys: [Vec<NamedExpr>; 2],
    prefixes: [String; 2],
    window: Option<Window>,
    join_type: JoinType,
    shuffles: bool,
    /// Whether a side is a table, or any other whose rows can be withdrawn.
    has_changes: [bool; 2],
    /// Whether a side is a table that is joined by its records' key.
    is_by_record_key: [bool; 2],
    /// Whether keys are compared as text, since a table's key has no schema.
    has_text_keys: bool,
}

fn read(table: &Table) -> Option<(Arc<dyn Operator>, Vec<String>)> {
    let sides = [join_keys::left, join_keys::right].map(|side| table.require(side).and_then(Item::text));
    let key = |side: Key| {
        table.get(side).map_or(Some(Vec::new()), |item| item.list(|item| read::named_expression(side.name, item)))
    };
    let [left, right] = [join_keys::left_key, join_keys::right_key].map(key);
    let prefixes = [join_keys::left_prefix, join_keys::right_prefix].map(|prefix| table.value(prefix, Item::text));
    let join_type = table.value(join_keys::r#type, |item| item.choice(&TYPES));
    let window = read::window(table, table.get(join_keys::window), false);
    let shuffles = table.flag(stateful_keys::shuffle);
    let keys = [left?, right?];
    if keys[0].len().max(1) != keys[1].len().max(1) {
        return table.problem("the two sides have different numbers of keys".to_owned(), "list as many for each");
    }
    match (table.has(join_keys::window), window) {
        (true, None) => return None,
        (false, _) if table.has(stateful_keys::grace) => {
            return table.problem("`grace` needs a window".to_owned(), "add window = \"10m\", or remove it");
        }
        _ => {}
    }
    let join = Join {
        keys,
        prefixes,
        window,
        join_type,
        shuffles,
        has_changes: [false; 2],
        is_by_record_key: [false; 2],
        has_text_keys: false,
    };
    Some((Arc::new(join), sides.into_iter().collect::<Option<_>>()?))
}

impl Join {
    /// Returns whether each side keeps its records' keys. A right row's is that of a change with no left row.
    fn keeps_keys(&self) -> [bool; 2] {
        [true, self.has_changes[0] && self.join_type == JoinType::Full]
    }

    fn check_sides(&self, surroundings: &Surroundings) -> Result<(), (String, &'static str)> {
        let refuse = |message: &str, remedy| Err((message.to_owned(), remedy));
        match self.has_changes {
            _ if self.window.is_some() => {
                surroundings.refuse_changes("a join with a window", "remove `window`, to join with the current rows")
            }
            [false, false] => refuse("`window` is missing", "add it, as in window = \"10m\""),
            [true, false] => refuse("a table can only be on the right side of a stream", "swap the sides"),
            [false, true] if self.join_type == JoinType::Full => {
                refuse("a join of a stream with a table cannot be full", "use \"left\" or \"inner\"")
            }
            _ => Ok(()),
        }
    }
}

impl Operator for Join {
    fn effects(&self) -> OperatorEffects {
        let input = |side: u8| {
            let index = usize::from(side);
            OperatorInput {
                keys: self.keys[index].clone(),
                keeps: Keeps::Columns(self.prefixes[index].clone()),
                keeps_key: self.keeps_keys()[index],
                withdrawals: if self.has_changes[index] { Withdrawals::Rows } else { Withdrawals::None },
                is_looked_up: side == RIGHT && self.has_changes == [false, true],
                name: Some(SIDE_NAMES[index]),
                ..Default::default()
            }
        };
        let emits = match (self.has_changes, self.is_by_record_key) {
            ([false, _], _) => Emits::Rows,
            (_, [true, true]) => Emits::Changes,
            _ => Emits::UnorderedChanges,
        };
        OperatorEffects {
            inputs: vec![input(LEFT), input(RIGHT)],
            output: OperatorOutput::Rows,
            window: self.window,
            shuffles: self.shuffles,
            has_watermark: self.window.is_some(),
            emits,
        }
    }

    fn bind(self: Arc<Self>, surroundings: &Surroundings) -> Bound {
        let mut join = Arc::unwrap_or_clone(self);
        join.has_changes = [0, 1].map(|side| surroundings.feeds[side].changes.is_some());
        join.check_sides(surroundings)?;
        for (side, feed) in surroundings.feeds.iter().enumerate() {
            if join.keys[side].is_empty() {
                let missing =
                    (format!("`{}_key` is missing", SIDE_NAMES[side]), "add it; only a table has a key of its own");
                join.has_text_keys |= feed.table_key.ok_or(missing)? != KeyFormat::Registry;
                join.keys[side].push(read::column("__key"));
            }
            let is_record_key = matches!(&join.keys[side][..], [key] if key.text.trim().trim_matches('"') == "__key");
            join.is_by_record_key[side] = is_record_key && feed.table_key.is_some();
        }
        Ok(Arc::new(join))
    }

    fn fingerprint(&self) -> Value {
        let join_type =
            if self.join_type == JoinType::Full { json!("full") } else { json!(self.join_type == JoinType::Left) };
        json!([
            self.keys.iter().flatten().map(fingerprint_of).collect::<Value>(),
            self.window.map_or(json!(self.has_changes), |window| json!([window.size, window.grace])),
            [join_type, json!(self.shuffles)],
            self.prefixes,
        ])
    }

    fn infer_types(&self, sides: &[Vec<Description>]) -> Result<StateTypes, String> {
        let paths = || sides.iter().flatten();
        let key = |index: usize| {
            let name = format!("key {}", index + 1);
            if self.has_text_keys && paths().any(|path| path.projected[index] != Some(DataType::Binary)) {
                return Ok(nullable(&name, DataType::Utf8));
            }
            common_type(paths(), index, &name, key_type)
        };
        let keys = (0..self.keys[0].len()).map(key).collect::<Result<_, _>>()?;
        Ok(StateTypes {
            keys,
            sides: sides.iter().map(|paths| all_columns(paths, "joined")).collect::<Result<_, _>>()?,
        })
    }

    fn output_columns(&self, types: &StateTypes) -> Result<OutputColumns, String> {
        let mut columns: Vec<Field> = Vec::new();
        for (prefix, side) in self.prefixes.iter().zip(&types.sides) {
            for column in side {
                let name = format!("{prefix}{}", column.name());
                if columns.iter().any(|other| *other.name() == name) {
                    return Err(format!("both sides give a column `{name}`; set left_prefix or right_prefix"));
                }
                columns.push((**column).clone().with_name(name));
            }
        }
        Ok(OutputColumns { value: columns.into(), key: None })
    }

    fn start(&self, number: u16, types: &StateTypes, store: &Store) -> Result<Box<dyn OperatorTask>, CorruptState> {
        let sides = Sides::new(self.join_type, self.shuffles, self.keeps_keys(), types);
        Ok(match self.window {
            Some(window) => Box::new(IntervalJoin::new(number, sides, window, store)),
            None => Box::new(TableJoin::new(number, sides, self.has_changes[0])),
        })
    }
}
