//! The mutually recursive types of the interpreter: values, scopes, the heap, call arguments and the interpreter state.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use indexmap::IndexMap;
use ruff_python_ast::{self as ast, ModModule};
use ruff_text_size::TextRange;
use rustc_hash::FxHashMap;
use typed_arena::Arena;

use super::code::Code;
use super::exception::{Exception, Outcome};
use crate::script::context::Context;
use crate::script::unit::Unit;

#[derive(Clone, Copy)]
pub enum Value<'h> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(&'h str),
    Tuple(&'h [Value<'h>]),
    List(&'h RefCell<Vec<Value<'h>>>),
    /// The remaining items of a generator, in reverse order.
    Iterator(&'h RefCell<Vec<Value<'h>>>),
    Dict(&'h RefCell<Table<'h>>),
    Set(&'h RefCell<Table<'h>>),
    Range {
        start: i64,
        step: i64,
        length: usize,
    },
    Function(&'h Function<'h>),
    Native(&'static Native),
    /// A method of a built-in type, with its receiver.
    Method(&'h Value<'h>, &'h str),
    Getter(&'h Value<'h>),
    /// A module, or a read-only record such as an instruction.
    Object(&'h Object<'h>),
    ExceptionClass(&'static str),
    Exception(&'h Exception),
    /// One kernel or several.
    Unit(&'h Unit),
}

/// The entries of a dict or set in insertion order, indexed by the canonical text of their keys.
#[derive(Default)]
pub struct Table<'h> {
    pub(super) entries: IndexMap<String, (Value<'h>, Value<'h>)>,
    /// Keys are compared case-insensitively, as Fortran names are.
    pub ignores_case: bool,
}

/// A function written in Rust.
pub struct Native(pub &'static str, pub for<'h> fn(&mut Interpreter<'h>, &mut Arguments<'h>) -> Outcome<Value<'h>>);

pub struct Function<'h> {
    pub(super) name: &'h str,
    pub(super) parameters: Option<&'h ast::Parameters>,
    pub(super) defaults: Vec<(&'h str, Value<'h>)>,
    pub(super) body: Body<'h>,
    pub(super) scope: &'h Scope<'h>,
    pub(super) code: &'h Code,
}

pub(super) enum Body<'h> {
    Block(&'h [ast::Stmt]),
    Lambda(&'h ast::Expr),
}

pub struct Object<'h> {
    pub class: &'static str,
    /// The printed form. Two objects of one class are equal if their texts are equal.
    pub text: &'h str,
    pub names: &'h Scope<'h>,
}

pub struct Scope<'h> {
    parent: Option<&'h Scope<'h>>,
    names: RefCell<IndexMap<&'h str, Binding<'h>, rustc_hash::FxBuildHasher>>,
}

#[derive(Clone, Copy)]
enum Binding<'h> {
    Local(Value<'h>),
    /// Declared `global` or `nonlocal`.
    Outer(&'h Scope<'h>),
}

impl<'h> Scope<'h> {
    pub(super) fn with_parent(parent: Option<&'h Scope<'h>>) -> Self {
        Self { parent, names: RefCell::default() }
    }

    /// Iterates over this scope and its enclosing scopes.
    pub(super) fn chain(&'h self) -> impl Iterator<Item = &'h Scope<'h>> {
        std::iter::successors(Some(self), |scope| scope.parent)
    }

    /// Looks up `name` in this scope only.
    pub fn get(&self, name: &str) -> Option<Value<'h>> {
        match *self.names.borrow().get(name)? {
            Binding::Local(value) => Some(value),
            Binding::Outer(scope) => scope.get(name),
        }
    }

    pub fn set(&self, name: &'h str, value: Value<'h>) {
        let mut names = self.names.borrow_mut();
        match names.entry(name).or_insert(Binding::Local(value)) {
            Binding::Local(slot) => *slot = value,
            Binding::Outer(scope) => scope.set(name, value),
        }
    }

    pub(super) fn remove(&self, name: &str) -> bool {
        self.names.borrow_mut().swap_remove(name).is_some()
    }

    pub(super) fn bind_to_outer(&self, name: &'h str, owner: &'h Scope<'h>) {
        if !std::ptr::eq(self, owner) {
            self.names.borrow_mut().insert(name, Binding::Outer(owner));
        }
    }

    pub fn define(&self, natives: &'static [Native]) {
        natives.iter().for_each(|native| self.set(native.0, Value::Native(native)));
    }

    pub fn entries(&self) -> Vec<(&'h str, Value<'h>)> {
        self.names.borrow().keys().filter_map(|name| Some((*name, self.get(name)?))).collect()
    }
}

impl<'h> Table<'h> {
    pub fn pairs(&self) -> Vec<(Value<'h>, Value<'h>)> {
        self.entries.values().copied().collect()
    }
}

impl Value<'_> {
    pub fn type_name(self) -> &'static str {
        match self {
            Value::None => "NoneType",
            Value::Bool(_) => "bool",
            Value::Int(_) => "int",
            Value::Float(_) => "float",
            Value::Str(_) => "str",
            Value::Tuple(_) => "tuple",
            Value::List(_) => "list",
            Value::Iterator(_) => "generator",
            Value::Dict(_) => "dict",
            Value::Set(_) => "set",
            Value::Range { .. } => "range",
            Value::Function(_) | Value::Native(_) | Value::Method(..) | Value::Getter(_) => "function",
            Value::Object(object) => object.class,
            Value::ExceptionClass(_) => "type",
            Value::Exception(exception) => exception.class,
            Value::Unit(_) => "kernel",
        }
    }

    /// The number of items of a container.
    pub fn length(self) -> Option<usize> {
        match self {
            Value::Str(text) => Some(text.chars().count()),
            Value::Tuple(items) => Some(items.len()),
            Value::List(items) => Some(items.borrow().len()),
            Value::Dict(table) | Value::Set(table) => Some(table.borrow().entries.len()),
            Value::Range { length, .. } => Some(length),
            Value::Unit(unit) => Some(unit.names().count()),
            _ => None,
        }
    }

    pub fn is_true(self) -> bool {
        match self {
            Value::None => false,
            Value::Str(text) => !text.is_empty(),
            _ => self.as_float().map_or_else(|| self.length() != Some(0), |number| number != 0.0),
        }
    }

    pub fn as_int(self) -> Option<i64> {
        match self {
            Value::Bool(value) => Some(value.into()),
            Value::Int(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_float(self) -> Option<f64> {
        if let Value::Float(value) = self { Some(value) } else { self.as_int().map(|value| value as f64) }
    }
}

/// The arenas and resource counters of one script.
#[derive(Default)]
pub struct Heap<'h> {
    pub(super) steps: Cell<usize>,
    pub(super) bytes: Cell<usize>,
    pub(super) depth: Cell<usize>,
    pub(super) strings: Arena<u8>,
    pub(super) tuples: Arena<Value<'h>>,
    pub(super) lists: Arena<RefCell<Vec<Value<'h>>>>,
    pub(super) tables: Arena<RefCell<Table<'h>>>,
    pub(super) scopes: Arena<Scope<'h>>,
    pub(super) functions: Arena<Function<'h>>,
    pub(super) objects: Arena<Object<'h>>,
    pub(super) exceptions: Arena<Exception>,
    pub(super) codes: Arena<Code>,
    pub(super) trees: Arena<ModModule>,
    pub(super) units: Arena<Unit>,
}

/// The arguments of a call that the callee has not consumed yet.
pub struct Arguments<'h> {
    pub heap: &'h Heap<'h>,
    pub function: &'h str,
    pub(super) positional: VecDeque<Value<'h>>,
    pub(super) keywords: Vec<(&'h str, Value<'h>)>,
}

/// The state of one running script.
pub struct Interpreter<'h> {
    pub heap: &'h Heap<'h>,
    pub context: &'h Context<'h>,
    pub(super) extension: &'h dyn Extension,
    pub(super) builtins: &'h Scope<'h>,
    pub(super) modules: FxHashMap<&'h str, Value<'h>>,
    /// The location of the current call.
    pub(super) call_site: Option<(&'h Code, TextRange)>,
    /// The exception being handled, which a bare `raise` re-raises.
    pub(super) current_exception: Option<&'h Exception>,
}

/// The modules and kernel members that the embedding program adds to the interpreter.
pub trait Extension {
    /// Defines the contents of the module `name` in `names`. Returns `false` if there is no such module.
    fn define_module<'h>(&self, heap: &'h Heap<'h>, name: &str, names: &'h Scope<'h>) -> Outcome<bool>;

    /// Returns the attribute `name` of `unit`, if it has one.
    fn get_kernel_attribute<'h>(&self, heap: &'h Heap<'h>, unit: &'h Unit, name: &'h str)
    -> Outcome<Option<Value<'h>>>;

    /// Calls the method `arguments.function` of `unit`.
    fn call_kernel_method<'h>(
        &self,
        machine: &mut Interpreter<'h>,
        unit: &'h Unit,
        arguments: &mut Arguments<'h>,
    ) -> Outcome<Value<'h>>;

    /// Returns the error message for the attribute `name` that `module` lacks, given its `defined_names`.
    fn describe_missing_attribute(&self, module: &str, name: &str, defined_names: Vec<&str>) -> String;
}
