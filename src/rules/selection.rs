//! The fields that a rule works on.

use super::expression::Expression;
use crate::codec::dynamic::FieldSet;
use crate::schema::Format;
use crate::schema::model::{Field, Kind, Logical, Schema, Type};
use crate::schema::rules::Rule;
use crate::schema::versions::leaves;

fn has_tags(rule: &Rule, field: &Field) -> bool {
    rule.tags().is_empty() || rule.tags().iter().any(|tag| field.has_own_tag(tag))
}

/// Returns the types of a field's own values. Those in a record belong to that record's fields.
fn scalars<'s>(schema: &'s Schema, field: &Field) -> impl Iterator<Item = &'s Type> + use<'s> {
    let types = leaves(schema, field.ty).into_iter().map(|ty| &schema[ty]);
    types.filter(|ty| !matches!(ty.kind, Kind::Record(_) | Kind::Null))
}

/// Returns whether a field has text or bytes that may be anything. JSON has no bytes.
fn can_hold_ciphertext(schema: &Schema, field: &Field) -> bool {
    scalars(schema, field).any(|ty| if schema.format == Format::Json { ty.is_text() } else { ty.is_text_or_bytes() })
}

/// Returns the fields that an `ENCRYPT` rule covers.
pub fn encrypted(schema: &Schema, rule: &Rule) -> FieldSet {
    FieldSet::new(schema, |field| has_tags(rule, field) && can_hold_ciphertext(schema, field))
}

/// Returns a field that an `ENCRYPT` rule names by a tag, and that cannot hold ciphertext.
pub fn unfit_for_ciphertext<'s>(schema: &'s Schema, rule: &Rule) -> Option<&'s Field> {
    let is_unfit = |field: &Field| scalars(schema, field).next().is_some() && !can_hold_ciphertext(schema, field);
    let unfit = FieldSet::new(schema, |field| !rule.tags().is_empty() && has_tags(rule, field) && is_unfit(field));
    unfit.fields(schema).pop()
}

/// Returns the fields on which a `CEL_FIELD` rule may run.
pub fn evaluated(schema: &Schema, rule: &Rule, expression: &Expression) -> FieldSet {
    let is_visited = |ty: &Type| match ty.kind {
        Kind::Enum(_) | Kind::Fixed(_) => false,
        _ => ty.logical != Logical::Json || !rule.tags().is_empty(),
    };
    let is_member =
        |field: &Field| has_tags(rule, field) && scalars(schema, field).any(is_visited) && !expression.rules_out(field);
    FieldSet::new(schema, is_member)
}

/// Returns whether an expression may read one of these fields through `message`.
pub fn may_read(schema: &Schema, expression: &Expression, fields: &FieldSet) -> bool {
    let holders = FieldSet::new(schema, |field| fields.is_inside(field.ty));
    let reaching = [fields.fields(schema), holders.fields(schema)].concat();
    let may_reach = |path: &[String]| {
        schema.is_bare || path.first().is_none_or(|name| reaching.iter().any(|field| field.name == *name))
    };
    !fields.is_empty() && expression.paths().any(may_reach)
}
