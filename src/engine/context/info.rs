//! What a chain, its pipelines and their steps have declared. A running step sees this, and none of their code.

use std::ops::Range;
use std::sync::Arc;

use super::cache::Cache;
use crate::codec::{ScanOptions, Scanner};
use crate::engine::config::{Environment, PipelineOptions, SubjectNameStrategy};
use crate::engine::effects::{Effects, RuleEffects};
use crate::engine::errors::{HiddenCounts, OnError};
use crate::engine::record::KeyKind;

pub struct StepInfo {
    pub on_error: OnError,
    pub effects: Arc<Effects>,
    pub hidden_columns: HiddenColumns,
    /// For each kind of key, the scanner for the fields that may not keep a value which the step hides.
    pub key_scanners: Cache<KeyKind, Option<Arc<dyn Scanner>>>,
}

/// Where a step's counts of hidden values lie among those of its pipeline.
pub struct HiddenColumns {
    pub value: Range<usize>,
    pub key: Range<usize>,
    pub headers: Range<usize>,
}

impl HiddenColumns {
    pub fn all(&self) -> Range<usize> {
        self.value.start..self.headers.end
    }
}

pub struct PipelineInfo {
    pub options: PipelineOptions,
    pub environment: Environment,
    pub steps: Vec<StepInfo>,
    /// The index of the last step that can put a value into the key or a header.
    last_metadata_writer: Option<usize>,
}

pub struct ChainInfo {
    pub topic: Arc<str>,
    pub principal: Option<Arc<str>>,
    /// Whether the records are for a client whose principal is not known.
    pub is_anonymous: bool,
    pub pipelines: Vec<Arc<PipelineInfo>>,
    /// The subjects, beside the topic's own, under which `validate` accepts a schema.
    pub derived_subjects: Vec<SubjectNameStrategy>,
    /// The subjects are formatted once, so that no batch allocates them.
    pub key_subject: Arc<str>,
    /// The subject of the values that enter each pipeline. `None` where it is named after the record.
    pub value_subjects: Vec<Option<Arc<str>>>,
}

impl PipelineInfo {
    pub fn new(
        options: PipelineOptions,
        environment: &Environment,
        declared: impl Iterator<Item = (OnError, Arc<Effects>)>,
    ) -> Self {
        let mut steps = Vec::new();
        let mut end = 0;
        for (on_error, effects) in declared {
            let start = end;
            end += effects.hidden_labels().len();
            let metadata = effects.metadata().filter(|_| effects.hides_values());
            let headers = end - metadata.map_or(0, |paths| paths.headers.len());
            let key = end - metadata.map_or(0, |paths| paths.texts().len());
            let hidden_columns = HiddenColumns { value: start..key, key: key..headers, headers: headers..end };
            steps.push(StepInfo { on_error, effects, hidden_columns, key_scanners: Cache::new() });
        }
        let last_metadata_writer = steps.iter().rposition(|step| step.effects.writes_metadata());
        Self { options, environment: environment.clone(), steps, last_metadata_writer }
    }

    /// Returns the index under which the output rejects rows.
    #[inline]
    pub fn output_step(&self) -> usize {
        self.steps.len()
    }

    /// Returns the index under which `tombstones = "drop"` rejects rows.
    pub fn tombstones_step(&self) -> usize {
        self.steps.len() + 1
    }

    #[inline]
    pub fn on_error_at(&self, step: usize) -> OnError {
        self.steps.get(step).map_or(self.options.on_error, |step| step.on_error)
    }

    /// Returns whether a value may leave under another schema than it came with.
    pub fn may_reshape(&self) -> bool {
        self.options.output.converts() || self.steps.iter().any(|step| step.effects.may_reshape())
    }

    /// Returns the index and the effects of its first step that runs rules.
    pub fn rules(&self) -> Option<(usize, &RuleEffects)> {
        self.steps.iter().enumerate().find_map(|(index, step)| Some((index, step.effects.rules()?)))
    }

    /// Returns how many columns its steps count hidden values for.
    #[inline]
    pub fn hidden_columns(&self) -> usize {
        self.steps.last().map_or(0, |step| step.hidden_columns.headers.end)
    }

    /// Returns the options of a scan that checks only a datum's structure and what it reads.
    pub fn scan_options(&self) -> ScanOptions {
        ScanOptions { validates: false, max_nesting: self.environment.max_nesting }
    }
}

impl ChainInfo {
    /// Returns how many columns the pipelines before the one at `index` count hidden values for.
    #[inline]
    pub fn hidden_columns_before(&self, index: usize) -> usize {
        self.pipelines[..index].iter().map(|pipeline| pipeline.hidden_columns()).sum()
    }

    /// Returns counts at zero, for consecutive batches with so many rows.
    #[inline]
    pub fn hidden_counts(&self, batch_sizes: impl IntoIterator<Item = usize>) -> HiddenCounts {
        HiddenCounts::new(self.hidden_columns_before(self.pipelines.len()), batch_sizes)
    }

    /// Returns whether this step or a later one of the chain can put a value into the key or a header.
    #[inline]
    pub fn writes_metadata_from(&self, pipeline: usize, step: usize) -> bool {
        self.pipelines[pipeline].last_metadata_writer.is_some_and(|last| last >= step)
            || self.pipelines[pipeline + 1..].iter().any(|later| later.last_metadata_writer.is_some())
    }

    /// Returns whether a pipeline's rejections take their rows out, as they do unless it only observes.
    #[inline]
    pub fn enforces(&self, pipeline: usize) -> bool {
        !self.pipelines[pipeline].options.observe
    }
}
