//! The operator `group_by`.

use std::sync::Arc;

use arrow::datatypes::Field;
use serde_json::{Value, json};

use super::aggregate::{Aggregates, Call, SessionAggregate, WindowedAggregate, read_aggregate};
use super::api::read::{self, stateful_keys};
use super::api::{
    Bound, Emits, Operator, OperatorEffects, OperatorInput, OperatorKind, OperatorOutput, OperatorTask, OutputColumns,
    ReadOperator, StateTypes, Surroundings, Window, Withdrawals, common_type, fingerprint_of, key_types, nullable,
};
use super::state::{WINDOW_COLUMNS, Windows, window_fields, window_keys};
use crate::document::declare::declare_table;
use crate::document::{Item, Table};
use crate::engine::Description;
use crate::engine::config::NamedExpr;
use crate::store::Store;
use crate::store::encoding::CorruptState;

declare_table! {
    mod keys {
        /// Aggregates rows by key, and by window if it has one.
        group_by: group_by_keys::TABLE,
    }
}

declare_table! {
    mod group_by_keys + window_keys {
        /// What to group by: a list of columns, or names with SQL expressions. With none there is one group.
        keys: Either(&[List(&Text), DottedMap(&Text)]),
        /// The result's columns: names, each with a call such as `count(*)`, or an expression over calls.
        aggregates: DottedMap(&Text) => Required({ n = "count(*)" }),
        /// Groups rows into sessions, in place of `window`: a gap longer than this starts a new one.
        session: Scalar,
    }
}

pub const KIND: OperatorKind =
    OperatorKind { key: keys::group_by, read: |item| ReadOperator::OfNode(item.table().as_ref().and_then(read)) };

#[derive(Debug, Clone)]
struct GroupBy {
    keys: Vec<NamedExpr>,
    results: Vec<ResultColumn>,
    windows: Windows,
    /// The gap of its sessions, with their grace.
    session: Option<Window>,
    shuffles: bool,
    takes_withdrawals: bool,
    needs_old_rows: bool,
}

/// One entry of `aggregates`.
#[derive(Debug, Clone)]
struct ResultColumn {
    calls: Vec<Call>,
    /// The expression over the calls' results, unless it is only a call.
    outer: Option<NamedExpr>,
}

fn read(table: &Table) -> Option<Arc<dyn Operator>> {
    let keys = table.get(group_by_keys::keys).map_or(Some(Vec::new()), read::named_columns);
    let results = table.require(group_by_keys::aggregates).and_then(read_results);
    let gap = table.get(group_by_keys::session);
    let windows = Windows::read(table, gap.is_some());
    let shuffles = table.flag(stateful_keys::shuffle);
    let windows = windows?;
    let session = match gap {
        Some(_) if windows.window.is_some() => {
            return table.problem("this node has both `window` and `session`".to_owned(), "keep one of them");
        }
        Some(_) => Some(read::window(table, gap, !windows.is_final)?),
        None => None,
    };
    let group = GroupBy {
        keys: keys?,
        results: results?,
        windows,
        session,
        shuffles,
        takes_withdrawals: false,
        needs_old_rows: false,
    };
    read::check_names(table, group.key_names().chain(group.results.iter().map(|result| result.named().name.as_str())))?;
    Some(Arc::new(group))
}

fn read_results(item: Item) -> Option<Vec<ResultColumn>> {
    let result =
        |(name, item): &(String, Item)| read_aggregate(name, *item).map(|(calls, outer)| ResultColumn { calls, outer });
    let results: Vec<_> = item.dotted_entries().iter().map(result).collect();
    if results.is_empty() {
        return item.problem("there is no aggregate".to_owned(), "add n = \"count(*)\"");
    }
    results.into_iter().collect()
}

impl ResultColumn {
    /// Returns an expression that has the entry's name and text.
    fn named(&self) -> &NamedExpr {
        self.outer.as_ref().unwrap_or(&self.calls[0].columns[0])
    }
}

impl GroupBy {
    fn window(&self) -> Option<Window> {
        self.session.or(self.windows.window)
    }

    /// Returns the names of the keys and the window's columns.
    fn key_names(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(|key| key.name.as_str()).chain(self.window().into_iter().flat_map(|_| WINDOW_COLUMNS))
    }

    fn calls(&self) -> impl Iterator<Item = &Call> {
        self.results.iter().flat_map(|result| &result.calls)
    }

    fn aggregates(&self, number: u16, types: &StateTypes) -> Result<Aggregates, String> {
        Aggregates::new(&Vec::from_iter(self.calls().cloned()), &types.sides[0], self.takes_withdrawals, number)
    }

    /// Returns an expression for each column of the output, unless all are keys or calls.
    fn computed(&self) -> Vec<NamedExpr> {
        if self.results.iter().all(|result| result.outer.is_none()) {
            return Vec::new();
        }
        let result = |result: &ResultColumn| result.outer.clone().unwrap_or_else(|| read::column(&result.named().name));
        self.key_names().map(read::column).chain(self.results.iter().map(result)).collect()
    }
}

impl Operator for GroupBy {
    fn effects(&self) -> OperatorEffects {
        let input = OperatorInput {
            keys: self.keys.clone(),
            values: self.calls().flat_map(|call| call.columns.clone()).collect(),
            withdrawals: if self.takes_withdrawals { Withdrawals::Rows } else { Withdrawals::None },
            ..Default::default()
        };
        OperatorEffects {
            inputs: vec![input],
            output: OperatorOutput::Namesakes(self.computed()),
            window: self.window(),
            shuffles: self.shuffles,
            has_watermark: self.window().is_some(),
            emits: if self.windows.is_final { Emits::Rows } else { Emits::Changes },
        }
    }

    fn bind(self: Arc<Self>, surroundings: &Surroundings) -> Bound {
        if self.session.is_some() {
            surroundings.refuse_changes("a session", "use a window, or feed it results with emit = \"final\"")?;
        }
        let takes_withdrawals = surroundings.feeds[0].changes.is_some();
        Ok(Arc::new(Self { takes_withdrawals, needs_old_rows: surroundings.needs_old_rows, ..(*self).clone() }))
    }

    fn fingerprint(&self) -> Value {
        let sessions = self.session.map(|gap| json!(["session", gap.size, gap.least_grace]));
        json!([
            self.keys.iter().map(fingerprint_of).collect::<Value>(),
            self.results.iter().map(|result| fingerprint_of(result.named())).collect::<Value>(),
            sessions.unwrap_or_else(|| self.windows.fingerprint()),
            [self.windows.is_final, self.shuffles],
        ])
    }

    fn infer_types(&self, sides: &[Vec<Description>]) -> Result<StateTypes, String> {
        let paths = &sides[0];
        let keys = key_types(&self.keys, paths)?;
        let mut values = Vec::new();
        for call in self.calls() {
            for (index, column) in call.columns.iter().enumerate() {
                let widen = |given| call.column_type(index, given);
                values.push(common_type(paths, keys.len() + values.len(), &column.name, widen)?);
            }
        }
        Ok(StateTypes { keys, sides: vec![values.into()] })
    }

    fn output_columns(&self, types: &StateTypes) -> Result<OutputColumns, String> {
        let keys = types.keys.iter().map(|key| (**key).clone());
        let key: Vec<Field> = keys.chain(self.window().into_iter().flat_map(|_| window_fields())).collect();
        let aggregates = self.aggregates(0, types)?;
        let results = self.calls().zip(aggregates.result_types());
        let results = results.map(|(call, result)| nullable(&call.columns[0].name, result.clone()));
        Ok(OutputColumns { value: key.iter().cloned().chain(results).collect(), key: Some(key.into()) })
    }

    fn start(&self, number: u16, types: &StateTypes, _: &Store) -> Result<Box<dyn OperatorTask>, CorruptState> {
        let aggregates = self.aggregates(number, types).map_err(|_| CorruptState)?;
        let Self { windows, shuffles, needs_old_rows, .. } = *self;
        Ok(match self.session {
            Some(gap) => {
                Box::new(SessionAggregate::new(number, aggregates, gap, windows.is_final, shuffles, needs_old_rows))
            }
            None => Box::new(WindowedAggregate::new(number, aggregates, windows, shuffles, needs_old_rows)),
        })
    }
}
