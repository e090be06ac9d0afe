//! Makes the model of a JSON Schema.
//!
//! The object branches of a value are merged into one record, so a key is found whichever branch it
//! belongs to. A value that has no sure type is free-form, and its field takes every tag inside it.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use serde_json::Value;

use super::graph::{Graph, NodeId, ROOT, Slot};
use super::load::load;
use super::notes::{
    declares_json, gather, is_connect_keyword, is_note, note_connect_record, note_connect_type, own_nodes, type_name,
};
use super::rule::*;
use super::tags::{PropertyPath, Tagger, Tags};
use super::{Closed, Constraints, Document, Object, Omissible, Property};
use crate::schema::model::{Annotations, BARE_VALUE, Detail, Field, Format, Kind, Logical, Schema, Type, TypeId};

/// The deepest nesting of arrays and maps with no record between them. Those that nest deeper may well contain
/// themselves.
const MAX_COLLECTIONS: usize = 6;

/// The steps that one type costs, which bounds the number of types.
const TYPE_STEPS: usize = 10;

const NUMBER_KEYWORDS: &[&str] =
    &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "enum", "const"];
const STRING_KEYWORDS: &[&str] =
    &["minLength", "maxLength", "pattern", "format", "contentEncoding", "contentMediaType"];
const ARRAY_KEYWORDS: &[&str] = &["minItems", "maxItems", "uniqueItems"];
const MAP_KEYWORDS: &[&str] = &["maxProperties"];

type ParseResult<T> = Result<T, String>;

pub fn parse(text: &str, annotations: &Annotations) -> ParseResult<Schema> {
    let json = |text| serde_json::from_str::<Value>(text).map_err(|error| format!("it is not JSON: {error}"));
    let references = annotations.references.iter().map(|each| Ok((each.reference.name.as_str(), json(&each.text)?)));
    let graph = Arc::new(load(&json(text)?, &references.collect::<ParseResult<Vec<_>>>()?)?);
    if graph.nodes.iter().any(|node| declared_kinds(node).is_none()) {
        return Err("`type` must name one or more of JSON's types".to_owned());
    }
    let parser = Parser {
        graph: &graph,
        tagger: Tagger::new(&graph, annotations)?,
        budget: StepBudget::new(),
        types: Vec::new(),
        records: HashMap::new(),
        enums: HashMap::new(),
        pending: VecDeque::new(),
    };
    Ok(Schema { detail: Detail::new(Document::new(graph.clone())), ..parser.schema()? })
}

/// What tells one record from another.
#[derive(PartialEq, Eq, Hash)]
struct RecordKey<'g> {
    key_rule: Option<Rule>,
    required: Vec<&'g str>,
    /// How far the registry's tag rules have matched on the path to the record.
    progress: BTreeSet<(usize, usize)>,
    /// Whether the text has no `type`.
    is_implied: bool,
}

struct Parser<'g> {
    graph: &'g Arc<Graph>,
    tagger: Tagger<'g>,
    budget: StepBudget,
    types: Vec<Type>,
    records: HashMap<RecordKey<'g>, TypeId>,
    enums: HashMap<(String, Vec<&'g str>), TypeId>,
    /// Records that have yet to get their fields. A chain of them can be longer than the stack is deep.
    pending: VecDeque<(TypeId, Rule, PropertyPath)>,
}

/// The types that a value may have.
struct ValueTypes<'g> {
    /// The branches other than null.
    branches: Vec<TypeId>,
    is_nullable: bool,
    is_free_form: bool,
    /// The tags that belong to no field inside it.
    tags: Tags<'g>,
}

impl<'g> Parser<'g> {
    fn schema(mut self) -> ParseResult<Schema> {
        let rule = Rule::Node(ROOT).expand(self.graph, &mut self.budget)?;
        let path = self.tagger.root();
        let mut typed = self.value(&rule, "Value", &path, MAX_COLLECTIONS)?;
        let record = typed.branches.iter().copied().find(|ty| matches!(self.types[*ty as usize].kind, Kind::Record(_)));
        if record.is_some() && typed.branches.len() > 1 && !typed.tags.is_empty() {
            return Err(
                "it has tags on a root that may or may not be an object, where no field can take them".to_owned()
            );
        }
        typed.is_nullable &= record.is_none() && !typed.is_free_form;
        let root = self.union(&typed, true)?;
        let no_tags = Tags::new();
        while let Some((id, rule, path)) = self.pending.pop_front() {
            self.fill(id, &rule, &path, if Some(id) == record { &typed.tags } else { &no_tags })?;
        }
        let tags = self.tagger.complete(&path, &typed.tags)?;
        if record.is_some() || tags.is_empty() {
            return Ok(Schema::new(Format::Json, self.types, root));
        }
        // Only a field can carry tags, so here even a free-form root is wrapped.
        let fields = Kind::Record(vec![Field { tags, ..Field::new(BARE_VALUE, root) }]);
        let wrapper = self.add(Type::new(&self.types[root as usize].name, fields, Logical::None))?;
        Ok(Schema { is_bare: true, ..Schema::new(Format::Json, self.types, wrapper) })
    }

    fn add(&mut self, ty: Type) -> ParseResult<TypeId> {
        self.budget.spend(TYPE_STEPS)?;
        self.types.push(ty);
        Ok(self.types.len() as TypeId - 1)
    }

    fn union(&mut self, typed: &ValueTypes, is_required: bool) -> ParseResult<TypeId> {
        let mut branches = typed.branches.clone();
        if typed.is_nullable || !is_required {
            branches.insert(0, self.add(Type::new("null", Kind::Null, Logical::None))?);
        }
        if let [only] = branches[..] {
            return Ok(only);
        }
        let detail = if is_required || typed.is_nullable { Detail::default() } else { Detail::new(Omissible) };
        self.add(Type { detail, ..Type::new("union", Kind::Union(branches), Logical::None) })
    }

    fn value(&mut self, rule: &Rule, name: &str, path: &PropertyPath, depth: usize) -> ParseResult<ValueTypes<'g>> {
        let graph = &**self.graph;
        let nodes = rule.nodes();
        self.budget.spend(nodes.iter().map(|id| 1 + graph[*id].values().map_or(0, <[_]>::len)).sum())?;
        let kinds = self.kinds(rule)?;
        let beside_parts = nodes.iter().flat_map(|id| &graph[*id].edges).filter(|edge| {
            matches!(edge.keyword, "contains" | "additionalItems" | "unevaluatedItems" | "propertyNames")
        });
        let mut tags = self.tagger.within(beside_parts.map(|edge| edge.to).collect(), &mut self.budget)?;
        tags.extend(self.tagger.on(&nodes));
        let is_nullable = kinds & NULL != 0;
        if let Some(branches) = self.branches(rule, kinds, name, path, depth, &mut tags)? {
            return Ok(ValueTypes { branches, is_nullable, is_free_form: false, tags });
        }
        let mut edges = nodes.iter().flat_map(|id| &graph[*id].edges);
        let is_closed = edges.any(|edge| edge.keyword.ends_with("Properties") && own_kinds(&graph[edge.to]) == 0);
        let detail = if is_closed { Detail::new(Closed) } else { Detail::default() };
        let tags = self.tagger.within(nodes, &mut self.budget)?;
        Ok(ValueTypes {
            branches: vec![self.add(Type { detail, ..Type::free_form() })?],
            is_nullable,
            is_free_form: true,
            tags,
        })
    }

    /// Returns the kinds that a rule allows. Many schemas leave `type` out where `properties` or `items` show what is
    /// meant.
    fn kinds(&mut self, rule: &Rule) -> ParseResult<Kinds> {
        let graph = &**self.graph;
        let has = |id: NodeId, keyword| graph[id].under(keyword).next().is_some();
        let implied = |id| match own_kinds(&graph[id]) {
            ANY_KIND if has(id, "properties") => OBJECT | NULL,
            ANY_KIND if has(id, "items") => ARRAY | NULL,
            kinds => kinds,
        };
        if let Some(kinds) = [rule.kinds(graph), rule.kinds_by(&implied)].into_iter().find(|kinds| *kinds != ANY_KIND) {
            return Ok(kinds);
        }
        let properties = rule.nodes().into_iter().flat_map(|id| graph[id].under("properties")).map(|edge| edge.to);
        let has_tagged_keys = !self.tagger.within(properties.collect(), &mut self.budget)?.is_empty();
        Ok(if has_tagged_keys { OBJECT | NULL } else { ANY_KIND })
    }

    /// Returns the type of each of `kinds` but null, or `None` for a value that must be free-form.
    fn branches(
        &mut self,
        rule: &Rule,
        kinds: Kinds,
        name: &str,
        path: &PropertyPath,
        depth: usize,
        tags: &mut Tags<'g>,
    ) -> ParseResult<Option<Vec<TypeId>>> {
        if kinds == 0 || kinds == ANY_KIND {
            return Ok(None);
        }
        let graph: &'g Graph = self.graph;
        let mut branches = Vec::new();
        let has = |keyword| rule.nodes().iter().any(|id| graph[*id].under(keyword).next().is_some());
        let is_tuple = rule.nodes().iter().any(|id| graph[*id].under("items").any(|edge| edge.slot == Slot::Listed));
        for wanted in [BOOLEAN, NUMBER, STRING, ARRAY, OBJECT].into_iter().filter(|wanted| kinds & wanted != 0) {
            let (kind_name, kind, keywords) = match wanted {
                BOOLEAN => ("boolean", Kind::Boolean, &[][..]),
                NUMBER if kinds & FRACTION == 0 => ("long", Kind::Long, NUMBER_KEYWORDS),
                NUMBER => ("double", Kind::Double, NUMBER_KEYWORDS),
                STRING if let Some(symbols) = rule.symbols(graph).filter(|symbols| !symbols.is_empty()) => {
                    branches.push(self.enumeration(rule, symbols, name)?);
                    continue;
                }
                STRING => ("string", Kind::String, STRING_KEYWORDS),
                ARRAY if !is_tuple && let Some(item) = self.inner(rule, "items", name, path, depth, tags)? => {
                    ("array", Kind::Array(item), ARRAY_KEYWORDS)
                }
                OBJECT if has("properties") => {
                    branches.push(self.record(rule, name, path)?);
                    continue;
                }
                OBJECT
                    if !has("patternProperties")
                        && !has("unevaluatedProperties")
                        && let Some(value) = self.inner(rule, "additionalProperties", name, path, depth, tags)? =>
                {
                    ("map", Kind::Map(value), MAP_KEYWORDS)
                }
                _ => return Ok(None),
            };
            let is_implied = wanted == ARRAY && rule.kinds(graph) == ANY_KIND;
            let certain = rule.certain(graph, wanted);
            let mut ty = Type {
                is_json_text: wanted == STRING && declares_json(graph, &certain),
                ..Type::new(kind_name, kind, Logical::None)
            };
            note_connect_type(graph, &certain, &mut ty);
            let is_kept =
                |keyword: &str| keywords.contains(&keyword) || ty.is_lost_in_arrow() && is_connect_keyword(keyword);
            ty.detail = Detail::new(Constraints { keywords: gather(graph, &certain, is_kept), is_implied });
            branches.push(self.add(ty)?);
        }
        Ok(Some(branches))
    }

    /// Returns the type of an array's items or a map's values, if they have one.
    fn inner(
        &mut self,
        rule: &Rule,
        keyword: &'static str,
        name: &str,
        path: &PropertyPath,
        depth: usize,
        tags: &mut Tags<'g>,
    ) -> ParseResult<Option<TypeId>> {
        let Some(inner) = rule.part(&|id| self.graph[id].only(keyword)).filter(|_| depth > 0) else { return Ok(None) };
        let inner = inner.expand(self.graph, &mut self.budget)?;
        let typed = self.value(&inner, name, path, depth - 1)?;
        tags.extend(&typed.tags);
        if typed.is_free_form { Ok(None) } else { self.union(&typed, true).map(Some) }
    }

    fn enumeration(&mut self, rule: &Rule, symbols: Vec<&'g str>, property: &str) -> ParseResult<TypeId> {
        let key = (type_name(self.graph, &rule.certain(self.graph, STRING), property), symbols);
        if !self.enums.contains_key(&key) {
            let symbols = key.1.iter().map(|symbol| (*symbol).to_owned()).collect();
            let id = self.add(Type::new(&key.0, Kind::Enum(symbols), Logical::None))?;
            self.enums.insert(key.clone(), id);
        }
        Ok(self.enums[&key])
    }

    fn record(&mut self, rule: &Rule, property: &str, path: &PropertyPath) -> ParseResult<TypeId> {
        let graph: &'g Graph = self.graph;
        let key = RecordKey {
            key_rule: rule.part(&|id| graph[id].edges.iter().any(|edge| !edge.is_in_place()).then_some(id)),
            required: rule.required(graph),
            progress: path.progress.clone(),
            is_implied: rule.kinds(graph) == ANY_KIND,
        };
        self.budget.spend(key.required.len())?;
        if let Some(id) = self.records.get(&key) {
            return Ok(*id);
        }
        let name = type_name(graph, &rule.certain(graph, OBJECT), property);
        let id = self.add(Type::new(&name, Kind::Record(Vec::new()), Logical::None))?;
        self.records.insert(key, id);
        self.pending.push_back((id, rule.clone(), path.clone()));
        Ok(id)
    }

    /// Returns the type of the keys that an object allows beside its declared ones, if it says anything of their
    /// values.
    fn other_keys(&mut self, rule: &Rule, name: &str, path: &PropertyPath) -> ParseResult<Option<TypeId>> {
        let graph: &'g Graph = self.graph;
        if rule.nodes().iter().any(|id| graph[*id].under("patternProperties").next().is_some()) {
            return self.add(Type::free_form()).map(Some);
        }
        let Some(others) = rule.part(&|id| graph[id].only("additionalProperties")) else { return Ok(None) };
        let others = others.expand(graph, &mut self.budget)?;
        if matches!(self.kinds(&others)?, 0 | ANY_KIND) {
            return Ok(None);
        }
        let typed = self.value(&others, &format!("{name}Value"), path, MAX_COLLECTIONS)?;
        self.union(&typed, true).map(Some)
    }

    /// Gives a record its fields. Each gets the `inherited` tags.
    fn fill(&mut self, id: TypeId, rule: &Rule, path: &PropertyPath, inherited: &Tags<'g>) -> ParseResult<()> {
        let graph: &'g Graph = self.graph;
        let nodes = rule.nodes();
        let properties =
            || nodes.iter().flat_map(|id| graph[*id].named("properties").map(move |(name, to)| ((*id, name), to)));
        let declared: HashMap<_, _> = properties().collect();
        let required = rule.required(graph);
        let names = distinct(properties().map(|((_, name), _)| name).chain(required.iter().copied()));
        let required = HashSet::<&str>::from_iter(required);
        let key_tags = self.tagger.key_tags(&nodes, &mut self.budget)?;
        let mut fields = Vec::new();
        let mut has_registry_tags = false;
        for name in names {
            self.budget.spend(nodes.len() + key_tags.len())?;
            let stated = rule.part(&|id| declared.get(&(id, name)).copied()).unwrap_or(Rule::All(Vec::new()));
            let rule = stated.expand(graph, &mut self.budget)?;
            let path = self.tagger.step(path, name)?;
            let mut typed = self.value(&rule, name, &path, MAX_COLLECTIONS)?;
            let covering = key_tags.iter().filter(|tagged| (tagged.covers)(name));
            typed.tags.extend(covering.flat_map(|tagged| &tagged.tags).chain(inherited));
            let tags = self.tagger.complete(&path, &typed.tags)?;
            let own_tags = self.tagger.complete(&path, &self.tagger.on(&stated.nodes()))?;
            let mut branch_tags = own_tags.clone();
            let of_registry = self.tagger.complete(&path, &Tags::new())?;
            let is_everywhere = |tag: &str| stated.nodes().iter().all(|id| self.tagger.on(&[*id]).contains(tag));
            branch_tags.retain(|tag| !of_registry.contains(tag) && !is_everywhere(tag));
            let is_required = required.contains(name);
            has_registry_tags |= tags.len() > typed.tags.len();
            let mut notes = gather(graph, &rule.certain(graph, ANY_KIND & !NULL), is_note);
            let default = notes.shift_remove("default");
            let description = notes.shift_remove("description");
            let node = if let Rule::Node(node) = stated { Some(node) } else { None };
            fields.push(Field {
                default,
                tags,
                own_tags,
                doc: description.as_ref().and_then(Value::as_str).map(str::to_owned),
                detail: Detail::new(Property { graph: self.graph.clone(), node, is_required, branch_tags, notes }),
                ..Field::new(name, self.union(&typed, is_required)?)
            });
        }
        let tags: Tags = key_tags.iter().flat_map(|tagged| &tagged.tags).chain(inherited).copied().collect();
        let undeclared = if tags.is_empty() {
            None
        } else {
            let anything = ValueTypes {
                branches: vec![self.add(Type::free_form())?],
                is_nullable: true,
                is_free_form: true,
                tags,
            };
            let tags = anything.tags.iter().map(|tag| Arc::from(*tag)).collect();
            Some(Field { tags, ..Field::new("*", self.union(&anything, true)?) })
        };
        let certain = rule.certain(graph, OBJECT);
        self.types[id as usize].kind = Kind::Record(fields);
        note_connect_record(graph, &certain, &mut self.types, id as usize);
        let other_keys = self.other_keys(rule, &self.types[id as usize].name.clone(), path)?;
        let said = |keyword| own_nodes(graph, &certain).find_map(|node| node.text(keyword)).map(str::to_owned);
        let title = said("title");
        let doc = said("description");
        let is_implied = rule.kinds(graph) == ANY_KIND;
        let graph = self.graph.clone();
        let detail = Detail::new(Object {
            graph,
            certain,
            title,
            undeclared,
            other_keys,
            is_loosened: false,
            has_registry_tags,
            is_implied,
        });
        let record = &mut self.types[id as usize];
        record.doc = doc;
        record.detail = detail;
        Ok(())
    }
}
