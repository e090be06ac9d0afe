//! A stateful operator, as the config has it.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::datatypes::Fields;
use serde_json::{Value, json};

use super::effects::OperatorEffects;
use super::task::OperatorTask;
use super::types::StateTypes;
use crate::document::Item;
use crate::document::declare::Key;
use crate::engine::Description;
use crate::engine::config::{KeyFormat, NamedExpr};
use crate::store::Store;
use crate::store::encoding::CorruptState;

pub trait Operator: Debug + Send + Sync {
    fn effects(&self) -> OperatorEffects;

    /// Fits the operator to its place in the graph. weir calls this once, before all else but [`Self::effects`].
    fn bind(self: Arc<Self>, surroundings: &Surroundings) -> Bound;

    /// Returns all of the config that gives the state its meaning. Members whose fingerprints differ share no state.
    fn fingerprint(&self) -> Value;

    /// Infers the types of the state. `sides` has, for each side, the description of every path into it.
    fn infer_types(&self, sides: &[Vec<Description>]) -> Result<StateTypes, String>;

    fn output_columns(&self, types: &StateTypes) -> Result<OutputColumns, String>;

    /// Starts the operator in one slot, on its restored state. Its keys in the store start with
    /// [`prefix`](crate::store::prefix) of its `number`.
    fn start(&self, number: u16, types: &StateTypes, store: &Store) -> Result<Box<dyn OperatorTask>, CorruptState>;
}

/// An operator that is fitted to its place, or else why it cannot stand there and a remedy.
pub type Bound = Result<Arc<dyn Operator>, (String, &'static str)>;

/// An operator's place in the graph.
pub struct Surroundings {
    /// What comes in on each side.
    pub feeds: Vec<Feed>,
    /// Whether a later node or step must see the row that an update replaces.
    pub needs_old_rows: bool,
}

/// The rows that come to one side of an operator.
#[derive(Debug, Clone, Default)]
pub struct Feed {
    /// The name of a node whose rows can be withdrawn, if any feeds the side.
    pub changes: Option<String>,
    /// The format of the records' keys, if they all come from one table.
    pub table_key: Option<KeyFormat>,
    /// Whether the values can still be read as their source reads them, so that their bytes may be kept.
    pub has_source_format: bool,
    /// Whether the values are Debezium's change events.
    pub has_change_events: bool,
}

impl Surroundings {
    /// Refuses the place of an operator that cannot take a row back, if one can be withdrawn there.
    pub fn refuse_changes(&self, what: &str, remedy: &'static str) -> Result<(), (String, &'static str)> {
        match self.feeds.iter().find_map(|feed| feed.changes.as_ref()) {
            Some(node) => Err((format!("{what} cannot take back a row that `{node}` withdraws"), remedy)),
            None => Ok(()),
        }
    }
}

/// The columns of the rows that an operator emits.
pub struct OutputColumns {
    /// The columns of each row's value. There are none where the operator keeps its bytes.
    pub value: Fields,
    /// The columns of each row's key, which its record gets as JSON. With `None`, the key is a record's own.
    pub key: Option<Fields>,
}

/// A kind of operator: the key that names it in a node's table, and the reader of that key's value.
#[derive(Clone, Copy)]
pub struct OperatorKind {
    pub key: Key,
    pub read: fn(Item) -> ReadOperator,
}

/// The result of reading an operator's table. Whatever is `None` has been noted as a problem.
pub enum ReadOperator {
    /// An operator that reads the node's `from`.
    OfNode(Option<Arc<dyn Operator>>),
    /// An operator, with the node that it names for each of its sides.
    WithSides(Option<(Arc<dyn Operator>, Vec<String>)>),
}

/// Returns an expression's part in a fingerprint. Spaces count only between quotes.
pub fn fingerprint_of(named: &NamedExpr) -> Value {
    let mut quote = None;
    let counts = |each: &char| {
        quote = match quote {
            Some(open) => (open != *each).then_some(open),
            None => "'\"`".contains(*each).then_some(*each),
        };
        quote.is_some() || !each.is_whitespace()
    };
    json!([named.name, named.text.chars().filter(counts).collect::<String>()])
}
