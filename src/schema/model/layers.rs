//! A schema as conversions see it, one layer of a value at a time.
//!
//! No Arrow type contains itself. So a record that does is a binary column, which holds its datum in the schema's own
//! format. Opening those datums gives the next layer.

use std::sync::Arc;

use arrow::datatypes::DataType;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;

use super::arrow_type::layer_arrow_type;
use super::{Format, Kind, Schema, Type, TypeId};

pub struct Layers {
    /// The schema, with `Struct`, `Value` and `ListValue` as free-form JSON.
    pub schema: Arc<Schema>,
    /// For each type, whether it is a record that contains itself.
    is_recursive: Vec<bool>,
}

impl Layers {
    pub fn new(schema: &Schema) -> Self {
        let mut schema = schema.clone();
        schema.make_json_plain();
        Self { is_recursive: recursive_records(&schema), schema: Arc::new(schema) }
    }

    pub fn is_recursive(&self, ty: TypeId) -> bool {
        self.is_recursive[ty as usize]
    }

    /// Returns whether a value of `ty` can be or hold a record that contains itself.
    pub fn holds_recursive(&self, ty: TypeId) -> bool {
        self.schema.reachable_from(&[ty]).into_iter().any(|ty| self.is_recursive(ty))
    }

    /// Returns the Arrow type of a value.
    pub fn arrow_type(&self, ty: TypeId) -> Result<DataType, String> {
        layer_arrow_type(self, ty, false)
    }

    /// Returns the Arrow type of a record as a struct, also if it contains itself.
    pub fn opened_type(&self, record: TypeId) -> Result<DataType, String> {
        layer_arrow_type(self, record, true)
    }

    /// Returns the schema of the values as rows of a table. Below the root, a record that contains itself is JSON text.
    pub fn table(&self) -> Schema {
        let mut table = Schema { format: Format::Json, ..Schema::clone(&self.schema) };
        for (ty, _) in table.types.iter_mut().zip(&self.is_recursive).filter(|(_, is_recursive)| **is_recursive) {
            *ty = Type { name: ty.name.clone(), namespace: ty.namespace.clone(), ..Type::free_form() };
        }
        let root = self.schema.root;
        let branches =
            self.schema.branches(&root).iter().map(|branch| table.add(self.schema[*branch].clone())).collect();
        table.root = table.add(Type { kind: Kind::Union(branches), ..self.schema[root].clone() });
        if self.schema.is_free_form(root) {
            table.root = root;
            table.wrap_root();
        }
        table
    }
}

/// Returns, for each type, whether it is a record that contains itself.
fn recursive_records(schema: &Schema) -> Vec<bool> {
    let edges = (0..).zip(&schema.types).flat_map(|(id, ty)| ty.children().into_iter().map(move |child| (id, child)));
    let graph = DiGraph::<(), (), TypeId>::from_edges(edges);
    let mut is_recursive = vec![false; schema.types.len()];
    for component in kosaraju_scc(&graph) {
        let is_cycle = component.len() > 1 || graph.contains_edge(component[0], component[0]);
        for ty in component.iter().map(|node| node.index()) {
            is_recursive[ty] = is_cycle && matches!(schema.types[ty].kind, Kind::Record(_));
        }
    }
    is_recursive
}
