//! Stateless steps.

use serde::Deserialize;
use serde_json::json;
use weir::arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch, StringArray};
use weir::arrow::datatypes::{DataType, Int64Type};
use weir::arrow::error::ArrowError;
use weir::step::{Effects, KernelOutput, PlanError, Step, StepPlan, StepPlanner};
use weir::testing::{Driver, Schema};
use weir::{Config, ConfigError, Extensions};

use super::{SECRET, assert_one_error, column, parse, send_all};

/// What [`Double`] does to a batch that has a 13.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mistake {
    None,
    Panic,
    Error,
    UndeclaredColumn,
    UndeclaredFilter,
    MissingColumn,
    WrongLength,
    WrongType,
    RowOutOfRange,
    PanicInPlan,
    PanicInEffects,
    InvalidSql,
}

/// Adds `doubled`, which is twice `n`.
#[derive(Debug, Deserialize)]
struct Double(Mistake);

impl Step for Double {
    fn effects(&self) -> Effects {
        assert!(!matches!(self.0, Mistake::PanicInEffects), "{SECRET}");
        let sql = if matches!(self.0, Mistake::InvalidSql) { "n +" } else { "n" };
        Effects::kernel().reads(sql, DataType::Int64).writes("doubled", DataType::Int64)
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        let mistake = self.0;
        assert!(!matches!(mistake, Mistake::PanicInPlan), "{SECRET}");
        planner.kernel(move |input, output| double(mistake, input, output))
    }
}

fn double(mistake: Mistake, input: &RecordBatch, output: &mut KernelOutput) -> Result<(), ArrowError> {
    let numbers = input.column(0).as_primitive::<Int64Type>();
    let doubled: Int64Array = numbers.unary(|n| n * 2);
    match if numbers.values().contains(&13) { mistake } else { Mistake::None } {
        Mistake::Panic => panic!("{SECRET}"),
        Mistake::Error => return Err(ArrowError::ComputeError(SECRET.to_owned())),
        Mistake::UndeclaredColumn => output.set("card", doubled.clone()),
        Mistake::UndeclaredFilter => output.retain(BooleanArray::from(vec![false; numbers.len()])),
        Mistake::MissingColumn => return Ok(()),
        Mistake::WrongLength => {
            output.set("doubled", Int64Array::from(vec![0; numbers.len() + 1]));
            return Ok(());
        }
        Mistake::WrongType => {
            output.set("doubled", StringArray::from(vec![SECRET.to_owned() + "x"; numbers.len()]));
            return Ok(());
        }
        Mistake::RowOutOfRange => output.reject(numbers.len(), "no such row"),
        _ => {}
    }
    output.set("doubled", doubled);
    Ok(())
}

/// Keeps the rows whose `n` is even.
#[derive(Debug, Deserialize)]
struct Even {}

impl Step for Even {
    fn effects(&self) -> Effects {
        Effects::kernel().reads("n % 2", DataType::Int64).filters()
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        planner.kernel(|input, output| {
            output.retain(BooleanArray::from_unary(input.column(0).as_primitive::<Int64Type>(), |rest| rest == 0));
            Ok(())
        })
    }
}

/// Hides the named column.
#[derive(Debug, Deserialize)]
struct Tokenize(String);

impl Step for Tokenize {
    fn effects(&self) -> Effects {
        Effects::kernel().reads(&self.0, DataType::Utf8).hides(&self.0, DataType::Utf8)
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        let name = self.0.clone();
        planner.kernel(move |input, output| {
            output.set(&name, StringArray::from(vec!["token"; input.num_rows()]));
            Ok(())
        })
    }
}

fn config(settings: &str, steps: &str) -> Result<Config, ConfigError> {
    let extensions = Extensions::new().step::<Double>("double").step::<Even>("even").step::<Tokenize>("tokenize");
    let pipeline = format!("[[pipeline]]\nname = 'p'\non = 'produce'\ntopics = ['t']\n{settings}\nsteps = [{steps}]");
    parse(&pipeline, extensions)
}

/// Runs steps on JSON with no schema, and skips bad records.
fn json_driver(steps: &str) -> Driver {
    Driver::pipeline(&config("input = { format = 'json' }\non_error = 'skip'", steps).unwrap(), "p").unwrap()
}

fn run_numbers(driver: &mut Driver, numbers: &[i64]) {
    send_all(driver, numbers.iter().map(|n| json!({ "n": n, "card": SECRET })));
    driver.run().unwrap();
}

fn schemas() -> [Schema; 3] {
    let fields = json!([{ "name": "n", "type": "int" }, { "name": "card", "type": "string" }]);
    let properties = json!({ "n": { "type": "integer" }, "card": { "type": "string" } });
    [
        Schema::avro(&json!({ "type": "record", "name": "Row", "fields": fields }).to_string()),
        Schema::protobuf("syntax = \"proto3\"; message Row { int32 n = 1; string card = 2; }"),
        Schema::json(&json!({ "type": "object", "properties": properties, "additionalProperties": false }).to_string()),
    ]
    .map(Result::unwrap)
}

#[test]
fn a_step_filters_adds_and_hides_in_every_format_between_built_in_steps() {
    let steps = "{ even = {} }, { double = 'none' }, { filter = 'doubled < 10' }, { tokenize = 'card' }";
    for schema in schemas() {
        let mut driver = Driver::pipeline(&config("", steps).unwrap(), "p").unwrap();
        driver.write_with("t", &schema).unwrap();
        run_numbers(&mut driver, &[1, 2, 3, 4, 6]);
        let expected = [r#"{"n": 2, "doubled": 4, "card": "token"}"#, r#"{"n": 4, "doubled": 8, "card": "token"}"#];
        driver.expect(&expected).unwrap();
        assert!(driver.errors().is_empty());
    }
}

#[test]
fn a_mistake_in_a_kernel_makes_one_bad_record_and_quotes_no_value() {
    for (mistake, expected) in [
        ("panic", "it panicked at tests/authoring/extensions/steps.rs:"),
        ("error", "it returned an error"),
        ("undeclared_column", "a column that its effects do not declare"),
        ("undeclared_filter", "do not declare that it filters"),
        ("missing_column", "it did not set `doubled`"),
        ("wrong_length", "another number of rows"),
        ("wrong_type", "its value for `doubled` does not fit"),
        ("row_out_of_range", "another number of rows"),
    ] {
        let mut driver = json_driver(&format!("{{ double = '{mistake}' }}"));
        run_numbers(&mut driver, &[1, 13, 2]);
        assert_eq!(column(&driver, "t", "doubled"), json!([2, 4]), "{mistake}");
        assert_one_error(&driver, expected);
    }
}

#[test]
fn a_panic_in_planning_makes_the_records_bad() {
    let mut driver = json_driver("{ double = 'panic_in_plan' }");
    run_numbers(&mut driver, &[1]);
    assert!(driver.rows("t").is_empty());
    assert_one_error(&driver, "it panicked at");
}

#[test]
fn a_mistake_in_a_steps_config_or_effects_is_a_config_error() {
    for (step, expected) in [
        ("{ double = 'triple' }", "unknown variant"),
        ("{ double = 'panic_in_effects' }", "it panicked at"),
        ("{ double = 'invalid_sql' }", "invalid SQL"),
        ("{ tokenize = '__key' }", "no field of the value"),
        ("{ doubel = 'none' }", "`double`"),
    ] {
        let error = config("", step).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains(SECRET), "{error}");
    }
}

#[test]
fn an_output_counts_as_a_copy_of_the_inputs_until_it_is_allowed() {
    let steps = "{ double = 'none' }, { mask = { columns = ['n'] } }";
    let error = config("", steps).unwrap_err().to_string();
    assert!(error.contains("`n`") && error.contains("`doubled`"), "{error}");
    config("allow_clear = ['doubled']", steps).unwrap();
}

#[test]
fn a_column_that_a_step_hides_may_not_be_copied_or_dead_lettered() {
    for (settings, steps) in [
        ("", "{ with_columns = { copy = 'card' } }, { tokenize = 'card' }"),
        ("on_error = 'dead-letter'\ndead_letter_topic = 'dead'", "{ tokenize = 'card' }"),
    ] {
        let error = config(settings, steps).unwrap_err().to_string();
        assert!(error.contains("`card`"), "{error}");
    }
}

#[test]
fn a_record_is_bad_if_its_hidden_column_is_missing_or_stays_in_the_key() {
    for (row, expected) in
        [(json!({ "Card": SECRET }), "no `card`"), (json!({ "card": SECRET, "__key": SECRET }), "key")]
    {
        let mut driver = json_driver("{ tokenize = 'card' }");
        send_all(&mut driver, [row]);
        driver.run().unwrap();
        assert!(driver.rows("t").is_empty());
        assert_one_error(&driver, expected);
    }
}

#[test]
fn a_programs_step_takes_the_place_of_a_built_in_one_of_its_name() {
    let pipeline = "[[pipeline]]\nname = 'p'\non = 'fetch'\ntopics = ['t']\ninput = { format = 'json' }\n\
                    steps = [{ filter = {} }]";
    let config = parse(pipeline, Extensions::new().step::<Even>("filter")).unwrap();
    let mut driver = Driver::pipeline(&config, "p").unwrap();
    run_numbers(&mut driver, &[1, 2]);
    assert_eq!(column(&driver, "t", "n"), json!([2]));
}
