//! Properties over generated schemas and datums.

use arrow::array::{Int64Builder, ListBuilder, StringArray};
use fastrand::Rng;
use prost_reflect::{FieldDescriptor, MessageDescriptor};
use serde_json::Value as Json;

use super::oracle::{Edit, Verdict, decode, normal, record_in, view, view_arrow};
use super::*;
use crate::codec::protobuf::{encoder, fuzzing};
use crate::codec::{self, avro};
use crate::engine::adapt::SchemaAdapter;
use crate::schema::protobuf::tests::{compiled, first_message};
use crate::schema::{Annotations, Format, RenderedSchema, derive};
use crate::wire::tests::{replay_fuzz_inputs, seed_fuzzer};

struct Case {
    text: String,
    schema: Arc<Schema>,
    root: MessageDescriptor,
    rng: Rng,
}

/// Returns the environment variable WEIR_TEST_SCHEMAS makes the run longer.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("WEIR_TEST_SCHEMAS").map_or(40, |count| count.parse().unwrap())
}

fn for_all(rounds: usize, check: impl Fn(&mut Case, &[u8])) {
    for seed in seeds() {
        let mut rng = Rng::with_seed(seed);
        let text = arbitrary::schema(&mut rng);
        let schema = first_message(&text);
        let root = compiled(&text, &[]).get_message_by_name("p.q.M0").unwrap();
        let mut case = Case { text, schema, root, rng };
        for _ in 0..rounds {
            let datum = arbitrary::datum(&case.root, &mut case.rng);
            let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&mut case, &datum)));
            assert!(checked.is_ok(), "seed {seed}, datum {}\n{}", hex::encode(&datum), case.text);
        }
    }
}

impl Case {
    /// Returns a dotted path, and the fields along it.
    fn path(&mut self, through_lists: bool) -> (String, Vec<FieldDescriptor>) {
        let mut message = Some(self.root.clone());
        let mut fields = Vec::new();
        while let Some(field) = message.and_then(|message| self.rng.choice(message.fields())) {
            message = record_in(&field)
                .filter(|_| (through_lists || !field.is_list() && !field.is_map()) && self.rng.u8(..4) > 0);
            fields.push(field);
        }
        (fields.iter().map(FieldDescriptor::name).collect::<Vec<_>>().join("."), fields)
    }

    fn view(&self, datum: &[u8]) -> Json {
        view(&decode(&self.root, datum))
    }

    fn assert_edit(&self, edit: Edit, datum: &[u8], edited: &[u8]) {
        assert_eq!(normal(&decode(&self.root, edited)), edit.applied(&decode(&self.root, datum)));
    }
}

fn pointer(path: &str) -> String {
    path.split_terminator('.').flat_map(|name| ["/", name]).collect()
}

/// Returns `named` for the path and all inside it, and `other` for what is off the path.
fn along(path: &str, here: &str, named: Verdict, other: Verdict) -> Verdict {
    let starts = |long: &str, short: &str| format!("{long}.").starts_with(&format!("{short}."));
    if starts(here, path) {
        named
    } else if starts(path, here) {
        Verdict::Enter
    } else {
        other
    }
}

fn oracle_of(adopted: &RenderedSchema) -> MessageDescriptor {
    compiled(&adopted.source.text, &[]).get_message_by_name(&adopted.schema.record_name()).unwrap()
}

#[test]
fn reads_and_encodes_as_the_oracle_does() {
    for_all(10, |case, datum| {
        let expected = case.view(datum);
        let whole = read(&case.schema, "", datum).unwrap();
        assert_eq!(validate(&case.schema, datum), Ok(()));
        assert_eq!(view_arrow(&whole, 0), expected);
        let (path, _) = case.path(false);
        let found = view_arrow(&read(&case.schema, &path, datum).unwrap(), 0);
        assert_eq!(&found, expected.pointer(&pointer(&path)).unwrap_or_default(), "{path}");
        let mut encoded = Vec::new();
        encoder(&case.schema).unwrap().encode(&whole, 0, &mut encoded).unwrap();
        assert_eq!(case.view(&encoded), expected);
    });
}

#[test]
fn masks_and_removes_what_is_selected_and_nothing_else() {
    for_all(8, |case, datum| {
        let (path, _) = case.path(true);
        let tagged = Selector::Any { paths: Vec::new(), tags: vec!["PII".to_owned()], optional: true };
        let by_path = |here: &str| along(&path, here, Verdict::Take, Verdict::Keep);
        let by_tag = |here: &str| if here.ends_with("_pii") { Verdict::Take } else { Verdict::Enter };
        for (selector, verdict) in [(any(&path), &by_path as &dyn Fn(&str) -> Verdict), (tagged, &by_tag)] {
            let masked = mask(&case.schema, selector.clone(), datum).unwrap();
            case.assert_edit(Edit { verdict, masks: true, drops_unknown: false }, datum, &masked);
            let removed = remove(&case.schema, selector, datum).unwrap();
            case.assert_edit(Edit { verdict, masks: false, drops_unknown: false }, datum, &removed);
        }
        let masked = mask(&case.schema, Selector::Except(vec![pattern(&path)]), datum).unwrap();
        let verdict = &|here: &str| along(&path, here, Verdict::Keep, Verdict::Take);
        case.assert_edit(Edit { verdict, masks: true, drops_unknown: true }, datum, &masked);
        let selected = remove(&case.schema, Selector::Unselected(vec![pattern(&path)]), datum).unwrap();
        let verdict = &|here: &str| along(&path, here, Verdict::Enter, Verdict::Take);
        case.assert_edit(Edit { verdict, masks: false, drops_unknown: true }, datum, &selected);
    });
}

#[test]
fn a_full_mask_leaves_no_copy_of_any_text() {
    for_all(10, |case, datum| {
        let masked = mask(&case.schema, Selector::Except(Vec::new()), datum).unwrap();
        // The keys of maps stay.
        let secrets: &[&[u8]] = if case.text.contains("map<string") { &[b"old"] } else { &[b"old", b"secret"] };
        assert!(secrets.iter().all(|secret| memchr::memmem::find(&masked, secret).is_none()));
    });
}

#[test]
fn writes_change_their_columns_alone() {
    for_all(10, |case, datum| {
        let other = arbitrary::datum(&case.root, &mut case.rng);
        let mut expected = case.view(datum);
        let source = case.view(&other);
        let mut columns = Vec::new();
        let mut written = Vec::<String>::new();
        for _ in 0..3 {
            let (path, fields) = case.path(false);
            let Some(value) = source.pointer(&pointer(&path)) else { continue };
            let rivals: Vec<_> =
                fields[fields.len() - 1].containing_oneof().iter().flat_map(|oneof| oneof.fields()).collect();
            let (parent, name) = path.rsplit_once('.').unwrap_or(("", &path));
            let reach = if rivals.is_empty() { &path } else { parent };
            if written.iter().any(|earlier| earlier.starts_with(reach) || reach.starts_with(earlier)) {
                continue;
            }
            if let Some(Json::Object(parent)) = expected.pointer_mut(&pointer(parent)) {
                for rival in rivals.iter().filter(|_| !value.is_null()) {
                    parent[rival.name()] = Json::Null;
                }
                parent[name] = value.clone();
            }
            written.push(reach.to_owned());
            columns.push((column(&path), read(&case.schema, &path, &other).unwrap()));
        }
        let edited = write(&case.schema, &columns, datum).unwrap();
        assert_eq!(case.view(&edited), expected, "{written:?}");
        let [before, after] = [datum, &edited].map(|datum| decode(&case.root, datum));
        assert!(before.unknown_fields().eq(after.unknown_fields()));
    });
}

/// Returns whether `part` is `whole` without some fields.
fn is_part_of(part: &Json, whole: &Json) -> bool {
    match (part, whole) {
        (Json::Object(part), Json::Object(whole)) => {
            part.iter().all(|(name, value)| whole.get(name).is_some_and(|other| is_part_of(value, other)))
        }
        (Json::Array(part), Json::Array(whole)) => {
            part.len() == whole.len() && part.iter().zip(whole).all(|(part, whole)| is_part_of(part, whole))
        }
        _ => part == whole,
    }
}

#[test]
fn derived_schemas_read_what_is_left() {
    for_all(2, |case, datum| {
        let (path, _) = case.path(true);
        let selector = if case.rng.bool() { any(&path) } else { Selector::Unselected(vec![pattern(&path)]) };
        let adopted = Format::Protobuf
            .render_and_parse(derive::without(&case.schema, &mut FieldSelector::new(selector.clone())).unwrap())
            .unwrap();
        let left = remove(&case.schema, selector, datum).unwrap();
        let seen = view(&decode(&oracle_of(&adopted), &left));
        assert!(is_part_of(&seen, &case.view(datum)), "{}", adopted.source.text);
        assert_eq!(view_arrow(&read(&adopted.schema, "", &left).unwrap(), 0), seen);
    });
}

#[test]
fn added_fields_are_all_that_changes() {
    let mut list = ListBuilder::new(Int64Builder::new());
    list.append_value([Some(0), None, Some(-1)]);
    let values: [ArrayRef; 2] = [Arc::new(StringArray::from(vec![""])), Arc::new(list.finish())];
    for_all(2, |case, datum| {
        let (_, mut parents) = case.path(false);
        parents.pop();
        let parent: Vec<_> = parents.iter().map(|field| field.name().to_owned()).collect();
        let paths = ["text", "list"].map(|name| [&parent[..], &[name.to_owned()]].concat());
        let types: Vec<_> = paths
            .iter()
            .zip(&values)
            .map(|(path, values)| (vec![path.clone()], derive::NewType::Arrow(values.data_type().clone())))
            .collect();
        let adopted = Format::Protobuf.render_and_parse(derive::with(&case.schema, &types).unwrap()).unwrap();
        let added =
            |path: &Vec<String>| Selector::Added { path: Pattern::literal(path), output: adopted.schema.clone() };
        let columns: Vec<_> = paths.iter().map(added).zip(values.clone()).collect();
        let mut expected = case.view(datum);
        if let Some(Json::Object(parent)) = expected.pointer_mut(&pointer(&parent.join("."))) {
            parent.extend(
                ["text", "list"].into_iter().zip(&values).map(|(name, values)| (name.into(), view_arrow(values, 0))),
            );
        }
        assert_eq!(view(&decode(&oracle_of(&adopted), &write(&case.schema, &columns, datum).unwrap())), expected);
    });
}

#[test]
fn avro_values_survive_a_round_trip_through_protobuf() {
    let mut converted = 0;
    for seed in 0..3 * seeds().end {
        let mut rng = Rng::with_seed(seed);
        let text = avro::tests::arbitrary::schema(&mut rng);
        let from = Arc::new(crate::schema::avro::parse(&text, &Annotations::default()).unwrap());
        let adopted = Format::Protobuf.render_and_parse((*from).clone()).unwrap_or_else(|why| panic!("{why}: {text}"));
        assert_eq!(adopted.source, Format::Protobuf.render_and_parse((*from).clone()).unwrap().source);
        let oracle = oracle_of(&adopted);
        let context = format!("{text}\n{}", adopted.source.text);
        let conform = SchemaAdapter::new(&from, &adopted.schema).unwrap_or_else(|why| panic!("{why}: {context}"));
        let layers = crate::schema::model::Layers::new(&from);
        let datum = avro::tests::arbitrary::datum(&from, &mut rng);
        let mut errors = RowErrors::new();
        let mut encoded = Vec::new();
        let scanner = codec::scanner(&from, &mut [FieldSelector::new(Selector::Whole)], LENIENT).unwrap();
        let datums = [&datum[..]];
        let whole = scanner.scan(&datums, &[0], BUDGET, &mut errors).column(
            0,
            &layers.arrow_type(from.root).unwrap(),
            &[0],
            &mut errors,
        );
        // Random dates and times are out of range now and then.
        let Ok(values) = conform.apply(&whole.unwrap(), codec::Allowance { budget: BUDGET, depth: 100 }) else {
            continue;
        };
        encoder(&adopted.schema)
            .unwrap()
            .encode(&values, 0, &mut encoded)
            .unwrap_or_else(|why| panic!("{why}: {context}"));
        let decoded = decode(&oracle, &encoded);
        // The values hold such a record as its datum, which no view shows.
        if layers.holds_recursive(from.root) {
            continue;
        }
        assert_eq!(view(&decoded), view_arrow(&values, 0), "{context}");
        match read(&adopted.schema, "", &encoded) {
            // This reads in nanoseconds, which do not reach as far as Avro's times.
            Err(error) => assert!(format!("{error:?}").contains("beyond the years"), "{error:?}: {context}"),
            Ok(read) => assert_eq!(view_arrow(&read, 0), view_arrow(&values, 0), "{context}"),
        }
        converted += 1;
    }
    assert!(converted > seeds().end, "only {converted} were converted");
}

#[test]
fn damaged_datums_never_panic() {
    let try_damaged = |mut input: Vec<u8>, first_damaged: usize, rng: &mut Rng| {
        seed_fuzzer("protobuf", &input);
        if let Some(at) = rng.choice(first_damaged..input.len()) {
            input[at] = rng.u8(..);
        }
        fuzzing::protobuf(&input);
    };
    let pool = compiled(fuzzing::EVERY_TYPE, &[]);
    for_all(1, |case, datum| {
        try_damaged([case.text.as_bytes(), &[0], datum].concat(), case.text.len() + 1, &mut case.rng);
        try_damaged([b"d", &case.root.parent_file().encode_to_vec()[..]].concat(), 1, &mut case.rng);
        let datum = arbitrary::datum(&pool.get_message_by_name("every.Type").unwrap(), &mut case.rng);
        try_damaged([&[0], &datum[..]].concat(), 1, &mut case.rng);
    });
    replay_fuzz_inputs("protobuf", fuzzing::protobuf);
}
