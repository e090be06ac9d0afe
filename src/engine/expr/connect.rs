//! Columns of Connect's logical types, whose values in SQL differ from those that a codec reads and writes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StructArray, UInt32Array, make_array};
use arrow::compute::{DatePart, date_part, take};
use arrow::datatypes::{DataType, FieldRef, Fields};

use super::decimals::{self, COMMON_TYPE, Layout};
use crate::codec::DynamicColumn;
use crate::engine::adapt::checked_cast;
use crate::schema::arrow_type::time_type;
use crate::schema::model::connect::ConnectType;
use crate::schema::model::{Kind, Schema, TypeId};

/// A column that is of such a type, or holds one.
pub struct ConnectColumn {
    /// The type that the codec has.
    pub stored: DataType,
    pub sql_type: DataType,
    /// The type in which each time is an integer, or each such integer a time.
    time_view: DataType,
    mapping: Mapping,
}

#[derive(PartialEq)]
enum Mapping {
    Same,
    /// A decimal, and whether its scale may differ from row to row.
    Decimal(Layout, bool),
    /// A time that is stored as an integer, as text, or as one of Google's records.
    Time,
    /// An integer that readers cut down to this type.
    Narrow(DataType),
    /// The mapping of each child array.
    Nested(Vec<ConnectColumn>),
}

impl PartialEq for ConnectColumn {
    fn eq(&self, other: &Self) -> bool {
        self.stored == other.stored && self.mapping == other.mapping
    }
}

impl ConnectColumn {
    /// Describes a column of `ty` that is read as `stored`, unless it has no such type in it.
    pub fn of(schema: &Schema, ty: TypeId, stored: &DataType) -> Option<Self> {
        Some(Self::describe(schema, ty, stored)).filter(|column| !column.is_plain())
    }

    fn plain(stored: &DataType) -> Self {
        Self { stored: stored.clone(), sql_type: stored.clone(), time_view: stored.clone(), mapping: Mapping::Same }
    }

    fn is_plain(&self) -> bool {
        self.mapping == Mapping::Same && self.time_view == self.stored
    }

    fn describe(schema: &Schema, ty: TypeId, stored: &DataType) -> Self {
        let plain = Self::plain(stored);
        let branches = Vec::from_iter(schema.value_branches(&ty));
        let [only] = branches[..] else { return Self::of_children(schema, &branches, stored) };
        let decimal = |layout, fixed: Option<DataType>| {
            let mapping = Mapping::Decimal(layout, fixed.is_none());
            Self { mapping, stored: stored.clone(), ..Self::plain(&fixed.unwrap_or(COMMON_TYPE)) }
        };
        match (schema[only].connect, stored) {
            (Some(ConnectType::Decimal { precision, scale }), _)
                if let Some(layout) =
                    [Layout::Unscaled { scale }, Layout::Number { scale }].into_iter().find(|it| it.fits(stored)) =>
            {
                let fixed = decimals::decimal_type(precision.unwrap_or(0).into(), scale.into());
                decimal(layout, fixed.filter(|_| precision.is_some() || scale <= 18))
            }
            (Some(ConnectType::VariableScaleDecimal), _) if Layout::Record.fits(stored) => {
                decimal(Layout::Record, None)
            }
            (Some(ConnectType::Time(_)), _) if stored.is_temporal() => Self { time_view: DataType::Int64, ..plain },
            (Some(ConnectType::Time(logical)), _)
                if let Some(time_view) = time_type(logical)
                    && (stored.is_integer() || stored.is_string() || record_parts(&time_view, stored).is_some()) =>
            {
                Self { time_view, mapping: Mapping::Time, ..plain }
            }
            (Some(ConnectType::Int8), _) if stored.is_integer() => {
                Self { mapping: Mapping::Narrow(DataType::Int8), ..plain }
            }
            (Some(ConnectType::Int16), _) if stored.is_integer() => {
                Self { mapping: Mapping::Narrow(DataType::Int16), ..plain }
            }
            (_, DataType::Map(entries, _)) if let Kind::Map(value) = schema[only].kind => {
                let [key, item] = &children(entries.data_type())[..] else { return plain };
                let entry = vec![Self::plain(key.data_type()), Self::describe(schema, value, item.data_type())];
                Self::nested(stored, vec![Self::nested(entries.data_type(), entry)])
            }
            _ => Self::of_children(schema, &schema[only].children(), stored),
        }
    }

    fn of_children(schema: &Schema, types: &[TypeId], stored: &DataType) -> Self {
        let described = |(ty, child): (&TypeId, FieldRef)| Self::describe(schema, *ty, child.data_type());
        Self::nested(stored, types.iter().zip(children(stored)).map(described).collect())
    }

    fn nested(stored: &DataType, children: Vec<Self>) -> Self {
        if children.iter().all(Self::is_plain) {
            return Self::plain(stored);
        }
        Self {
            stored: stored.clone(),
            sql_type: with_children(stored, children.iter().map(|child| &child.sql_type)),
            time_view: with_children(stored, children.iter().map(|child| &child.time_view)),
            mapping: Mapping::Nested(children),
        }
    }

    /// Returns whether each row has a decimal type of its own.
    pub fn varies(&self) -> bool {
        matches!(self.mapping, Mapping::Decimal(_, true))
    }

    /// Returns whether it is a decimal that is stored as a JSON number, of which a float has too few digits.
    pub fn is_json_number(&self) -> bool {
        matches!(self.mapping, Mapping::Decimal(Layout::Number { .. }, _))
    }

    pub fn time_view(&self) -> Option<&DataType> {
        Some(&self.time_view).filter(|view| **view != self.sql_type)
    }

    /// Returns the type that an expression for this column had best give.
    pub fn preferred_type(&self) -> &DataType {
        if self.mapping == Mapping::Time { &self.time_view } else { &self.sql_type }
    }

    /// Converts stored values to `sql_type`. Returns `None` if one does not fit.
    pub fn read(&self, stored: &ArrayRef) -> Option<ArrayRef> {
        match &self.mapping {
            _ if self.sql_type == self.stored => Some(stored.clone()),
            Mapping::Decimal(layout, _) => decimals::to_array(layout.read(stored)?.iter(), &self.sql_type),
            Mapping::Nested(children) => map_children(stored, children, &self.sql_type, Self::read),
            Mapping::Same | Mapping::Time | Mapping::Narrow(_) => Some(stored.clone()),
        }
    }

    /// Converts stored values as [`Self::read`] does, but leaves each decimal of a column that varies its own scale.
    pub fn read_exactly(&self, stored: &ArrayRef) -> Option<DynamicColumn> {
        let Mapping::Decimal(layout, true) = self.mapping else { return self.read(stored).map(DynamicColumn::uniform) };
        let values = layout.read(stored)?;
        let mut types = Vec::new();
        let mut array_indexes = Vec::with_capacity(values.len());
        for value in &values {
            let own = value.as_ref().map_or(Some(COMMON_TYPE), decimals::own_type)?;
            array_indexes.push(types.iter().position(|known| *known == own).unwrap_or_else(|| {
                types.push(own);
                types.len() - 1
            }) as u32);
        }
        let array = |(index, data_type): (u32, &DataType)| {
            let own = values.iter().zip(&array_indexes).filter(|(_, own)| **own == index);
            decimals::to_array(own.map(|(value, _)| value), data_type)
        };
        Some(DynamicColumn { arrays: (0..).zip(&types).map(array).collect::<Option<_>>()?, array_indexes })
    }

    /// Converts values of any type to stored ones. Returns `None` if one does not fit.
    pub fn write(&self, values: &ArrayRef) -> Option<ArrayRef> {
        let given = values.data_type();
        let cast = |to: &DataType| checked_cast(values.clone(), to);
        match &self.mapping {
            Mapping::Decimal(layout, _) if !given.is_nested() && !given.is_binary() => {
                layout.write(values, &self.stored)
            }
            Mapping::Time if self.stored.is_string() && given.is_numeric() => None,
            Mapping::Time if self.stored.is_string() => checked_cast(cast(&self.time_view)?, &self.stored),
            Mapping::Time if given.is_temporal() => self.write_times(&cast(&self.time_view)?),
            Mapping::Time if given.is_string() => {
                cast(&self.stored).or_else(|| self.write_times(&cast(&self.time_view)?))
            }
            Mapping::Narrow(narrow) => checked_cast(cast(narrow)?, &self.stored),
            Mapping::Nested(children) => {
                map_children(&cast(&self.sql_type)?, children, &self.stored, |child, values| {
                    checked_cast(child.write(values)?, &child.stored)
                })
            }
            _ => cast(&self.stored),
        }
    }

    fn write_times(&self, times: &ArrayRef) -> Option<ArrayRef> {
        let Some((fields, parts)) = record_parts(&self.time_view, &self.stored) else {
            let is_narrow = matches!(self.time_view, DataType::Date32 | DataType::Time32(_));
            let ticks = checked_cast(times.clone(), if is_narrow { &DataType::Int32 } else { &DataType::Int64 })?;
            return checked_cast(ticks, &self.stored);
        };
        let columns = parts.iter().map(|part| date_part(times, *part).ok()).collect::<Option<_>>()?;
        Some(Arc::new(StructArray::try_new(fields.clone(), columns, times.logical_nulls()).ok()?))
    }
}

/// Converts values all at once. If that fails, it converts nulls in place of those that fail, and returns their indexes.
pub fn convert_each<T>(values: &ArrayRef, convert: impl Fn(&ArrayRef) -> Option<T>) -> (Option<T>, Vec<usize>) {
    if let Some(converted) = convert(values) {
        return (Some(converted), Vec::new());
    }
    // A slice would keep the items of other rows' lists.
    let picked = |indexes: UInt32Array| convert(&take(values, &indexes, None).ok()?);
    let failed = Vec::from_iter((0..values.len()).filter(|index| picked(vec![*index as u32].into()).is_none()));
    let others = (0..values.len()).map(|index| failed.binary_search(&index).is_err().then_some(index as u32));
    (picked(others.collect()), failed)
}

/// Returns the fields of a `google.type.Date` or `google.type.TimeOfDay`, and the part of a time that each has.
fn record_parts<'a>(time: &DataType, stored: &'a DataType) -> Option<(&'a Fields, &'static [DatePart])> {
    use DatePart::{Day, Hour, Minute, Month, Nanosecond, Second, Year};
    let parts: &[_] = if *time == DataType::Date32 { &[Year, Month, Day] } else { &[Hour, Minute, Second, Nanosecond] };
    let DataType::Struct(fields) = stored else { return None };
    let is_whole = fields.len() == parts.len() && fields.iter().all(|field| *field.data_type() == DataType::Int32);
    is_whole.then_some((fields, parts))
}

fn children(data_type: &DataType) -> Vec<FieldRef> {
    match data_type {
        DataType::List(child) | DataType::Map(child, _) => vec![child.clone()],
        DataType::Struct(fields) => fields.to_vec(),
        _ => Vec::new(),
    }
}

fn with_children<'a>(data_type: &DataType, types: impl Iterator<Item = &'a DataType>) -> DataType {
    let retyped = |(child, ty): (FieldRef, &DataType)| Arc::new((*child).clone().with_data_type(ty.clone()));
    let mut fields = Vec::from_iter(children(data_type).into_iter().zip(types).map(retyped));
    match data_type {
        DataType::List(_) => DataType::List(fields.remove(0)),
        DataType::Map(_, is_sorted) => DataType::Map(fields.remove(0), *is_sorted),
        _ => DataType::Struct(fields.into()),
    }
}

fn map_children(
    array: &ArrayRef,
    children: &[ConnectColumn],
    data_type: &DataType,
    convert: fn(&ConnectColumn, &ArrayRef) -> Option<ArrayRef>,
) -> Option<ArrayRef> {
    let data = array.to_data();
    let converted = children.iter().zip(data.child_data()).map(|(child, own)| convert(child, &make_array(own.clone())));
    let converted = converted.map(|child| Some(child?.to_data())).collect::<Option<_>>()?;
    Some(make_array(data.into_builder().data_type(data_type.clone()).child_data(converted).build().ok()?))
}
