//! Builds kernels in Rust, with element types and ranks checked by the compiler.

use std::marker::PhantomData;
use std::ops;

use num_complex::{Complex32, Complex64};

use super::{
    BinaryOp, Dim, Expr, ExprKind, Intent, Intrinsic, Kernel, Loop, Name, Node, Ref, Role, Statement, Type, Value,
    Variable, parse_identifier,
};
use crate::diag::{Error, ErrorKind, Result, Span};

/// A Rust type that represents a kernel's scalar type. `isize` is the type of sizes, loop counters and subscripts.
pub trait Scalar: Copy {
    /// The corresponding IR type.
    const TYPE: Type;
    /// Converts `self` to an IR constant.
    fn value(self) -> Value;
}

/// A type with arithmetic.
pub trait Number: Scalar {}
/// A type with an order.
pub trait Ordered: Number {}
/// A real or complex type.
pub trait Floating: Number {}

/// An expression of type `T`.
#[derive(Clone)]
pub struct Term<T>(Expr, PhantomData<T>);

/// An array of `RANK` axes, with zero-based subscripts and the first axis fastest.
#[derive(Clone)]
pub struct Array<T, const RANK: usize>(Name, PhantomData<T>);

/// Collects variables and statements. The kernel executes the statements in the order in which they are added.
///
/// ```
/// use fortile::ir::builder::Builder;
///
/// let mut k = Builder::new("matvec");
/// let (m, n) = (k.size("m"), k.size("n"));
/// let (a, x, y) = (k.array::<f64, 2>("a", [&m, &n]), k.array::<f64, 1>("x", [&n]), k.array::<f64, 1>("y", [&m]));
/// let sum = k.temporary::<f64>("sum");
/// k.for_each("i", 0, &m, |k, i| {
///     k.assign(&sum, 0.0);
///     k.for_each("j", 0, &n, |k, j| k.assign(&sum, &sum + a.at([i, j]) * x.at([j])));
///     k.assign(y.at([i]), &sum);
/// });
/// let knl = k.finish()?.split_iname("i", 64)?.tag_inames("i_outer:g.0, i_inner:l.0")?;
/// assert_eq!(knl.find_instructions("writes:sum")?.len(), 2);
/// # Ok::<(), fortile::Error>(())
/// ```
pub struct Builder {
    kernel: Kernel,
    /// The inames of the loops being built.
    enclosing_inames: Vec<Name>,
    statement_count: usize,
    first_error: Option<Error>,
}

fn term<T>(expr: Expr) -> Term<T> {
    Term(expr, PhantomData)
}

impl Builder {
    /// Starts an empty kernel called `name`.
    pub fn new(name: &str) -> Self {
        Self {
            kernel: Kernel::new(name, [], vec![]),
            enclosing_inames: vec![],
            statement_count: 0,
            first_error: parse_identifier(name).err(),
        }
    }

    /// An integer argument for use in shapes and loop bounds. A call can leave it to be inferred from the shapes.
    pub fn size(&mut self, name: &str) -> Term<isize> {
        self.scalar::<i32>(name).cast()
    }

    /// A scalar argument.
    pub fn scalar<T: Scalar>(&mut self, name: &str) -> Term<T> {
        self.declare(name, [], Role::Argument(Intent::InOut)).at([])
    }

    /// An array argument.
    pub fn array<T: Scalar, const RANK: usize>(&mut self, name: &str, shape: [&Term<isize>; RANK]) -> Array<T, RANK> {
        self.declare(name, shape, Role::Argument(Intent::InOut))
    }

    /// Declares a local scalar.
    pub fn temporary<T: Scalar>(&mut self, name: &str) -> Term<T> {
        self.declare(name, [], Role::Local).at([])
    }

    /// Declares a local array with the extents `shape`.
    pub fn temporary_array<T: Scalar, const RANK: usize>(
        &mut self,
        name: &str,
        shape: [&Term<isize>; RANK],
    ) -> Array<T, RANK> {
        self.declare(name, shape, Role::Local)
    }

    /// `target` is a scalar variable or an element of an array.
    pub fn assign<T: Scalar>(&mut self, target: impl Into<Term<T>>, value: impl Into<Term<T>>) {
        let (target, value) = (self.check_scope(target), self.check_scope(value));
        let Some(array_ref) = target.as_load() else {
            return self.record_error(format!("`{target}` cannot be assigned to"));
        };
        let mut statement =
            Statement::assign(format!("insn{}", self.statement_count), array_ref.clone(), value, Span::default());
        statement.origin =
            self.enclosing_inames.iter().map(|iname| (iname.clone(), Expr::iname(iname.clone()))).collect();
        self.statement_count += 1;
        self.kernel.body.push(statement.into());
    }

    /// A loop from `start` up to, but not including, `end`.
    pub fn for_each(
        &mut self,
        iname: &str,
        start: impl Into<Term<isize>>,
        end: impl Into<Term<isize>>,
        body: impl FnOnce(&mut Self, &Term<isize>),
    ) {
        let (lower, upper) = (self.check_scope(start), self.check_scope(end) - 1);
        self.declare_name(iname);
        self.enclosing_inames.push(iname.into());
        let body = self.build_block(|builder| body(builder, &term(Expr::iname(iname))));
        self.enclosing_inames.pop();
        self.kernel.body.push(Loop::new(iname, lower, upper, body).into());
    }

    /// Statements that run when the condition holds on entry.
    pub fn when(&mut self, condition: impl Into<Term<bool>>, body: impl FnOnce(&mut Self)) {
        let (mut condition, body) = (self.check_scope(condition), self.build_block(body));
        let modifies_condition = |node: &Node| {
            node.as_statement()
                .and_then(Statement::target)
                .is_some_and(|array_ref| condition.reads(&array_ref.variable))
        };
        if body.iter().any(|node| node.any(&modifies_condition)) {
            let flag = self.temporary::<bool>(&format!("condition_{}", self.statement_count));
            self.assign(&flag, term(condition));
            condition = flag.0;
        }
        self.kernel.body.extend(Node::guarded(condition, body));
    }

    /// Returns the kernel, or the first error that occurred while building it.
    pub fn finish(mut self) -> Result<Kernel> {
        let (kernel, written) = (self.kernel.clone(), self.kernel.find_written_variables());
        kernel
            .inames()
            .iter()
            .filter(|iname| kernel.variables.contains_key(*iname))
            .for_each(|iname| self.declare_name(iname));
        let is_size = |array_ref: &Ref| {
            array_ref.subscripts.is_empty()
                && kernel.variables[&array_ref.variable].is_argument()
                && !written.contains(&array_ref.variable)
        };
        for extent in kernel.variables.values().flat_map(|variable| &variable.shape).flat_map(|dim| &dim.extent) {
            let is_local = |subexpr: &Expr| {
                matches!(subexpr.kind(), ExprKind::Iname(_))
                    || subexpr.as_load().is_some_and(|array_ref| !is_size(array_ref))
            };
            if self.first_error.is_none() && extent.any(&is_local) {
                self.record_error(format!(
                    "the extent `{extent}` may read only scalar arguments that are never assigned"
                ));
            }
        }
        self.first_error.map_or(Ok(kernel), Err)
    }

    fn declare<T: Scalar, const RANK: usize>(
        &mut self,
        name: &str,
        shape: [&Term<isize>; RANK],
        role: Role,
    ) -> Array<T, RANK> {
        self.declare_name(name);
        let shape = shape.map(|extent| Dim::from_extent(self.check_scope(extent))).into();
        self.kernel.add_variable(Variable::new(name, T::TYPE, shape, role));
        Array(name.into(), PhantomData)
    }

    fn declare_name(&mut self, name: &str) {
        self.first_error = self.first_error.take().or(parse_identifier(name).err());
        if self.kernel.variables.contains_key(name) || self.enclosing_inames.iter().any(|iname| **iname == *name) {
            self.record_error(format!("the name `{name}` is already in use"));
        }
    }

    /// Returns the expression of `value`. Records an error if it uses an iname out of scope or an undeclared variable.
    fn check_scope<T>(&mut self, value: impl Into<Term<T>>) -> Expr {
        let is_out_of_scope = |subexpr: &Expr| match subexpr.kind() {
            ExprKind::Iname(name) => !self.enclosing_inames.contains(name),
            ExprKind::Load(array_ref) => self.kernel.variables.get(&array_ref.variable).is_none_or(|variable| {
                variable.ty != subexpr.ty() || variable.shape.len() != array_ref.subscripts.len()
            }),
            _ => false,
        };
        let expr = value.into().0;
        if expr.any(&is_out_of_scope) {
            self.record_error(format!("`{expr}` uses a loop or a variable that does not exist here"));
        }
        expr
    }

    fn build_block(&mut self, body: impl FnOnce(&mut Self)) -> Vec<Node> {
        let outer = std::mem::take(&mut self.kernel.body);
        body(self);
        std::mem::replace(&mut self.kernel.body, outer)
    }

    fn record_error(&mut self, message: String) {
        self.first_error.get_or_insert(Error::new(ErrorKind::Input, message));
    }
}

impl<T: Scalar, const RANK: usize> Array<T, RANK> {
    /// The element at the zero-based `subscripts`.
    pub fn at(&self, subscripts: [&Term<isize>; RANK]) -> Term<T> {
        term(Ref::element(self.0.clone(), subscripts.map(|subscript| subscript.0.clone())).load(T::TYPE))
    }
}

impl<T: Scalar> Term<T> {
    /// Converts as a Fortran assignment does.
    pub fn cast<U: Scalar>(&self) -> Term<U> {
        term(self.0.cast(U::TYPE))
    }
}

impl Term<bool> {
    /// Evaluates only the chosen value.
    pub fn select<T>(&self, if_true: impl Into<Term<T>>, if_false: impl Into<Term<T>>) -> Term<T> {
        term(Expr::select(self.0.clone(), if_true.into().0, if_false.into().0))
    }
}

impl<T: Ordered> Term<T> {
    /// The absolute value.
    pub fn abs(&self) -> Self {
        term(Expr::call(Intrinsic::Abs, vec![self.0.clone()], T::TYPE))
    }
}

impl<T: Scalar> From<T> for Term<T> {
    fn from(value: T) -> Self {
        term(Expr::constant(value.value(), T::TYPE))
    }
}

impl<T: Scalar> From<&Term<T>> for Term<T> {
    fn from(value: &Term<T>) -> Self {
        value.clone()
    }
}

macro_rules! scalars {
    ($($rust:ty: $($class:ident)* = $ty:expr, $value:expr;)*) => {$(
        impl Scalar for $rust {
            const TYPE: Type = $ty;

            fn value(self) -> Value {
                let value: fn(Self) -> Value = $value;
                value(self)
            }
        }
        $(impl $class for $rust {})*
    )*};
}

scalars! {
    bool: = Type::BOOL, Value::Bool;
    isize: Number Ordered = Type::Index, |value| Value::Int(value as i64);
    i32: Number Ordered = Type::I32, |value| Value::Int(value.into());
    i64: Number Ordered = Type::I64, Value::Int;
    f32: Number Ordered Floating = Type::F32, |value| Value::Real(value.into());
    f64: Number Ordered Floating = Type::F64, Value::Real;
    Complex32: Number Floating = Type::Complex(4), |value| Value::Complex(Complex64::new(value.re.into(), value.im.into()));
    Complex64: Number Floating = Type::Complex(8), Value::Complex;
}

macro_rules! binary_methods {
    ($($class:ident -> $result:ty { $($method:ident $op:ident),* })*) => {
        $(impl<T: $class> Term<T> {
            $(#[doc = concat!("Applies [`BinaryOp::", stringify!($op), "`] to `self` and `other`.")]
            pub fn $method(&self, other: impl Into<Term<T>>) -> Term<$result> {
                term(Expr::binary(BinaryOp::$op, self.0.clone(), other.into().0))
            })*
        })*
    };
}

binary_methods! {
    Number -> T { pow Pow }
    Number -> bool { equals Eq, differs Ne }
    Ordered -> T { min Min, max Max }
    Ordered -> bool { lt Lt, le Le, gt Gt, ge Ge }
}

macro_rules! functions {
    ($($method:ident $function:ident),*) => {
        impl<T: Floating> Term<T> {
            $(#[doc = concat!("Applies [`Intrinsic::", stringify!($function), "`] to `self`.")]
            pub fn $method(&self) -> Self {
                term(Expr::call(Intrinsic::$function, vec![self.0.clone()], T::TYPE))
            })*
        }
    };
}

functions!(sqrt Sqrt, exp Exp, ln Log, sin Sin, cos Cos, tan Tan, tanh Tanh);

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident for $ty:ty $(where $class:ident)?;)*) => {$(
        impl<$(T: $class,)? R: Into<Term<$ty>>> ops::$operator<R> for Term<$ty> {
            type Output = Term<$ty>;
            fn $method(self, other: R) -> Term<$ty> {
                term(Expr::binary(BinaryOp::$op, self.0, other.into().0))
            }
        }

        impl<$(T: $class,)? R: Into<Term<$ty>>> ops::$operator<R> for &Term<$ty> {
            type Output = Term<$ty>;
            fn $method(self, other: R) -> Term<$ty> {
                ops::$operator::$method(self.clone(), other)
            }
        }
    )*};
}

operators! {
    Add add Add for T where Number;
    Sub sub Sub for T where Number;
    Mul mul Mul for T where Number;
    Div div Div for T where Number;
    Rem rem Rem for T where Ordered;
    BitAnd bitand And for bool;
    BitOr bitor Or for bool;
}

impl<T: Number> ops::Neg for Term<T> {
    type Output = Self;
    fn neg(self) -> Self {
        term(-self.0)
    }
}

impl ops::Not for Term<bool> {
    type Output = Self;
    fn not(self) -> Self {
        term(!self.0)
    }
}
