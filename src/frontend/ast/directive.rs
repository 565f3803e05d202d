//! OpenMP and OpenACC directives in the syntax tree. They are kept whether or not a compiler flag enables them.

use super::expression::Expr;
use crate::diag::{Error, Span};
use crate::frontend::sentinels::Sentinel;
use crate::ir::{Dialect, Name};

pub struct Directive {
    pub sentinel: Sentinel,
    /// The leaf constructs, outermost first: `parallel do simd` has three.
    pub constructs: Vec<&'static str>,
    /// The list after the name, as in `critical(name)`, is a clause with the name of the construct.
    pub clauses: Vec<Clause>,
    /// How many statements it encloses, from the one that it is attached to. `None` when its `end` is missing.
    pub statement_count: Option<usize>,
    /// What is malformed or unknown in it. It matters only when a flag enables the directive.
    pub error: Option<Error>,
    pub span: Span,
}

/// A clause of a directive, or a locality specifier of `do concurrent`.
pub struct Clause {
    pub name: Name,
    /// The text before a colon, without blanks: the operator of a reduction, or `conditional`.
    pub modifier: Option<Name>,
    /// Variables or expressions. A common block is a name between slashes, such as `/state/`.
    pub arguments: Vec<Expr>,
    pub span: Span,
}

impl Clause {
    /// The arguments that are names.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.arguments.iter().filter_map(Expr::as_name)
    }
}

impl Directive {
    pub fn is_enabled(&self, dialect: &Dialect) -> bool {
        match self.sentinel {
            Sentinel::OpenMp => dialect.openmp || (dialect.openmp_simd && self.has_construct("simd")),
            Sentinel::OpenAcc => dialect.openacc,
        }
    }

    pub fn has_construct(&self, construct: &str) -> bool {
        self.constructs.contains(&construct)
    }

    /// The names in all clauses called `clause_name`.
    pub fn list_names(&self, clause_name: &str) -> impl Iterator<Item = &Name> {
        self.clauses.iter().filter(move |clause| *clause.name == *clause_name).flat_map(Clause::names)
    }

    /// For messages, as in `!$omp parallel do`.
    pub fn format_name(&self) -> String {
        let sentinel = if self.sentinel == Sentinel::OpenMp { "!$omp" } else { "!$acc" };
        format!("{sentinel} {}", self.constructs.join(" ")).trim_end().into()
    }
}
