use apache_avro::schema_compatibility::{Compatibility, SchemaCompatibility};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::schema::avro::{incompatibilities, parse};
use crate::schema::model::Annotations;

fn errors(reader: &Value, writer: &Value) -> Vec<String> {
    let [reader, writer] = [reader, writer].map(|json| parse(&json.to_string(), &Annotations::default()).unwrap());
    incompatibilities(&reader, &writer)
}

fn record(name: &str, fields: Value) -> Value {
    json!({ "type": "record", "name": name, "fields": fields })
}

#[test]
fn errors_name_their_path() {
    let order = |item: Value, status: Value| {
        let items = json!({ "type": "array", "items": record("Item", item) });
        let status = json!({ "type": "enum", "name": "Status", "symbols": status });
        record("Order", json!([{ "name": "status", "type": status }, { "name": "items", "type": items }]))
    };
    let reader =
        order(json!([{ "name": "n", "type": ["null", "int"] }, { "name": "sku", "type": "string" }]), json!(["A"]));
    let writer = order(json!([{ "name": "n", "type": "long" }]), json!(["A", "B"]));
    let expected = [
        "`status`: the reader's enum lacks B, and has no default",
        "`items[].n`: long cannot be read as null or int",
        "`items[].sku`: the writer lacks this field, and the reader has no default",
    ];
    assert_eq!(errors(&reader, &writer), expected);
}

#[test]
fn names_aliases_defaults_and_decimals_follow_the_specification() {
    let fixed = |name: &str, aliases: Value| json!({ "type": "fixed", "name": name, "size": 4, "aliases": aliases });
    let decimal = |scale: u8| json!({ "type": "bytes", "logicalType": "decimal", "precision": 9, "scale": scale });
    let symbols = |default: &str| json!({ "type": "enum", "name": "E", "symbols": ["A"], "default": default });
    let wider = json!({ "type": "enum", "name": "E", "symbols": ["A", "B"] });
    let holding = |name: &str, ty: &str| record(name, json!([{ "name": "x", "type": ty }]));
    for (reader, writer, can_read) in [
        (fixed("a.F", json!([])), fixed("b.F", json!([])), true),
        (fixed("a.G", json!(["F"])), fixed("a.F", json!([])), true),
        (fixed("a.G", json!(["F"])), fixed("b.F", json!([])), false),
        (fixed("a.G", json!(["b.F"])), fixed("b.F", json!([])), true),
        (fixed("a.F", json!([])), fixed("a.G", json!(["F"])), false),
        (record("R", json!([{ "name": "y", "aliases": ["x"], "type": "long" }])), holding("R", "int"), true),
        (json!([holding("a.R", "int"), holding("b.R", "string")]), holding("b.R", "string"), true),
        (holding("long", "long"), json!("long"), false),
        (symbols("A"), wider.clone(), true),
        (symbols("NO_SUCH"), wider, false),
        (decimal(2), decimal(2), true),
        (decimal(2), decimal(3), false),
        (json!(["null", "bytes"]), json!("bytes"), true),
    ] {
        assert_eq!(errors(&reader, &writer).is_empty(), can_read, "{reader} reading {writer}");
    }
}

#[test]
fn recursion_ends_and_still_finds_the_error() {
    let list = |ty| record("L", json!([{ "name": "next", "type": ["null", "L"] }, { "name": "x", "type": ty }]));
    assert!(errors(&list("long"), &list("int")).is_empty());
    assert_eq!(errors(&list("int"), &list("long")), ["`x`: long cannot be read as int"]);
}

/// Generates schemas. Two with the same `shape` differ only where `drift` says so.
struct Generator {
    drift: Rng,
}

impl Generator {
    fn drifts(&mut self) -> bool {
        self.drift.u8(..12) == 0
    }

    fn ty(&mut self, shape: u64, depth: u8) -> Value {
        let mut rng = Rng::with_seed(shape);
        let plain = self.plain(rng.u64(..), depth);
        let is_union = (rng.u8(..4) == 0) != self.drifts();
        if !is_union {
            plain
        } else if plain != "boolean" && self.drifts() {
            json!(["null", "boolean", plain])
        } else {
            json!(["null", plain])
        }
    }

    fn plain(&mut self, shape: u64, depth: u8) -> Value {
        const PRIMITIVES: [&str; 7] = ["boolean", "int", "long", "float", "double", "bytes", "string"];
        let mut rng = Rng::with_seed(shape);
        let name = format!("T{shape}{}", if self.drifts() && self.drift.bool() { "x" } else { "" });
        match rng.u8(..if depth == 0 { 5 } else { 10 }) {
            0..3 if self.drifts() => PRIMITIVES[self.drift.usize(..7)].into(),
            0..3 => PRIMITIVES[rng.usize(..7)].into(),
            3 => json!({ "type": "fixed", "name": name, "size": 4 + u8::from(self.drifts()) }),
            4 => {
                let symbols = &["A", "B", "C"][..if self.drifts() { 3 } else { 2 }];
                let mut ty = json!({ "type": "enum", "name": name, "symbols": symbols });
                if rng.bool() {
                    ty["default"] = "A".into();
                }
                ty
            }
            5 => json!({ "type": "array", "items": self.ty(rng.u64(..), depth - 1) }),
            6 => json!({ "type": "map", "values": self.ty(rng.u64(..), depth - 1) }),
            _ => record(&name, (0..3).filter_map(|index| self.field(index, rng.u64(..), depth - 1)).collect()),
        }
    }

    fn field(&mut self, index: u8, shape: u64, depth: u8) -> Option<Value> {
        let mut field = json!({ "name": format!("f{index}"), "type": self.ty(shape, depth) });
        if field["type"].is_array() && self.drift.bool() {
            field["default"] = Value::Null;
        }
        if self.drifts() {
            field["aliases"] = json!([field["name"]]);
            field["name"] = format!("g{index}").into();
        }
        (!self.drifts()).then_some(field)
    }
}

#[test]
fn results_agree_with_apache_avro() {
    let mut generator = Generator { drift: Rng::with_seed(5) };
    let mut readable = 0;
    for shape in 0..3000 {
        let [reader, writer] = [(); 2].map(|()| generator.ty(shape, 3));
        let [theirs_read, theirs_written] =
            [&reader, &writer].map(|json| apache_avro::Schema::parse(json.clone()).unwrap());
        let theirs = SchemaCompatibility::can_read(&theirs_written, &theirs_read);
        let ours = errors(&reader, &writer);
        assert_eq!(
            ours.is_empty(),
            matches!(theirs, Ok(Compatibility::Full)),
            "{reader}\n{writer}\n{ours:?}\n{theirs:?}"
        );
        readable += usize::from(ours.is_empty());
    }
    assert!((600..2400).contains(&readable), "{readable} of the pairs are readable, so one result is hardly tested");
}
