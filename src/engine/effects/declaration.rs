//! A step's effects. All else that weir needs to know of a step before it has a schema follows from them.

use arrow::datatypes::DataType;
use weir_sql::{Expression, Input};

use super::assignment::{Assignment, Derivation};
use super::columns::{Column, Columns, Root};
use super::metadata::Metadata;
use super::paths::MetadataPaths;
use super::rules::RuleEffects;
use super::targets::{NamedTargets, Targets};
use crate::path::Pattern;
use crate::rules::tags::Effect;
use crate::schema::rules::Mode;

/// The `column` label of a mask that picks its columns with `except`.
const ALL_BUT_EXCEPTIONS: &str = "**";

/// The declaration of what a step reads, writes, hides and drops.
///
/// The check on hiding follows columns through the config by these. A step's kernel gets only the columns that they
/// name, and can do only what they declare.
#[derive(Debug, Clone)]
#[must_use]
pub struct Effects {
    pub(crate) reads: Reads,
    pub(crate) writes: Writes,
    pub(crate) hides: Option<Hiding>,
    pub(crate) drops: Drops,
}

/// The data that a step reads, apart from the inputs of its writes and the columns that it hides.
#[derive(Debug, Clone)]
pub enum Reads {
    Nothing,
    WholeValue,
    /// A condition that decides whether the record passes.
    Condition(Expression),
    Kernel(KernelColumns),
    /// The person whose key encrypts the record.
    Person(Expression),
    /// Whatever the rules of a record's schema name.
    Rules(RuleEffects),
}

#[derive(Debug, Clone)]
pub enum Writes {
    Nothing,
    Columns(Vec<(Vec<String>, Expression)>),
    Headers(Vec<(String, Expression)>),
    Renames(Vec<Rename>),
    Lookup(TableLookup),
    /// The plaintext of the targets, where their ciphertext was.
    Plaintext {
        targets: Targets,
        allows_anonymous: bool,
    },
}

/// A table's value for a key, which becomes a column.
#[derive(Debug, Clone)]
pub struct TableLookup {
    pub table: String,
    /// An expression for each field of the key.
    pub keys: Vec<Expression>,
    pub column: Vec<String>,
}

/// A column's path before and after a rename. They differ only in their last names.
#[derive(Debug, Clone)]
pub struct Rename {
    pub from: Vec<String>,
    pub to: Vec<String>,
}

/// Which good records a step takes out of its pipeline.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Drops {
    None,
    Filtered,
    DivertedTo(String),
    /// Each one, for a record for each item of the list at this path. Only a topology can do that.
    Exploded(Vec<String>),
}

#[derive(Debug, Clone)]
pub struct Hiding {
    pub targets: Targets,
    pub method: Method,
    /// The key and header paths in which a hidden value may stay. It is `None` for a step with no leak check.
    pub allow_clear: Option<MetadataPaths>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// `kept` characters stay in the clear.
    Mask {
        kept: usize,
    },
    Encrypt,
    Remove,
}

/// The Arrow columns that a kernel takes and gives.
#[derive(Debug, Clone, Default)]
pub struct KernelColumns {
    pub inputs: Vec<Expression>,
    /// The type of each of `inputs`.
    pub input_types: Vec<DataType>,
    /// The path and type of each column that it writes or hides.
    pub outputs: Vec<(Vec<String>, DataType)>,
    /// The mistakes in the declaration, which the config reader reports.
    pub problems: Vec<String>,
}

impl Effects {
    /// Starts the effects of a step that runs a [kernel](crate::step::StepPlanner::kernel). So far it reads and
    /// changes nothing, and can only reject rows.
    pub fn kernel() -> Self {
        Self {
            reads: Reads::Kernel(KernelColumns::default()),
            writes: Writes::Nothing,
            hides: None,
            drops: Drops::None,
        }
    }

    /// Adds an input column: the value of a SQL expression, such as a column's path, cast to `data_type`.
    pub fn reads(mut self, sql: &str, data_type: DataType) -> Self {
        let columns = self.kernel_columns_mut();
        match Expression::parse(sql) {
            Ok(expression) => {
                columns.inputs.push(expression);
                columns.input_types.push(data_type);
            }
            Err(error) => columns.problems.push(format!("invalid SQL: {error}")),
        }
        self
    }

    /// Adds an output column, which replaces the value's column of that dotted path or else is added to the value.
    /// The check on hiding takes it for a copy of every input.
    pub fn writes(mut self, column: &str, data_type: DataType) -> Self {
        let path: Vec<_> = column.split('.').map(str::to_owned).collect();
        let columns = self.kernel_columns_mut();
        let overlaps = |(other, _): &(Vec<String>, _)| other.starts_with(&path) || path.starts_with(other);
        if Metadata::of(&Input::Path(path[..1].to_vec())).is_some() || path.iter().any(String::is_empty) {
            columns.problems.push(format!("`{column}` cannot be written, as it is no field of the value"));
        } else if columns.outputs.iter().any(overlaps) {
            columns.problems.push(format!("`{column}` overlaps another column that the step writes"));
        }
        columns.outputs.push((path, data_type));
        self
    }

    /// Adds an output column that replaces a secret, and shows nothing of any input. weir treats the step as a
    /// `mask` of that column: a record must have it, and its old value may not stay in the key or a header.
    pub fn hides(self, column: &str, data_type: DataType) -> Self {
        let mut effects = self.writes(column, data_type);
        let hiding = effects.hides.get_or_insert_with(|| Hiding {
            targets: Targets::Named(NamedTargets::default()),
            method: Method::Mask { kept: 0 },
            allow_clear: Some(MetadataPaths::default()),
        });
        if let Targets::Named(named) = &mut hiding.targets {
            named.columns.push(Pattern::literal(&Vec::from_iter(column.split('.').map(str::to_owned))));
        }
        effects
    }

    /// Lets the kernel drop rows, as a `filter` does.
    pub fn filters(self) -> Self {
        Self { drops: Drops::Filtered, ..self }
    }

    fn kernel_columns_mut(&mut self) -> &mut KernelColumns {
        let Reads::Kernel(columns) = &mut self.reads else { unreachable!("effects start with Effects::kernel") };
        columns
    }
}

impl Effects {
    /// Returns the effects of a step that only judges records by a condition.
    pub(crate) fn judging(condition: &Expression, drops: Drops) -> Self {
        Self { reads: Reads::Condition(condition.clone()), writes: Writes::Nothing, hides: None, drops }
    }

    /// Returns the effects of a step that only writes.
    pub(crate) fn writing(writes: Writes) -> Self {
        Self { reads: Reads::Nothing, writes, hides: None, drops: Drops::None }
    }

    /// Returns the effects of a step that only hides.
    pub(crate) fn hiding(hiding: Hiding) -> Self {
        Self { reads: Reads::Nothing, writes: Writes::Nothing, hides: Some(hiding), drops: Drops::None }
    }

    /// Returns the effects of a step that runs rules. A transform counts as hiding, as most are masks.
    pub(crate) fn of_rules(rules: RuleEffects) -> Self {
        let transformed = Effect::Transform(rules.mode);
        let (writes, hiding) = if rules.mode == Mode::Write {
            let targets = rules.targets(&[Effect::Encrypt, transformed]);
            (Writes::Nothing, Hiding { targets, method: Method::Encrypt, allow_clear: Some(MetadataPaths::default()) })
        } else {
            let targets = rules.targets(&[Effect::Encrypt]);
            let hiding =
                Hiding { targets: rules.targets(&[transformed]), method: Method::Mask { kept: 0 }, allow_clear: None };
            (Writes::Plaintext { targets, allows_anonymous: rules.allows_anonymous }, hiding)
        };
        Self { reads: Reads::Rules(rules), writes, hides: Some(hiding), drops: Drops::None }
    }

    pub(crate) fn rules(&self) -> Option<&RuleEffects> {
        if let Reads::Rules(rules) = &self.reads { Some(rules) } else { None }
    }

    pub(crate) fn kernel_columns(&self) -> Option<&KernelColumns> {
        if let Reads::Kernel(columns) = &self.reads { Some(columns) } else { None }
    }

    /// Returns the columns and headers that the step computes, other than those that it hides.
    pub(crate) fn assignments(&self) -> Vec<Assignment<'_>> {
        let sql = |column, expression| Assignment { column, value: Derivation::Sql(expression) };
        let mut assignments: Vec<_> = match &self.writes {
            Writes::Columns(columns) => {
                columns.iter().map(|(path, value)| sql(Column::new(Root::Value, path), value)).collect()
            }
            Writes::Headers(headers) => headers.iter().map(|(name, value)| sql(Column::header(name), value)).collect(),
            // The value is made from none of the record's columns.
            Writes::Lookup(TableLookup { keys, column, .. }) => {
                vec![Assignment { column: Column::new(Root::Value, column), value: Derivation::Opaque(&keys[..0]) }]
            }
            Writes::Nothing | Writes::Renames(_) | Writes::Plaintext { .. } => Vec::new(),
        };
        if let Some(kernel) = self.kernel_columns() {
            for (path, _) in kernel.outputs.iter().filter(|(path, _)| !self.names_column(path)) {
                let value = Derivation::Opaque(&kernel.inputs);
                assignments.push(Assignment { column: Column::new(Root::Value, path), value });
            }
        }
        assignments
    }

    /// Returns whether the step hides or decrypts the column by exactly this path.
    pub(crate) fn names_column(&self, path: &[String]) -> bool {
        self.named_targets().is_some_and(|named| named.columns.iter().any(|column| column.names() == path))
    }

    pub(crate) fn has_renames(&self) -> bool {
        matches!(self.writes, Writes::Renames(_))
    }

    /// Returns each column that the step renames, before and after.
    pub(crate) fn renames(&self) -> Vec<(Column, Column)> {
        let Writes::Renames(renames) = &self.writes else { return Vec::new() };
        let column = |path| Column::new(Root::Value, path);
        renames.iter().map(|rename| (column(&rename.from), column(&rename.to))).collect()
    }

    /// Returns all that the step hides, decrypts, sets or renames.
    pub(crate) fn changed(&self) -> Vec<Columns> {
        let assigned = self.assignments().into_iter().map(|assignment| Columns::only(&assignment.column));
        let renamed = self.renames().into_iter().map(|(from, _)| Columns::only(&from));
        self.targets().into_iter().flat_map(Targets::columns).chain(assigned).chain(renamed).collect()
    }

    /// Returns what the step hides or decrypts.
    pub(crate) fn targets(&self) -> Option<&Targets> {
        match &self.writes {
            Writes::Plaintext { targets, .. } => Some(targets),
            _ => self.hides.as_ref().map(|hiding| &hiding.targets),
        }
    }

    pub(crate) fn named_targets(&self) -> Option<&NamedTargets> {
        if let Targets::Named(named) = self.targets()? { Some(named) } else { None }
    }

    pub(crate) fn targets_mut(&mut self) -> Option<&mut Targets> {
        match &mut self.writes {
            Writes::Plaintext { targets, .. } => Some(targets),
            _ => self.hides.as_mut().map(|hiding| &mut hiding.targets),
        }
    }

    /// Returns the expressions by which the step decides whether a record passes.
    pub(crate) fn conditions(&self) -> &[Expression] {
        if let Some(lookup) = self.lookup() {
            return &lookup.keys;
        }
        match &self.reads {
            Reads::Condition(condition) => std::slice::from_ref(condition),
            Reads::Kernel(kernel) => &kernel.inputs,
            Reads::Nothing | Reads::WholeValue | Reads::Person(_) | Reads::Rules(_) => &[],
        }
    }

    pub(crate) fn expressions(&self) -> Vec<&Expression> {
        let mut expressions: Vec<_> = match &self.writes {
            Writes::Columns(columns) => columns.iter().map(|(_, value)| value).collect(),
            Writes::Headers(headers) => headers.iter().map(|(_, value)| value).collect(),
            Writes::Nothing | Writes::Renames(_) | Writes::Lookup(_) | Writes::Plaintext { .. } => Vec::new(),
        };
        expressions.extend(self.conditions());
        if let Reads::Person(person) = &self.reads {
            expressions.push(person);
        }
        expressions
    }

    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.expressions().into_iter().flat_map(Expression::inputs)
    }

    pub(crate) fn reads_value(&self) -> bool {
        matches!(self.reads, Reads::WholeValue)
            || self.may_reshape()
            || self.targets().is_some_and(Targets::are_in_value)
            || self.inputs().any(|input| Metadata::of(input).is_none())
    }

    /// Returns whether the step gives columns of the value new values, and so may add some.
    pub(crate) fn sets_columns(&self) -> bool {
        matches!(self.writes, Writes::Columns(_) | Writes::Lookup(_))
            || self.kernel_columns().is_some_and(|it| !it.outputs.is_empty())
    }

    /// Returns whether the step removes columns of the value.
    pub(crate) fn removes(&self) -> bool {
        self.hides.as_ref().is_some_and(|hiding| hiding.method == Method::Remove && hiding.targets.are_in_value())
    }

    /// Returns whether a value may leave the step under another schema than it came with.
    pub(crate) fn may_reshape(&self) -> bool {
        // Consumers must not run again what the step has run for them.
        let sheds_rules = self.rules().is_some_and(|rules| rules.mode == Mode::Read);
        self.removes() || self.sets_columns() || self.has_renames() || self.explodes().is_some() || sheds_rules
    }

    /// Returns the path of the list that the step makes a record of each item of.
    pub(crate) fn explodes(&self) -> Option<&[String]> {
        if let Drops::Exploded(path) = &self.drops { Some(path) } else { None }
    }

    /// Returns whether the step masks, encrypts or decrypts, and so writes what a schema's constraints may refuse.
    pub(crate) fn replaces_values(&self) -> bool {
        self.decrypts() || self.hides.as_ref().is_some_and(|hiding| hiding.method != Method::Remove)
    }

    /// Returns whether the step needs a topic that weir keeps in memory.
    pub(crate) fn follows_topic(&self) -> bool {
        matches!(self.reads, Reads::Person(_)) || self.lookup().is_some()
    }

    pub(crate) fn lookup(&self) -> Option<&TableLookup> {
        if let Writes::Lookup(lookup) = &self.writes { Some(lookup) } else { None }
    }

    pub(crate) fn looks_up(&self, table: &str) -> bool {
        self.lookup().is_some_and(|lookup| lookup.table == table)
    }

    pub(crate) fn decrypts(&self) -> bool {
        matches!(self.writes, Writes::Plaintext { .. })
    }

    pub(crate) fn diverts_to(&self) -> Option<&str> {
        if let Drops::DivertedTo(topic) = &self.drops { Some(topic) } else { None }
    }

    /// Returns whether the values that the step hides may not stay in the key or a header.
    pub(crate) fn hides_values(&self) -> bool {
        self.allow_clear().is_some()
    }

    /// Returns where a value that the step hides may stay, if it hides values.
    pub(crate) fn allow_clear(&self) -> Option<&MetadataPaths> {
        self.hides.as_ref()?.allow_clear.as_ref()
    }

    /// Returns what the step hides or decrypts in the key and headers, if anything.
    pub(crate) fn metadata(&self) -> Option<&MetadataPaths> {
        Some(&self.named_targets()?.metadata).filter(|paths| !paths.is_empty())
    }

    /// Returns whether the step changes or removes the key or headers that a record came with.
    pub(crate) fn edits_metadata(&self) -> bool {
        self.metadata().is_some() || matches!(self.targets(), Some(Targets::AllHeadersBut(_)))
    }

    /// Returns whether the step can put a value into the key or a header.
    pub(crate) fn writes_metadata(&self) -> bool {
        matches!(self.writes, Writes::Headers(_)) || self.decrypts() && self.metadata().is_some()
    }

    /// Returns the headers that the step sets, hides or decrypts by their own names.
    pub(crate) fn named_headers(&self) -> impl Iterator<Item = &str> {
        let set = if let Writes::Headers(headers) = &self.writes { &headers[..] } else { &[] };
        let edited = self.metadata().into_iter().flat_map(|paths| &paths.headers).filter_map(|header| header.name());
        set.iter().map(|(name, _)| name.as_str()).chain(edited)
    }

    /// Returns the tags of a schema by which the step picks columns.
    pub(crate) fn tags(&self) -> &[String] {
        self.named_targets().filter(|_| self.rules().is_none()).map_or(&[], |named| &named.tags)
    }

    /// Returns the step's `column` labels in `weir_hidden_values_total`: its paths into the value, its tags, and then
    /// its paths into the key and headers.
    pub(crate) fn hidden_labels(&self) -> Vec<String> {
        match self.named_targets() {
            _ if !self.hides_values() => Vec::new(),
            _ if let Some(rules) = self.rules() => vec![rules.tag(Effect::Encrypt)],
            Some(named) => [named.value_names(), named.metadata.texts()].concat(),
            None => vec![ALL_BUT_EXCEPTIONS.to_owned()],
        }
    }
}
