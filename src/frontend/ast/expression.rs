//! Expressions and type specifications.

use std::ops::Deref;
use std::sync::Arc;

use crate::diag::Span;
use crate::ir::{BinaryOp, Name};

#[derive(Clone, Debug)]
pub enum TypeSpec {
    Integer(Option<Expr>),
    Real(Option<Expr>),
    Complex(Option<Expr>),
    Logical(Option<Expr>),
    Double,
    DoubleComplex,
    /// With its length.
    Character(Option<Expr>),
    Derived(Name),
}

#[derive(Clone, Debug)]
pub struct Expr(Arc<Node>);

#[derive(Debug)]
pub struct Node {
    pub kind: ExprKind,
    pub span: Span,
    /// The length of the longest path to a leaf.
    pub height: usize,
}

impl Deref for Expr {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

#[derive(Debug)]
pub enum ExprKind {
    /// The literal's text, including its kind suffix, as for `Logical`.
    Number(Name),
    Logical(Name),
    Boz(u64),
    Text(Name),
    Complex(Expr, Expr),
    Name(Name),
    /// Subscripts, a substring or a function's arguments.
    Apply(Expr, Vec<Argument>),
    Component(Expr, Name),
    Parenthesized(Expr),
    Negate(Expr),
    Not(Expr),
    Binary(Operator, Expr, Expr),
    /// A user-defined unary or binary operator, such as `.cross.`.
    Defined(Name, Vec<Expr>),
    Constructor(Option<TypeSpec>, Vec<Expr>),
    ImpliedDo(Vec<Expr>, LoopControl),
    /// `first:last:stride`, among arguments.
    Range([Option<Expr>; 3]),
    /// `*`, among arguments.
    Star,
}

impl ExprKind {
    /// The direct subexpressions, in source order. Omits the loop control of an implied do and a constructor's type.
    pub fn list_operands(&self) -> impl Iterator<Item = &Expr> {
        let (mut fixed_operands, mut items, mut arguments): ([Option<&Expr>; 3], &[Expr], &[Argument]) =
            Default::default();
        match self {
            Self::Component(operand, _) | Self::Parenthesized(operand) | Self::Negate(operand) | Self::Not(operand) => {
                fixed_operands[0] = Some(operand)
            }
            Self::Complex(left, right) | Self::Binary(_, left, right) => {
                fixed_operands = [Some(left), Some(right), None]
            }
            Self::Range(bounds) => fixed_operands = bounds.each_ref().map(Option::as_ref),
            Self::Apply(base, list) => (fixed_operands[0], arguments) = (Some(base), list),
            Self::Defined(_, list) | Self::Constructor(_, list) | Self::ImpliedDo(list, _) => items = list,
            Self::Number(_) | Self::Logical(_) | Self::Boz(_) | Self::Text(_) | Self::Name(_) | Self::Star => {}
        }
        fixed_operands.into_iter().flatten().chain(items).chain(arguments.iter().map(|argument| &argument.value))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Intrinsic(BinaryOp),
    Equivalent,
    NotEquivalent,
    Concatenate,
}

impl Operator {
    /// The canonical spelling, as in `interface operator(==)`.
    pub fn get_spelling(self) -> &'static str {
        OPERATORS.iter().find(|(_, op, _)| *op == self).map_or("", |(spelling, ..)| spelling)
    }

    /// Parses an infix operator. Returns it with its precedence.
    pub fn from_spelling(spelling: &str) -> Option<(Self, u8)> {
        OPERATORS.iter().find(|(candidate, ..)| *candidate == spelling).map(|(_, op, precedence)| (*op, *precedence))
    }
}

/// Spelling, operator and precedence.
const OPERATORS: [(&str, Operator, u8); 23] = {
    use BinaryOp::*;
    use Operator::*;
    [
        ("+", Intrinsic(Add), 8),
        ("*", Intrinsic(Mul), 9),
        ("-", Intrinsic(Sub), 8),
        ("/", Intrinsic(Div), 9),
        ("**", Intrinsic(Pow), 10),
        ("//", Concatenate, 7),
        ("==", Intrinsic(Eq), 6),
        ("/=", Intrinsic(Ne), 6),
        ("<", Intrinsic(Lt), 6),
        ("<=", Intrinsic(Le), 6),
        (">", Intrinsic(Gt), 6),
        (">=", Intrinsic(Ge), 6),
        (".eq.", Intrinsic(Eq), 6),
        (".ne.", Intrinsic(Ne), 6),
        (".lt.", Intrinsic(Lt), 6),
        (".le.", Intrinsic(Le), 6),
        (".gt.", Intrinsic(Gt), 6),
        (".ge.", Intrinsic(Ge), 6),
        (".and.", Intrinsic(And), 4),
        (".or.", Intrinsic(Or), 3),
        (".eqv.", Equivalent, 2),
        (".neqv.", NotEquivalent, 2),
        (".xor.", NotEquivalent, 2),
    ]
};

#[derive(Clone, Debug)]
pub struct Argument {
    pub keyword: Option<Name>,
    pub value: Expr,
}

/// The loop control of a `do` loop, an implied do or one `forall` index.
#[derive(Clone, Debug)]
pub struct LoopControl {
    pub variable: Name,
    pub first: Expr,
    pub last: Expr,
    pub stride: Option<Expr>,
}

impl Expr {
    pub fn new(kind: ExprKind, span: Span) -> Self {
        let operand_height = kind.list_operands().map(|operand| operand.height).max().unwrap_or(0);
        Self(Arc::new(Node { kind, span, height: operand_height + 1 }))
    }

    pub fn as_name(&self) -> Option<&Name> {
        if let ExprKind::Name(name) = &self.kind { Some(name) } else { None }
    }

    /// The lower and upper bound of this dimension of a declaration. Each is `None` if it is omitted or `*`.
    pub fn split_bounds(&self) -> [Option<&Expr>; 2] {
        let (lower, upper) = match &self.kind {
            ExprKind::Range([lower, upper, _]) => (lower.as_ref(), upper.as_ref()),
            _ => (None, Some(self)),
        };
        [lower, upper.filter(|upper| !upper.is_star())]
    }

    pub fn is_star(&self) -> bool {
        matches!(self.kind, ExprKind::Star)
    }
}
