//! The host side of a plan, with every name resolved to an index.
//!
//! Two index spaces start with the arguments, in the order of the call. *Variables* continue with `locals`, and
//! *buffers* with `buffers`. The variable of a scalar argument holds its value on entry, and that of an array its
//! element count.

use fixedbitset::FixedBitSet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::scalar::{self, BinaryOp, Intrinsic, Type, UnaryOp, Value};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostPlan {
    pub name: String,
    pub expressions: Expressions,
    pub arguments: Vec<Argument>,
    /// The names and types of host scalars and loop counters. They start as zero.
    pub locals: Vec<(String, Type)>,
    pub buffers: Vec<Buffer>,
    /// Preconditions, tested in order.
    pub checks: Vec<Check>,
    /// Unless this holds, a subscript under a data-dependent guard may leave its array, and the guarded variant runs.
    pub is_in_bounds: ExprId,
    /// Whether 32-bit indices suffice. `None` if the plan has no code for them.
    pub fits_narrow_index: Option<ExprId>,
    pub steps: Vec<Step>,
    pub functions: Vec<Signature>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Argument {
    pub name: String,
    pub ty: Type,
    pub is_array: bool,
}

/// Device memory that the plan owns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Buffer {
    pub name: String,
    pub ty: Type,
    /// Elements. Negative counts as zero.
    pub length: ExprId,
    /// The contents of a constant table. Other buffers are temporaries, which start undefined.
    pub contents: Option<Vec<Value>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub condition: ExprId,
    pub message: String,
    pub location: Option<String>,
}

/// The parameters of a device function.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signature {
    pub buffers: Vec<usize>,
    pub scalars: Vec<ExprId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Assign {
        variable: usize,
        value: ExprId,
    },
    /// Waits for earlier launches and copies one element of a buffer into a variable.
    Fetch {
        variable: usize,
        buffer: usize,
        offset: ExprId,
    },
    /// Counts from `lower` to `upper` inclusive, while the condition holds before an iteration.
    Loop {
        variable: usize,
        lower: ExprId,
        upper: ExprId,
        condition: ExprId,
        body: Vec<Step>,
    },
    If {
        condition: ExprId,
        body: Vec<Step>,
    },
    /// Nothing runs when a count is below one.
    Launch {
        function: usize,
        group_counts: [ExprId; 3],
    },
    /// Refuses the call.
    Stop {
        message: String,
        location: Option<String>,
    },
}

impl Step {
    /// Visits the steps and all steps within them, parents first.
    pub(crate) fn walk<'a>(steps: &'a [Step], visit: &mut impl FnMut(&'a Step)) {
        for step in steps {
            visit(step);
            if let Step::Loop { body, .. } | Step::If { body, .. } = step {
                Self::walk(body, visit);
            }
        }
    }

    /// The expressions that this step itself evaluates, apart from a launch's parameters.
    pub(crate) fn list_expressions(&self) -> Vec<ExprId> {
        match self {
            Step::Assign { value: expr, .. } | Step::Fetch { offset: expr, .. } | Step::If { condition: expr, .. } => {
                vec![*expr]
            }
            Step::Loop { lower, upper, condition, .. } => vec![*lower, *upper, *condition],
            Step::Launch { group_counts, .. } => group_counts.to_vec(),
            Step::Stop { .. } => vec![],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExprId(u32);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Expr {
    Constant(Value),
    Variable(usize),
    /// An element of an array argument in host memory. Only footprints have these.
    Element {
        argument: usize,
        offset: ExprId,
    },
    Unary(UnaryOp, ExprId),
    Binary(BinaryOp, ExprId, ExprId),
    Call(Intrinsic, Vec<ExprId>),
    Cast(ExprId),
    Select(ExprId, ExprId, ExprId),
}

/// An arena of typed expressions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Expressions(Vec<(Expr, Type)>);

/// The values of variables, by index. `None` is an unknown value.
pub type Variables = [Option<Value>];

/// Reads the element of an argument at an offset.
pub(crate) type ElementLoader<'a> = dyn Fn(usize, i64) -> Option<Value> + 'a;

impl Expressions {
    pub fn push(&mut self, expr: Expr, ty: Type) -> ExprId {
        self.0.push((expr, ty));
        ExprId(self.0.len() as u32 - 1)
    }

    pub(crate) fn get(&self, id: ExprId) -> &(Expr, Type) {
        &self.0[id.0 as usize]
    }

    /// `None` for an unknown variable, on integer division by zero, and on overflow of an `Index`.
    pub(crate) fn evaluate(&self, id: ExprId, variables: &Variables) -> Option<Value> {
        self.evaluate_with_loads(id, variables, &|_, _| None)
    }

    pub(crate) fn evaluate_with_loads(&self, id: ExprId, variables: &Variables, load: &ElementLoader) -> Option<Value> {
        let evaluate = |operand: &ExprId| self.evaluate_with_loads(*operand, variables, load);
        let get_type = |operand: &ExprId| self.get(*operand).1;
        let (expr, ty) = self.get(id);
        let result = match expr {
            Expr::Constant(value) => *value,
            Expr::Variable(index) => (*variables.get(*index)?)?,
            Expr::Element { argument, offset } => load(*argument, evaluate(offset)?.as_int())?,
            Expr::Unary(op, operand) => scalar::apply_unary(*op, evaluate(operand)?),
            Expr::Binary(op, left, right) => {
                scalar::apply_binary(*op, evaluate(left)?, || evaluate(right), get_type(left))?
            }
            Expr::Call(function, operands) => {
                let values = operands.iter().map(evaluate).collect::<Option<SmallVec<Value, 2>>>()?;
                scalar::apply_intrinsic(*function, &values, get_type(operands.first()?))?
            }
            Expr::Cast(operand) => scalar::apply_cast(evaluate(operand)?, get_type(operand), *ty),
            Expr::Select(condition, yes, no) => evaluate(if evaluate(condition)?.as_bool() { yes } else { no })?,
        };
        Some(result.convert(*ty))
    }

    pub(crate) fn list_all_variables(&self) -> Vec<usize> {
        self.list_variables((0..self.0.len() as u32).map(ExprId))
    }

    /// The indices of the variables that any of `roots` reads, in ascending order.
    pub(crate) fn list_variables(&self, roots: impl IntoIterator<Item = ExprId>) -> Vec<usize> {
        let (mut pending, mut visited) = (Vec::from_iter(roots), FixedBitSet::with_capacity(self.0.len()));
        let mut variables = vec![];
        while let Some(id) = pending.pop() {
            match &self.get(id).0 {
                _ if visited.put(id.0 as usize) => {}
                Expr::Constant(_) => {}
                Expr::Variable(index) => variables.push(*index),
                Expr::Element { offset: operand, .. } | Expr::Unary(_, operand) | Expr::Cast(operand) => {
                    pending.push(*operand)
                }
                Expr::Binary(_, left, right) => pending.extend([left, right]),
                Expr::Call(_, operands) => pending.extend(operands),
                Expr::Select(condition, yes, no) => pending.extend([condition, yes, no]),
            }
        }
        variables.sort_unstable();
        variables.dedup();
        variables
    }
}
