//! The pipelines that one topic's records pass, each on the output of the last. This is the engine's entry point.

use std::sync::Arc;

use super::config::{Environment, PipelineOptions, SubjectNameStrategy};
use super::context::{ChainInfo, ExecContext, HiddenValues, Scope};
use super::errors::{HiddenCounts, OutOfMemory, Reason, Rejection};
use super::hiding::leaks;
use super::oversized::Growth;
use super::pipeline::Pipeline;
use super::record::{Projected, Row};
use super::step::StepConfig;

pub struct Chain {
    pub info: ChainInfo,
    pipelines: Vec<Arc<Pipeline>>,
}

/// Who the records of a chain come from, or are for.
#[derive(Clone)]
pub enum Client {
    Principal(Arc<str>),
    /// A client whose principal is not known.
    Anonymous,
    /// No client: weir works on the records by itself.
    Internal,
}

/// The result of a run, beside the rows, which it has changed in place.
pub struct ChainOutput {
    /// The rejections in the order of their rows. A row has at most one that is enforced, behind any from pipelines
    /// that only observe.
    pub rejections: Vec<Rejection>,
    /// The columns of the last pipeline's projection, for the rows that have passed and are no tombstones.
    pub projected: Projected,
}

impl Chain {
    /// Makes a chain. `validate` accepts schemas under `derived_subjects` too.
    pub fn new(
        topic: Arc<str>,
        client: Client,
        pipelines: Vec<Arc<Pipeline>>,
        derived_subjects: Vec<SubjectNameStrategy>,
    ) -> Self {
        let value_subject = |pipeline: &Arc<Pipeline>| {
            let strategy = &pipeline.info.options.input.subject_strategy;
            (!strategy.needs_record()).then(|| strategy.subject(&topic, "").into())
        };
        let info = ChainInfo {
            is_anonymous: matches!(client, Client::Anonymous),
            principal: if let Client::Principal(name) = client { Some(name) } else { None },
            pipelines: pipelines.iter().map(|pipeline| pipeline.info.clone()).collect(),
            derived_subjects,
            key_subject: format!("{topic}-key").into(),
            value_subjects: pipelines.iter().map(value_subject).collect(),
            topic,
        };
        Self { info, pipelines }
    }

    /// Makes a chain of one pipeline for weir's own use, on the records of a topic or the rows of a node.
    pub fn internal(
        options: PipelineOptions,
        steps: &[StepConfig],
        topic: &str,
        environment: &Environment,
    ) -> Result<Self, String> {
        let pipeline = Pipeline::new(options, steps, environment).map_err(|error| error.to_string())?;
        Ok(Self::new(topic.into(), Client::Internal, vec![Arc::new(pipeline)], Vec::new()))
    }

    pub fn pipelines(&self) -> &[Arc<Pipeline>] {
        &self.pipelines
    }

    /// Runs the selected rows through every pipeline, and adds the values that it hides to `counts`.
    ///
    /// A rejected row is left as it would be written to another topic: a diverted record as it then was, and a bad one
    /// as it entered its pipeline, if that has a dead letter topic.
    pub fn run<'a>(
        &self,
        scope: Scope<'_, 'a>,
        rows: &mut [Row<'a>],
        mut selection: Vec<u32>,
        counts: &mut HiddenCounts,
    ) -> Result<ChainOutput, OutOfMemory> {
        let mut rejections = Vec::with_capacity(rows.len());
        let mut hidden = HiddenValues::default();
        let mut projected = Vec::new();
        // The rows as they entered each pipeline that writes dead letters, with its index.
        let mut for_dead_letters = Vec::new();
        let mut growth = Growth::of(rows);
        let mut follows_policy = false;
        for (index, pipeline) in self.pipelines.iter().enumerate() {
            let options = &pipeline.info.options;
            let entered = (options.observe || options.dead_letter_topic.is_some()).then(|| rows.to_vec());
            let mut context = ExecContext::new(&self.info, index, scope, rows, &mut rejections);
            context.hidden_counts = Some(counts);
            let mut entering = if context.is_last() { std::mem::take(&mut selection) } else { selection.clone() };
            if options.observe {
                pipeline.run(&mut context, entering)?;
                leaks::reject_at_end(&mut context, |rejection| rejection.at.pipeline == index)?;
                rows.copy_from_slice(&entered.unwrap_or_default());
                continue;
            }
            context.hidden = hidden;
            // Later steps could disguise what the policy has hidden and a key or a header still holds.
            if std::mem::replace(&mut follows_policy, options.is_policy) && !options.is_policy {
                leaks::reject_among(&mut context, &mut entering)?;
            }
            pipeline.run(&mut context, entering)?;
            context.narrow(&mut selection);
            hidden = context.hidden;
            projected = context.projected;
            if let Some(entered) = entered {
                for_dead_letters.push((index, entered));
            }
            if let Some(growth) = &mut growth {
                growth.note(index, &rows[0]);
            }
        }
        if let Some(growth) = growth {
            // The record's first run has counted what the observing pipelines make of it.
            rejections.retain(|rejection| self.is_enforced(rejection));
            if rejections.is_empty() {
                rejections.extend(growth.rejection(&self.info));
            }
        }
        restore_bad(rows, &rejections, &for_dead_letters);
        if !hidden.is_empty() {
            self.reject_leaks(scope, rows, hidden, &mut rejections)?;
            restore_bad(rows, &rejections, &for_dead_letters);
        }
        if !rejections.is_sorted_by_key(|rejection| rejection.row) {
            rejections.sort_by_key(|rejection| rejection.row);
        }
        let projected = of_passed_rows(projected, &rejections, rows.len())?;
        Ok(ChainOutput { rejections, projected })
    }

    fn reject_leaks<'a>(
        &self,
        scope: Scope<'_, 'a>,
        rows: &mut [Row<'a>],
        hidden: HiddenValues,
        rejections: &mut Vec<Rejection>,
    ) -> Result<(), OutOfMemory> {
        let mut context = ExecContext::new(&self.info, 0, scope, rows, rejections);
        context.hidden = hidden;
        leaks::reject_at_end(&mut context, |rejection| self.is_enforced(rejection))?;
        // A leak is put down to the step that hid the value, so its row never got to the later pipelines.
        rejections.sort_by_key(|rejection| (rejection.row, rejection.at.pipeline));
        rejections.dedup_by(|later, earlier| later.row == earlier.row && self.is_enforced(earlier));
        Ok(())
    }

    fn is_enforced(&self, rejection: &Rejection) -> bool {
        self.info.enforces(rejection.at.pipeline)
    }
}

/// Gives bad rows back what they were on entering the pipeline that rejected them.
fn restore_bad<'a>(rows: &mut [Row<'a>], rejections: &[Rejection], entered: &[(usize, Vec<Row<'a>>)]) {
    for (pipeline, entered) in entered {
        let is_bad_here = |it: &&Rejection| it.at.pipeline == *pipeline && matches!(it.reason, Reason::Error(_));
        for rejection in rejections.iter().filter(is_bad_here) {
            rows[rejection.row as usize] = entered[rejection.row as usize];
        }
    }
}

/// Joins a projection's parts, without the rows that were rejected after their columns had been computed.
#[inline]
fn of_passed_rows(parts: Vec<Projected>, rejections: &[Rejection], rows: usize) -> Result<Projected, OutOfMemory> {
    if parts.is_empty() {
        return Ok(Projected::default());
    }
    let mut has_passed = vec![true; rows];
    for rejection in rejections {
        has_passed[rejection.row as usize] = false;
    }
    Projected::merge(parts, |row| has_passed[row as usize])
}
