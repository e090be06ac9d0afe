//! A column that a step sets, and what its value is made from.

use weir_sql::{Disclosure, Expression, Extent, Input};

use super::columns::Column;

#[derive(Clone)]
pub struct Assignment<'a> {
    pub column: Column,
    pub value: Derivation<'a>,
}

/// The inputs that a new value is computed from.
#[derive(Clone, Copy)]
pub enum Derivation<'a> {
    Sql(&'a Expression),
    /// Rust code, which may put all that it reads into the value.
    Opaque(&'a [Expression]),
}

/// Returns the column of the row that an input reads, if it is a path from `__before` or `__after`.
pub fn row_column(input: &Input) -> Option<Input> {
    let Input::Path(path) = input else { return None };
    let (first, rest) = path.split_first()?;
    ["__before", "__after"].contains(&first.as_str()).then(|| Input::Path(rest.to_vec()))
}

impl<'a> Derivation<'a> {
    pub fn expressions(self) -> &'a [Expression] {
        match self {
            Self::Sql(expression) => std::slice::from_ref(expression),
            Self::Opaque(inputs) => inputs,
        }
    }

    pub fn inputs(self) -> impl Iterator<Item = &'a Input> {
        self.expressions().iter().flat_map(Expression::inputs)
    }

    /// Returns how much of each input the new value can show.
    pub fn disclosures(self) -> Vec<Disclosure> {
        // Code may copy an input, but its result need not have the input's fields.
        let most = if let Self::Sql(_) = self { Extent::Identity } else { Extent::Copy };
        let disclosures = self.expressions().iter().flat_map(Expression::disclosures);
        let disclosure = |it: &Disclosure| {
            let inputs = [it.input.clone()].into_iter().chain(row_column(&it.input));
            let extent = it.extent.min(most);
            inputs.map(move |input| Disclosure { input, extent })
        };
        disclosures.flat_map(disclosure).collect()
    }

    pub fn is_null(self) -> bool {
        matches!(self, Self::Sql(expression) if expression.text().eq_ignore_ascii_case("null"))
    }

    /// Returns whether both are known to give the same value.
    pub fn is_same_as(self, other: Self) -> bool {
        match (self, other) {
            (Self::Sql(one), Self::Sql(other)) => one.text() == other.text(),
            (Self::Opaque(one), Self::Opaque(other)) => std::ptr::eq(one, other),
            _ => false,
        }
    }
}
