//! The codec against `serde_json`, on seeded schemas and documents.

use arrow::array::StringArray;
use arrow::datatypes::DataType;
use fastrand::Rng;
use serde_json::json;

use super::arbitrary::{NAMES, Shape, Tree, UNDECLARED};
use super::*;
use crate::codec::avro::tests::arbitrary as avro_arbitrary;
use crate::codec::json::fuzzing;
use crate::schema::arrow_type::whole_arrow_type;
use crate::schema::derive;
use crate::wire::tests::{replay_fuzz_inputs, seed_fuzzer};

struct Case {
    rng: Rng,
    text: Value,
    schema: Arc<Schema>,
    documents: Vec<String>,
}

fn cases(count: u64) -> impl Iterator<Item = Case> {
    (0..count).map(|seed| {
        let mut rng = Rng::with_seed(seed);
        let shape = Shape::record(&mut rng, 2);
        let text = shape.schema(&mut rng);
        let documents = (0..4).map(|_| shape.document(&mut rng)).collect();
        Case { rng, schema: native(&text), text, documents }
    })
}

impl Case {
    fn name(&mut self) -> &'static str {
        self.rng.choice(NAMES).unwrap()
    }

    fn path(&mut self) -> String {
        let one = self.name();
        let other = self.name();
        let paths =
            [one.to_owned(), format!("{one}.{other}"), format!("*.{one}"), format!("**.{one}"), "**.*a*".to_owned()];
        self.rng.choice(paths).unwrap()
    }

    /// Edits all the documents in one scan.
    fn edited(
        &self,
        schema: &Arc<Schema>,
        selector: Selector,
        edit: impl Fn(&mut dyn Scan, &[u32], &mut RowErrors),
    ) -> Vec<String> {
        let scanner = scanner(schema, &mut [FieldSelector::new(selector)], LENIENT).unwrap();
        let datums: Vec<_> = self.documents.iter().map(String::as_bytes).collect();
        let rows = Vec::from_iter(0..datums.len() as u32);
        let mut errors = RowErrors::new();
        let mut scan = scanner.scan(&datums, &rows, BUDGET, &mut errors);
        edit(&mut *scan, &rows, &mut errors);
        assert_eq!(errors, [], "{}", self.text);
        let splice = |row: &u32| {
            let mut out = Vec::new();
            if scan.splice(*row, &mut out) {
                String::from_utf8(out).unwrap()
            } else {
                self.documents[*row as usize].clone()
            }
        };
        rows.iter().map(splice).collect()
    }

    #[track_caller]
    fn assert_edits(&self, what: &str, outputs: &[String], oracle: impl Fn(&mut Tree)) {
        for (document, output) in self.documents.iter().zip(outputs) {
            let mut expected = Tree::parse(document);
            oracle(&mut expected);
            assert_eq!(Tree::parse(output), expected, "{what}\n{document}\n{}", self.text);
        }
    }
}

/// Returns whether a pattern names the keys, or some that lead to them.
fn names(pattern: &str, keys: &[String]) -> bool {
    fn matches(parts: &[&str], keys: &[String]) -> bool {
        match (parts, keys) {
            ([], _) => true,
            (_, []) => false,
            (["**", rest @ ..], _) => matches(rest, keys) || matches(parts, &keys[1..]),
            ([part, rest @ ..], [key, below @ ..]) => {
                (*part == "*" || part == key || *part == "*a*" && key.contains('a')) && matches(rest, below)
            }
        }
    }
    matches(&pattern.split('.').collect::<Vec<_>>(), keys)
}

/// Returns a value without what reading and writing may change: the forms of numbers, null members and undeclared keys.
fn plain(value: Value) -> Value {
    match value {
        Value::Number(number) => json!(number.as_f64()),
        Value::Array(items) => items.into_iter().map(plain).collect(),
        Value::Object(members) => {
            let kept = members.into_iter().filter(|(key, value)| key != UNDECLARED && !value.is_null());
            kept.map(|(key, value)| (key, plain(value))).collect()
        }
        other => other,
    }
}

fn damaged(document: &str, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = document.as_bytes().to_vec();
    let at = rng.usize(..document.len());
    let byte = rng.choice(*b"\"\\{}[],:-+.eE0 1untd8\x00\x1f\x7f\x0c\xc3\xff").unwrap();
    match rng.u8(0..4) {
        0 => bytes[at] = byte,
        1 => bytes.insert(at, byte),
        2 => bytes.truncate(at),
        _ => drop(bytes.drain(at..=at)),
    }
    bytes
}

#[test]
fn takes_and_refuses_what_serde_json_does() {
    let schema = schemaless();
    let scanners = [vec![], vec![FieldSelector::new(any("**.id"))]]
        .map(|mut selectors| scanner(&schema, &mut selectors, LENIENT).unwrap());
    for Case { mut rng, documents, .. } in cases(100) {
        for datum in documents.iter().cycle().take(100).map(|document| damaged(document, &mut rng)) {
            let expected = serde_json::from_slice::<Value>(&datum).map_err(|error| error.to_string());
            // These flaws pass until a step reads the value.
            let flaws = ["out of range", "invalid unicode code point", "surrogate", "end of hex escape"];
            let is_flaw = |why: &String| flaws.iter().any(|flaw| why.contains(flaw));
            for scanner in scanners.iter().filter(|_| !expected.as_ref().is_err_and(is_flaw)) {
                let mut errors = RowErrors::new();
                scanner.scan(&[&datum], &[0], BUDGET, &mut errors);
                assert_eq!(errors.is_empty(), expected.is_ok(), "{}", String::from_utf8_lossy(&datum));
            }
        }
    }
}

#[test]
fn what_is_read_whole_is_written_back_and_is_valid() {
    for case in cases(100) {
        let adopted = Format::Json.render_and_parse((*case.schema).clone()).unwrap();
        for document in &case.documents {
            assert_eq!(verdict(&case.schema, STRICT, document), Ok(()));
            let output = encoded(&adopted.schema, &column(&case.schema, "", document).unwrap()).unwrap();
            let [before, after] = [document, &output].map(|text| plain(serde_json::from_str(text).unwrap()));
            assert_eq!(before, after, "{}", case.text);
            assert_satisfies(&adopted.source.text, &output);
        }
    }
}

#[test]
fn a_path_reads_what_serde_json_finds_there() {
    for mut case in cases(300) {
        let one = case.name();
        let other = case.name();
        let path = format!("{one}.{other}");
        for document in &case.documents {
            let expected = serde_json::from_str::<Value>(document).unwrap()[one][other].clone();
            let mut reads = vec![free_form(&schemaless(), &path, document)];
            if let [_, fields] = &case.schema.resolve(&pattern(&path).names())[..] {
                let ty = fields[0].ty;
                if case.schema.value_branches(&ty).all(|branch| case.schema[branch].children().is_empty()) {
                    reads.push(if case.schema.is_free_form(ty) { free_form } else { column }(
                        &case.schema,
                        &path,
                        document,
                    ));
                }
            }
            // Items of mixed types read as their text.
            for read in reads.into_iter().filter(|_| !expected.to_string().contains('[')) {
                assert_eq!(
                    plain(serde_json::from_str(&json_of(read.unwrap())).unwrap()),
                    plain(expected.clone()),
                    "{document}"
                );
            }
        }
    }
}

#[test]
fn masks_change_what_they_name_and_nothing_else() {
    for mut case in cases(150) {
        let path = case.path();
        let mask =
            |scan: &mut dyn Scan, rows: &[u32], errors: &mut RowErrors| scan.mask(0, rows, Some(&Crosses), errors);
        for schema in [&case.schema, &schemaless()] {
            let outputs = case.edited(schema, any(&path), mask);
            case.assert_edits(&path, &outputs, |tree| tree.mask(&[], &|keys| names(&path, keys)));
        }
        let outputs = case.edited(&schemaless(), Selector::Except(patterns(&[&path])), mask);
        case.assert_edits(&path, &outputs, |tree| tree.mask(&[], &|keys| !names(&path, keys)));
    }
}

#[test]
fn what_is_left_after_a_drop_satisfies_the_derived_schema() {
    for mut case in cases(150) {
        let path = case.path();
        let adopted = Format::Json
            .render_and_parse(derive::without(&case.schema, &mut FieldSelector::new(any(&path))).unwrap())
            .unwrap();
        for schema in [&case.schema, &schemaless()] {
            let outputs = case.edited(schema, any(&path), |scan, rows, errors| scan.remove(0, rows, errors));
            let drop = |keys: &[String], members: &mut Vec<(String, Tree)>| {
                members.retain(|(key, _)| !names(&path, &[keys, std::slice::from_ref(key)].concat()));
            };
            case.assert_edits(&path, &outputs, |tree| tree.visit(&[], &drop));
            assert_satisfies(&adopted.source.text, &outputs[0]);
        }
    }
}

#[test]
fn a_selection_leaves_no_undeclared_key() {
    for case in cases(100) {
        let name = &case.schema.fields(&case.schema.root).next().unwrap().name;
        let selector = Selector::Unselected(patterns(&[name]));
        let outputs = case.edited(&case.schema, selector.clone(), |scan, rows, errors| scan.remove(0, rows, errors));
        let select = |keys: &[String], members: &mut Vec<(String, Tree)>| {
            members.retain(|(key, _)| if keys.is_empty() { key == name } else { key != UNDECLARED });
        };
        // A list of anything is free-form as a whole, and the documents keep that key out of both.
        case.assert_edits(name, &outputs, |tree| tree.visit(&[], &select));
        let adopted = Format::Json
            .render_and_parse(derive::without(&case.schema, &mut FieldSelector::new(selector)).unwrap())
            .unwrap();
        assert_satisfies(&adopted.source.text, &outputs[0]);
    }
}

#[test]
fn a_write_sets_every_occurrence_or_adds_the_key() {
    let value = Tree::Leaf(json!("a\"\n"));
    let values = StringArray::from(vec!["a\"\n"; 4]);
    let set = |tree: &mut Tree, name: &str| {
        let Tree::Object(members) = tree else { return };
        for member in members.iter_mut().filter(|(key, _)| key == name) {
            member.1 = value.clone();
        }
        if members.iter().all(|(key, _)| key != name) {
            members.push((name.to_owned(), value.clone()));
        }
    };
    let write = |scan: &mut dyn Scan, rows: &[u32], errors: &mut RowErrors| scan.write(0, rows, &values, errors);
    for mut case in cases(100) {
        let one = case.name();
        let other = case.name();
        let selector = Selector::FreeForm(pattern(&format!("{one}.{other}")));
        // No column lies in the items of an array.
        let is_refused = |document: &String| written(&schemaless(), selector.clone(), document, &values).is_err();
        if let Some(document) = case.documents.iter().find(|document| is_refused(document)) {
            let Tree::Object(members) = Tree::parse(document) else { unreachable!() };
            assert!(members.iter().any(|(key, value)| key == one && matches!(value, Tree::Array(_))), "{document}");
            continue;
        }
        let outputs = case.edited(&schemaless(), selector, write);
        case.assert_edits(other, &outputs, |tree| {
            let Tree::Object(members) = tree else { return };
            for (_, inner) in members.iter_mut().filter(|(key, _)| key == one) {
                set(inner, other);
            }
        });
        let derived =
            derive::with(&case.schema, &[(vec![vec![UNDECLARED.to_owned()]], derive::NewType::Arrow(DataType::Utf8))])
                .unwrap();
        let adopted = Format::Json.render_and_parse(derived).unwrap();
        let outputs =
            case.edited(&case.schema, Selector::Added { path: pattern(UNDECLARED), output: adopted.schema }, write);
        case.assert_edits(UNDECLARED, &outputs, |tree| set(tree, UNDECLARED));
        assert_satisfies(&adopted.source.text, &outputs[0]);
    }
}

#[test]
fn avro_values_go_to_json_and_back() {
    let mut converted = 0;
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let schema = Arc::new(avro::parse(&avro_arbitrary::schema(&mut rng), &Annotations::default()).unwrap());
        let Ok(data_type) = whole_arrow_type(&schema, schema.root) else { continue };
        let adopted = Format::Json.render_and_parse((*schema).clone()).unwrap();
        let reader = crate::codec::scanner(&schema, &mut [FieldSelector::new(Selector::Whole)], LENIENT).unwrap();
        for datum in (0..3).map(|_| avro_arbitrary::datum(&schema, &mut rng)) {
            let value = reader
                .scan(&[&datum], &[0], BUDGET, &mut Vec::new())
                .column(0, &data_type, &[0], &mut Vec::new())
                .unwrap();
            // Random numbers make times that no clock has.
            let Ok(text) = encoded(&adopted.schema, &value) else { continue };
            // JSON Schema's formats have no years with a sign.
            if !text.contains("\"+") && !text.contains("\"-") {
                assert_satisfies(&adopted.source.text, &text);
            }
            assert_eq!(verdict(&schema.with_format(Format::Json), STRICT, &text), Ok(()), "{text}");
            let back = column(&adopted.schema, "", &text).unwrap();
            assert_eq!(encoded(&adopted.schema, &back).as_ref(), Ok(&text));
            // Two records of a union may be written alike.
            assert!(back.to_data() == value.to_data() || adopted.source.text.contains("anyOf"), "{text}");
            let hidden = masked(&adopted.schema, Selector::Except(Vec::new()), &text).unwrap();
            assert_satisfies(&adopted.source.text, &hidden);
            converted += 1;
        }
    }
    assert!(converted > 200, "{converted}");
}

#[test]
fn damaged_datums_never_panic() {
    let typed = r#"{"id":1,"name":"a","inner":{"name":[1,{"id":2}],"inner":{}},"items":[{"id":1}],"byName":{"k":{"card":"1"}},"pair":["a",1],"either":"x","x-y":0}"#;
    let run = |input: Vec<u8>| {
        seed_fuzzer("json", &input);
        fuzzing::json(&input);
    };
    run([fuzzing::EVERY_KEYWORD, "\0", typed].concat().into());
    for Case { mut rng, text, documents, .. } in cases(30) {
        run(format!("{text}\0{}", documents[0]).into());
        run([damaged(&text.to_string(), &mut rng), vec![0], documents[0].clone().into()].concat());
        for pick in 0..3 {
            run([&[pick], documents[1].as_bytes()].concat());
            run([vec![pick], damaged(typed, &mut rng)].concat());
        }
    }
    replay_fuzz_inputs("json", fuzzing::json);
}
