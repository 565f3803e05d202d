//! Checks the structural invariants of device functions and plans in one traversal, without isl.

use super::plan::{Function, HostOp, Op, Plan};
use super::traversal::{OpTree, walk_exprs, walk_ops};
use crate::ir::{Expr, ExprKind, Name, Ref, Verification};

/// An iname in scope, and whether its value differs between the work-items of a work-group.
type Scope<'a> = Vec<(&'a Name, bool)>;

/// Checks scoping, addressing, and that no barrier is control dependent on a work-item index.
pub fn verify_device_ops<'a>(ops: &'a [Op], host_inames: impl IntoIterator<Item = &'a Name>) -> Verification {
    verify_block(ops, &mut host_inames.into_iter().map(|iname| (iname, false)).collect())
}

fn verify_block<'a>(ops: &'a [Op], scope: &mut Scope<'a>) -> Verification {
    for op in ops {
        op.target().map_or(Ok(()), verify_address)?;
        let mut is_divergent = false;
        for expr in op.exprs() {
            is_divergent |= verify_expr(expr, scope)?;
        }
        if is_divergent && matches!(op, Op::If { .. } | Op::Loop { .. }) && op.has_barrier() {
            return Err(format!("a barrier depends on {:?}, which differs between work-items", op.exprs()));
        }
        let depth = scope.len();
        if let Op::Let { iname, .. } | Op::Loop { iname, .. } = op {
            scope.push((iname, is_divergent));
        }
        op.blocks().into_iter().try_for_each(|block| verify_block(block, scope))?;
        scope.truncate(depth);
    }
    Ok(())
}

fn verify_address(reference: &Ref) -> Verification {
    match reference.subscripts.len() {
        0 | 1 => Ok(()),
        count => Err(format!("`{reference}` has {count} subscripts, expected one offset")),
    }
}

/// Returns whether `expr` depends on a work-item index.
fn verify_expr(expr: &Expr, scope: &Scope) -> Verification<bool> {
    match expr.kind() {
        ExprKind::LocalId(_) => return Ok(true),
        ExprKind::Iname(iname) => {
            let binding = scope.iter().rfind(|(name, _)| *name == iname);
            return binding.map(|(_, is_divergent)| *is_divergent).ok_or_else(|| format!("iname `{iname}` is unbound"));
        }
        ExprKind::Rule(name, _) => return Err(format!("rule `{name}` is not expanded")),
        ExprKind::Load(reference) => verify_address(reference)?,
        _ => {}
    }
    expr.operands()
        .into_iter()
        .try_fold(false, |is_divergent, operand| Ok(verify_expr(operand, scope)? || is_divergent))
}

/// Checks the body as `verify_device_ops` does, and every access against the parameters and the storage.
pub fn verify_function(function: &Function) -> Verification {
    let host_inames = function.scalars.iter().filter_map(|scalar| match scalar.kind() {
        ExprKind::Iname(iname) => Some(iname),
        _ => None,
    });
    verify_device_ops(&function.body, host_inames)?;
    let mut accesses: Vec<_> = walk_ops(&function.body).filter_map(Op::target).map(|target| (target, true)).collect();
    walk_exprs(&function.body, &mut |expr| accesses.extend(expr.as_load().map(|source| (source, false))));
    for (reference, is_write) in accesses {
        let name = &reference.variable;
        let (is_array, is_writable) = if let Some(buffer) = function.buffers.iter().find(|buffer| buffer.name == *name)
        {
            (true, buffer.written)
        } else if let Some(storage) = function.storage.iter().find(|storage| storage.name == *name) {
            (storage.length.is_some(), true)
        } else if function.scalars.iter().any(|scalar| scalar.as_load() == Some(reference)) {
            (false, false)
        } else {
            return Err(format!("function `{}` does not declare `{name}`", function.name));
        };
        if is_array == reference.subscripts.is_empty() {
            return Err(format!("`{reference}` does not match the rank of `{name}`, which is {}", u8::from(is_array)));
        }
        if is_write && !is_writable {
            return Err(format!("function `{}` stores to the read-only parameter `{name}`", function.name));
        }
    }
    Ok(())
}

/// Checks that the host program defines its scalars and supplies the parameters of each launch.
pub fn verify_host_program(plan: &Plan) -> Verification {
    verify_host_block(plan, &plan.host, &mut vec![])
}

fn verify_host_block<'a>(plan: &'a Plan, ops: &'a [HostOp], scope: &mut Scope<'a>) -> Verification {
    let is_argument = |name: &Name| plan.arguments.iter().any(|argument| argument.variable.name == *name);
    let is_buffer = |name: &Name| is_argument(name) || plan.buffers.iter().any(|buffer| buffer.name == *name);
    let is_host_scalar = |name: &Name| plan.host_scalars.iter().any(|(scalar, _)| scalar == name);
    for op in ops {
        let (mut exprs, depth) = (op.exprs(), scope.len());
        match op {
            HostOp::Assign { scalar, .. } | HostOp::Fetch { scalar, .. } if !is_host_scalar(scalar) => {
                return Err(format!("host scalar `{scalar}` is not declared"));
            }
            HostOp::Launch { function: index, .. } => {
                let function = plan.functions.get(*index).ok_or_else(|| {
                    format!("a launch names function {index}, but the plan has {}", plan.functions.len())
                })?;
                if let Some(buffer) = function.buffers.iter().find(|buffer| !is_buffer(&buffer.name)) {
                    return Err(format!("buffer `{}` of function `{}` is not allocated", buffer.name, function.name));
                }
                exprs.extend(&function.scalars);
            }
            _ => {}
        }
        for expr in exprs {
            verify_expr(expr, scope)?;
            let mut names = expr.loads().into_iter().map(|reference| &reference.variable);
            if let Some(name) = names.find(|name| !is_host_scalar(name) && !is_argument(name)) {
                return Err(format!("the host reads `{name}`, which is neither an argument nor a host scalar"));
            }
        }
        if let HostOp::Loop { iname, .. } = op {
            scope.push((iname, false));
        }
        op.blocks().into_iter().try_for_each(|block| verify_host_block(plan, block, scope))?;
        scope.truncate(depth);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Type;
    use crate::lower::BufferUse;

    fn build_function(body: Vec<Op>) -> Function {
        let buffer = |name: &str, written| BufferUse { name: name.into(), ty: Type::Index, written };
        Function { name: "f".into(), buffers: vec![buffer("x", false), buffer("y", true)], body, ..Function::default() }
    }

    #[test]
    fn malformed_functions_are_rejected() {
        let store = |name: &str, subscripts: &[Expr]| Op::Store {
            target: Ref::element(name, subscripts.to_vec()),
            value: 0.into(),
        };
        let verify_op = |op: Op| {
            let value = Expr::new(ExprKind::LocalId(0), Type::Index);
            verify_function(&build_function(vec![Op::Let { iname: "i".into(), value, body: vec![op] }]))
        };
        assert_eq!(verify_op(store("y", &[Expr::iname("i")])), Ok(()));
        let body = vec![Op::Barrier { global_memory: false }];
        let cases = [
            (store("y", &[Expr::iname("j")]), "iname `j` is unbound"),
            (store("y", &[0.into(), 1.into()]), "`y[0, 1]` has 2 subscripts, expected one offset"),
            (store("y", &[]), "`y` does not match the rank of `y`, which is 1"),
            (store("z", &[]), "function `f` does not declare `z`"),
            (store("x", &[0.into()]), "function `f` stores to the read-only parameter `x`"),
            (
                Op::If { condition: Expr::iname("i").lt(4), body, otherwise: vec![] },
                "a barrier depends on [i < 4], which differs between work-items",
            ),
        ];
        for (op, expected) in cases {
            assert_eq!(verify_op(op), Err(expected.into()));
        }
    }

    #[test]
    fn malformed_host_programs_are_rejected() {
        let launch = |function| HostOp::Launch { function, groups: [1, 1, 1].map(Expr::index) };
        let cases = [
            (launch(1), "a launch names function 1, but the plan has 1"),
            (launch(0), "buffer `x` of function `f` is not allocated"),
            (HostOp::Assign { scalar: "s".into(), value: 0.into() }, "host scalar `s` is not declared"),
            (
                HostOp::If { condition: Expr::scalar("p", Type::BOOL), body: vec![] },
                "the host reads `p`, which is neither an argument nor a host scalar",
            ),
        ];
        for (op, expected) in cases {
            let plan = Plan { host: vec![op], functions: vec![build_function(vec![])], ..Plan::default() };
            assert_eq!(verify_host_program(&plan), Err(expected.into()));
        }
    }
}
