//! Converts the host side of a plan into the form that the runtime interprets.

use fortile_runtime::plan::{self, ExprId, Expressions, HostPlan, Signature, Step};
use rustc_hash::FxHashMap;

use super::source::get_default_width;
use super::{IndexWidth, Target};
use crate::diag::Span;
use crate::ir::{Expr, ExprKind, Name, Type};
use crate::lower::{HostOp, Plan, compute_offset, get_actual_length_name};

/// Converts expressions over a plan's arguments, and shares their common parts.
pub(super) struct ExprConverter<'a> {
    plan: &'a Plan,
    variable_indices: FxHashMap<Name, usize>,
    locals: Vec<(String, Type)>,
    converted: FxHashMap<Expr, ExprId>,
    pub expressions: Expressions,
}

impl<'a> ExprConverter<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let names =
            plan.arguments.iter().map(|argument| &argument.variable).map(|variable| match variable.is_scalar() {
                true => variable.name.clone(),
                false => get_actual_length_name(&variable.name),
            });
        Self {
            plan,
            variable_indices: names.zip(0..).collect(),
            locals: vec![],
            converted: FxHashMap::default(),
            expressions: Expressions::default(),
        }
    }

    /// A name that is no argument becomes a local.
    fn resolve_variable(&mut self, name: &Name, ty: Type) -> usize {
        *self.variable_indices.entry(name.clone()).or_insert_with(|| {
            self.locals.push((name.to_string(), ty));
            self.plan.arguments.len() + self.locals.len() - 1
        })
    }

    pub fn convert(&mut self, expr: &Expr) -> ExprId {
        if let Some(id) = self.converted.get(expr) {
            return *id;
        }
        let arguments = &self.plan.arguments;
        let node = match expr.kind() {
            ExprKind::Const(value) => plan::Expr::Constant(*value),
            ExprKind::Load(element)
                if !element.subscripts.is_empty()
                    && let Some(argument) =
                        arguments.iter().position(|argument| argument.variable.name == element.variable) =>
            {
                plan::Expr::Element {
                    argument,
                    offset: self.convert(&compute_offset(&arguments[argument].variable, &element.subscripts)),
                }
            }
            ExprKind::Load(scalar) => plan::Expr::Variable(self.resolve_variable(&scalar.variable, expr.ty())),
            ExprKind::Iname(name) => plan::Expr::Variable(self.resolve_variable(name, expr.ty())),
            ExprKind::Unary(op, operand) => plan::Expr::Unary(*op, self.convert(operand)),
            ExprKind::Binary(op, left, right) => plan::Expr::Binary(*op, self.convert(left), self.convert(right)),
            ExprKind::Call(function, operands) => {
                plan::Expr::Call(*function, operands.iter().map(|operand| self.convert(operand)).collect())
            }
            ExprKind::Cast(operand) => plan::Expr::Cast(self.convert(operand)),
            ExprKind::Select(condition, yes, no) => {
                plan::Expr::Select(self.convert(condition), self.convert(yes), self.convert(no))
            }
            ExprKind::Rule(..) | ExprKind::GroupId(_) | ExprKind::LocalId(_) => {
                unreachable!("`{expr}` is no expression of the host")
            }
        };
        let id = self.expressions.push(node, expr.ty());
        self.converted.insert(expr.clone(), id);
        id
    }

    fn convert_steps(&mut self, ops: &[HostOp], buffer_indices: &FxHashMap<&Name, usize>) -> Vec<Step> {
        let convert_step = |op: &HostOp| match op {
            HostOp::Assign { scalar, value } => {
                Step::Assign { variable: self.resolve_variable(scalar, value.ty()), value: self.convert(value) }
            }
            HostOp::Fetch { scalar, from } => Step::Fetch {
                variable: self.resolve_variable(scalar, Type::Index),
                buffer: buffer_indices[&from.variable],
                offset: self.convert(from.subscripts.first().unwrap_or(&Expr::index(0))),
            },
            HostOp::Loop { iname, lower, upper, condition, body } => Step::Loop {
                variable: self.resolve_variable(iname, Type::Index),
                lower: self.convert(lower),
                upper: self.convert(upper.as_ref().unwrap_or(&Expr::index(i64::MAX))),
                condition: self.convert(condition.as_ref().unwrap_or(&Expr::bool(true))),
                body: self.convert_steps(body, buffer_indices),
            },
            HostOp::If { condition, body } => {
                Step::If { condition: self.convert(condition), body: self.convert_steps(body, buffer_indices) }
            }
            HostOp::Launch { function, groups } => {
                Step::Launch { function: *function, group_counts: groups.each_ref().map(|count| self.convert(count)) }
            }
            HostOp::Stop { message, span } => Step::Stop { message: message.clone(), location: format_location(span) },
        };
        ops.iter().map(convert_step).collect()
    }
}

fn format_location(span: &Span) -> Option<String> {
    span.file().map(|_| span.to_string())
}

/// When every loop counter and offset fits 32 bits.
fn build_narrow_condition(plan: &Plan) -> Expr {
    let open_arrays = plan.arguments.iter().filter(|argument| argument.has_data_dependent_extent);
    let lengths = open_arrays.map(|argument| Expr::scalar(get_actual_length_name(&argument.variable.name), Type::I64));
    Expr::all(
        plan.index_bounds.iter().flatten().cloned().chain(lengths).map(|bound| bound.lt(IndexWidth::NARROW_LIMIT)),
    )
}

pub(crate) fn generate_host_plan(plan: &Plan, target: Target) -> HostPlan {
    let mut converter = ExprConverter::new(plan);
    plan.host_scalars.iter().for_each(|(name, ty)| _ = converter.resolve_variable(name, *ty));
    let variables = plan.arguments.iter().map(|argument| &argument.variable);
    let buffer_names =
        variables.clone().map(|variable| &variable.name).chain(plan.buffers.iter().map(|buffer| &buffer.name));
    let buffer_indices: FxHashMap<&Name, usize> = buffer_names.zip(0..).collect();
    let arguments = variables.map(|variable| plan::Argument {
        name: variable.name.to_string(),
        ty: variable.ty,
        is_array: !variable.is_scalar(),
    });
    let buffers = plan.buffers.iter().map(|buffer| plan::Buffer {
        name: buffer.name.to_string(),
        ty: buffer.ty,
        length: converter.convert(&buffer.length),
        contents: buffer.contents.clone(),
    });
    let buffers = buffers.collect();
    let checks = plan.checks.iter().map(|check| plan::Check {
        condition: converter.convert(&check.condition),
        message: check.message.clone(),
        location: format_location(&check.span),
    });
    let checks = checks.collect();
    let functions = plan.functions.iter().map(|function| Signature {
        buffers: function.buffers.iter().map(|used| buffer_indices[&used.name]).collect(),
        scalars: function.scalars.iter().map(|scalar| converter.convert(scalar)).collect(),
    });
    let (functions, has_narrow_code) = (functions.collect(), get_default_width(plan, target) == IndexWidth::Narrow);
    HostPlan {
        name: plan.name.to_string(),
        arguments: arguments.collect(),
        buffers,
        checks,
        functions,
        is_in_bounds: converter
            .convert(&Expr::all(plan.bounds_check_conditions.iter().map(|(_, condition)| condition.clone()))),
        fits_narrow_index: has_narrow_code.then(|| converter.convert(&build_narrow_condition(plan))),
        steps: converter.convert_steps(&plan.host, &buffer_indices),
        locals: converter.locals,
        expressions: converter.expressions,
    }
}
