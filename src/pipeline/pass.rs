//! One pass over rows of one schema: scan them, run some steps, splice in what those wrote.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, TimeUnit, TimestampMillisecondType};

use super::bind::Column;
use super::cipher::Cipher;
use super::evaluate::{Bound, Stage, Target};
use super::hidden::Tracker;
use super::metadata::{self, MetadataEdit};
use super::outcome::{ErrorClass, Exit};
use super::project::Projector;
use super::run::{Run, set_bits};
use crate::codec::{Redact, RowErrors, Scan, Scanner};
use crate::config::HeaderPattern;
use crate::operator::Mask;
use crate::schema::arrow_type::UTC;
use crate::schema::{Lookup, LookupResult, SchemaRef};
use crate::wire::record::Headers;

pub enum Operation {
    /// The step cannot work under this schema.
    Refuse(Exit),
    /// With the full name of the writer's record.
    CheckSubject(String),
    /// Rows leave where the condition is true, or else where it is false or null.
    Leave {
        condition: Bound,
        when_true: bool,
        exit: Exit,
        /// The probes of a filter on JSON with no schema whose absence can make it null, each with what to say then.
        needed: Vec<(usize, Exit)>,
    },
    Write(Vec<(Column, Bound)>),
    SetHeaders(Vec<(String, Bound)>),
    SelectHeaders(Vec<HeaderPattern>),
    EditMetadata(Box<MetadataEdit>),
    /// Follows the operation that hides what this probe finds.
    Track {
        probe: usize,
        tracker: Box<Tracker>,
    },
    SetTimestamp(Bound),
    Project(Projector),
    /// With no mask, the values become null.
    Mask {
        probe: usize,
        mask: Option<Mask>,
        label: String,
    },
    Cipher(Cipher),
    Remove {
        probe: usize,
        label: String,
    },
}

impl Operation {
    pub fn expressions(&self) -> Vec<&Bound> {
        match self {
            Self::Leave { condition: value, .. } | Self::SetTimestamp(value) => vec![value],
            Self::Write(columns) => columns.iter().map(|(_, value)| value).collect(),
            Self::SetHeaders(headers) => headers.iter().map(|(_, value)| value).collect(),
            Self::Project(projector) => projector.columns.iter().map(|column| &column.value).collect(),
            _ => Vec::new(),
        }
    }

    /// The probes whose values it changes.
    pub fn written(&self) -> Vec<usize> {
        match self {
            Self::Write(columns) => columns.iter().map(|(column, _)| column.probe).collect(),
            Self::Mask { probe, .. } | Self::Cipher(Cipher { probe, .. }) | Self::Remove { probe, .. } => vec![*probe],
            _ => Vec::new(),
        }
    }
}

pub struct Pass {
    /// `None` if no step reads the value.
    pub scanner: Option<Box<dyn Scanner>>,
    /// Each with the index of its step.
    pub operations: Vec<(usize, Operation)>,
    pub writes: bool,
}

impl Pass {
    /// `named` is the schema that the rows' frames name, if they have frames.
    pub fn run(&self, run: &mut Run, named: Option<SchemaRef>, alive: &mut Vec<u32>) {
        let datums = if self.scanner.is_some() { run.datums() } else { Vec::new() };
        let mut scan = self.scanner.as_deref().map(|scanner| scan(scanner, &datums, run, self.operations[0].0, alive));
        for (step, operation) in &self.operations {
            if alive.is_empty() || run.is_cramped {
                return;
            }
            let left_before = run.leavings.len();
            let (mut stage, mut errors) = (Stage::new(run, *step, alive), RowErrors::new());
            match (operation, &mut scan) {
                (Operation::CheckSubject(record), _) => {
                    named.into_iter().for_each(|named| stage.check_subject(named, record))
                }
                (Operation::Leave { condition, when_true, exit, needed }, scan) => {
                    stage.leave(condition, scan.as_deref(), *when_true, exit, needed);
                }
                (Operation::SetTimestamp(time), scan) => stage.set_timestamp(time, scan.as_deref()),
                (Operation::Project(projector), scan) => projector.run(&mut stage, scan.as_deref()),
                (Operation::SetHeaders(headers), scan) => stage.set_headers(headers, scan.as_deref()),
                (Operation::SelectHeaders(patterns), _) => metadata::select_headers(run, alive, patterns),
                (Operation::EditMetadata(edit), _) => edit.run(run, *step, alive),
                (Operation::Track { probe, tracker }, Some(scan)) => {
                    tracker.track_value(run, *step, alive, &**scan, *probe)
                }
                (Operation::Write(columns), Some(scan)) => {
                    columns.iter().for_each(|(column, value)| stage.write(column, value, &mut **scan));
                }
                (Operation::Mask { probe, mask, label }, Some(scan)) => {
                    scan.mask(*probe, alive, mask.as_ref().map(|mask| mask as &dyn Redact), &mut errors);
                    run.flawed(*step, errors, || format!("{label} cannot be masked"));
                }
                (Operation::Cipher(cipher), Some(scan)) => cipher.run(run, *step, alive, &mut **scan),
                (Operation::Remove { probe, label }, Some(scan)) => {
                    scan.remove(*probe, alive, &mut errors);
                    run.flawed(*step, errors, || format!("{label} cannot be removed"));
                }
                (Operation::Refuse(exit), _) => run.leave_all(alive, *step, exit),
                (_, None) => {
                    run.leave_all(alive, *step, &Exit::bad(ErrorClass::Unsupported, "the value was not scanned"))
                }
            }
            if run.leavings.len() > left_before {
                run.forget_gone(alive);
            }
        }
        if let Some(mut scan) = scan.filter(|_| self.writes && !run.is_cramped) {
            splice(run, alive, &mut *scan);
        }
    }
}

/// Rows that do not decode leave at `step`.
pub fn scan<'d>(
    scanner: &'d dyn Scanner,
    datums: &'d [&'d [u8]],
    run: &mut Run,
    step: usize,
    alive: &mut Vec<u32>,
) -> Box<dyn Scan + 'd> {
    let mut errors = RowErrors::new();
    let scan = scanner.scan(datums, alive, run.room, &mut errors);
    if !errors.is_empty() {
        run.flawed(step, errors, || "the value does not decode under its schema".to_owned());
        run.forget_gone(alive);
    }
    scan
}

fn splice(run: &mut Run, alive: &[u32], scan: &mut dyn Scan) {
    let size: usize = alive.iter().map(|row| run.rows[*row as usize].value().len()).sum();
    let (mut values, mut spans) = (Vec::with_capacity(size + size / 8), Vec::with_capacity(alive.len()));
    for row in alive {
        let (start, own) = (values.len(), &run.rows[*row as usize]);
        // The usual frame, in a copy of known length.
        match own.value().first_chunk::<5>() {
            Some(frame) if own.datum == 5 => values.extend_from_slice(frame),
            _ => values.extend_from_slice(&own.value()[..own.datum.into()]),
        }
        if scan.splice(*row, &mut values) { spans.push((*row, start..values.len())) } else { values.truncate(start) }
    }
    run.replace_values(values, spans);
}

impl Stage<'_, '_, '_> {
    fn check_subject(&mut self, named: SchemaRef, record: &str) {
        let run = &*self.run;
        let own = run.subject(&run.pipeline().config.input.naming, record);
        let outputs = run.chain.reshapers.iter().map(|other| run.subject(&other.config.output.naming, record));
        let mut open = None;
        for question in [own.clone()].into_iter().chain(outputs).map(|subject| Lookup::Under(named, subject)) {
            match run.origin.catalog.reply(&question) {
                Some(LookupResult::Found(_)) => return,
                Some(_) => {}
                None => open = open.or(Some(question)),
            }
        }
        let foreign =
            || Exit::bad(ErrorClass::Schema, format!("schema {named} is not registered under the subject {own}"));
        self.run.leave_all(self.alive, self.step, &open.map_or_else(foreign, Exit::Waiting));
    }

    fn leave(
        &mut self,
        condition: &Bound,
        scan: Option<&dyn Scan>,
        when_true: bool,
        exit: &Exit,
        needed: &[(usize, Exit)],
    ) {
        for (rows, values) in self.evaluate(condition, scan, Target::Type(&DataType::Boolean), "the condition") {
            let values = values.as_boolean();
            if let Some(scan) = scan.filter(|_| !needed.is_empty() && values.null_count() > 0) {
                for row in (0..rows.len()).filter(|place| values.is_null(*place)).map(|place| rows[place]) {
                    if let Some((_, exit)) = needed.iter().find(|(probe, _)| scan.is_absent(*probe, row)) {
                        self.run.leave(row, self.step, exit.clone());
                    }
                }
            }
            let is_true = values.nulls().map(|valid| values.values() & valid.inner());
            let (words, flip) =
                (is_true.as_ref().unwrap_or(values.values()).bit_chunks(), if when_true { 0 } else { !0 });
            let leaving = set_bits(words.iter_padded().map(|word| word ^ flip), rows.len()).map(|place| rows[place]);
            match exit {
                // A filter may drop most rows, and this needs no clone.
                Exit::Dropped => leaving.for_each(|row| self.run.leave(row, self.step, Exit::Dropped)),
                _ => leaving.for_each(|row| self.run.leave(row, self.step, exit.clone())),
            }
        }
    }

    fn write(&mut self, column: &Column, value: &Bound, scan: &mut dyn Scan) {
        let (target, mut errors) = (column.data_type.as_ref().map_or(Target::AsItIs, Target::Type), RowErrors::new());
        for (rows, values) in self.evaluate(value, Some(scan), target, &column.name) {
            scan.write(column.probe, &rows, &values, &mut errors);
        }
        self.run.flawed(self.step, errors, || format!("the new value of {} does not fit", column.name));
    }

    fn set_timestamp(&mut self, time: &Bound, scan: Option<&dyn Scan>) {
        let data_type = DataType::Timestamp(TimeUnit::Millisecond, Some(UTC.into()));
        for (rows, times) in self.evaluate(time, scan, Target::Type(&data_type), "timestamp") {
            for (row, time) in rows.iter().zip(times.as_primitive::<TimestampMillisecondType>()) {
                match time {
                    Some(time) => self.run.rows[*row as usize].timestamp = time,
                    None => self.run.leave(*row, self.step, Exit::bad(ErrorClass::Expression, "the timestamp is null")),
                }
            }
        }
    }

    /// Headers of the names that are set go, and the new ones follow the rest.
    fn set_headers(&mut self, headers: &[(String, Bound)], scan: Option<&dyn Scan>) {
        let evaluate =
            |(name, value): &(String, Bound)| self.evaluate(value, scan, Target::Header, &format!("header {name}"));
        let evaluated: Vec<_> = headers.iter().map(evaluate).collect();
        let mut new = vec![None; self.run.rows.len() * headers.len()];
        for (header, parts) in evaluated.iter().enumerate() {
            for (rows, values) in parts {
                for (place, row) in rows.iter().enumerate() {
                    new[*row as usize * headers.len() + header] = bytes_at(values, place);
                }
            }
        }
        let (mut encoded, mut spans) = (Vec::new(), Vec::new());
        for row in self.alive.iter().map(|row| *row as usize) {
            let old = self.run.rows[row].record.headers.iter();
            let untouched = old.filter(|(key, _)| headers.iter().all(|(name, _)| name.as_bytes() != *key));
            let set =
                headers.iter().zip(&new[row * headers.len()..]).map(|((name, _), value)| (name.as_bytes(), *value));
            let start = encoded.len();
            Headers::encode(untouched.chain(set.filter(|(_, value)| value.is_some())), &mut encoded);
            spans.push(start..encoded.len());
        }
        let encoded = &*self.run.arena.alloc(encoded);
        for (row, span) in self.alive.iter().zip(spans) {
            let row = &mut self.run.rows[*row as usize];
            if let Some(new) = Headers::parse(&encoded[span]).filter(|new| *new != row.record.headers) {
                (row.record.headers, row.changed) = (new, true);
            }
        }
    }
}

fn bytes_at(values: &dyn Array, place: usize) -> Option<&[u8]> {
    values.is_valid(place).then(|| match values.as_string_opt::<i32>() {
        Some(text) => text.value(place).as_bytes(),
        None => values.as_binary::<i32>().value(place),
    })
}
