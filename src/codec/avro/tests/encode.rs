//! The fast encoders against the general one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray, TimestampMillisecondArray};

use crate::codec::avro::encode::{encode, optional_scalars};
use crate::schema::model::Schema;

#[test]
fn optional_scalars_are_written_as_any_value_is() {
    let arrays: [ArrayRef; 5] = [
        Arc::new(BooleanArray::from(vec![None, Some(true), None, Some(false)])),
        Arc::new(Int64Array::from(vec![Some(1), Some(i64::MIN), None, Some(64)])),
        Arc::new(TimestampMillisecondArray::from(vec![Some(1), None, Some(-1), Some(1 << 41)]).with_timezone_utc()),
        Arc::new(Float64Array::from(vec![None, Some(f64::NAN), None, Some(-0.0)])),
        Arc::new(StringArray::from(vec![None, Some(""), None, Some("Zürich")])),
    ];
    for array in arrays.map(|array| array.slice(1, 3)) {
        let schema = Schema::of_column("column", array.data_type()).unwrap();
        let mut quick = Vec::new();
        let mut general = Vec::new();
        for row in 0..array.len() {
            optional_scalars(&schema, &array).unwrap()(row, &mut quick).unwrap();
            encode(&schema, schema.root, &array, row, &mut general).unwrap();
        }
        assert_eq!(quick, general, "{}", array.data_type());
    }
}
