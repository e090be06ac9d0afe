use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray};

use crate::{Expression, Numbers};

#[test]
fn it_gives_what_datafusion_gives() {
    let floats = [0.0, -0.0, -1.5, 7.0, f64::NAN, -f64::NAN, f64::INFINITY].map(Some);
    let columns: [(ArrayRef, &[&str]); 3] = [
        (Arc::new(Float64Array::from_iter(floats.into_iter().chain([None]))), &["0", "-0.0", "CAST('NaN' AS DOUBLE)"]),
        (Arc::new(Int64Array::from(vec![Some(i64::MIN), Some(7), None])), &["7"]),
        (Arc::new(StringArray::from(vec![Some(""), Some("PAID"), Some("é"), None])), &["'PAID'", "''"]),
    ];
    for (column, constants) in columns {
        for operator in ["=", "<>", "<", "<=", ">", ">="] {
            for sql in constants.iter().map(|constant| format!("a {operator} {constant}")) {
                let types = [(column.data_type().clone(), 0)];
                let numbers = Numbers { wants_exact: false, are_untyped: false };
                let mut compiled = Expression::parse(&sql).unwrap().compile(&types, numbers).unwrap();
                let inputs = std::slice::from_ref(&column);
                let quick = compiled.comparison.take().expect(&sql).evaluate(inputs).unwrap();
                assert_eq!(&quick, &compiled.evaluate(inputs, column.len(), &mut 0).unwrap(), "{sql}");
            }
        }
    }
}
