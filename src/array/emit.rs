//! Translates a form to a sequential kernel.

use super::form::{Action, ExtentClass, Form, Instruction, Level, Stride};
use super::graph::{Fold, Op};
use super::operation::Operation;
use super::philox::emit_philox;
use crate::analysis::Reduction;
use crate::diag::Span;
use crate::ir::{
    Assumption, BinaryOp, Dim, Expr, Intent, Intrinsic, Kernel, Layout, Loop, Name, Node, ProductOrder, Ref, Role,
    Statement, Type, Value, Variable,
};

/// The temporary that holds the term of a scan.
pub(super) const TERM: &str = "term";
const CARRY: &str = "carry";

/// The part of a nest that supplies a kernel argument at run time.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Extent(usize),
    Scalar(usize),
    Memory(usize),
    Offset(usize),
    /// The stride of an operand (first index) along a loop (second index).
    Stride(usize, usize),
    IndirectExtent(usize),
    IndirectStride(usize),
}

pub(super) fn iname(loop_index: usize) -> Name {
    format!("i{loop_index}").into()
}

/// Returns the kernel of `form` and the source of each of its arguments.
pub(super) fn emit_kernel(form: &Form) -> (Kernel, Vec<Source>) {
    let mut use_counts = vec![0; form.values.len()];
    for value in &form.values {
        let use_count = if matches!(
            value.action,
            Action::Map(Op::Extreme(_) | Op::Binary(BinaryOp::Pow)) | Action::Reduce(Fold::Extreme(_), _)
        ) {
            2
        } else {
            1
        };
        value.inputs.iter().for_each(|input| use_counts[*input] += use_count);
    }
    form.stores.iter().for_each(|store| use_counts[store.value] += 1);
    let reduced =
        form.values.iter().map(|value| if let Action::Reduce(_, level) = value.action { level } else { value.level });
    let level_count = reduced.chain(form.loops.iter().copied()).max().unwrap_or(0) + 1;
    let mut emitter = Emitter {
        form,
        kernel: Kernel {
            product_order: ProductOrder::Unspecified,
            ..Kernel::new(Operation::of(form).kernel_name(form.ty()), [], vec![])
        },
        sources: vec![],
        emitted_values: vec![None; form.values.len()],
        use_counts,
        bodies: vec![vec![]; level_count],
        is_emitted: vec![false; level_count],
        statement_count: 0,
    };
    for (loop_index, length) in form.extent_classes.iter().enumerate() {
        let extent = emitter.emit_extent(loop_index);
        if let ExtentClass::AtMost(max_extent) = length {
            let (condition, reason) = (extent.le(i64::from(*max_extent)), "the bound on a short axis".into());
            emitter.kernel.assumptions.push(Assumption {
                condition,
                reason,
                span: Span::default(),
                is_substituted: false,
            });
        }
    }
    (1..level_count).chain([0]).for_each(|level| emitter.emit_level(level));
    emitter.kernel.body = emitter.bodies.swap_remove(0);
    (emitter.kernel, emitter.sources)
}

struct Emitter<'a> {
    form: &'a Form,
    kernel: Kernel,
    sources: Vec<Source>,
    emitted_values: Vec<Option<Expr>>,
    use_counts: Vec<usize>,
    /// The statements emitted so far for each level.
    bodies: Vec<Vec<Node>>,
    is_emitted: Vec<bool>,
    statement_count: usize,
}

fn is_nan(value: &Expr) -> Expr {
    Expr::call(Intrinsic::IsNan, vec![value.clone()], Type::BOOL)
}

impl Emitter<'_> {
    fn declare(&mut self, variable: Variable, source: Source) {
        if !self.kernel.variables.contains_key(&variable.name) {
            self.kernel.add_variable(variable);
            self.sources.push(source);
        }
    }

    fn declare_argument(&mut self, name: String, ty: Type, source: Source) -> Expr {
        self.declare(Variable::new(&*name, ty, vec![], Role::Argument(Intent::In)), source);
        Expr::scalar(name, ty)
    }

    fn emit_extent(&mut self, loop_index: usize) -> Expr {
        if let ExtentClass::Exactly(length) = self.form.extent_classes[loop_index] {
            return Expr::index(length.into());
        }
        self.declare_argument(format!("n{loop_index}"), Type::I64, Source::Extent(loop_index)).to_index()
    }

    fn emit_stride(&mut self, stride: Stride, name: String, source: Source) -> Expr {
        stride.constant().map_or_else(|| self.declare_argument(name, Type::I64, source), Expr::index)
    }

    /// Returns the extent, stride and subscript of each axis of `operand`, and its offset.
    fn emit_axes(&mut self, operand: usize, subscript: Option<Expr>) -> (Vec<[Expr; 3]>, Expr) {
        let (operand_form, mut axes) = (&self.form.operands[operand], vec![]);
        for (loop_index, stride) in
            operand_form.strides.iter().enumerate().rev().filter(|(_, stride)| **stride != Stride::Zero)
        {
            let stride = self.emit_stride(
                *stride,
                format!("a{operand}_stride{loop_index}"),
                Source::Stride(operand, loop_index),
            );
            axes.push([self.emit_extent(loop_index), stride, Expr::iname(iname(loop_index))]);
        }
        if let Some((stride, subscript)) = operand_form.indirect.zip(subscript) {
            let extent =
                self.declare_argument(format!("a{operand}_extent"), Type::I64, Source::IndirectExtent(operand));
            axes.push([
                extent,
                self.emit_stride(stride, format!("a{operand}_stride"), Source::IndirectStride(operand)),
                subscript,
            ]);
        }
        // A rank-0 argument would be passed by value.
        if axes.is_empty() {
            axes.push([1.into(), 1.into(), 0.into()]);
        }
        axes.sort_by_key(|[_, stride, _]| stride.as_int().is_none());
        let offset = if operand_form.has_offset { Stride::Any } else { Stride::Zero };
        (axes, self.emit_stride(offset, format!("a{operand}_offset"), Source::Offset(operand)))
    }

    fn emit_array_ref(&mut self, operand: usize, ty: Type, subscript: Option<Expr>) -> Ref {
        let ((axes, offset), name) = (self.emit_axes(operand, subscript), format!("a{operand}"));
        let shape = axes.iter().map(|[extent, ..]| Dim::from_extent(extent)).collect();
        let strides = axes.iter().map(|[_, stride, _]| stride.to_index()).collect();
        let layout = Layout::Strided { offset: offset.to_index(), strides };
        let variable = Variable { layout, ..Variable::new(&*name, ty, shape, Role::Argument(Intent::InOut)) };
        self.declare(variable, Source::Memory(operand));
        Ref::element(name, axes.into_iter().map(|[.., subscript]| subscript))
    }

    fn create_statement(&mut self, target: Ref, value: Expr) -> Node {
        self.statement_count += 1;
        Statement::assign(format!("s{}", self.statement_count), target, value, Span::default()).into()
    }

    fn assign(&mut self, level: Level, temporary: &Expr, value: Expr) {
        let statement =
            temporary.as_load().map(|array_ref| self.create_statement(array_ref.clone(), value.cast(temporary.ty())));
        self.bodies[level].extend(statement);
    }

    fn emit_named_temporary(&mut self, name: &str, level: Level, value: Expr) -> Expr {
        let temporary = Expr::scalar(name, value.ty());
        self.kernel.add_variable(Variable::new(name, value.ty(), vec![], Role::Local));
        self.assign(level, &temporary, value);
        temporary
    }

    fn emit_temporary(&mut self, level: Level, value: Expr) -> Expr {
        self.emit_named_temporary(&format!("t{}", self.statement_count), level, value)
    }

    /// Emits the reductions and stores of `level` inside its loops.
    fn emit_level(&mut self, level: Level) {
        if std::mem::replace(&mut self.is_emitted[level], true) {
            return;
        }
        let form = self.form;
        let reductions = form.values.iter().enumerate().filter_map(|(position, value)| match value.action {
            Action::Reduce(fold, reduction_level) if reduction_level == level => {
                Some((position, fold, self.emit_value(value.inputs[0])))
            }
            _ => None,
        });
        for (position, fold, term) in reductions.collect::<Vec<_>>() {
            self.emitted_values[position] = Some(self.emit_reduction(fold, term, level));
        }
        // All values are loaded before any store, because a target may also be an operand.
        let stores: Vec<_> = form.stores.iter().filter(|store| store.level == level).collect();
        let mut writes = vec![];
        for store in &stores {
            let ty = form.values[store.value].ty;
            let mut value = self.emit_value(store.value).cast(ty);
            if stores.len() > 1 {
                value = self.emit_temporary(level, value);
            }
            let subscript = store.subscript.map(|subscript| self.emit_value(subscript));
            let array_ref = self.emit_array_ref(store.operand, ty, subscript);
            let value = store.update.map_or(value.clone(), |op| Expr::binary(op, array_ref.clone().load(ty), value));
            let guard = store.guard.map_or(Expr::bool(true), |guard| self.emit_value(guard));
            writes.extend(Node::guarded(guard, vec![self.create_statement(array_ref, value)]));
        }
        let mut body = [std::mem::take(&mut self.bodies[level]), writes].concat();
        for loop_index in (0..form.loops.len()).rev().filter(|loop_index| form.loops[*loop_index] == level) {
            body = vec![Loop::new(iname(loop_index), 0, self.emit_extent(loop_index) - 1, body).into()];
        }
        self.bodies[0].extend(body);
    }

    fn emit_reduction(&mut self, fold: Fold, term: Expr, level: Level) -> Expr {
        match fold {
            Fold::Extreme(op) if term.ty().is_floating() => {
                let has_nan = self.emit_reduction(Fold::Plain(BinaryOp::Or), is_nan(&term), level);
                let nan = Expr::constant(Value::Real(f64::NAN), term.ty());
                Expr::select(has_nan, nan, self.emit_reduction(Fold::Plain(op), term, level))
            }
            Fold::Plain(BinaryOp::Add)
                if self.form.has_wide_sums && matches!(term.ty(), Type::F32 | Type::Complex(4)) =>
            {
                self.emit_reduction(fold, term.cast(term.ty().promote(Type::F64)), level).cast(term.ty())
            }
            Fold::Plain(op) | Fold::Extreme(op) => {
                let accumulator = self.emit_temporary(0, Reduction(op).get_initial_value(term.ty()));
                self.assign(level, &accumulator, Expr::binary(op, accumulator.clone(), term));
                accumulator
            }
        }
    }

    fn emit_value(&mut self, position: usize) -> Expr {
        let Instruction { action, ty, ref inputs, level } = self.form.values[position];
        if let Action::Reduce(_, inner) = action {
            self.emit_level(inner);
        }
        if let Some(value) = &self.emitted_values[position] {
            return value.clone();
        }
        let value = match action {
            Action::Scalar(scalar_index) => {
                self.declare_argument(format!("c{scalar_index}"), ty, Source::Scalar(scalar_index))
            }
            Action::Load(operand) if self.form.operands[operand].ty.is_none() => {
                let (axes, offset) = self.emit_axes(operand, None);
                axes.iter().fold(offset.cast(ty), |sum, [_, stride, subscript]| match stride.as_int() {
                    Some(1) => sum + subscript.cast(ty),
                    _ => sum + subscript.cast(ty) * stride.cast(ty),
                })
            }
            Action::Load(operand) => {
                let subscript = inputs.first().map(|input| self.emit_value(*input));
                self.emit_array_ref(operand, ty, subscript).load(ty)
            }
            Action::Map(op) => {
                let operands = inputs.iter().map(|input| self.emit_value(*input)).collect();
                let value = self.emit_operation(op, ty, operands, level);
                // A scan operator must remain a single expression.
                if self.use_counts[position] > 1 && !value.reads(TERM) && !value.reads(CARRY) {
                    self.emit_temporary(level, value)
                } else {
                    value
                }
            }
            Action::Term => {
                let term = self.emit_value(inputs[0]).cast(ty);
                self.emit_named_temporary(TERM, level, term)
            }
            Action::Scan { exclusive } => {
                let initial = self.emit_value(inputs[0]).cast(ty);
                let carry = self.emit_named_temporary(CARRY, 0, initial);
                self.emit_value(inputs[1]);
                let combined = self.emit_value(inputs[2]);
                let result = if exclusive { self.emit_temporary(level, carry.clone()) } else { carry.clone() };
                self.assign(level, &carry, combined);
                result
            }
            Action::Carry | Action::Reduce(..) => Expr::scalar(CARRY, ty),
        };
        self.emitted_values[position].insert(value).clone()
    }

    fn emit_operation(&mut self, op: Op, ty: Type, operands: Vec<Expr>, level: Level) -> Expr {
        let (first, last) = (operands[0].clone(), operands[operands.len() - 1].clone());
        match op {
            Op::Unary(op) => Expr::unary(op, first),
            // A scalar exponent is usually 2, and a multiplication is much cheaper than `pow`.
            Op::Binary(BinaryOp::Pow)
                if ty.is_floating() && last.as_load().is_some_and(|array_ref| array_ref.subscripts.is_empty()) =>
            {
                Expr::select(last.clone().equals(2), first.clone() * &first, first.pow(last))
            }
            Op::Extreme(op) if ty.is_floating() => {
                let selects_first = Expr::binary(
                    if op == BinaryOp::Min { BinaryOp::Lt } else { BinaryOp::Gt },
                    first.clone(),
                    last.clone(),
                );
                Expr::select(selects_first.or(is_nan(&first)), first, last)
            }
            Op::Binary(op) | Op::Extreme(op) => Expr::binary(op, first, last),
            Op::Call(function) => Expr::call(function, operands, ty),
            Op::Cast => first.cast(ty),
            Op::Select => Expr::select(first, operands[1].clone(), last),
            Op::Power(exponent) => first.pow(Expr::constant(Value::Int(exponent.into()), Type::I32)),
            Op::Random => emit_philox(first, last, &mut |value| self.emit_temporary(level, value)),
        }
    }
}
