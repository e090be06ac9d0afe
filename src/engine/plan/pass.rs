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
    pub writes: bool,
}

impl Pass {
    /// Runs the pass. `named` is the schema that the values name, if they name one.
    pub fn run(
        &self,
        context: &mut ExecContext,
        named: Option<SchemaRef>,
        selection: &mut Vec<u32>,
    ) -> Result<(), OutOfMemory> {
        let datums = if self.scanner.is_some() { context.datums() } else { Vec::new() };
        let budget = context.scope.budget;
        let mut scan = match &self.scanner {
            Some(scanner) => Some(scan::scan_values(&**scanner, &datums, context, self.steps[0].0, selection, budget)?),
            None => None,
        };
        for (index, step) in &self.steps {
            if selection.is_empty() {
                return Ok(());
            }
            let rejected_before = context.rejections.len();
            let scan = scan.as_mut().map(|scan| &mut **scan as &mut dyn Scan);
            step.execute(&mut StepContext::new(context, *index, selection, named, scan))?;
            if context.rejections.len() > rejected_before {
                context.narrow(selection);
            }
        }
        if let Some(mut scan) = scan.filter(|_| self.writes) {
            scan::splice(context, Part::Value, selection, &datums, &mut *scan);
        }
        Ok(())
    }
}
