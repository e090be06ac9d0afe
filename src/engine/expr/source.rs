//! Where an expression's inputs come from.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;

use super::connect::ConnectColumn;
use super::json_view::JsonView;
use super::metadata::metadata_type;
use crate::codec::{DynamicColumn, RowErrors, Scan, Scanner};
use crate::engine::context::Cache;
use crate::engine::effects::Metadata;
use crate::engine::errors::Reason;
use crate::framing::Indexes;
use crate::schema::debezium::UNAVAILABLE_VALUE;
use crate::schema::model::{Schema, TypeId};

/// A field of a schema, and the index of the selector that finds it.
pub struct BoundColumn {
    pub name: String,
    pub selector: usize,
    /// The type in SQL. Free-form JSON has none, nor has a decimal with a scale for each row.
    pub data_type: Option<DataType>,
    pub connect: Option<Box<ConnectColumn>>,
    /// Whether it is a column of a change event's row, which may hold Debezium's placeholder for its value.
    pub may_be_unavailable: bool,
}

impl BoundColumn {
    /// Makes a column whose values are the same in SQL as in the codec.
    pub fn new(name: String, selector: usize, data_type: Option<DataType>) -> Self {
        Self { name, selector, data_type, connect: None, may_be_unavailable: false }
    }

    /// Has the values converted for SQL, if the column's type in the schema is or holds one of Connect's.
    pub fn of_type(self, schema: &Schema, ty: TypeId) -> Self {
        let Some(connect) = self.data_type.as_ref().and_then(|stored| ConnectColumn::of(schema, ty, stored)) else {
            return self;
        };
        let data_type = (!connect.varies()).then(|| connect.sql_type.clone());
        Self { connect: Some(Box::new(connect)), data_type, ..self }
    }

    pub fn is_free_form(&self) -> bool {
        self.data_type.is_none() && self.connect.is_none()
    }

    /// Returns the type that the codec reads and writes.
    pub fn stored_type(&self) -> Option<&DataType> {
        self.connect.as_ref().map(|connect| &connect.stored).or(self.data_type.as_ref())
    }

    /// Returns the type that new values must be cast to before they are written, unless any will do.
    pub fn written_type(&self) -> Option<&DataType> {
        self.data_type.as_ref().filter(|_| self.connect.is_none())
    }

    /// Returns the type that an expression for the column had best give.
    pub fn preferred_type(&self) -> Option<&DataType> {
        self.connect.as_ref().map(|connect| connect.preferred_type()).or(self.data_type.as_ref())
    }

    /// Reads the values as the codec has them.
    pub fn read_stored(&self, scan: &dyn Scan, rows: &[u32], errors: &mut RowErrors) -> Option<DynamicColumn> {
        match self.stored_type() {
            Some(data_type) => scan.column(self.selector, data_type, rows, errors).map(DynamicColumn::uniform),
            None => scan.free_form(self.selector, rows, errors),
        }
    }

    /// Returns those of the rows in which the column has Debezium's placeholder.
    pub fn unavailable_rows(&self, values: &DynamicColumn, rows: &[u32]) -> Vec<u32> {
        let mut taken = vec![0; values.arrays.len()];
        let is_unavailable = |(index, _): &(usize, &u32)| {
            let array = values.array_indexes.get(*index).map_or(0, |array| *array as usize);
            taken[array] += 1;
            let texts = values.arrays[array].as_string_opt::<i32>();
            texts.is_some_and(|texts| texts.value(taken[array] - 1) == UNAVAILABLE_VALUE)
        };
        rows.iter().enumerate().filter(is_unavailable).map(|(_, row)| *row).collect()
    }
}

pub enum Source {
    Metadata(Metadata),
    KeyText,
    Key(KeyColumn),
    Column(BoundColumn),
    /// A JSON number as it is written, since a float has too few digits for a decimal.
    Digits(BoundColumn),
    /// A column, or a path into it, that is read as JSON.
    Json(BoundColumn, Box<JsonView>),
    /// One value, which every record has unless the record around it, which the selector `parent` finds, is null.
    Default {
        value: ArrayRef,
        parent: Option<usize>,
        time_view: Option<DataType>,
    },
}

/// `__key` under a registered schema, or a path into it. It is bound anew for each schema that a key names.
pub struct KeyColumn {
    pub path: Vec<String>,
    /// The readers by the serial of a key's schema, and its message indexes.
    pub readers: Cache<(u64, Indexes), Result<Arc<KeyReader>, Reason>>,
}

/// A scanner whose one selector finds a key's column.
pub struct KeyReader {
    pub scanner: Box<dyn Scanner>,
    /// The type that the schema declares. Free-form JSON has none.
    pub data_type: Option<DataType>,
}

impl Source {
    pub fn key(path: Vec<String>) -> Self {
        Self::Key(KeyColumn { path, readers: Cache::new() })
    }

    pub fn constant(value: ArrayRef) -> Self {
        Self::Default { value, parent: None, time_view: None }
    }

    /// Returns the input's type with each of Connect's times as an integer, or each such integer as a time.
    pub fn time_view(&self) -> Option<DataType> {
        match self {
            Self::Column(column) => column.connect.as_ref()?.time_view().cloned(),
            Self::Default { time_view, .. } => time_view.clone(),
            _ => None,
        }
    }

    /// Returns the type that the input has where all rows must have one, if the schema gives it any.
    pub fn common_type(&self) -> Option<DataType> {
        self.data_type().or_else(|| Some(self.column()?.connect.as_ref()?.sql_type.clone()))
    }

    pub fn column(&self) -> Option<&BoundColumn> {
        if let Self::Column(column) | Self::Digits(column) | Self::Json(column, _) = self { Some(column) } else { None }
    }

    /// Returns the input's type, or `None` if it differs from row to row.
    pub fn data_type(&self) -> Option<DataType> {
        match self {
            Self::Metadata(metadata) => Some(metadata_type(metadata)),
            Self::KeyText | Self::Digits(_) => Some(DataType::Utf8),
            Self::Key(_) => None,
            Self::Column(column) | Self::Json(column, _) => column.data_type.clone(),
            Self::Default { value, .. } => Some(value.data_type().clone()),
        }
    }
}
