//! The declarations of a scope, indexed by name.

use std::ops::RangeInclusive;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::directive::Directive;
use super::expression::{Expr, ExprKind, TypeSpec};
use crate::diag::{Error, Span};
use crate::ir::{Intent, Name};

/// The index of a unit in `Program::units`.
pub type UnitId = usize;

#[derive(Default)]
pub struct Scope {
    pub symbols: IndexMap<Name, Symbol>,
    pub uses: Vec<Use>,
    pub implicit_none: bool,
    pub implicit: Vec<(RangeInclusive<u8>, TypeSpec)>,
    /// The components of each derived type, as a scope of their own.
    pub types: FxHashMap<Name, DerivedType>,
    /// The specific procedures of each generic name.
    pub generics: FxHashMap<Name, Vec<Name>>,
    pub procedures: FxHashMap<Name, UnitId>,
    pub commons: IndexMap<Name, Vec<Name>>,
    /// The C name of each `bind(c)` common block.
    pub common_bindings: FxHashMap<Name, Name>,
    /// The declarative directives, such as `threadprivate`.
    pub directives: Vec<Directive>,
    /// The members of each namelist group.
    pub namelists: FxHashMap<Name, Vec<Name>>,
    pub data: Vec<DataSet>,
    pub saves_all: bool,
    /// The value of the next enumerator, if that has no initializer.
    pub next_enumerator: Option<Expr>,
    pub private_by_default: bool,
    /// Explicit accessibility: true for `public`.
    pub public: FxHashMap<Name, bool>,
    /// The syntax errors in this scope. They are reported only for kernels that use it.
    pub errors: Vec<Error>,
}

impl Scope {
    pub fn declares(&self, name: &str) -> bool {
        self.symbols.contains_key(name)
            || self.procedures.contains_key(name)
            || self.generics.contains_key(name)
            || self.types.contains_key(name)
    }

    /// Whether a `threadprivate` directive names the common block `block`.
    pub fn is_threadprivate_block(&self, block: &str) -> bool {
        self.list_threadprivate().any(|listed| listed.strip_circumfix('/', '/') == Some(block))
    }

    /// Whether a `threadprivate` directive names the variable `name`, or its common block.
    pub fn is_threadprivate(&self, name: &str) -> bool {
        let block = self.symbols.get(name).and_then(|symbol| symbol.common.as_ref());
        self.list_threadprivate().any(|listed| **listed == *name)
            || block.is_some_and(|block| self.is_threadprivate_block(block))
    }

    fn list_threadprivate(&self) -> impl Iterator<Item = &Name> {
        self.directives.iter().flat_map(|directive| directive.list_names("threadprivate"))
    }

    /// Each module from which a `use` statement may import `name`, with the name that it has there.
    pub fn list_imports<'a>(&'a self, name: &'a Name) -> impl Iterator<Item = (&'a Name, &'a Name)> {
        self.uses.iter().filter_map(move |use_statement| {
            let renamed = use_statement.names.iter().find(|(local, _)| local == name).map(|(_, remote)| remote);
            let is_hidden = || {
                let same_module = self.uses.iter().filter(|other| other.module == use_statement.module);
                use_statement.only
                    || same_module.flat_map(|other| &other.names).any(|(local, remote)| remote == name && local != name)
            };
            Some((&use_statement.module, renamed.or_else(|| (!is_hidden()).then_some(name))?))
        })
    }

    pub fn exports(&self, name: &str) -> bool {
        self.public.get(name).copied().unwrap_or(!self.private_by_default)
    }

    pub fn get_or_insert_symbol(&mut self, name: &Name, span: &Span) -> &mut Symbol {
        self.symbols.entry(name.clone()).or_insert_with(|| Symbol { span: span.clone(), ..Symbol::default() })
    }
}

#[derive(Default)]
pub struct DerivedType {
    pub parent: Option<Name>,
    pub components: Scope,
    pub bindings: Vec<Binding>,
    pub has_finalizer: bool,
}

/// A type-bound procedure. A generic one has an entry for each of its specific bindings.
pub struct Binding {
    pub name: Name,
    pub target: Name,
    pub is_generic: bool,
    /// Has a passed-object dummy argument: the first, unless `passed_dummy` names another.
    pub passes_object: bool,
    pub passed_dummy: Option<Name>,
}

/// The declared type and attributes of one name.
#[derive(Clone, Default)]
pub struct Symbol {
    pub span: Span,
    pub ty: Option<TypeSpec>,
    /// Each is an upper bound, a `Star` or a `Range`.
    pub dimensions: Vec<Expr>,
    pub initial: Option<Expr>,
    pub intent: Intent,
    pub parameter: bool,
    pub saved: bool,
    pub allocatable: bool,
    pub pointer: bool,
    pub target: bool,
    pub optional: bool,
    pub by_value: bool,
    pub protected: bool,
    pub external: bool,
    pub intrinsic: bool,
    pub common: Option<Name>,
    /// An attribute that kernels do not support, such as `volatile`.
    pub unsupported_attribute: Option<&'static str>,
}

impl Symbol {
    /// True for `a(:)` and `a(0:)`, also if the array is allocatable or a pointer.
    pub fn has_assumed_shape(&self) -> bool {
        self.dimensions.first().is_some_and(|first| matches!(first.kind, ExprKind::Range([_, None, _])))
    }

    /// Whether it has the `save` attribute, or an initializer that implies it.
    pub fn is_saved(&self) -> bool {
        self.saved || self.initial.is_some()
    }
}

pub struct Use {
    pub module: Name,
    pub only: bool,
    /// Pairs of the local name and the module's.
    pub names: Vec<(Name, Name)>,
    pub span: Span,
}

pub struct DataSet {
    pub objects: Vec<Expr>,
    /// Each with its repeat count.
    pub values: Vec<(Option<Expr>, Expr)>,
}
