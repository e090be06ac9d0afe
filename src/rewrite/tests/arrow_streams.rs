//! Arrow IPC streams as output and as input.

use arrow::array::{ArrayRef, AsArray, DictionaryArray, Int8Array, RecordBatch, StringArray, StringViewArray};
use arrow::datatypes::{Int8Type, Int64Type};
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamReader;

use super::library::{Library, ORDERS, orders};
use super::*;
use crate::codec::{CodecError, ipc};

pub fn arrow_chain(keys: &str) -> Chain {
    let toml = format!("{}output.format = 'arrow'\n{keys}", PIPELINE.replace("produce", "fetch"));
    pipelines(&toml).0.chain("app", Direction::Fetch, &"orders".into(), None).unwrap()
}

fn table(stream: &[u8]) -> RecordBatch {
    StreamReader::try_new(stream, None).unwrap().next().unwrap().unwrap()
}

fn longs(table: &RecordBatch, column: &str) -> Vec<i64> {
    table[column].as_primitive::<Int64Type>().values().to_vec()
}

/// Returns each record's offset, with the offsets of the rows in its stream.
pub fn packed(batch: Option<&Batch>) -> Vec<(i64, Vec<i64>)> {
    map_records(batch, |offset, record| {
        (offset, record.value.map(|value| longs(&table(value), "__offset")).unwrap_or_default())
    })
}

#[test]
fn a_run_of_one_schema_is_one_stream_at_its_last_offset() {
    let library = Library::of(&ORDERS);
    let [one, two] = orders();
    let values = [(1, &one), (1, &two), (1, &one), (2, &one), (2, &one), (0, &one), (2, &one), (3, &one), (3, &two)];
    let values = values.map(|(id, order)| (id > 0).then(|| library.encode(id, order)));
    let records = values.iter().map(|value| Record { key: Some(b"k"), value: value.as_deref(), ..Record::default() });
    let chain = arrow_chain("steps = [{ filter = 'id = 1' }, { mask = { columns = ['customer.name'] } }]");
    let output = library.rewrite(&chain, batch_of_records(records.collect()), Mode::Fetch { from: 0 });
    assert_eq!(
        packed(output.batch.as_ref()),
        [(2, vec![0, 2]), (4, vec![3, 4]), (5, vec![]), (6, vec![6]), (7, vec![7])]
    );
    for table in values_of(output.batch.as_ref()).into_iter().filter_map(|(_, value)| Some(table(&value?))) {
        assert_eq!(table["customer"].as_struct()["name"].as_string::<i32>().value(0), "***");
        assert_eq!((longs(&table, "id")[0], table["__key"].as_binary::<i32>().value(0)), (1, &b"k"[..]));
    }
    assert_eq!((output.counts.entered, output.counts.rejected[0].2), (9, 2));
}

#[test]
fn no_stream_passes_a_bad_record_or_serves_a_share_consumer() {
    let schemas = numbered();
    let chain = arrow_chain("steps = [{ require = 'n > 0' }]");
    let batch = batch_of(&[1, 1, 0, 1, 1].map(|n| number(&schemas, n)));
    assert_eq!(
        packed(schemas.rewrite(&chain, batch.clone(), Mode::Fetch { from: 0 }).batch.as_ref()),
        [(1, vec![0, 1])]
    );
    let acquired = [crate::wire::share::AcquiredRecords { first_offset: 3, last_offset: 4, delivery_count: 1 }].into();
    assert_eq!(
        packed(schemas.rewrite(&chain, batch, Mode::Share { acquired }).batch.as_ref()),
        [(3, vec![3]), (4, vec![4])]
    );
}

#[test]
fn a_stream_stays_under_900_kib() {
    let schemas = numbered();
    let values = vec![schemas.encode(1, json!({ "n": 1, "card": "x".repeat(100_000) })); 20];
    let batch = schemas.rewrite(&arrow_chain(""), batch_of(&values), Mode::Fetch { from: 0 }).batch;
    assert!(values_of(batch.as_ref()).into_iter().all(|(_, value)| value.unwrap().len() <= 900 * 1024));
    assert!(packed(batch.as_ref()).into_iter().flat_map(|(_, rows)| rows).eq(0..20));
}

fn stream(numbers: &[i8], compression: Option<CompressionType>) -> Vec<u8> {
    let cards = StringViewArray::from_iter_values(numbers.iter().map(|n| format!("4111-1111-1111-000{n}")));
    let columns: [(_, ArrayRef); 2] =
        [("n", Arc::new(Int8Array::from(numbers.to_vec()))), ("the card", Arc::new(cards))];
    ipc::write(&RecordBatch::try_from_iter(columns).unwrap(), compression).unwrap()
}

#[test]
fn steps_work_on_the_rows_of_a_stream_and_its_types_stay() {
    let values = [
        stream(&[1, 2, 3], Some(CompressionType::LZ4_FRAME)),
        stream(&[1], None),
        stream(&[2, 9], Some(CompressionType::ZSTD)),
    ];
    let steps = "{ filter = 'n > 1' }, { require = 'n < 9' }, { mask = { columns = ['the card'], keep_last = 1 } }";
    let outcomes =
        Library::default().outcomes(&format!("input.format = 'arrow'\nsteps = [{steps}]"), batch_of(&values));
    assert_eq!(outcomes[1..], [Ok(None), Err("the requirement on `n` is not met".to_owned())]);
    let masked = outcomes[0].clone().unwrap().unwrap();
    assert!(!masked.windows(4).any(|window| window == b"4111"));
    assert_eq!(table(&masked)["n"].as_primitive::<Int8Type>().values(), &[2, 3]);
    assert_eq!(table(&masked)["the card"].as_string_view().value(1), "******************3");
    let untouched =
        Library::default().outcomes("input.format = 'arrow'\nsteps = [{ filter = 'n > 0' }]", batch_of(&values[..1]));
    assert_eq!(untouched, [Ok(Some(values[0].clone()))]);
}

#[test]
fn on_produce_each_row_can_become_a_record() {
    let library = Library::default();
    let chain = chain("input.format = 'arrow'\noutput.format = 'avro'\nsteps = [{ filter = 'n <> 2' }]");
    let output = library.rewrite(
        &chain,
        batch_of(&[stream(&[1, 2, 3], None), stream(&[2], None), stream(&[4], None)]),
        Mode::Produce,
    );
    let rows = map_records(output.batch.as_ref(), |offset, record| (offset, library.decode(record.value.unwrap())));
    let row = |n| json!({ "n": n, "the_card": format!("4111-1111-1111-000{n}") });
    assert_eq!((rows, chain.can_drop()), (vec![(0, row(1)), (1, row(3)), (2, row(4))], true));
}

#[test]
fn a_stream_cannot_expand_past_the_budget_or_have_trailing_bytes() {
    let one_column = |column: ArrayRef| RecordBatch::try_from_iter([("c", column)]).unwrap();
    let long = || Arc::new(StringArray::from(vec!["x".repeat(1 << 20)]));
    let repeated = DictionaryArray::new(Int8Array::from(vec![0; 100]), long());
    for (table, compression, budget) in [
        (one_column(long()), Some(CompressionType::LZ4_FRAME), 1 << 19),
        (one_column(long()), Some(CompressionType::ZSTD), 1 << 19),
        (one_column(Arc::new(repeated)), None, 1 << 22),
        (one_column(Arc::new(arrow::array::NullArray::new(1 << 20))), None, 1 << 19),
    ] {
        assert_eq!(ipc::read(&ipc::write(&table, compression).unwrap(), budget), Err(CodecError::OutOfMemory));
    }
    assert!(ipc::read(&[stream(&[1], None), stream(&[2], None)].concat(), 1 << 20).is_err());
}

#[test]
fn corrupt_arrow_streams_are_bad_records() {
    let library = Library::of(&ORDERS[..1]);
    let batch = batch_of(&orders().map(|order| library.encode(1, &order)));
    let nested = library.rewrite(&arrow_chain(""), batch, Mode::Fetch { from: 0 }).batch;
    let seeds =
        [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)].map(|codec| stream(&[1, 2], codec));
    for seed in seeds.into_iter().chain(values_of(nested.as_ref()).remove(0).1) {
        crate::wire::tests::seed_fuzzer("arrow", &seed);
    }
    crate::wire::tests::replay_fuzz_inputs("arrow", ipc::fuzz);

    let mut rng = fastrand::Rng::with_seed(1);
    let corrupt = |round: usize| {
        let mut value =
            stream(&[1, 2, 3], [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)][round % 3]);
        let at = rng.usize(..value.len());
        value[at] = rng.u8(..);
        value
    };
    let inputs: Vec<_> =
        (0..1500).map(corrupt).map(|value| BatchInput::new(batch_of(&[value]), 0, Mode::Produce)).collect();
    let chain = chain("input.format = 'arrow'\nsteps = [{ filter = 'n > 1' }]");
    let is_refused = |input: &&BatchInput| {
        let result = chain.rewrite(
            std::slice::from_ref(input),
            RequestContext { catalog: &library, client_id: b"", now: 0 },
            BUDGET,
        );
        result.outputs[0].as_ref().is_ok_and(|output| !output.blocked.is_empty())
    };
    assert!((300..1500).contains(&inputs.iter().filter(is_refused).count()));
}

#[test]
fn values_that_no_row_shows_do_not_pass_a_mask() {
    let unused = |keys: Vec<Option<i8>>| {
        let column = DictionaryArray::new(Int8Array::from(keys), Arc::new(StringArray::from(vec!["secret"])));
        ipc::write(&RecordBatch::try_from_iter([("email", Arc::new(column) as ArrayRef)]).unwrap(), None).unwrap()
    };
    let keys = "input.format = 'arrow'\nsteps = [{ mask = { columns = ['email'] } }]";
    let outcomes = Library::default().outcomes(keys, batch_of(&[unused(vec![]), unused(vec![None])]));
    for (rows, outcome) in outcomes.into_iter().enumerate() {
        let masked = outcome.unwrap().unwrap();
        assert_eq!((table(&masked).num_rows(), masked.windows(6).any(|window| window == b"secret")), (rows, false));
    }
}

#[test]
fn an_empty_stream_is_not_dropped() {
    for (step, columns) in [("mask.columns = ['n']", 2), ("drop = ['n']", 1), ("mask.columns = ['absent']", 2)] {
        let keys = format!("input.format = 'arrow'\nsteps = [{{ {step} }}]");
        let kept = Library::default().outcomes(&keys, batch_of(&[stream(&[], None)])).remove(0).unwrap().unwrap();
        assert_eq!((table(&kept).num_rows(), table(&kept).num_columns()), (0, columns), "{step}");
    }
}

#[test]
fn a_number_that_outgrows_its_column_makes_the_stream_bad() {
    let keys = "input.format = 'arrow'\nsteps = [{ with_columns.n = 'n * 3' }]";
    let outcomes = Library::default().outcomes(keys, batch_of(&[stream(&[42], None), stream(&[1, 43], None)]));
    assert_eq!(table(&outcomes[0].clone().unwrap().unwrap())["n"].as_primitive::<Int8Type>().values(), &[126]);
    assert_eq!(outcomes[1], Err("a number does not fit its column of the Arrow stream".to_owned()));
}

#[test]
fn a_dictionary_of_runs_is_refused_before_it_is_unpacked() {
    let long = arrow::array::LargeStringArray::from(vec!["x".repeat(500_000)]);
    let runs = arrow::array::Int32RunArray::try_new(&vec![200_000].into(), &long).unwrap();
    let column: ArrayRef = Arc::new(DictionaryArray::new(Int8Array::from(vec![0]), Arc::new(runs)));
    let stream = ipc::write(&RecordBatch::try_from_iter([("c", column)]).unwrap(), None).unwrap();
    assert!(ipc::read(&stream, 1 << 24).unwrap_err().to_string().contains("run-end encoded"));
}

#[test]
fn a_stream_that_lacks_a_column_follows_the_policy_before_another_pipeline() {
    let next = PIPELINE.replace("'p'", "'q'");
    let keys = format!(
        "on_error = 'skip'\ninput.format = 'arrow'\nsteps = [{{ filter = 'x > 0' }}]\n{next}steps = [{{ filter = 'true' }}]"
    );
    assert_eq!(Library::default().outcomes(&keys, batch_of(&[stream(&[1], None)])), [Ok(None)]);
}

#[test]
fn rows_before_an_unreadable_batch_get_a_stream_of_their_own() {
    let schemas = numbered();
    let batch = |offset, count| {
        batch_of(&[number(&schemas, 1)])
            .with_header(|header| (header.base_offset, header.records_count) = (offset, count))
    };
    let inputs =
        [batch(0, 1), batch(1, 2), batch(3, 1)].map(|batch| BatchInput::new(batch, 0, Mode::Fetch { from: 0 }));
    let first = schemas.rewrite_all(&arrow_chain(""), &inputs).outputs.remove(0).unwrap();
    assert_eq!(packed(first.batch.as_ref()), [(0, vec![0])]);
}
