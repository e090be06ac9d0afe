//! What an operator declares. The config's checks, the check on hiding and the plan all follow from it.

use crate::engine::config::NamedExpr;

#[derive(Debug, Clone)]
pub struct OperatorEffects {
    /// What it takes from each side. An operator with several sides runs its node's steps on its output.
    pub inputs: Vec<OperatorInput>,
    pub output: OperatorOutput,
    /// The window behind which a row is late. With none, no row is.
    pub window: Option<Window>,
    /// Whether a row goes to the slot that owns its key. If not, state is kept for each partition.
    pub shuffles: bool,
    /// Whether the node takes part in watermarks, as it must if it has a window or a stateful node may follow it.
    pub has_watermark: bool,
    /// Whether a later row replaces an earlier one of the same key, so that no stateful node may count them.
    pub emits_updates: bool,
}

/// The data that an operator keeps of the rows on one side.
#[derive(Debug, Clone, Default)]
pub struct OperatorInput {
    /// The columns that decide which slot gets a row.
    pub keys: Vec<NamedExpr>,
    pub values: Vec<NamedExpr>,
    /// If the whole value is kept: the prefix of its columns in the output.
    pub row_prefix: Option<String>,
    /// Whether the record's own key is kept. Its headers never are.
    pub keeps_key: bool,
    /// The side's name in messages, as in "left". `None` where there is one side.
    pub name: Option<&'static str>,
}

/// The origin of an operator's output columns.
#[derive(Debug, Clone)]
pub enum OperatorOutput {
    /// Each is made from the key or value of the same name.
    Namesakes,
    /// They are the columns of the whole values.
    Rows,
    /// They are the keys, and these columns, which code computes from all keys and values.
    Computed(Vec<String>),
}

/// A window, in milliseconds.
#[derive(Debug, Clone, Copy)]
pub struct Window {
    pub size: i64,
    pub grace: i64,
    /// What the grace may shrink to when the state nears `max_state`.
    pub least_grace: i64,
}

impl OperatorInput {
    /// Returns the keys, and then the values.
    pub fn columns(&self) -> impl Iterator<Item = &NamedExpr> {
        self.keys.iter().chain(&self.values)
    }
}
