//! The variant of a plan with run-time bounds checks, for calls whose sizes do not prove all subscripts in bounds.

use indexmap::IndexMap;

use super::device::Stops;
use super::traversal::OpTree;
use super::{BufferUse, Op, Plan};
use crate::analysis::collect_conditional_loads;
use crate::ir::{BinaryOp, Expr, Name, Ref, Type, Value};

const BOUNDS_STATUS: &str = "bounds status";

/// The scalar that holds the element count of the caller's `array`.
pub fn get_actual_length_name(array: &str) -> Name {
    format!("{array} given length").into()
}

impl Plan {
    /// The same plan with a bounds check at each access to an array in `bounds_check_conditions`. An out-of-bounds
    /// access is redirected to the first element, and the call fails at its end. The caller supplies
    /// `get_actual_length_name` of each array.
    pub fn with_bounds_checks(&self) -> Plan {
        let mut plan = Plan { bounds_check_conditions: vec![], ..self.clone() };
        let needs_check = |name: &Name| self.bounds_check_conditions.iter().any(|(array, _)| array == name);
        let arrays =
            self.arguments.iter().map(|argument| &argument.variable).filter(|variable| needs_check(&variable.name));
        let (mut stops, mut lengths) = (Stops::new(), IndexMap::new());
        for variable in arrays {
            let message = format!("with these sizes and data, a subscript of `{}` leaves the array", variable.name);
            stops.push((message, variable.span.clone()));
            lengths.insert(variable.name.clone(), Expr::scalar(get_actual_length_name(&variable.name), Type::I64));
        }
        let instrumenter = BoundsInstrumenter { lengths };
        for function in &mut plan.functions {
            let lengths: Vec<&Expr> =
                function.buffers.iter().filter_map(|buffer| instrumenter.lengths.get(&buffer.name)).collect();
            if !lengths.is_empty() {
                function.scalars.extend(lengths.into_iter().cloned());
                function.buffers.push(BufferUse { name: BOUNDS_STATUS.into(), ty: Type::I32, written: true });
                function.vector_loops.clear();
                function.body = instrumenter.instrument_ops(&function.body);
            }
        }
        plan.add_status_check(BOUNDS_STATUS, stops)
    }
}

struct BoundsInstrumenter {
    /// In the order of their stops.
    lengths: IndexMap<Name, Expr>,
}

impl BoundsInstrumenter {
    /// The status number for the array of `reference`, and the condition that `reference` is in bounds.
    fn build_bounds_check(&self, reference: &Ref) -> Option<(usize, Expr)> {
        let ((position, _, length), offset) =
            (self.lengths.get_full(&reference.variable)?, reference.subscripts.first()?);
        Some((position + 1, offset.clone().ge(0).and(offset.clone().cast(Type::I64).lt(length))))
    }

    /// `reference`, or the first element if it is out of bounds. Its subscript must be safe to evaluate.
    fn clamp_ref(&self, reference: &Ref) -> Option<Ref> {
        let offset = Expr::select(self.build_bounds_check(reference)?.1, reference.subscripts[0].clone(), 0.into());
        Some(Ref::element(reference.variable.clone(), [offset]))
    }

    fn instrument_expr(&self, expr: &Expr) -> Expr {
        expr.rewrite(&mut |part| Some(self.clamp_ref(part.as_load()?)?.load(part.ty())))
    }

    fn instrument_ops(&self, ops: &[Op]) -> Vec<Op> {
        ops.iter().flat_map(|op| self.emit_error_reports(op).into_iter().chain(self.instrument_op(op))).collect()
    }

    /// The operations that record an out-of-bounds access of `op` in the status buffer.
    fn emit_error_reports(&self, op: &Op) -> Vec<Op> {
        let mut accesses = Vec::from_iter(op.target().map(|target| (target.clone(), Expr::bool(true))));
        op.exprs().into_iter().for_each(|expr| collect_conditional_loads(expr, &Expr::bool(true), &mut accesses));
        let report = |(reference, is_executed): (Ref, Expr)| {
            let (status, is_in_bounds) = self.build_bounds_check(&reference)?;
            let (target, value) =
                (Ref::element(BOUNDS_STATUS, [0.into()]), Expr::constant(Value::Int(status as i64), Type::I32));
            let body = vec![Op::Atomic { target, op: BinaryOp::Max, value }];
            Some(Op::If { condition: self.instrument_expr(&is_executed.and(!is_in_bounds)), body, otherwise: vec![] })
        };
        accesses.into_iter().filter_map(report).collect()
    }

    fn instrument_op(&self, op: &Op) -> Vec<Op> {
        if let Op::Native { portable, .. } = op {
            return self.instrument_ops(portable);
        }
        let mut op = op.clone().map_blocks(|block| self.instrument_ops(&block));
        op.rewrite_own_exprs(|expr| self.instrument_expr(expr));
        op.rewrite_target(|target| self.clamp_ref(target));
        vec![op]
    }
}
