//! The steps of a pipeline.

use weir_sql::{Expression, Input};

use super::document::{Item, Table, suggest};
use super::{CipherConfig, CipherWay, Direction, Metadata, OnError, Pattern, Secret, cipher};

#[derive(Debug, Clone)]
pub struct StepConfig {
    /// Its own name, else its place and kind, as in `2-filter`.
    pub name: String,
    pub on_error: OnError,
    pub action: Action,
}

#[derive(Debug, Clone)]
pub enum Action {
    Validate,
    Require(Expression),
    Filter(Expression),
    Divert { when: Expression, topic: String },
    WithColumns(Vec<(Vec<String>, Expression)>),
    SetHeaders(Vec<(String, Expression)>),
    Mask(MaskConfig),
    Cipher(CipherConfig),
    Select(Vec<Pattern>),
    Drop { columns: Vec<Pattern>, tags: Vec<String>, optional: bool },
}

#[derive(Debug, Clone)]
pub struct MaskConfig {
    pub target: MaskTarget,
    pub with: MaskWith,
    pub optional: bool,
}

#[derive(Debug, Clone)]
pub enum MaskTarget {
    Named { columns: Vec<Pattern>, tags: Vec<String> },
    Except(Vec<Pattern>),
}

#[derive(Debug, Clone)]
pub enum MaskWith {
    Stars { keep_first: usize, keep_last: usize },
    Null,
    Hmac(Secret),
}

impl Action {
    pub fn expressions(&self) -> Vec<&Expression> {
        match self {
            Self::Require(condition) | Self::Filter(condition) | Self::Divert { when: condition, .. } => {
                vec![condition]
            }
            Self::WithColumns(columns) => columns.iter().map(|(_, expression)| expression).collect(),
            Self::SetHeaders(headers) => headers.iter().map(|(_, expression)| expression).collect(),
            Self::Validate | Self::Mask(_) | Self::Cipher(_) | Self::Select(_) | Self::Drop { .. } => Vec::new(),
        }
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.expressions().into_iter().flat_map(Expression::inputs)
    }

    /// Whether a dead letter, which holds the record as it came, would show what this step hides.
    pub fn conceals(&self) -> bool {
        self.removes() || matches!(self, Self::Mask(_) | Self::Cipher(CipherConfig { way: CipherWay::Encrypt, .. }))
    }

    pub fn decrypts(&self) -> bool {
        matches!(self, Self::Cipher(CipherConfig { way: CipherWay::Decrypt { .. }, .. }))
    }

    pub fn removes(&self) -> bool {
        matches!(self, Self::Select(_) | Self::Drop { .. })
    }

    pub fn reads_value(&self) -> bool {
        matches!(self, Self::Validate | Self::Mask(_) | Self::Cipher(_) | Self::WithColumns(_))
            || self.removes()
            || self.inputs().any(|input| Metadata::of(input).is_none())
    }

    /// What it writes from expressions, as later expressions would name it.
    fn outputs(&self) -> Vec<(Input, &Expression)> {
        match self {
            Self::WithColumns(columns) => {
                columns.iter().map(|(path, value)| (Input::Path(path.clone()), value)).collect()
            }
            Self::SetHeaders(headers) => {
                headers.iter().map(|(name, value)| (Input::Header(name.clone()), value)).collect()
            }
            _ => Vec::new(),
        }
    }
}

type ReadAction = fn(Item) -> Option<Action>;

const KINDS: [(&str, ReadAction); 11] = [
    ("validate", validate),
    ("require", |item| expression(item).map(Action::Require)),
    ("filter", |item| expression(item).map(Action::Filter)),
    ("divert", divert),
    ("with_columns", with_columns),
    ("set_headers", set_headers),
    ("mask", mask),
    ("encrypt", cipher::encrypt),
    ("decrypt", cipher::decrypt),
    ("select", |item| item.list(pattern).map(Action::Select)),
    ("drop", drop_columns),
];

/// `volatile` lists what earlier steps have given a value that a retry would not repeat.
pub(super) fn read_all(
    tables: &[Table],
    direction: Direction,
    on_error: OnError,
    volatile: &mut Vec<Input>,
) -> Vec<StepConfig> {
    let mut steps: Vec<StepConfig> = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        let Some(step) = read(table, index, on_error) else { continue };
        let is_volatile = |expression: &Expression| {
            expression.is_volatile()
                || expression.inputs().iter().any(|input| volatile.iter().any(|other| overlap(input, other)))
        };
        match &step.action {
            Action::Divert { .. } if direction == Direction::Fetch => {
                table.problem("divert works on produce only".to_owned(), "use filter, or set on = \"produce\"")
            }
            Action::Require(condition) | Action::Filter(condition) | Action::Divert { when: condition, .. }
                if is_volatile(condition) =>
            {
                let message = "now(), random() and fresh ciphertext may not decide whether a record passes: a retry would decide otherwise";
                table.problem(message.to_owned(), "compare with __timestamp, hash a field, or decide before encrypt")
            }
            _ if steps.iter().any(|other| other.name == step.name) => {
                table.problem(format!("two steps are named `{}`", step.name), "give each its own name")
            }
            _ => Some(()),
        };
        let written: Vec<_> = step
            .action
            .outputs()
            .into_iter()
            .filter(|(_, value)| is_volatile(value))
            .map(|(output, _)| output)
            .collect();
        volatile.extend(written);
        if let Action::Cipher(CipherConfig { way, columns, .. }) = &step.action {
            let named = columns.iter().filter(|column| column.names().len() == column.parts.len());
            let named: Vec<_> = named.map(|column| Input::Path(column.names())).collect();
            volatile.retain(|input| *way == CipherWay::Encrypt || !named.contains(input));
            volatile.extend(named.into_iter().filter(|_| *way == CipherWay::Encrypt));
        }
        steps.push(step);
    }
    steps
}

fn overlap(one: &Input, other: &Input) -> bool {
    match (one, other) {
        (Input::Path(one), Input::Path(other)) => one.starts_with(other) || other.starts_with(one),
        (_, Input::Header(_)) if Metadata::of(one) == Some(Metadata::Headers) => true,
        _ => one == other,
    }
}

fn read(table: &Table, index: usize, on_error: OnError) -> Option<StepConfig> {
    let name = table.get("name").and_then(Item::text);
    let on_error = OnError::read(table).unwrap_or(on_error);
    let present: Vec<_> = KINDS.iter().filter_map(|(kind, read)| Some((kind, read, table.get(kind)?))).collect();
    match present[..] {
        [(kind, read, item)] => {
            let mut action = read(item).or_else(|| table.get("optional").and(None))?;
            // A plain list of columns has no room for it, so it may stand beside the step too.
            if let Action::Drop { optional, .. }
            | Action::Mask(MaskConfig { optional, .. })
            | Action::Cipher(CipherConfig { optional, .. }) = &mut action
            {
                *optional |= table.flag("optional");
            }
            Some(StepConfig { name: name.unwrap_or_else(|| format!("{}-{kind}", index + 1)), on_error, action })
        }
        [] => table.problem(
            "this step does nothing".to_owned(),
            &format!("give it one of {}", KINDS.map(|(kind, _)| kind).join(", ")),
        ),
        [(one, ..), (other, ..), ..] => {
            table.problem(format!("this step has both `{one}` and `{other}`"), "make two steps of it")
        }
    }
}

pub(super) fn expression(item: Item) -> Option<Expression> {
    let expression = Expression::parse(&item.text()?).map_or_else(
        |error| item.problem(format!("invalid SQL: {error}"), "write one SQL expression, with text in single quotes"),
        Some,
    )?;
    for input in expression.inputs() {
        let Input::Path(path) = input else { continue };
        // Debezium flattens its own fields to names such as __op, so only a near miss is a typo.
        let is_near = |name: &&str| path[0] != *name && strsim::damerau_levenshtein(&path[0], name) == 1;
        if let Some(remedy) = suggest(&path[0], Metadata::names().filter(is_near)).filter(|_| path[0].starts_with("__"))
        {
            return item.problem(format!("there is no metadata column `{}`", path[0]), &remedy);
        }
    }
    Some(expression)
}

fn validate(item: Item) -> Option<Action> {
    if item.boolean()? {
        Some(Action::Validate)
    } else {
        item.problem("validate = false does nothing".to_owned(), "remove the step")
    }
}

fn divert(item: Item) -> Option<Action> {
    let table = item.table()?;
    let when = table.require("when", "\"amount > 1000\"").and_then(expression);
    let topic = table.require("topic", "\"large-orders\"").and_then(Item::name);
    Some(Action::Divert { when: when?, topic: topic? })
}

fn assignments(item: Item) -> Option<Vec<(String, Expression)>> {
    let assigned: Vec<_> =
        item.dotted_entries().into_iter().map(|(name, value)| Some((name, expression(value)?))).collect();
    if assigned.is_empty() {
        return item.problem("this step sets nothing".to_owned(), "write { name = \"SQL expression\" }");
    }
    assigned.into_iter().collect()
}

fn with_columns(item: Item) -> Option<Action> {
    let mut columns: Vec<(Vec<String>, Expression)> = Vec::new();
    for (name, value) in assignments(item)? {
        let path: Vec<_> = name.split('.').map(str::to_owned).collect();
        if Metadata::of(&Input::Path(path.clone())).is_some() {
            return item.problem(
                format!("`{name}` cannot be written"),
                "with_columns sets fields of the value; set_headers sets headers",
            );
        }
        if let Some((other, _)) = columns.iter().find(|(other, _)| other.starts_with(&path) || path.starts_with(other))
        {
            return item.problem(format!("`{name}` and `{}` overlap", other.join(".")), "set them in separate steps");
        }
        columns.push((path, value));
    }
    Some(Action::WithColumns(columns))
}

fn set_headers(item: Item) -> Option<Action> {
    let headers = assignments(item)?;
    match headers.iter().find(|(name, _)| matches!(name.as_str(), "__value_schema_id" | "__key_schema_id")) {
        Some((name, _)) => {
            item.problem(format!("the header `{name}` says how the record is decoded"), "leave it alone")
        }
        None => Some(Action::SetHeaders(headers)),
    }
}

pub(super) fn pattern(item: Item) -> Option<Pattern> {
    let text = item.text()?;
    if Metadata::of(&Input::Path(text.split('.').map(str::to_owned).collect())).is_some() {
        let remedy = "name fields of the value; keys pass unchanged, and set_headers sets headers";
        return item.problem(format!("`{text}` is not part of the value"), remedy);
    }
    Pattern::parse(&text).map_or_else(|message| item.problem(message, "write a dotted path"), Some)
}

fn drop_columns(item: Item) -> Option<Action> {
    if !item.is_table() {
        return Some(Action::Drop { columns: item.list(pattern)?, tags: Vec::new(), optional: false });
    }
    let table = item.table()?;
    let columns = table.get("columns").map_or(Some(Vec::new()), |item| item.list(pattern));
    let (tags, optional) = (table.get("tags").map_or(Some(Vec::new()), Item::texts), table.flag("optional"));
    if !table.has("columns") && !table.has("tags") {
        return table.problem("this step drops nothing".to_owned(), "give it columns or tags");
    }
    Some(Action::Drop { columns: columns?, tags: tags?, optional })
}

fn mask(item: Item) -> Option<Action> {
    let table = item.table()?;
    let columns = table.get("columns").and_then(|item| item.list(pattern));
    let tags = table.get("tags").and_then(Item::texts);
    let except = table.get("except").map(|item| item.one_or_many().into_iter().filter_map(pattern).collect());
    let target = match (table.has("columns") || table.has("tags"), except) {
        (true, None) => {
            Some(MaskTarget::Named { columns: columns.unwrap_or_default(), tags: tags.unwrap_or_default() })
        }
        (false, Some(except)) => Some(MaskTarget::Except(except)),
        _ => table
            .problem("a mask must pick its columns in one way".to_owned(), "give it columns or tags, or else except"),
    };
    let (optional, with) = (table.flag("optional"), mask_with(&table));
    Some(Action::Mask(MaskConfig { target: target?, with: with?, optional }))
}

fn mask_with(table: &Table) -> Option<MaskWith> {
    let [first, last] = ["keep_first", "keep_last"].map(|key| table.get(key).and_then(Item::count));
    let key = table.get("key");
    let with = table
        .get("with")
        .map_or(Some("stars"), |item| item.choice(&["stars", "null", "hmac"].map(|name| (name, name))))?;
    match (with, key) {
        ("stars", None) => Some(MaskWith::Stars { keep_first: first.unwrap_or(0), keep_last: last.unwrap_or(0) }),
        ("null" | "hmac", _) if first.or(last).is_some() => {
            table.problem(format!("with = \"{with}\" keeps no characters"), "remove keep_first and keep_last")
        }
        ("null", None) => Some(MaskWith::Null),
        ("hmac", _) => match table.require("key", "\"${file:mask.key}\"")?.text()? {
            key if key.is_empty() => table.problem("the key is empty".to_owned(), "give a long random secret"),
            key => Some(MaskWith::Hmac(Secret(key))),
        },
        _ => table.problem("only an HMAC takes a key".to_owned(), "add with = \"hmac\", or remove the key"),
    }
}
