//! The step `set_headers`.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use weir_sql::Expression;

use super::common::kind::{ReadContext, StepKind};
use super::common::read::assignments;
use crate::document::Item;
use crate::document::declare::declare_table;
use crate::engine::effects::{Effects, Writes};
use crate::engine::errors::OutOfMemory;
use crate::engine::expr::{BoundExpr, PlanError, Target};
use crate::engine::step::{PhysicalStep, Step, StepContext, StepPlan, StepPlanner, check_cast};
use crate::framing::always_names_schema;
use crate::wire::record::Headers;

declare_table! {
    mod keys {
        /// Replaces headers. Each entry is a name and a SQL expression; null removes the header.
        set_headers: DottedMap(&Text),
    }
}

pub const KIND: StepKind = StepKind { key: keys::set_headers, read };

#[derive(Debug)]
struct SetHeaders(Vec<(String, Expression)>);

fn read(item: Item, _: &ReadContext) -> Option<Arc<dyn Step>> {
    let headers = assignments(item)?;
    if let Some((name, _)) = headers.iter().find(|(name, _)| always_names_schema(name.as_bytes())) {
        return item.problem(format!("the header `{name}` says how the record is decoded"), "leave it alone");
    }
    Some(Arc::new(SetHeaders(headers)))
}

impl Step for SetHeaders {
    fn effects(&self) -> Effects {
        Effects::writing(Writes::Headers(self.0.clone()))
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        let mut headers = Vec::new();
        for (name, expression) in &self.0 {
            let value = planner.bind(expression, None)?;
            check_cast(name, value.data_type(), Some(&DataType::Utf8))?;
            headers.push(NewHeader { name: name.clone(), label: format!("header {name}"), value });
        }
        Ok(StepPlan::new(WriteHeaders(headers)))
    }
}

struct NewHeader {
    name: String,
    /// The header's name in messages.
    label: String,
    value: BoundExpr,
}

struct WriteHeaders(Vec<NewHeader>);

impl PhysicalStep for WriteHeaders {
    /// Headers of the names that are set go, and the new ones follow the rest.
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let headers = &self.0;
        let mut evaluated = Vec::new();
        for header in headers {
            evaluated.push(context.evaluate(&header.value, Target::Header, &header.label)?);
        }
        // The new values, by row and then by header.
        let mut values = vec![None; context.exec.rows.len() * headers.len()];
        for (header, parts) in evaluated.iter().enumerate() {
            for (rows, array) in parts {
                for (index, row) in rows.iter().enumerate() {
                    values[*row as usize * headers.len() + header] = bytes_at(array, index);
                }
            }
        }
        let mut encoded = Vec::new();
        let mut spans = Vec::new();
        for row in context.selection {
            let old = context.exec.row(*row).record.headers;
            let untouched = old.iter().filter(|(name, _)| headers.iter().all(|set| set.name.as_bytes() != *name));
            let own_values = &values[*row as usize * headers.len()..];
            let set = headers.iter().zip(own_values).map(|(header, value)| (header.name.as_bytes(), *value));
            let start = encoded.len();
            Headers::encode(untouched.chain(set.filter(|(_, value)| value.is_some())), &mut encoded);
            if encoded[start..] != *old.as_bytes() {
                spans.push((*row, start..encoded.len()));
            }
        }
        context.exec.replace_headers(encoded, spans);
        Ok(())
    }
}

fn bytes_at(values: &dyn Array, index: usize) -> Option<&[u8]> {
    values.is_valid(index).then(|| match values.as_string_opt::<i32>() {
        Some(text) => text.value(index).as_bytes(),
        None => values.as_binary::<i32>().value(index),
    })
}
