//! One pass over rows of one schema: scan them, run some steps, splice in what those wrote.

use crate::codec::{Scan, Scanner};
use crate::engine::context::ExecContext;
use crate::engine::errors::OutOfMemory;
use crate::engine::input::scan;
use crate::engine::step::{PhysicalStep, StepContext};
use crate::framing::Part;
use crate::schema::SchemaRef;

pub struct Pass {
    /// The scanner of the value, if any step reads that.
    pub scanner: Option<Box<dyn Scanner>>,
    /// The physical steps, each with the index of its step. There is at least one.
    pub steps: Vec<(usize, Box<dyn PhysicalStep>)>,
    /// The index of each physical step that is the first behind a step that writes, in ascending order.
    pub after_writes: Vec<usize>,
}

impl Pass {
    /// Runs the pass. `named` is the schema that the values name, if they name one.
    pub fn run(
        &self,
        context: &mut ExecContext,
        named: Option<SchemaRef>,
        selection: &mut Vec<u32>,
    ) -> Result<(), OutOfMemory> {
        let mut first = 0;
        while first < self.steps.len() && !selection.is_empty() {
            first = self.run_from(first, context, named, selection)?;
        }
        Ok(())
    }

    /// Runs as many steps from `first` on as one scan serves, and returns the index of the next. That is all of them,
    /// unless a datum has the columns of two steps in one place.
    #[inline]
    fn run_from(
        &self,
        first: usize,
        context: &mut ExecContext,
        named: Option<SchemaRef>,
        selection: &mut Vec<u32>,
    ) -> Result<usize, OutOfMemory> {
        let datums = if self.scanner.is_some() { context.datums() } else { Vec::new() };
        let budget = context.scope.budget;
        let mut scan = match &self.scanner {
            Some(scanner) => {
                Some(scan::scan_values(&**scanner, &datums, context, self.steps[first].0, selection, budget)?)
            }
            None => None,
        };
        let after_write = self.after_writes.iter().copied().find(|after| *after > first);
        let has_overlaps = scan.as_ref().is_some_and(|scan| scan.has_overlaps());
        let end = after_write.filter(|_| has_overlaps).unwrap_or(self.steps.len());
        for (index, step) in &self.steps[first..end] {
            if selection.is_empty() {
                return Ok(end);
            }
            let rejected_before = context.rejections.len();
            let scan = scan.as_mut().map(|scan| &mut **scan as &mut dyn Scan);
            step.execute(&mut StepContext::new(context, *index, selection, named, scan))?;
            if context.rejections.len() > rejected_before {
                context.narrow(selection);
            }
        }
        if let Some(mut scan) = scan.filter(|_| after_write.is_some()) {
            scan::splice(context, Part::Value, selection, &datums, &mut *scan);
        }
        Ok(end)
    }
}
