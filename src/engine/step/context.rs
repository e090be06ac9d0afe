//! One step at work on the rows that reach it.

use crate::codec::Scan;
use crate::engine::context::ExecContext;
use crate::engine::errors::{OutOfMemory, Reason, Rejection};
use crate::engine::expr::{BoundExpr, Evaluated, Evaluator, Target};
use crate::schema::SchemaRef;

/// A result is held as an array, as a new value, and in its record.
const COPIES: usize = 3;

pub struct StepContext<'s, 'r, 'a> {
    pub exec: &'s mut ExecContext<'r, 'a>,
    /// The step's index in its pipeline.
    pub step: usize,
    /// The rows that no earlier step has rejected.
    pub selection: &'s [u32],
    /// The schema that the rows' values name, if they name one.
    pub named: Option<SchemaRef>,
    /// The scanned values. `None` in a pass in which no step reads the value.
    scan: Option<&'s mut dyn Scan>,
    /// How many bytes the step's expressions may still make beyond their inputs.
    budget: usize,
}

impl<'s, 'r, 'a> StepContext<'s, 'r, 'a> {
    #[inline]
    pub fn new(
        exec: &'s mut ExecContext<'r, 'a>,
        step: usize,
        selection: &'s [u32],
        named: Option<SchemaRef>,
        scan: Option<&'s mut dyn Scan>,
    ) -> Self {
        Self { budget: exec.scope.budget / COPIES, exec, step, selection, named, scan }
    }

    /// Returns the step's context for a part of its selection.
    pub fn on<'t>(&'t mut self, selection: &'t [u32]) -> StepContext<'t, 'r, 'a> {
        let scan = self.scan.as_mut().map(|scan| &mut **scan as &mut dyn Scan);
        StepContext { exec: self.exec, step: self.step, selection, named: self.named, scan, budget: self.budget }
    }

    /// Runs `work` in a context whose rejections have no effect on this one, and returns those.
    pub fn trial(
        &mut self,
        work: impl FnOnce(&mut StepContext) -> Result<(), OutOfMemory>,
    ) -> Result<Vec<Rejection>, OutOfMemory> {
        let mut rejections = Vec::new();
        let scan = self.scan.as_mut().map(|scan| &mut **scan as &mut dyn Scan);
        work(&mut StepContext::new(
            &mut self.exec.trial(&mut rejections),
            self.step,
            self.selection,
            self.named,
            scan,
        ))?;
        Ok(rejections)
    }

    #[inline]
    pub fn evaluator(&mut self) -> Evaluator<'_, 's, 'r, 'a> {
        let scan = self.scan.as_ref().map(|scan| &**scan as &dyn Scan);
        Evaluator { context: self.exec, step: self.step, selection: self.selection, scan, budget: &mut self.budget }
    }

    /// Evaluates an expression on the selection. Rows on which it fails are rejected. `name` is for messages.
    #[inline]
    pub fn evaluate(&mut self, value: &BoundExpr, target: Target, name: &str) -> Result<Evaluated<'s>, OutOfMemory> {
        self.evaluator().evaluate(value, target, name)
    }

    /// Evaluates an expression as [`Self::evaluate`] does, on a part of the selection.
    pub fn evaluate_on<'t>(
        &mut self,
        selection: &'t [u32],
        value: &BoundExpr,
        target: Target,
        name: &str,
    ) -> Result<Evaluated<'t>, OutOfMemory> {
        let scan = self.scan.as_ref().map(|scan| &**scan as &dyn Scan);
        Evaluator { context: self.exec, step: self.step, selection, scan, budget: &mut self.budget }
            .evaluate(value, target, name)
    }

    /// Returns the scanned values, beside the rows that they belong to.
    #[inline]
    pub fn scan(&mut self) -> (&mut dyn Scan, &mut ExecContext<'r, 'a>) {
        let scan = self.scan.as_mut().expect("a pass scans the values if a step's effects name any of their columns");
        (&mut **scan, self.exec)
    }

    #[inline(always)]
    pub fn reject(&mut self, row: u32, reason: Reason) {
        self.exec.reject(row, self.step, reason);
    }

    /// Rejects the whole selection.
    pub fn reject_all(&mut self, reason: &Reason) {
        self.exec.reject_all(self.selection, self.step, reason);
    }
}
