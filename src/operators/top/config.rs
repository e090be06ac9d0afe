//! A `top`, as the config has it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use serde_json::{Value, json};
use weir_sql::OrderTerm;

use super::task::{Settings, TopTask};
use crate::document::declare::declare_table;
use crate::document::values::within;
use crate::document::{Item, Table};
use crate::engine::Description;
use crate::engine::config::NamedExpr;
use crate::operators::api::read::{self, stateful_keys};
use crate::operators::api::{
    Bound, Emits, Keeps, Operator, OperatorEffects, OperatorInput, OperatorKind, OperatorOutput, OperatorTask,
    OutputColumns, ReadOperator, StateTypes, Surroundings, Withdrawals, all_columns, common_type, fingerprint_of,
    key_types, nullable,
};
use crate::operators::state::{Direction, WINDOW_COLUMNS, Windows, order_type, window_fields, window_keys};
use crate::store::Store;
use crate::store::encoding::CorruptState;

/// The most rows of a list. Each change to a list reads all of it.
const MAX_ROWS: usize = 10_000;

const RANK: &str = "rank";

/// The part of an update's record key that tells its row from the others of the list.
const ROW_ID: &str = "__row";

declare_table! {
    mod keys {
        /// Gives the first rows of each group in some order, each with its `rank`.
        top: top_keys::TABLE,
    }
}

declare_table! {
    mod top_keys + window_keys {
        /// What to group by: a list of columns, or names with SQL expressions. With none there is one group.
        keys: Either(&[List(&Text), DottedMap(&Text)]),
        /// The order, as in SQL's ORDER BY.
        by: List(&Text) => Required("amount DESC"),
        /// How many rows each group keeps; at most 10,000.
        n: Count => Required(10),
    }
}

pub const KIND: OperatorKind =
    OperatorKind { key: keys::top, read: |item| ReadOperator::OfNode(item.table().as_ref().and_then(read)) };

#[derive(Debug, Clone)]
struct Top {
    keys: Vec<NamedExpr>,
    /// The terms of the order. Their directions are in the settings.
    terms: Vec<NamedExpr>,
    settings: Settings,
}

fn read(table: &Table) -> Option<Arc<dyn Operator>> {
    let keys = table.get(top_keys::keys).map_or(Some(Vec::new()), read::named_columns);
    let order = table.require(top_keys::by).and_then(|item| item.list(read_order));
    let n = table.require(top_keys::n).and_then(|item| within(item, item.count()?, 1, MAX_ROWS));
    let windows = Windows::read(table, false);
    let shuffles = table.flag(stateful_keys::shuffle);
    let (terms, directions) = order?.into_iter().flatten().unzip();
    let settings =
        Settings { directions, n: n?, windows: windows?, shuffles, takes_withdrawals: false, has_own_edges: false };
    let top = Top { keys: keys?, terms, settings };
    let added = top.settings.windows.window.iter().flat_map(|_| WINDOW_COLUMNS).chain([RANK, ROW_ID]);
    read::check_names(table, top.keys.iter().map(|key| key.name.as_str()).chain(added))?;
    Some(Arc::new(top))
}

fn read_order(item: Item) -> Option<Vec<(NamedExpr, Direction)>> {
    let terms = OrderTerm::parse_list(&item.text()?)
        .map_or_else(|error| item.problem(format!("invalid SQL: {error}"), "write it as in \"n DESC, name\""), Some)?;
    terms.iter().map(|term| Some((read::derived_expression("by", item, &term.sql)?, Direction::of(term)))).collect()
}

/// Returns whether the rows have the columns of a window already, as those of an earlier node with windows do.
fn has_own_edges(types: &StateTypes) -> bool {
    WINDOW_COLUMNS.iter().any(|name| types.sides[0].find(name).is_some())
}

impl Operator for Top {
    fn effects(&self) -> OperatorEffects {
        let Settings { windows, shuffles, takes_withdrawals, .. } = self.settings;
        let input = OperatorInput {
            keys: self.keys.clone(),
            values: self.terms.clone(),
            keeps: Keeps::Columns(String::new()),
            keeps_key: takes_withdrawals,
            withdrawals: if takes_withdrawals { Withdrawals::Rows } else { Withdrawals::None },
            ..Default::default()
        };
        let emits = match (windows.is_final, takes_withdrawals && !self.keys.is_empty()) {
            (true, _) => Emits::Rows,
            (false, true) => Emits::RegroupedChanges,
            (false, false) => Emits::Changes,
        };
        OperatorEffects {
            inputs: vec![input],
            output: OperatorOutput::Unchanged,
            window: windows.window,
            shuffles,
            has_watermark: windows.window.is_some(),
            emits,
        }
    }

    fn bind(self: Arc<Self>, surroundings: &Surroundings) -> Bound {
        let mut top = Arc::unwrap_or_clone(self);
        top.settings.takes_withdrawals = surroundings.feeds[0].changes.is_some();
        Ok(Arc::new(top))
    }

    fn fingerprint(&self) -> Value {
        let Settings { n, windows, shuffles, .. } = self.settings;
        let columns = self.keys.iter().chain(&self.terms).map(fingerprint_of).collect::<Value>();
        json!(["top", columns, self.keys.len(), n, windows.fingerprint(), [windows.is_final, shuffles]])
    }

    fn infer_types(&self, sides: &[Vec<Description>]) -> Result<StateTypes, String> {
        let paths = &sides[0];
        let columns = all_columns(paths, "ranked")?;
        let widen = |given| order_type(&given).ok_or_else(|| format!("rows cannot be ordered by {given}"));
        let terms = (0..self.terms.len()).map(|index| common_type(paths, self.keys.len() + index, "by", widen));
        Ok(StateTypes { keys: key_types(&self.keys, paths)?, sides: vec![columns, terms.collect::<Result<_, _>>()?] })
    }

    fn output_columns(&self, types: &StateTypes) -> Result<OutputColumns, String> {
        if types.sides[0].find(RANK).is_some() {
            return Err(format!("the rows have a column `{RANK}` already; rename or drop it in a step"));
        }
        let owned = |fields: &Fields| Vec::<Field>::from_iter(fields.iter().map(|field| (**field).clone()));
        let edges = || self.settings.windows.window.into_iter().flat_map(|_| window_fields());
        let rank = nullable(RANK, DataType::Int64);
        let place = if self.settings.windows.is_final { rank.clone() } else { nullable(ROW_ID, DataType::Utf8) };
        let added = edges().filter(|_| !has_own_edges(types)).chain([rank]);
        Ok(OutputColumns {
            value: owned(&types.sides[0]).into_iter().chain(added).collect(),
            key: Some(owned(&types.keys).into_iter().chain(edges()).chain([place]).collect()),
        })
    }

    fn start(&self, number: u16, types: &StateTypes, _: &Store) -> Result<Box<dyn OperatorTask>, CorruptState> {
        Ok(Box::new(TopTask::new(number, Settings { has_own_edges: has_own_edges(types), ..self.settings.clone() })))
    }
}
