//! The steps of a pipeline.

use weir_sql::{Expression, Input};

use super::metadata_paths::{self, HeaderPattern, MetadataPaths, names_schema};
use super::pipeline::ON_ERROR;
use super::{CipherConfig, CipherWay, Direction, Metadata, OnError, cipher};
use crate::document::declare::{Key, declare_table};
use crate::document::values::Secret;
use crate::document::{Item, Table, suggest};
use crate::path::Pattern;

const REPLACEMENTS: [(&str, &str); 3] = [("stars", "stars"), ("null", "null"), ("hmac", "hmac")];

declare_table! {
    pub(super) mod step_keys {
        /// Names the step in metrics and errors. By default its number and kind, as in "2-filter".
        name: Text,
        /// What happens to a record that is bad at this step. By default as the pipeline or topology says.
        on_error: Choice(&ON_ERROR),
        /// Checks the whole value against its schema, which must be registered under the topic's subject.
        validate: Boolean,
        /// A SQL condition. A record for which it is false or null is bad.
        require: Text,
        /// A SQL condition. A record for which it is false or null is dropped.
        filter: Text,
        /// On produce, sends the records that meet a condition to another topic instead.
        divert: divert_keys::TABLE,
        /// Replaces or adds columns. Each entry is a path and a SQL expression.
        with_columns: DottedMap(&Text),
        /// Replaces headers. Each entry is a name and a SQL expression; null removes the header.
        set_headers: DottedMap(&Text),
        /// Keeps only the headers of these names or globs, and those that name a schema.
        select_headers: List(&Text),
        /// Hides values behind stars, null or an HMAC.
        mask: mask_keys::TABLE,
        /// Encrypts text and bytes with AES-GCM.
        encrypt: cipher::encrypt_keys::TABLE,
        /// Decrypts what `encrypt` wrote.
        decrypt: cipher::decrypt_keys::TABLE,
        /// Keeps only the columns that these paths name.
        select: List(&Text),
        /// Removes columns: a list of paths, or a table that picks them as a mask does.
        drop: Either(&[List(&Text), hiding_keys::TABLE]),
        /// Beside `drop`, `mask`, `encrypt` or `decrypt`: allows a column or tag that a record lacks.
        optional: Boolean => Default(false),
        /// Beside `drop`, `mask` or `encrypt`: the key, key fields or headers that may keep a value which it hides.
        allow_clear: List(&Text),
    }
}

declare_table! {
    mod divert_keys {
        /// A SQL condition.
        when: Text => Required("amount > 1000"),
        /// The topic for the records that meet it.
        topic: Text => Required("large-orders"),
    }
}

declare_table! {
    pub(super) mod column_keys {
        /// Dotted paths. `*` and `?` match within one part, and `**` matches any number of parts.
        /// `__key`, `__key.FIELD` and `__headers.NAME` name the key and headers.
        columns: List(&Text),
        /// Picks the fields that have one of these tags in the schema or the registry.
        tags: List(&Text),
        /// Allows a column or tag that a record lacks. By default such a record is bad.
        optional: Boolean => Default(false),
    }
}

declare_table! {
    pub(super) mod hiding_keys + column_keys {
        /// Where a value that the step hides may stay: "__key", "__key.FIELD", "__headers" or "__headers.NAME".
        allow_clear: List(&Text),
    }
}

declare_table! {
    mod mask_keys + hiding_keys {
        /// Masks everything but these paths, in place of `columns` and `tags`.
        except: List(&Text),
        /// What replaces a value: a star for each character, null, or its HMAC-SHA-256 under `key`.
        with: Choice(&REPLACEMENTS) => Default("stars"),
        /// How many characters stay at the start of a starred text.
        keep_first: Count => Default(0),
        /// How many characters stay at the end of a starred text.
        keep_last: Count => Default(0),
        /// The HMAC's secret itself.
        key: Text => RequiredAtTimes("${file:mask.key}"),
    }
}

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
    Divert {
        when: Expression,
        topic: String,
    },
    WithColumns(Vec<(Vec<String>, Expression)>),
    SetHeaders(Vec<(String, Expression)>),
    SelectHeaders(Vec<HeaderPattern>),
    Mask(MaskConfig),
    Cipher(CipherConfig),
    Select(Vec<Pattern>),
    Drop {
        columns: Vec<Pattern>,
        tags: Vec<String>,
        optional: bool,
        metadata: MetadataPaths,
        allow_clear: MetadataPaths,
    },
}

#[derive(Debug, Clone)]
pub struct MaskConfig {
    pub target: MaskTarget,
    pub with: MaskWith,
    pub optional: bool,
    /// What it masks in the key and headers. `target` is about the value alone.
    pub metadata: MetadataPaths,
    pub allow_clear: MetadataPaths,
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
    /// Why it may not run on produce, where a key tells which records belong together.
    fn harm_to_keys(&self) -> Option<&'static str> {
        match self {
            _ if !self.metadata()?.names_key() => None,
            Self::Mask(MaskConfig { with: MaskWith::Hmac(_), .. }) => None,
            Self::Mask(_) => Some("stars and null would merge different keys"),
            Self::Cipher(_) if self.decrypts() => Some("decrypt would merge different keys"),
            Self::Cipher(_) => Some("encrypt would split equal keys, as each ciphertext differs"),
            _ => Some("drop would merge different keys"),
        }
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

const KINDS: [(Key, ReadAction); 12] = [
    (step_keys::validate, validate),
    (step_keys::require, |item| expression(item).map(Action::Require)),
    (step_keys::filter, |item| expression(item).map(Action::Filter)),
    (step_keys::divert, divert),
    (step_keys::with_columns, with_columns),
    (step_keys::set_headers, set_headers),
    (step_keys::select_headers, |item| metadata_paths::selected_headers(item).map(Action::SelectHeaders)),
    (step_keys::mask, mask),
    (step_keys::encrypt, cipher::encrypt),
    (step_keys::decrypt, cipher::decrypt),
    (step_keys::select, |item| item.list(pattern).map(Action::Select)),
    (step_keys::drop, drop_columns),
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
            action if let Some(harm) = action.harm_to_keys().filter(|_| direction == Direction::Produce) => {
                let message = format!("{harm}, which breaks compaction and joins in the topic that is written");
                table.problem(message, "mask the key in a step of its own with = \"hmac\", or change it on fetch")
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
        if let Action::Cipher(CipherConfig { way, columns, metadata, .. }) = &step.action {
            let named = columns.iter().filter(|column| column.names().len() == column.parts.len());
            let named: Vec<_> = named.map(|column| Input::Path(column.names())).chain(metadata.inputs()).collect();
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
        (Input::Header(_), _) if Metadata::of(other) == Some(Metadata::Headers) => true,
        _ => one == other,
    }
}

fn read(table: &Table, index: usize, on_error: OnError) -> Option<StepConfig> {
    let name = table.get(step_keys::name).and_then(Item::text);
    let on_error = table.get(step_keys::on_error).and_then(OnError::read).unwrap_or(on_error);
    let present: Vec<_> = KINDS.iter().filter_map(|(kind, read)| Some((kind.name, read, table.get(*kind)?))).collect();
    match present[..] {
        [(kind, read, item)] => {
            let allowed = table.get(step_keys::allow_clear);
            let mut action = read(item).or_else(|| table.get(step_keys::optional).and(None))?;
            // A plain list of columns has no room for it, so it may stand beside the step too.
            if let Action::Drop { optional, .. }
            | Action::Mask(MaskConfig { optional, .. })
            | Action::Cipher(CipherConfig { optional, .. }) = &mut action
            {
                *optional |= table.flag(step_keys::optional);
            }
            if let Some(allowed) = allowed {
                allow_clear_beside(&mut action, allowed);
            }
            Some(StepConfig { name: name.unwrap_or_else(|| format!("{}-{kind}", index + 1)), on_error, action })
        }
        [] => table.problem(
            "this step does nothing".to_owned(),
            &format!("give it one of {}", KINDS.map(|(kind, _)| kind.name).join(", ")),
        ),
        [(one, ..), (other, ..), ..] => {
            table.problem(format!("this step has both `{one}` and `{other}`"), "make two steps of it")
        }
    }
}

fn allow_clear_beside(action: &mut Action, item: Item) -> Option<()> {
    match action {
        Action::Drop { allow_clear, .. }
        | Action::Mask(MaskConfig { allow_clear, .. })
        | Action::Cipher(CipherConfig { allow_clear, way: CipherWay::Encrypt, .. }) => {
            if !allow_clear.is_empty() {
                return item.problem("this step has allow_clear twice".to_owned(), "make one list of them");
            }
            *allow_clear = metadata_paths::allow_clear(Some(item));
            Some(())
        }
        _ => item.problem("only mask, drop and encrypt take allow_clear".to_owned(), "remove it from this step"),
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
    let when = table.require(divert_keys::when).and_then(expression);
    let topic = table.require(divert_keys::topic).and_then(Item::name);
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
    match headers.iter().find(|(name, _)| names_schema(name.as_bytes())) {
        Some((name, _)) => {
            item.problem(format!("the header `{name}` says how the record is decoded"), "leave it alone")
        }
        None => Some(Action::SetHeaders(headers)),
    }
}

pub(super) fn pattern(item: Item) -> Option<Pattern> {
    let text = item.text()?;
    if Metadata::of(&Input::Path(text.split('.').map(str::to_owned).collect())).is_some()
        || text.starts_with("__headers.")
    {
        let remedy = "name fields of the value; the `columns` of a mask take the key and headers, and select_headers picks headers";
        return item.problem(format!("`{text}` is not part of the value"), remedy);
    }
    Pattern::parse(&text).map_or_else(|message| item.problem(message, "write a dotted path"), Some)
}

fn drop_columns(item: Item) -> Option<Action> {
    if !item.is_table() {
        let (columns, metadata) = metadata_paths::columns(item)?;
        let allow_clear = MetadataPaths::default();
        return Some(Action::Drop { columns, tags: Vec::new(), optional: false, metadata, allow_clear });
    }
    let table = item.table()?;
    let columns = table.get(column_keys::columns).map_or(Some(Default::default()), metadata_paths::columns);
    let allow_clear = metadata_paths::allow_clear(table.get(hiding_keys::allow_clear));
    let (tags, optional) =
        (table.get(column_keys::tags).map_or(Some(Vec::new()), Item::texts), table.flag(column_keys::optional));
    if !table.has(column_keys::columns) && !table.has(column_keys::tags) {
        return table.problem("this step drops nothing".to_owned(), "give it columns or tags");
    }
    let (columns, metadata) = columns?;
    Some(Action::Drop { columns, tags: tags?, optional, metadata, allow_clear })
}

fn mask(item: Item) -> Option<Action> {
    let table = item.table()?;
    let (columns, metadata) = table.get(column_keys::columns).and_then(metadata_paths::columns).unwrap_or_default();
    let allow_clear = metadata_paths::allow_clear(table.get(hiding_keys::allow_clear));
    let tags = table.get(column_keys::tags).and_then(Item::texts);
    let except = table.get(mask_keys::except).map(|item| item.one_or_many().into_iter().filter_map(pattern).collect());
    let target = match (table.has(column_keys::columns) || table.has(column_keys::tags), except) {
        (true, None) => Some(MaskTarget::Named { columns, tags: tags.unwrap_or_default() }),
        (false, Some(except)) => Some(MaskTarget::Except(except)),
        _ => table
            .problem("a mask must pick its columns in one way".to_owned(), "give it columns or tags, or else except"),
    };
    let (optional, with) = (table.flag(column_keys::optional), mask_with(&table));
    Some(Action::Mask(MaskConfig { target: target?, with: with?, optional, metadata, allow_clear }))
}

fn mask_with(table: &Table) -> Option<MaskWith> {
    let keep_first = table.value(mask_keys::keep_first, Item::count);
    let keep_last = table.value(mask_keys::keep_last, Item::count);
    let key = table.get(mask_keys::key);
    let with = table.get_or_default(mask_keys::with)?.choice(&REPLACEMENTS)?;
    match (with, key) {
        ("stars", None) => Some(MaskWith::Stars { keep_first, keep_last }),
        ("null" | "hmac", _) if table.has(mask_keys::keep_first) || table.has(mask_keys::keep_last) => {
            table.problem(format!("with = \"{with}\" keeps no characters"), "remove keep_first and keep_last")
        }
        ("null", None) => Some(MaskWith::Null),
        ("hmac", _) => match table.require(mask_keys::key)?.text()? {
            key if key.is_empty() => table.problem("the key is empty".to_owned(), "give a long random secret"),
            key => Some(MaskWith::Hmac(Secret(key))),
        },
        _ => table.problem("only an HMAC takes a key".to_owned(), "add with = \"hmac\", or remove the key"),
    }
}
