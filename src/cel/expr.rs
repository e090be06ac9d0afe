//! The tree of an expression.

use regex::Regex;

use super::functions::Function;

/// The variables that Confluent's rules bind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Variable {
    Message,
    Now,
    Value,
    Name,
    FullName,
    TypeName,
    Tags,
}

impl Variable {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Message => "message",
            Self::Now => "now",
            Self::Value => "value",
            Self::Name => "name",
            Self::FullName => "fullName",
            Self::TypeName => "typeName",
            Self::Tags => "tags",
        }
    }
}

pub enum Expr {
    Literal(Literal),
    Variable(Variable),
    /// The variable of an enclosing macro, counted from the outermost.
    Local(usize),
    /// A column of `message`, by the index of its path.
    Path(usize),
    HasPath(usize),
    Select(Box<Expr>, String),
    Has(Box<Expr>, String),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    Binary(Operator, Box<[Expr; 2]>),
    /// A chain of `||` if the result that decides it is true, and else of `&&`.
    Logical {
        decisive: bool,
        terms: Vec<Expr>,
    },
    Conditional(Box<[Expr; 3]>),
    /// A call. The receiver of a method is its first argument.
    Call(&'static Function, Vec<Expr>),
    /// `matches` with a constant pattern.
    Matches(Box<Expr>, Regex),
    List(Vec<Expr>),
    Map(Vec<[Expr; 2]>),
    Macro(Box<Macro>),
}

#[derive(Clone, PartialEq)]
pub enum Literal {
    Null,
    Bool(bool),
    /// An integer, which is in range only once its sign is known.
    Int(i128),
    Uint(u64),
    Double(f64),
    Text(String),
    Bytes(Vec<u8>),
    Type(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Index,
}

pub struct Macro {
    pub kind: MacroKind,
    pub range: Expr,
    pub condition: Option<Expr>,
    /// The new item of a `map`.
    pub transform: Option<Expr>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MacroKind {
    All,
    Exists,
    ExistsOne,
    Filter,
    Map,
}
