//! Times pipelines from record batch to record batch, each in turns with its baseline, in thread CPU time.
//!
//! `--json` prints every sample, and `--quick` takes few. Any other argument keeps only the rows that
//! have it in their name: `cargo bench --bench pipeline -- Protobuf`.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use cpu_time::ThreadTime;
use serde_json::{Value, json};
use weir::__private::bench::{Orders, Rig, Wide, batches, traced_batches};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ORDERS: usize = 16_384;
const WIDE_RECORDS: usize = 1024;
const BATCH: usize = 256;
const SAMPLE: Duration = Duration::from_millis(30);

const FILTER: &str = "{ filter = 'amount > 100' }";
const MASK: &str = "{ mask = { columns = 'card', keep_last = 4 } }";
const ENCRYPT: &str = "{ encrypt = { columns = 'card', key = 'cards' } }";
const ENCRYPT_PER: &str = "{ encrypt = { columns = 'card', key = 'cards', per = 'CAST(id AS VARCHAR)' } }";
const DECRYPT: &str = "{ decrypt = { columns = 'card', key = 'cards' } }";

const READ_TWO: &str = "{ filter = 'f0 > 0 AND f17 > 0' }";
const READ_AND_MASK: &str = "{ filter = 'f17 > 0' }, { mask = { columns = 'f1' } }";
/// A step that finds nothing to do, so all that is left is to step over each field.
const SKIP: &str = "{ mask = { columns = 'absent', optional = true } }";

/// The format, the records in a batch, the codec, and how many times faster than the library weir is to be.
const AGAINST_LIBRARIES: [(&str, usize, &str, Option<f64>); 12] = [
    ("Avro", BATCH, "none", Some(20.0)),
    ("Avro", 1, "none", Some(2.0)),
    ("Avro", 16, "none", None),
    ("Avro", 4096, "none", None),
    ("Avro", BATCH, "lz4", None),
    ("Avro", BATCH, "snappy", None),
    ("Avro", BATCH, "zstd", None),
    ("Avro", BATCH, "gzip", None),
    ("Protobuf", BATCH, "none", Some(20.0)),
    ("Protobuf", 1, "none", None),
    ("JSON", BATCH, "none", Some(6.0)),
    ("JSON", 1, "none", None),
];

type Rewrite<'a> = Box<dyn Fn(&Bytes) -> Result<Option<Bytes>> + 'a>;

/// A function to time, and the batches that it runs on.
struct Workload<'a> {
    batches: Vec<Bytes>,
    records: usize,
    run: Rewrite<'a>,
}

impl Workload<'_> {
    fn of(rig: Rig, batches: &[Bytes], records: usize) -> Self {
        Self { batches: batches.to_vec(), records, run: Box::new(move |batch| rig.run(batch)) }
    }

    fn outputs(&self) -> Result<Vec<Bytes>> {
        self.batches.iter().filter_map(|batch| (self.run)(batch).transpose()).collect()
    }

    fn nanoseconds_per_record(&self) -> Result<f64> {
        let start = ThreadTime::now();
        let mut records = 0;
        while start.elapsed() < SAMPLE {
            for batch in &self.batches {
                black_box((self.run)(black_box(batch))?);
            }
            records += self.records;
        }
        Ok(start.elapsed().as_nanos() as f64 / records as f64)
    }
}

struct Bench {
    wanted: Vec<String>,
    rounds: usize,
    prints_json: bool,
}

impl Bench {
    /// Times two workloads in turns, and prints the result. `row` has the name of the `work` and the `baseline`, and
    /// any target. `workloads` returns weir's and the baseline's.
    fn compare<'a>(&self, mut row: Value, workloads: impl FnOnce() -> Result<[Workload<'a>; 2]>) -> Result<()> {
        let work = row["work"].as_str().unwrap_or_default().to_owned();
        if !self.wanted.is_empty() && !self.wanted.iter().any(|part| work.contains(part)) {
            return Ok(());
        }
        let workloads = workloads().context(work.clone())?;
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..self.rounds {
            for (workload, samples) in workloads.iter().zip(&mut samples) {
                samples.push(workload.nanoseconds_per_record()?);
            }
        }
        let [weir, theirs] = samples;
        if self.prints_json {
            row["unit"] = json!("ns per record");
            row["weir"] = json!(weir);
            row["theirs"] = json!(theirs);
            println!("{row}");
            return Ok(());
        }
        let (above, below, measure) =
            if row["growth"] == true { (&weir, &theirs, "cost") } else { (&theirs, &weir, "rate") };
        let ratio = median(above.iter().zip(below).map(|(above, below)| above / below).collect());
        let weir = median(weir);
        let theirs = median(theirs);
        let baseline = row["baseline"].as_str().unwrap_or_default();
        println!("{work:56} {weir:6.0} ns a record: {ratio:5.2} times the {measure} of {baseline} ({theirs:.0} ns)");
        Ok(())
    }

    fn against_libraries(&self) -> Result<()> {
        for (format, batch_size, codec, target) in AGAINST_LIBRARIES {
            let orders = Orders::new(format)?;
            let compressed = if codec == "none" { "" } else { &format!(", {codec}") };
            let work = format!("{format}, batches of {batch_size}{compressed}");
            let mut row = json!({ "work": work, "baseline": orders.baseline() });
            if let Some(target) = target {
                let singly = if batch_size == 1 { ", batches of one" } else { "" };
                row["at_least"] = json!(target);
                row["headline"] = json!(format!("Filter and mask {format}{singly}"));
            }
            self.compare(row, || filter_and_mask(&orders, batches(&orders.values(ORDERS)?, batch_size, codec)?))?;
        }
        for format in ["Avro", "Protobuf", "JSON"] {
            let orders = Orders::new(format)?;
            let work = format!("{format}, batches of {BATCH}, with a key and two headers");
            let row = json!({ "work": work, "baseline": orders.baseline() });
            self.compare(row, || filter_and_mask(&orders, traced_batches(&orders.values(ORDERS)?, BATCH)?))?;
        }
        Ok(())
    }

    /// Times encryption and decryption. There is no filter, so that every record is encrypted.
    fn ciphers(&self) -> Result<()> {
        let orders = Orders::new("Avro")?;
        for (verb, decrypts) in [("Encrypt", false), ("Decrypt", true)] {
            let mut row =
                json!({ "work": format!("{verb} one Avro field, batches of {BATCH}"), "baseline": "masking it" });
            if !decrypts {
                row["at_least"] = json!(0.334);
            }
            self.compare(row, || {
                let clear = batches(&orders.values(ORDERS)?, BATCH, "none")?;
                let encrypt = Workload::of(orders.rig(ENCRYPT)?, &clear, ORDERS);
                let decrypt = Workload::of(orders.rig(DECRYPT)?, &encrypt.outputs()?, ORDERS);
                ensure!(decrypt.outputs()? == clear, "decrypting does not give the orders back");
                Ok([if decrypts { decrypt } else { encrypt }, Workload::of(orders.rig(MASK)?, &clear, ORDERS)])
            })?;
        }
        Ok(())
    }

    /// Times encryption and decryption with a key for each person. Each record is about another person, in no order.
    fn ciphers_per_person(&self) -> Result<()> {
        const PEOPLE: usize = 1_000_000;
        let orders = Orders::new("Avro")?;
        for (verb, decrypts, at_least) in [("Encrypt", false, Some(0.5)), ("Decrypt", true, None)] {
            let work = format!("{verb} one Avro field for a million people, batches of {BATCH}");
            self.compare(json!({ "work": work, "baseline": "one key for all", "at_least": at_least }), || {
                let mut values = orders.values(PEOPLE)?;
                let per_person = orders.rig(ENCRYPT_PER)?;
                for batch in batches(&values, BATCH, "none")? {
                    per_person.run(&batch)?;
                }
                // The keys lie in memory in the order in which they were made.
                fastrand::Rng::with_seed(0).shuffle(&mut values);
                let clear = batches(&values, BATCH, "none")?;
                let workload = |rig| {
                    let encrypt = Workload::of(rig, &clear, PEOPLE);
                    let decrypt = Workload::of(orders.rig(DECRYPT)?, &encrypt.outputs()?, PEOPLE);
                    ensure!(decrypt.outputs()? == clear, "decrypting does not give the orders back");
                    Ok(if decrypts { decrypt } else { encrypt })
                };
                Ok([workload(per_person)?, workload(orders.rig(ENCRYPT)?)?])
            })?;
        }
        Ok(())
    }

    fn growth(&self) -> Result<()> {
        for format in ["Avro", "Protobuf", "JSON"] {
            let workload = |fields, text_size, pipelines: &[&str]| {
                let wide = Wide::new(format, fields, text_size)?;
                let values = Vec::from_iter((0..WIDE_RECORDS as u64).map(|id| wide.value(id)));
                let workload = Workload::of(wide.rig(pipelines)?, &batches(&values, BATCH, "none")?, WIDE_RECORDS);
                ensure!(workload.outputs()?.len() == workload.batches.len(), "records are dropped");
                Ok(workload)
            };
            let row = |work: &str, baseline: &str, at_most: f64| {
                let work = format!("{format}, {work}");
                json!({ "work": work, "baseline": baseline, "at_most": at_most, "growth": true })
            };
            let one = &[READ_AND_MASK];
            self.compare(row("ten times the fields", "20 fields", 10.0), || {
                Ok([workload(200, 12, one)?, workload(20, 12, one)?])
            })?;
            self.compare(row("ten times the record size", "about 1 KB", 10.0), || {
                Ok([workload(20, 1500, one)?, workload(20, 135, one)?])
            })?;
            // Each masks another part of the text, so each has something to write.
            let masks = Vec::from_iter(
                (1..=10).rev().map(|kept| READ_AND_MASK.replace("'f1'", &format!("'f1', keep_last = {kept}"))),
            );
            let ten = Vec::from_iter(masks.iter().map(String::as_str));
            self.compare(row("ten times the pipelines", "one pipeline", 10.0), || {
                Ok([workload(20, 12, &ten)?, workload(20, 12, one)?])
            })?;
            let texts = Vec::from_iter((0..10).map(|index| format!("'f{}'", 3 * index + 1)));
            let mask = |columns: &String| format!("{{ mask = {{ columns = [{columns}] }} }}");
            self.compare(row("ten masks in ten steps", "ten in one", 1.25), || {
                let steps = Vec::from_iter(texts.iter().map(mask)).join(", ");
                Ok([workload(30, 12, &[&steps])?, workload(30, 12, &[&mask(&texts.join(", "))])?])
            })?;
            self.compare(row("reading 2 of 200 fields", "skipping all", 1.25), || {
                Ok([workload(200, 12, &[READ_TWO])?, workload(200, 12, &[SKIP])?])
            })?;
        }
        Ok(())
    }
}

/// Returns weir's workload and the library's, after checking that they give the same bytes.
fn filter_and_mask(orders: &Orders, batches: Vec<Bytes>) -> Result<[Workload<'_>; 2]> {
    let weir = Workload::of(orders.rig(&format!("{FILTER}, {MASK}"))?, &batches, ORDERS);
    let library = Workload { batches, records: ORDERS, run: Box::new(|batch| orders.through_values(batch)) };
    ensure!(weir.outputs()? == library.outputs()?, "the two give different bytes");
    Ok([weir, library])
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn main() -> Result<()> {
    let (flags, wanted): (Vec<_>, _) = std::env::args().skip(1).partition(|argument| argument.starts_with('-'));
    let has = |wanted: &str| flags.iter().any(|flag| flag == wanted);
    let bench = Bench { wanted, rounds: if has("--quick") { 1 } else { 15 }, prints_json: has("--json") };
    bench.against_libraries()?;
    bench.ciphers()?;
    bench.ciphers_per_person()?;
    bench.growth()
}
