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
    /// Whether the node takes part in watermarks, as it must if it or a later node has a window.
    pub has_watermark: bool,
    pub emits: Emits,
}

/// Whether the rows of an operator's output can be withdrawn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Emits {
    /// Each row stands for good.
    Rows,
    /// A row stands until it is withdrawn. The changes of one record key come from one slot, in order.
    Changes,
    /// The same, but a row can move to another record key, and so to another slot. A sink's own key does not move.
    RegroupedChanges,
    /// The same, but the row of a record key can move to another slot, and so overtake its own withdrawal.
    UnorderedChanges,
}

/// The data that an operator keeps of the rows on one side.
#[derive(Debug, Clone, Default)]
pub struct OperatorInput {
    /// The columns that decide which slot gets a row.
    pub keys: Vec<NamedExpr>,
    pub values: Vec<NamedExpr>,
    pub keeps: Keeps,
    /// Whether the record's own key is kept.
    pub keeps_key: bool,
    pub keeps_headers: bool,
    pub withdrawals: Withdrawals,
    /// Whether the other side's rows are only looked up in these, so that their time moves no watermark.
    pub is_looked_up: bool,
    /// The side's name in messages, as in "left". `None` where there is one side.
    pub name: Option<&'static str>,
}

/// How much of a record's value an operator keeps, beside its own keys and values.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Keeps {
    #[default]
    Nothing,
    /// Every column, in types that the manifest fixes. In the output, their names have this prefix.
    Columns(String),
    /// The bytes, in the format of the source that they come from.
    Bytes,
}

/// Which withdrawals an operator gets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Withdrawals {
    #[default]
    None,
    /// Each row that an earlier node withdraws, as it came before.
    Rows,
    /// Each tombstone, and each record that a step drops. Only the record's key counts.
    Keys,
}

/// The origin of an operator's output columns.
#[derive(Debug, Clone)]
pub enum OperatorOutput {
    /// Each is made from the key or value of the same name. Any expressions then replace them all.
    Namesakes(Vec<NamedExpr>),
    /// They are the columns of the whole values, with their prefixes.
    Rows,
    /// They are the input's, under their own names.
    Unchanged,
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

impl OperatorEffects {
    /// Returns whether the output has the input's columns, and the records' own keys.
    pub fn passes_records(&self) -> bool {
        matches!(self.output, OperatorOutput::Unchanged) && self.inputs[0].keeps_headers
    }
}

impl OperatorInput {
    /// Returns the keys, and then the values.
    pub fn columns(&self) -> impl Iterator<Item = &NamedExpr> {
        self.keys.iter().chain(&self.values)
    }

    pub fn keeps_columns(&self) -> bool {
        matches!(self.keeps, Keeps::Columns(_))
    }
}

impl Window {
    pub fn can_close_early(self) -> bool {
        self.least_grace < self.grace
    }
}
