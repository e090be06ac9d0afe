//! The step `encrypt` with `per`, which encrypts each record under the data key of its own person.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use weir_sql::Expression;

use super::common::cipher::{check_types, push_base64, wait_for_keys};
use crate::codec::{CipherError, Redact, RedactResult, RowErrors};
use crate::engine::context::ExecContext;
use crate::engine::edit::{self, Edit, EditKind, Replace};
use crate::engine::effects::Metadata;
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::expr::{BoundExpr, PlanError, Target};
use crate::engine::step::{PhysicalStep, StepContext, StepPlan, StepPlanner};
use crate::kms::person_envelope::{Nonces, seal};
use crate::kms::{Keyring, Person, PersonKey};
use crate::schema::model::Schema;
use crate::schema::selection::FieldSelector;

pub fn plan(planner: &mut StepPlanner, keyring: Arc<Keyring>, per: &Expression) -> Result<StepPlan, PlanError> {
    // A tombstone has no value to find its person in. It is bad only if it has a key or a header to encrypt.
    let has_inputs = planner.state.schema.is_some() || per.inputs().iter().all(|input| Metadata::of(input).is_some());
    let per = has_inputs.then(|| planner.bind(per, Some(&DataType::Utf8))).transpose()?;
    let mut plan = StepPlan::new(FindPeople(per));
    plan.steps.extend(edit::plan(planner, Encryption(keyring))?.steps);
    Ok(plan)
}

/// Evaluates `per`.
struct FindPeople(Option<BoundExpr>);

impl PhysicalStep for FindPeople {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let mut people = vec![None; context.exec.rows.len()];
        if let Some(per) = &self.0 {
            for (rows, names) in context.evaluate(per, Target::Type(&DataType::Utf8), "per")? {
                for (row, name) in rows.iter().zip(names.as_string::<i32>()) {
                    // In Protobuf an empty name is an absent one. All such records would share a key.
                    people[*row as usize] = name.filter(|name| !name.is_empty()).map(Person::named);
                }
            }
        }
        context.exec.people = people;
        Ok(())
    }
}

struct Encryption(Arc<Keyring>);

impl Encryption {
    /// Returns each selected row's key, if it has one yet.
    fn keys(&self, context: &ExecContext, rows: &[u32]) -> Vec<Option<PersonKey>> {
        let people = &context.people;
        let named = || rows.iter().filter_map(|row| Some((*row as usize, people[*row as usize]?)));
        if context.pipeline().options.observe {
            // What such a pipeline makes is thrown away, so it stores no key.
            return vec![PersonKey::generate(Person::named("")).ok(); people.len()];
        }
        let known = &self.0.people;
        let look_up = || known.current().map_or_else(|| vec![None; people.len()], |table| table.current_of_all(people));
        let mut keys = look_up();
        if known.is_local && named().any(|(row, _)| keys[row].is_none()) {
            known.request(named().map(|(_, person)| person));
            keys = look_up();
        }
        keys
    }
}

impl Edit for Encryption {
    fn kind(&self) -> EditKind {
        EditKind::Replace
    }

    fn verbs(&self) -> (&'static str, &'static str) {
        ("encrypt", "encrypted")
    }

    fn apply(&self, context: &mut ExecContext, step: usize, rows: &[u32], replace: Replace) -> RowErrors {
        let mut errors = RowErrors::new();
        let Ok(nonces) = Nonces::random() else {
            context.reject_all(rows, step, &Reason::error(ErrorClass::Unsupported, "the system gives no random bytes"));
            return errors;
        };
        let encryptor = Encryptor {
            people: &context.people,
            keys: self.keys(context, rows),
            row: Cell::new(None),
            nonces: nonces.into(),
            scratch: RefCell::default(),
            lacking: RefCell::default(),
        };
        replace(Some(&encryptor), &mut errors);
        let lacking = encryptor.lacking.into_inner();
        if !lacking.is_empty() {
            self.0.people.request(lacking.into_iter());
            wait_for_keys(context, step, &errors, std::iter::repeat(self.0.person_lookup(None)));
        }
        errors
    }

    fn check(&self, selector: &FieldSelector, schema: &Schema) -> Result<(), String> {
        check_types(selector, schema, self.verbs().1)
    }
}

/// Encrypts the values of one batch.
struct Encryptor<'a> {
    people: &'a [Option<Person>],
    keys: Vec<Option<PersonKey>>,
    row: Cell<Option<usize>>,
    nonces: RefCell<Nonces>,
    scratch: RefCell<Vec<u8>>,
    /// The people who have a value to encrypt, and no key.
    lacking: RefCell<Vec<Person>>,
}

impl Redact for Encryptor<'_> {
    #[inline]
    fn start_row(&self, row: u32) {
        self.row.set(Some(row as usize));
    }

    fn text(&self, text: &str, out: &mut Vec<u8>) -> RedactResult {
        let sealed = &mut *self.scratch.borrow_mut();
        sealed.clear();
        self.bytes(text.as_bytes(), sealed)?;
        push_base64(sealed, out);
        Ok(())
    }

    #[inline]
    fn bytes(&self, bytes: &[u8], out: &mut Vec<u8>) -> RedactResult {
        if bytes.is_empty() {
            return Ok(());
        }
        let row = self.row.get().ok_or(CipherError::NoPerson)?;
        let person = self.people[row].ok_or(CipherError::NoPerson)?;
        let Some(key) = &self.keys[row] else {
            self.lacking.borrow_mut().push(person);
            return Err(CipherError::NoKeyYet);
        };
        seal(key, &mut self.nonces.borrow_mut(), bytes, out);
        Ok(())
    }
}
