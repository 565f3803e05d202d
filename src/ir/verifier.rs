//! Checks the structural invariants of a kernel in one traversal, without isl.

use super::{Expr, ExprKind, Kernel, Name, Node, Ref, Type};

/// The error describes the first violated invariant.
pub(crate) type Verification<T = ()> = Result<T, String>;

/// Checks that `nodes` are well formed inside `enclosing_inames`, with the variables and rules of `kernel`.
pub(crate) fn verify_nodes(kernel: &Kernel, enclosing_inames: Vec<&Name>, nodes: &[Node]) -> Verification {
    let mut verifier = Verifier { kernel, inames: enclosing_inames };
    nodes.iter().try_for_each(|node| verifier.verify_node(node))
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    /// The inames in scope, outermost first.
    inames: Vec<&'a Name>,
}

impl<'a> Verifier<'a> {
    fn verify_node(&mut self, node: &'a Node) -> Verification {
        node.control_exprs().into_iter().try_for_each(|expr| self.verify_expr(expr))?;
        let depth = self.inames.len();
        match node {
            Node::Loop(loop_node) => {
                let iname = &loop_node.iname;
                if self.inames.contains(&iname) {
                    return Err(format!("loop `{iname}` is nested in a loop of the same name"));
                }
                if let Some(bound) = node.control_exprs().into_iter().find(|bound| !bound.ty().is_integer()) {
                    return Err(format!("bound `{bound}` of loop `{iname}` has type {}", bound.ty()));
                }
                if let Some(flag) = &loop_node.while_flag {
                    self.verify_reference(&Ref::scalar(flag.clone()))?;
                } else if loop_node.upper.is_none() {
                    return Err(format!("loop `{iname}` has neither an upper bound nor a while flag"));
                }
                self.inames.push(iname);
            }
            Node::Guard(guard) if !matches!(guard.condition.ty(), Type::Logical(_)) => {
                return Err(format!("guard condition `{}` has type {}", guard.condition, guard.condition.ty()));
            }
            Node::Statement(statement) if let Some((target, value)) = statement.target().zip(statement.value()) => {
                statement.exprs().try_for_each(|expr| self.verify_expr(expr))?;
                let target_type = self.verify_reference(target)?;
                if target_type != value.ty() {
                    return Err(format!("`{target}` has type {target_type}, but `{value}` has type {}", value.ty()));
                }
            }
            _ => {}
        }
        node.body().iter().try_for_each(|child| self.verify_node(child))?;
        self.inames.truncate(depth);
        Ok(())
    }

    /// Returns the declared element type.
    fn verify_reference(&self, reference: &Ref) -> Verification<Type> {
        let name = &reference.variable;
        let variable = self.kernel.variables.get(name).ok_or_else(|| format!("variable `{name}` is not declared"))?;
        if variable.shape.len() != reference.subscripts.len() {
            return Err(format!(
                "`{reference}` does not match the rank of `{name}`, which is {}",
                variable.shape.len()
            ));
        }
        match reference.subscripts.iter().find(|subscript| !subscript.ty().is_integer()) {
            Some(subscript) => Err(format!("subscript `{subscript}` of `{name}` has type {}", subscript.ty())),
            None => Ok(variable.ty),
        }
    }

    fn verify_expr(&self, expr: &Expr) -> Verification {
        match expr.kind() {
            ExprKind::Iname(iname) if !self.inames.contains(&iname) => {
                return Err(format!("iname `{iname}` is used outside its loop"));
            }
            ExprKind::Load(reference) => {
                let declared_type = self.verify_reference(reference)?;
                if declared_type != expr.ty() {
                    return Err(format!("`{reference}` has type {declared_type}, but is loaded as {}", expr.ty()));
                }
            }
            ExprKind::Rule(name, arguments)
                if self.kernel.rules.get(name).is_none_or(|rule| rule.parameters.len() != arguments.len()) =>
            {
                return Err(format!("there is no rule `{name}` with {} parameters", arguments.len()));
            }
            ExprKind::GroupId(_) | ExprKind::LocalId(_) => return Err(format!("`{expr}` is valid only in a plan")),
            _ => {}
        }
        expr.operands().into_iter().try_for_each(|operand| self.verify_expr(operand))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diag::Span;
    use crate::ir::{Dim, Loop, Role, Statement, Value, Variable};

    fn verify_body(body: Vec<Node>) -> Verification {
        let kernel = Kernel::new("k", [Variable::new("x", Type::F64, vec![Dim::from_extent(8)], Role::Local)], body);
        verify_nodes(&kernel, vec![], &kernel.body)
    }

    fn build_loop(body: Vec<Node>) -> Vec<Node> {
        vec![Loop::new("i", 0, 7, body).into()]
    }

    fn build_assignment(value: Expr) -> Vec<Node> {
        vec![Statement::assign("s", Ref::element("x", [Expr::iname("i")]), value, Span::default()).into()]
    }

    #[test]
    fn malformed_kernels_are_rejected() {
        let valid = || build_assignment(Expr::constant(Value::Real(1.0), Type::F64));
        let assign_in_loop = |value| build_loop(build_assignment(value));
        assert_eq!(verify_body(build_loop(valid())), Ok(()));
        let cases = [
            (valid(), "iname `i` is used outside its loop"),
            (build_loop(build_loop(valid())), "loop `i` is nested in a loop of the same name"),
            (assign_in_loop(Expr::scalar("y", Type::F64)), "variable `y` is not declared"),
            (assign_in_loop(Expr::scalar("x", Type::F64)), "`x` does not match the rank of `x`, which is 1"),
            (
                assign_in_loop(Ref::element("x", [0.into()]).load(Type::F32)),
                "`x[0]` has type float64, but is loaded as float32",
            ),
            (
                assign_in_loop(Expr::constant(Value::Int(1), Type::I32)),
                "`x[i]` has type float64, but `1` has type int32",
            ),
            (
                assign_in_loop(Expr::new(ExprKind::Rule("f".into(), vec![]), Type::F64)),
                "there is no rule `f` with 0 parameters",
            ),
            (
                vec![Loop { upper: None, ..Loop::new("i", 0, 7, valid()) }.into()],
                "loop `i` has neither an upper bound nor a while flag",
            ),
        ];
        for (body, expected) in cases {
            assert_eq!(verify_body(body), Err(expected.into()));
        }
    }
}
