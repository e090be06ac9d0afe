//! Reads values that have no declared type, each by the type that it has.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

use super::column::Reader;
use super::typed::Defaults;
use crate::codec::DynamicColumn;
use crate::codec::common::builder::ColumnBuilder;
use crate::codec::json::text::error::{Checked, JsonError, spend};
use crate::codec::json::text::syntax::{Members, byte, distinct_members, items};
use crate::schema::arrow_type::marked_arrow_type;
use crate::schema::model::{Field, Kind, Logical, Schema, Type, TypeId};

/// The most keys that a struct may have. An object with more is really a map, and its struct would be mostly nulls.
const MAX_KEYS: usize = 1000;
const MAX_DEPTH: usize = 32;
const MAX_EXACT_FLOAT: u64 = 1 << 53;

/// The bytes that each part of a type takes, in the model, the builder and the array.
const PART_COST: usize = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Inferred<'a> {
    Null,
    Boolean,
    Integer,
    /// An integer with more digits than a float has.
    Long,
    /// An integer beyond 64 bits.
    Wide,
    Float,
    Text,
    /// Values of several types, as their JSON.
    Mixed,
    List(Box<Self>),
    Struct(Vec<(Cow<'a, str>, Self)>),
}

impl<'a> Inferred<'a> {
    #[inline]
    fn of(json: &'a str, depth: usize) -> Checked<Self> {
        Ok(match byte(json.as_bytes(), 0) {
            b'n' => Self::Null,
            b't' | b'f' => Self::Boolean,
            b'"' => Self::Text,
            b'[' | b'{' => Self::of_container(json, depth.checked_sub(1).ok_or(JsonError::TooIntricate)?)?,
            _ if json.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E' | b'N' | b'I')) => Self::Float,
            _ if json.len() < 16 => Self::Integer,
            _ => match json.parse::<i64>().map(i64::unsigned_abs) {
                Ok(..=MAX_EXACT_FLOAT) => Self::Integer,
                Ok(_) => Self::Long,
                Err(_) => Self::Wide,
            },
        })
    }

    fn of_container(json: &'a str, depth: usize) -> Checked<Self> {
        if json.starts_with('[') {
            let item = items(json).try_fold(Self::Null, |so_far, item| so_far.unify(Self::of(item, depth)?))?;
            return Ok(Self::List(Box::new(item)));
        }
        let mut members = Members::new();
        distinct_members(json, &mut members);
        if members.len() > MAX_KEYS {
            return Err(JsonError::TooIntricate);
        }
        members
            .into_iter()
            .map(|(key, value)| Ok((key, Self::of(value, depth)?)))
            .collect::<Checked<_>>()
            .map(Self::Struct)
    }

    fn unify(self, other: Self) -> Checked<Self> {
        Ok(match (self, other) {
            (Self::Null, only) | (only, Self::Null) => only,
            (Self::List(one), Self::List(other)) => Self::List(Box::new(one.unify(*other)?)),
            (Self::Struct(mut members), Self::Struct(others)) => {
                for (key, other) in others {
                    match members.iter().position(|(known, _)| *known == key) {
                        Some(at) => members[at].1 = std::mem::replace(&mut members[at].1, Self::Null).unify(other)?,
                        None if members.len() < MAX_KEYS => members.push((key, other)),
                        None => return Err(JsonError::TooIntricate),
                    }
                }
                Self::Struct(members)
            }
            (one, other) if one == other => one,
            (Self::Integer, wider @ (Self::Long | Self::Wide | Self::Float))
            | (wider @ (Self::Long | Self::Wide | Self::Float), Self::Integer) => wider,
            (Self::Long, Self::Wide) | (Self::Wide, Self::Long) => Self::Wide,
            _ => Self::Mixed,
        })
    }

    fn declare(&self, schema: &mut Schema, budget: &mut usize) -> Checked<TypeId> {
        spend(budget, PART_COST)?;
        let (kind, logical) = match self {
            Self::Null => (Kind::Null, Logical::None),
            Self::Boolean => (Kind::Boolean, Logical::None),
            Self::Integer | Self::Long => (Kind::Long, Logical::None),
            Self::Wide => (Kind::Bytes, Logical::Decimal { precision: 38, scale: 0 }),
            Self::Float => (Kind::Double, Logical::None),
            Self::Text => (Kind::String, Logical::None),
            Self::Mixed => (Kind::String, Logical::Json),
            Self::List(item) => (Kind::Array(item.declare(schema, budget)?), Logical::None),
            Self::Struct(members) => {
                let fields = members.iter().map(|(key, member)| Ok(Field::new(key, member.declare(schema, budget)?)));
                (Kind::Record(fields.collect::<Checked<_>>()?), Logical::None)
            }
        };
        Ok(schema.add(Type::new("", kind, logical)))
    }
}

/// Builds a [`DynamicColumn`], with an array for each type that it meets.
pub struct DynamicColumnBuilder<'a> {
    schema: Schema,
    reader: Reader<'a>,
    builders: Vec<(Inferred<'a>, TypeId, ColumnBuilder)>,
    known: HashMap<Inferred<'a>, u32>,
    picks: Vec<u32>,
}

impl<'a> DynamicColumnBuilder<'a> {
    pub fn new(rows: usize, budget: usize) -> Self {
        static NONE: LazyLock<Defaults> = LazyLock::new(Defaults::default);
        let reader = Reader::new(&NONE, budget);
        let picks = Vec::with_capacity(rows);
        Self { schema: Schema::free_form(), reader, builders: Vec::new(), known: HashMap::new(), picks }
    }

    /// Adds one row, also when the value is unusable.
    #[inline]
    pub fn append(&mut self, json: &'a str) -> Checked<()> {
        let pick = match Inferred::of(json, MAX_DEPTH).and_then(|inferred| self.pick(inferred)) {
            Ok(pick) => pick,
            Err(JsonError::OutOfMemory) => return Err(JsonError::OutOfMemory),
            Err(error) => return self.append("null").and(Err(error)),
        };
        self.picks.push(pick);
        let (_, ty, builder) = &mut self.builders[pick as usize];
        self.reader.append(&self.schema, Some(*ty), json, builder)
    }

    #[inline]
    fn pick(&mut self, inferred: Inferred<'a>) -> Checked<u32> {
        // Most columns have a type or two, which are quicker to compare than to hash.
        let common = self.builders.iter().take(4).position(|(known, ..)| *known == inferred).map(|pick| pick as u32);
        if let Some(pick) = common.or_else(|| self.known.get(&inferred).copied()) {
            return Ok(pick);
        }
        let ty = inferred.declare(&mut self.schema, &mut self.reader.budget)?;
        let pick = self.builders.len() as u32;
        let data_type = marked_arrow_type(&self.schema, ty).map_err(|_| JsonError::TooIntricate)?;
        let rows = if pick == 0 { self.picks.capacity() } else { 0 };
        self.known.insert(inferred.clone(), pick);
        self.builders.push((inferred, ty, ColumnBuilder::new(&data_type, rows)));
        Ok(pick)
    }

    pub fn finish(self) -> Option<DynamicColumn> {
        let arrays = self.builders.into_iter().map(|(.., builder)| builder.finish().ok()).collect::<Option<_>>()?;
        Some(DynamicColumn { arrays, array_indexes: self.picks })
    }
}
