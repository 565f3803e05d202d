//! Typed, immutable expressions without side effects.

use std::ops;
use std::sync::Arc;

use super::{BinaryOp, Intrinsic, Linear, Name, Type, UnaryOp, Value};

/// An expression. Cloning shares it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Expr(Arc<(ExprKind, Type)>);

/// A scalar variable or one element of an array. Subscripts are zero-based and of type `Index`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ref {
    /// The name of the variable.
    pub variable: Name,
    /// One subscript per axis. Empty for a scalar.
    pub subscripts: Vec<Expr>,
}

/// The operation at the root of an expression, with its operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ExprKind {
    /// A literal.
    Const(Value),
    /// The counter of an enclosing loop, or a parameter of the enclosing rule.
    Iname(Name),
    /// A read of a scalar or an array element.
    Load(Ref),
    /// A use of a substitution rule. Lowering expands it.
    Rule(Name, Vec<Expr>),
    /// A unary operation.
    Unary(UnaryOp, Expr),
    /// Both operands have one type, except the integer exponent of `Pow` and the count of a shift.
    Binary(BinaryOp, Expr, Expr),
    /// A call of an intrinsic function.
    Call(Intrinsic, Vec<Expr>),
    /// Conversion to the type of this expression, as [`Value::convert`] defines it.
    Cast(Expr),
    /// Condition, value if true, value if false. Only the chosen value is evaluated.
    Select(Expr, Expr, Expr),
    /// The index of the work-group along an axis. Only in lowered plans.
    GroupId(u8),
    /// The index of the work-item within its work-group along an axis. Only in lowered plans.
    LocalId(u8),
}

impl Ref {
    /// A reference to the scalar `variable`.
    pub fn scalar(variable: impl Into<Name>) -> Self {
        Self { variable: variable.into(), subscripts: vec![] }
    }

    /// Integer subscripts of any kind become simplified `Index` expressions.
    pub fn element(variable: impl Into<Name>, subscripts: impl IntoIterator<Item = Expr>) -> Self {
        Self {
            variable: variable.into(),
            subscripts: subscripts.into_iter().map(|subscript| subscript.to_index()).collect(),
        }
    }

    /// The expression that reads this reference, whose element type is `ty`.
    pub fn load(self, ty: Type) -> Expr {
        Expr::new(ExprKind::Load(self), ty)
    }
}

impl Expr {
    /// Builds a node without simplification. The named constructors also promote operands and fold integer constants.
    pub fn new(kind: ExprKind, ty: Type) -> Self {
        Self(Arc::new((kind, ty)))
    }

    /// The root operation and its operands.
    pub fn kind(&self) -> &ExprKind {
        &self.0.0
    }

    /// The type of the value.
    pub fn ty(&self) -> Type {
        self.0.1
    }

    /// The literal `value`, converted to `ty`.
    pub fn constant(value: Value, ty: Type) -> Self {
        Self::new(ExprKind::Const(value.convert(ty)), ty)
    }

    /// An `Index` literal.
    pub fn index(value: i64) -> Self {
        Self::constant(Value::Int(value), Type::Index)
    }

    /// A logical literal.
    pub fn bool(value: bool) -> Self {
        Self::constant(Value::Bool(value), Type::BOOL)
    }

    /// The counter of the loop `name`.
    pub fn iname(name: impl Into<Name>) -> Self {
        Self::new(ExprKind::Iname(name.into()), Type::Index)
    }

    /// A read of the scalar variable `name`.
    pub fn scalar(name: impl Into<Name>, ty: Type) -> Self {
        Ref::scalar(name).load(ty)
    }

    /// Applies `op` to `operand`, and folds an integer or logical constant.
    pub fn unary(op: UnaryOp, operand: Expr) -> Self {
        let ty = operand.ty();
        Self::new(ExprKind::Unary(op, operand), ty).fold_constants()
    }

    /// The expression as a barrier to contraction and reassociation. An exact or constant value needs none.
    pub fn parenthesized(&self) -> Self {
        match self.kind() {
            ExprKind::Const(_) | ExprKind::Unary(UnaryOp::Parentheses, _) => self.clone(),
            _ if !self.ty().is_floating() => self.clone(),
            _ => Self::new(ExprKind::Unary(UnaryOp::Parentheses, self.clone()), self.ty()),
        }
    }

    /// The expression inside the outermost parentheses, or this one if it has none.
    pub fn strip_parentheses(&self) -> &Self {
        if let ExprKind::Unary(UnaryOp::Parentheses, inner) = self.kind() { inner } else { self }
    }

    /// Combines two operands after Fortran's type promotion.
    pub fn binary(op: BinaryOp, left: Expr, right: Expr) -> Self {
        use BinaryOp::*;
        match (op, left.as_bool(), right.as_bool()) {
            (And, Some(true), _) | (Or, Some(false), _) | (And, _, Some(false)) | (Or, _, Some(true)) => return right,
            (And | Or, Some(_), _) | (And | Or, _, Some(_)) => return left,
            _ => {}
        }
        let keeps_types = matches!(op, ShiftLeft | ShiftRight | ShiftRightSigned)
            || (op == Pow && left.ty().is_floating() && right.ty().is_integer());
        let common = if keeps_types { left.ty() } else { left.ty().promote(right.ty()) };
        let right = if keeps_types { right } else { right.cast(common) };
        let ty = if op.is_comparison() { Type::BOOL } else { common };
        Self::new(ExprKind::Binary(op, left.cast(common), right), ty).fold_constants()
    }

    /// A call of `function` with result type `ty`.
    pub fn call(function: Intrinsic, arguments: Vec<Expr>, ty: Type) -> Self {
        Self::new(ExprKind::Call(function, arguments), ty).fold_constants()
    }

    /// A conditional expression. A constant `condition` is folded.
    pub fn select(condition: Expr, if_true: Expr, if_false: Expr) -> Self {
        let ty = if_true.ty().promote(if_false.ty());
        match condition.as_bool() {
            Some(is_true) => if is_true { if_true } else { if_false }.cast(ty),
            None => Self::new(ExprKind::Select(condition, if_true.cast(ty), if_false.cast(ty)), ty),
        }
    }

    /// Converts to `ty`. A constant is folded.
    pub fn cast(&self, ty: Type) -> Self {
        match self.kind() {
            _ if self.ty() == ty => self.clone(),
            ExprKind::Const(value) if self.ty() != Type::UInt(8) => Self::constant(*value, ty),
            _ => Self::new(ExprKind::Cast(self.clone()), ty),
        }
    }

    /// An integer expression as an `Index` in linear normal form.
    pub fn to_index(&self) -> Self {
        Linear::from_expr(self).to_expr()
    }

    /// Replaces an integer or logical operation on constants by its value.
    fn fold_constants(self) -> Self {
        let constant = |operand: &Expr| matches!(operand.kind(), ExprKind::Const(_));
        if self.ty().is_floating() || !self.operands().into_iter().all(constant) {
            return self;
        }
        super::evaluate(&self, &|_| None).map_or(self.clone(), |value| Self::constant(value, self.ty()))
    }

    /// The value of an integer literal.
    pub fn as_int(&self) -> Option<i64> {
        if let ExprKind::Const(Value::Int(value)) = self.kind() { Some(*value) } else { None }
    }

    /// The value of a logical literal.
    pub fn as_bool(&self) -> Option<bool> {
        if let ExprKind::Const(Value::Bool(value)) = self.kind() { Some(*value) } else { None }
    }

    /// The reference that this expression reads, if it is a load.
    pub fn as_load(&self) -> Option<&Ref> {
        if let ExprKind::Load(array_ref) = self.kind() { Some(array_ref) } else { None }
    }

    /// The direct subexpressions, including the subscripts of a load.
    pub fn operands(&self) -> Vec<&Expr> {
        match self.kind() {
            ExprKind::Const(_) | ExprKind::Iname(_) | ExprKind::GroupId(_) | ExprKind::LocalId(_) => vec![],
            ExprKind::Load(Ref { subscripts: list, .. }) | ExprKind::Rule(_, list) | ExprKind::Call(_, list) => {
                list.iter().collect()
            }
            ExprKind::Unary(_, operand) | ExprKind::Cast(operand) => vec![operand],
            ExprKind::Binary(_, left, right) => vec![left, right],
            ExprKind::Select(condition, if_true, if_false) => vec![condition, if_true, if_false],
        }
    }

    /// Whether the operation short-circuits: its first operand determines which of the others are evaluated.
    pub fn is_short_circuit(&self) -> bool {
        matches!(self.kind(), ExprKind::Select(..) | ExprKind::Binary(BinaryOp::And | BinaryOp::Or, ..))
    }

    /// Visits this expression and all subexpressions in preorder.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        for operand in self.operands() {
            operand.walk(visit);
        }
    }

    /// Whether this expression or any subexpression satisfies `predicate`.
    pub fn any(&self, predicate: &impl Fn(&Expr) -> bool) -> bool {
        predicate(self) || self.operands().into_iter().any(|operand| operand.any(predicate))
    }

    /// Whether `iname` occurs in this expression.
    pub fn uses_iname(&self, iname: &str) -> bool {
        self.any(&|subexpr| matches!(subexpr.kind(), ExprKind::Iname(name) if **name == *iname))
    }

    /// Whether this expression loads `variable`.
    pub fn reads(&self, variable: &str) -> bool {
        self.any(&|subexpr| subexpr.as_load().is_some_and(|array_ref| *array_ref.variable == *variable))
    }

    /// Every variable reference, subscripts included.
    pub fn loads(&self) -> Vec<&Ref> {
        let mut loads = vec![];
        self.walk(&mut |subexpr| loads.extend(subexpr.as_load()));
        loads
    }

    /// Rebuilds the expression bottom-up, replacing each subexpression for which `replace` returns a value. Modified
    /// `Index` subexpressions are renormalized.
    pub fn rewrite(&self, replace: &mut impl FnMut(&Expr) -> Option<Expr>) -> Expr {
        let old = self.operands();
        let new: Vec<Expr> = old.iter().map(|operand| operand.rewrite(replace)).collect();
        let unchanged = old.iter().zip(&new).all(|(old, new)| Arc::ptr_eq(&old.0, &new.0));
        let rebuilt = if unchanged { self.clone() } else { self.with_operands(new) };
        // A subexpression that simplified to one of its operands was already passed to `replace`.
        let is_leaf = |expr: &Expr| matches!(expr.kind(), ExprKind::Iname(_) | ExprKind::Load(_));
        if is_leaf(&rebuilt) && !is_leaf(self) {
            return rebuilt;
        }
        replace(&rebuilt).unwrap_or(rebuilt)
    }

    /// The same operation on other operands of the same types.
    pub fn with_operands(&self, new: Vec<Expr>) -> Expr {
        let rebuilt = match self.kind() {
            ExprKind::Load(array_ref) => {
                return Ref { variable: array_ref.variable.clone(), subscripts: new }.load(self.ty());
            }
            ExprKind::Rule(name, _) => return Expr::new(ExprKind::Rule(name.clone(), new), self.ty()),
            ExprKind::Call(function, _) => Expr::call(*function, new, self.ty()),
            ExprKind::Unary(UnaryOp::Parentheses, _) => new[0].parenthesized(),
            ExprKind::Unary(op, _) => Expr::unary(*op, new[0].clone()),
            ExprKind::Cast(_) => new[0].cast(self.ty()),
            ExprKind::Binary(op, ..) => Expr::binary(*op, new[0].clone(), new[1].clone()),
            ExprKind::Select(..) => Expr::select(new[0].clone(), new[1].clone(), new[2].clone()),
            _ => self.clone(),
        };
        if self.ty() == Type::Index { rebuilt.to_index() } else { rebuilt }
    }

    /// Substitutes `values` for their inames simultaneously.
    pub fn substitute(&self, values: &[(Name, Expr)]) -> Expr {
        // Not `rewrite`: `i + 1` with `i - 1` for `i` simplifies to `i`, which must not be replaced again.
        if let ExprKind::Iname(name) = self.kind() {
            return values.iter().find(|(old, _)| old == name).map_or(self, |(_, new)| new).clone();
        }
        let old = self.operands();
        let new: Vec<Expr> = old.iter().map(|operand| operand.substitute(values)).collect();
        let unchanged = old.iter().zip(&new).all(|(old, new)| Arc::ptr_eq(&old.0, &new.0));
        if unchanged { self.clone() } else { self.with_operands(new) }
    }

    /// The operands of a chain of one operator, such as the terms of `a and b and c`.
    pub fn flatten_operands(&self, op: BinaryOp) -> Vec<Expr> {
        match self.kind() {
            ExprKind::Binary(root_op, left, right) if *root_op == op => {
                [left.flatten_operands(op), right.flatten_operands(op)].concat()
            }
            _ => vec![self.clone()],
        }
    }

    /// The terms of a sum, each with a flag that it is subtracted. `is_negated` negates the whole sum.
    pub(crate) fn split_terms(&self, is_negated: bool) -> Vec<(bool, Expr)> {
        match self.kind() {
            ExprKind::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), left, right) => {
                [left.split_terms(is_negated), right.split_terms(is_negated != (*op == BinaryOp::Sub))].concat()
            }
            ExprKind::Unary(UnaryOp::Neg, inner) => inner.split_terms(!is_negated),
            _ => vec![(is_negated, self.clone())],
        }
    }

    /// The conjunction of any number of conditions.
    pub fn all(conditions: impl IntoIterator<Item = Expr>) -> Expr {
        conditions.into_iter().fold(Expr::bool(true), Expr::and)
    }
}

macro_rules! binary_methods {
    ($($method:ident $op:ident,)*) => {
        impl Expr {
            $(#[doc = concat!("Applies [`BinaryOp::", stringify!($op), "`] to `self` and `other`.")]
            pub fn $method(self, other: impl Into<Expr>) -> Expr {
                Expr::binary(BinaryOp::$op, self, other.into())
            })*
        }
    };
}

binary_methods! {
    equals Eq, differs Ne, lt Lt, le Le, gt Gt, ge Ge, and And, or Or,
    min Min, max Max, pow Pow, floor_div FloorDiv, floor_mod FloorMod,
}

macro_rules! operators {
    ($($operator:ident $method:ident,)*) => {
        $(impl<T: Into<Expr>> ops::$operator<T> for Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                Expr::binary(BinaryOp::$operator, self, other.into())
            }
        })*
    };
}

operators! { Add add, Sub sub, Mul mul, Div div, Rem rem, }

impl ops::Neg for Expr {
    type Output = Expr;
    fn neg(self) -> Expr {
        Expr::unary(UnaryOp::Neg, self)
    }
}

impl ops::Not for Expr {
    type Output = Expr;
    fn not(self) -> Expr {
        match self.kind() {
            ExprKind::Unary(UnaryOp::Not, operand) => operand.clone(),
            _ => Expr::unary(UnaryOp::Not, self),
        }
    }
}

impl From<i64> for Expr {
    fn from(value: i64) -> Self {
        Expr::index(value)
    }
}

impl From<&Expr> for Expr {
    fn from(value: &Expr) -> Self {
        value.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn substitution_is_not_repeated_after_simplification() {
        let (i, k) = (Expr::iname("i"), Expr::iname("k"));
        assert_eq!((i.clone() - &k).substitute(&[("i".into(), i.clone() + &k)]), i);
    }
}
