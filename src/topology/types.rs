//! The types of what a stateful node keeps and gives. The manifest fixes them for the life of the state.

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};

use super::accumulator::Aggregate;
use crate::config::{GroupByConfig, JoinConfig, Named, WINDOW_COLUMNS};
use crate::pipeline::Description;
use crate::schema::arrow_type::{UTC, annotated_arrow_type, arrow_type};
use crate::schema::json::other_keys;
use crate::schema::model::Schema;

#[derive(Debug, Clone, PartialEq)]
pub struct StateTypes {
    pub keys: Fields,
    /// A group's arguments, or the columns of a join's left side and of its right.
    pub sides: Vec<Fields>,
}

fn field(name: &str, data_type: DataType) -> Field {
    Field::new(name, data_type, true)
}

/// The type that a value of `given` has once it is stored.
fn stored(name: &str, given: &DataType) -> Result<DataType, String> {
    let schema = Schema::of_column(name, given)?;
    arrow_type(&schema, schema.root)
}

/// The one type that the projection's column `index` has on all these ways.
fn common(
    ways: &[&Description],
    index: usize,
    named: &Named,
    widen: impl Fn(DataType) -> Result<DataType, String>,
) -> Result<DataType, String> {
    let name = &named.name;
    let unknown = || format!("the type of `{name}` differs from record to record; CAST it");
    let mut types = ways.iter().map(|way| widen(stored(name, way.projected[index].as_ref().ok_or_else(unknown)?)?));
    let first = types.next().ok_or_else(unknown)??;
    match types.find(|other| other.as_ref() != Ok(&first)).transpose()? {
        Some(other) => Err(format!("`{name}` is {first} from one input and {other} from another; CAST it")),
        None => Ok(first),
    }
}

/// So that an int and a long can meet, and a key can grow from one to the other.
fn widen_key(given: DataType) -> Result<DataType, String> {
    Ok(if given.is_integer() { DataType::Int64 } else { given })
}

impl StateTypes {
    /// `ways` describe each input's projection.
    pub fn of_group(config: &GroupByConfig, ways: &[&Description]) -> Result<Self, String> {
        let keys = config
            .keys
            .iter()
            .enumerate()
            .map(|(index, key)| Ok(field(&key.name, common(ways, index, key, widen_key)?)));
        let arguments = config.aggregates.iter().enumerate().map(|(index, (function, named))| {
            let refusal = |given: &DataType| format!("`{}` cannot be computed from {given}", named.name);
            let widen = |given| Aggregate::argument_type(*function, &given).ok_or_else(|| refusal(&given));
            Ok(field(&named.name, common(ways, config.keys.len() + index, named, widen)?))
        });
        Ok(Self { keys: keys.collect::<Result<_, String>>()?, sides: vec![arguments.collect::<Result<_, String>>()?] })
    }

    pub fn of_join(config: &JoinConfig, sides: [&[&Description]; 2]) -> Result<Self, String> {
        let (both, keys) = (sides.concat(), config.keys[0].iter().enumerate());
        let keys = keys.map(|(index, key)| {
            let key = Named { name: format!("key {}", index + 1), ..key.clone() };
            Ok(field(&key.name, common(&both, index, &key, widen_key)?))
        });
        let columns = |ways: &[&Description]| {
            let mut columns: Vec<Field> = Vec::new();
            for schema in ways.iter().flat_map(|way| &way.schema) {
                let schema = &other_keys::declared(schema, false);
                let row = Schema::of_column("Row", &annotated_arrow_type(schema, schema.root)?)?;
                let DataType::Struct(own) = annotated_arrow_type(&row, row.root)? else {
                    return Err("JSON needs a schema to be joined; set input.schema_file or input.subject".to_owned());
                };
                let new: Vec<_> =
                    own.iter().filter(|own| columns.iter().all(|column| column.name() != own.name())).collect();
                columns.extend(new.into_iter().map(|column| (**column).clone()));
            }
            Ok(columns.into())
        };
        Ok(Self { keys: keys.collect::<Result<_, String>>()?, sides: vec![columns(sides[0])?, columns(sides[1])?] })
    }

    pub fn aggregates(&self, config: &GroupByConfig) -> Vec<Aggregate> {
        let arguments = config.aggregates.iter().zip(&self.sides[0]);
        arguments.map(|((function, _), argument)| Aggregate::new(*function, argument.data_type())).collect()
    }

    /// The keys and the window.
    pub fn group_name(&self, config: &GroupByConfig) -> Vec<Field> {
        let edge = |name| field(name, DataType::Timestamp(TimeUnit::Millisecond, Some(UTC.into())));
        self.keys
            .iter()
            .map(|key| (**key).clone())
            .chain(config.window.iter().flat_map(|_| WINDOW_COLUMNS.map(edge)))
            .collect()
    }

    pub fn group_columns(&self, config: &GroupByConfig) -> Fields {
        let results = config.aggregates.iter().zip(self.aggregates(config));
        let results = results.map(|((_, named), aggregate)| field(&named.name, aggregate.result));
        self.group_name(config).into_iter().chain(results).collect()
    }

    pub fn join_columns(&self, config: &JoinConfig) -> Result<Fields, String> {
        let mut columns: Vec<Field> = Vec::new();
        for (prefix, column) in config
            .prefixes
            .iter()
            .zip(&self.sides)
            .flat_map(|(prefix, side)| side.iter().map(move |column| (prefix, column)))
        {
            let name = format!("{prefix}{}", column.name());
            if columns.iter().any(|other| *other.name() == name) {
                return Err(format!("both sides give a column `{name}`; set left_prefix or right_prefix"));
            }
            columns.push((**column).clone().with_name(name));
        }
        Ok(columns.into())
    }
}
