//! Plans one step for one schema.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use weir_sql::Expression;

use super::assign::{NewValue, bind_targets};
use super::derived::DerivedSchema;
use super::kernel::{DeclaredOutput, KernelOutput};
use super::kernel_step::KernelStep;
use super::physical::StepPlan;
use super::track::Track;
use crate::codec::{self, Redact, ScanOptions, Scanner};
use crate::engine::context::PipelineInfo;
use crate::engine::effects::{Drops, Effects};
use crate::engine::expr::{Binder, BoundColumn, BoundExpr, Latest, PlanError, PlanErrorKind, missing};
use crate::engine::hiding::Tracker;
use crate::engine::hiding::ciphertext::Write;
use crate::schema::Catalog;
use crate::schema::model::{FieldRole, Format, Schema};
use crate::schema::selection::{FieldSelector, Selector};

/// The state after a step's predecessors: the schema, and the pass that the step may share with them.
#[derive(Clone, Copy)]
pub struct PassState<'a> {
    pub pipeline: &'a PipelineInfo,
    /// The value's schema. `None` where steps run without the value.
    pub schema: Option<&'a Arc<Schema>>,
    /// The value's schema as it came.
    pub original: Option<&'a Schema>,
    pub latest: Latest<'a>,
    /// The tags that only the subject's latest version has. A step need not find them.
    pub latest_tags: &'a [String],
    /// The latest schemas of the tables that the pipeline looks up.
    pub table_schemas: &'a dyn Catalog,
    /// Whether the values name their schema, so that a changed one needs an id.
    pub is_prefixed: bool,
    /// The selectors of the pass so far, and the indexes of those that are written.
    pub selectors: &'a [FieldSelector],
    pub written: &'a BTreeSet<usize>,
    /// Whether the pass has written nothing but edits of values that are there already.
    pub writes_in_place: bool,
    /// Whether the pass's scan checks whole values.
    pub validates: bool,
}

/// The names of the columns that steps touch, for `weir check`.
#[derive(Debug, Default, Clone)]
pub struct ColumnNotes {
    pub read: BTreeSet<String>,
    pub written: BTreeSet<String>,
    pub removed: BTreeSet<String>,
}

/// A step's additions to its pass.
pub struct PlannedStep {
    /// The selectors of the whole pass.
    pub selectors: Vec<FieldSelector>,
    /// The scanner for those, unless the step does not read the value.
    pub scanner: Option<Box<dyn Scanner>>,
    pub written: Vec<usize>,
    pub writes_in_place: bool,
    /// The values that the step replaces with something other than null.
    pub overwritten: Option<Write>,
    pub derived: Option<DerivedSchema>,
    pub notes: ColumnNotes,
    /// About how many bytes its expressions keep in memory.
    pub weight: usize,
}

/// Binds a step to the columns of one schema.
pub struct StepPlanner<'a> {
    pub(crate) state: PassState<'a>,
    /// The step's effects, as the config has completed them.
    pub(crate) effects: &'a Effects,
    pub(crate) binder: Binder<'a>,
    pub(crate) notes: ColumnNotes,
    /// The schema to scan with, if it tells the codec more than the value's own does.
    pub(crate) scanned_as: Option<Arc<Schema>>,
    /// The scanner, and how many selectors it was compiled for.
    scanner: Option<(Box<dyn Scanner>, usize)>,
    /// Each selector that the step writes, with whether it writes more than null.
    written: Vec<(usize, bool)>,
    writes_in_place: bool,
    derived: Option<DerivedSchema>,
}

impl StepPlanner<'_> {
    /// Plans the step as a function on Arrow columns.
    ///
    /// The kernel gets a batch of rows, with a column for each [`Effects::reads`] in turn. Its result must depend on
    /// nothing but each row's own values: weir may run it again on the same rows, and in other batches.
    ///
    /// If it panics or returns an error, weir runs it on halves of the batch, and the single rows on which it still
    /// does so are bad records.
    pub fn kernel(
        &mut self,
        kernel: impl Fn(&RecordBatch, &mut KernelOutput) -> Result<(), ArrowError> + Send + Sync + 'static,
    ) -> Result<StepPlan, PlanError> {
        let effects = self.effects;
        let declared = effects.kernel_columns().ok_or_else(|| PlanError::new("the step declares no kernel"))?;
        let mut inputs = Vec::new();
        let mut fields = Vec::new();
        for (expression, data_type) in declared.inputs.iter().zip(&declared.input_types) {
            let name = format!("input {}", inputs.len() + 1);
            let value = self.bind(expression, Some(data_type))?;
            if let Some(given) = value.data_type().filter(|given| !can_cast_types(given, data_type)) {
                return Err(format!("{name} is {given}, which cannot become {data_type}").into());
            }
            fields.push(Field::new(expression.text(), data_type.clone(), true));
            inputs.push((name, value));
        }

        let paths: Vec<_> = declared.outputs.iter().map(|(path, _)| &path[..]).collect();
        let columns = self.assign(&paths, |binder, index, column| {
            let (path, data_type) = &declared.outputs[index];
            // Adding the column would leave the secret where it is, under the name that was meant.
            if column.is_none() && effects.names_column(path) {
                return Err(missing(binder.writer()?, &binder.scope.own(path)).into());
            }
            Ok(NewValue { data_type: Some(data_type.clone()), fixed_type: Some(data_type.clone()), logical_type: None })
        })?;
        let mut step = KernelStep {
            kernel: Box::new(kernel),
            schema: Arc::new(arrow::datatypes::Schema::new(fields)),
            inputs,
            outputs: Vec::new(),
            columns: Vec::new(),
            hidden_free_form: Vec::new(),
            filters: effects.drops == Drops::Filtered,
        };
        for (index, column) in columns {
            let (path, data_type) = &declared.outputs[index];
            if column.is_free_form() && effects.names_column(path) {
                step.hidden_free_form.push(step.columns.len());
            }
            let target_type = column.written_type().unwrap_or(data_type).clone();
            step.outputs.push(DeclaredOutput { name: path.join("."), data_type: data_type.clone(), target_type });
            step.columns.push(column);
        }
        let mut plan = StepPlan::new(step);
        if let Some(hidden) = effects.named_targets() {
            let start = self.binder.scope.own(&[]);
            let paths = hidden.columns.iter().map(|path| path.rest_behind(&start, 0)).collect();
            let selector = self.binder.select(Selector::Any { paths, tags: Vec::new(), optional: true });
            self.track(&mut plan, selector, 1, None)?;
        }
        Ok(plan)
    }
}

impl<'a> StepPlanner<'a> {
    pub(crate) fn new(state: PassState<'a>, effects: &'a Effects) -> Self {
        let writer = state.schema.map(|schema| &**schema);
        let key = state.pipeline.options.input.key;
        Self {
            state,
            effects,
            binder: Binder::new(writer, state.original, state.latest, key, state.selectors.to_vec()),
            notes: ColumnNotes::default(),
            scanned_as: None,
            scanner: None,
            written: Vec::new(),
            writes_in_place: true,
            derived: None,
        }
    }

    /// Binds an expression whose result will be cast to `target`.
    pub(crate) fn bind(&mut self, expression: &Expression, target: Option<&DataType>) -> Result<BoundExpr, PlanError> {
        self.binder.bind(expression, target)
    }

    /// Binds the columns that the step replaces or adds, and derives the schema that has them.
    ///
    /// It calls `new_value` with each path's index, and with its column if that exists. It returns the columns in the
    /// order in which they must be written, each with the index of its path.
    pub(crate) fn assign(
        &mut self,
        paths: &[&[String]],
        new_value: impl FnMut(&mut Binder, usize, Option<&BoundColumn>) -> Result<NewValue, PlanError>,
    ) -> Result<Vec<(usize, BoundColumn)>, PlanError> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let targets = bind_targets(&mut self.binder, paths, self.state.is_prefixed, new_value)?;
        self.derived = targets.derived.or(self.derived.take());
        for (_, column) in &targets.columns {
            self.note_written(column.selector, true);
            self.notes.written.insert(column.name.clone());
        }
        let selectors = self.resolve()?;
        for (_, column) in &targets.columns {
            let overlaps = &selectors[column.selector].overlaps;
            if targets.columns.iter().any(|(_, other)| overlaps.contains(&other.selector)) {
                return Err(format!("`{}` is set twice, once under an alias", column.name).into());
            }
        }
        Ok(targets.columns)
    }

    /// Notes that the step changes what a selector finds, and whether it writes more than null there.
    pub(crate) fn note_written(&mut self, selector: usize, has_content: bool) {
        self.note_edited(selector, has_content);
        self.writes_in_place = false;
    }

    /// Notes a write that only replaces or removes the values that a selector finds, and so adds and renames nothing.
    pub(crate) fn note_edited(&mut self, selector: usize, has_content: bool) {
        self.written.push((selector, has_content));
    }

    /// Has later steps and the output take the value as one of this schema.
    pub(crate) fn reshape(&mut self, model: Schema) -> Result<(), PlanError> {
        self.derived = Some(DerivedSchema::of_step(model, self.state.is_prefixed)?);
        Ok(())
    }

    /// Has the plan note the values that a selector finds, if the step hides them, to look for them in keys and headers.
    /// The selector has so many `copies` of each of the step's paths.
    pub(crate) fn track(
        &mut self,
        plan: &mut StepPlan,
        selector: usize,
        copies: usize,
        mask: Option<Arc<dyn Redact + Send + Sync>>,
    ) -> Result<(), PlanError> {
        if let Some(tracker) = Tracker::new(self.effects, mask) {
            let schema = self.binder.writer()?;
            let resolved = &self.resolve()?[selector];
            let tracker = tracker.for_selector(resolved, schema).with_copies(&resolved.selector, copies);
            plan.push(Track { selector, tracker });
        }
        Ok(())
    }

    /// Compiles the pass's scanner, and returns the selectors with what they have matched in the schema.
    pub(crate) fn resolve(&mut self) -> Result<&[FieldSelector], PlanError> {
        let selectors = &mut self.binder.selectors;
        let is_compiled = self.scanner.as_ref().is_some_and(|(_, count)| *count == selectors.len());
        if let Some(schema) = self.scanned_as.as_ref().or(self.state.schema).filter(|_| !is_compiled) {
            let options = ScanOptions { validates: self.state.validates, ..self.state.pipeline.scan_options() };
            for own in &mut selectors[self.state.selectors.len()..] {
                own.follows = self.state.written.clone();
            }
            self.scanner = Some((codec::scanner(schema, selectors, options)?, selectors.len()));
            let own = &selectors[self.state.selectors.len()..];
            if own.iter().any(|selector| !selector.overlaps.is_disjoint(self.state.written)) {
                return Err(PlanError(PlanErrorKind::NeedsNewPass));
            }
        }
        Ok(selectors)
    }

    /// Returns whether the step can work on the scan of values that earlier steps edit, given that its columns are others.
    fn can_share_scan(&self) -> bool {
        let PassState { schema, written, selectors: earlier, .. } = self.state;
        // Whether the keys of Connect's maps are kept is decided for a whole scan.
        if !written.is_empty() && schema.is_some_and(|schema| schema.map_entries().next().is_some()) {
            return false;
        }
        // In Avro the schema alone tells which values a write touches.
        let Some(schema) = schema.filter(|schema| schema.format != Format::Avro && !written.is_empty()) else {
            return true;
        };
        // A wildcard would overlap in every datum, and an inverse selector takes what nothing declares.
        let is_narrow = |FieldSelector { selector, .. }: &FieldSelector| {
            !selector.is_inverse() && selector.paths().iter().all(|path| path.is_literal_to(path.parts.len()))
        };
        let mut selectors = written.iter().map(|index| &earlier[*index]).chain(&self.binder.selectors[earlier.len()..]);
        // A tag can lead into an `Any`, which each edit then writes anew.
        let has_any =
            (0..).zip(&schema.types).any(|(ty, _)| schema.fields(&ty).any(|it| it.role == FieldRole::Payload));
        // A second scan would validate what the steps have written.
        !self.state.validates
            && self.state.writes_in_place
            && self.writes_in_place
            && !has_any
            && selectors.all(is_narrow)
    }

    pub(crate) fn finish(mut self) -> Result<PlannedStep, PlanError> {
        if self.effects.reads_value() {
            self.resolve()?;
            if !self.can_share_scan() {
                return Err(PlanError(PlanErrorKind::NeedsNewPass));
            }
        }
        let selectors = self.binder.selectors;
        let with_content = self.written.iter().filter(|(_, has_content)| *has_content);
        let types: Vec<_> =
            with_content.flat_map(|(index, _)| &selectors[*index].selected).map(|(_, ty)| *ty).collect();
        let overwritten = self.state.schema.filter(|_| !types.is_empty()).cloned();
        Ok(PlannedStep {
            selectors,
            scanner: self.scanner.map(|(scanner, _)| scanner),
            written: self.written.into_iter().map(|(selector, _)| selector).collect(),
            writes_in_place: self.writes_in_place,
            overwritten: overwritten.map(|schema| Write { schema, types, precedes_rules: false }),
            derived: self.derived,
            notes: ColumnNotes { read: self.binder.columns_read, ..self.notes },
            weight: self.binder.weight,
        })
    }
}

impl ColumnNotes {
    pub fn extend(&mut self, other: Self) {
        self.read.extend(other.read);
        self.written.extend(other.written);
        self.removed.extend(other.removed);
    }
}
