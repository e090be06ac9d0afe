//! Where an expression's inputs come from.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::metadata::metadata_type;
use crate::codec::Scanner;
use crate::engine::context::Cache;
use crate::engine::effects::Metadata;
use crate::engine::errors::Reason;
use crate::framing::Indexes;

/// A field of a schema, and the index of the selector that finds it.
pub struct BoundColumn {
    pub name: String,
    pub selector: usize,
    /// The type that the schema declares. Free-form JSON has none.
    pub data_type: Option<DataType>,
}

pub enum Source {
    Metadata(Metadata),
    KeyText,
    Key(KeyColumn),
    Column(BoundColumn),
    /// A JSON number as it is written, since a float has too few digits for a decimal.
    Digits(BoundColumn),
    /// One value, which every record has unless the record around it, which the selector `parent` finds, is null.
    Default {
        value: ArrayRef,
        parent: Option<usize>,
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

    pub fn column(&self) -> Option<&BoundColumn> {
        if let Self::Column(column) | Self::Digits(column) = self { Some(column) } else { None }
    }

    /// Returns the input's type, or `None` if it differs from row to row.
    pub fn data_type(&self) -> Option<DataType> {
        match self {
            Self::Metadata(metadata) => Some(metadata_type(metadata)),
            Self::KeyText | Self::Digits(_) => Some(DataType::Utf8),
            Self::Key(_) => None,
            Self::Column(column) => column.data_type.clone(),
            Self::Default { value, .. } => Some(value.data_type().clone()),
        }
    }
}
