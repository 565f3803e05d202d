//! Inlines short constant tables, so that unrolling turns their elements into literals.

use super::allocated::AllocatedKernel;
use super::launches::Launch;
use super::{Op, Storage};
use crate::diag::Result;
use crate::ir::{Expr, ExprKind, Node, Ref, Role, Space, Tag};

const MAX_TABLE_LENGTH: usize = 32;

/// Each work-item gets a copy of the tables that only unrolled loops index.
pub fn inline_tables(allocated: &AllocatedKernel, launch: &mut Launch) -> Result<()> {
    if !launch.has_multiple_work_items() {
        return Ok(());
    }
    let Launch { body, function, .. } = launch;
    let kernel = &allocated.kernel;
    let is_dynamic = |part: &Expr| match part.kind() {
        ExprKind::Iname(iname) => !matches!(kernel.tag(iname), Tag::Unroll | Tag::Ilp),
        ExprKind::Load(reference) => !matches!(kernel.variables[&reference.variable].role, Role::Constant(_)),
        _ => false,
    };
    for buffer in std::mem::take(&mut function.buffers) {
        let has_dynamic_index = |node: &Node| {
            let statement_exprs = node.as_statement().into_iter().flat_map(|statement| statement.exprs());
            let mut references = statement_exprs.chain(node.control_exprs()).flat_map(Expr::loads);
            references.any(|reference| {
                reference.variable == buffer.name
                    && reference.subscripts.iter().any(|subscript| subscript.any(&is_dynamic))
            })
        };
        match kernel.variables.get(&buffer.name).map(|variable| &variable.role) {
            Some(Role::Constant(values))
                if (1..=MAX_TABLE_LENGTH).contains(&values.len())
                    && !body.iter().any(|node| node.any(&has_dynamic_index)) =>
            {
                let stores = (0..).zip(values.iter()).map(|(index, value)| Op::Store {
                    target: Ref::element(buffer.name.clone(), [Expr::index(index)]),
                    value: Expr::constant(*value, buffer.ty),
                });
                function.body.splice(..0, stores);
                let (name, ty, length) = (buffer.name, buffer.ty, Some(values.len()));
                function.storage.push(Storage { name, ty, space: Space::Private, length });
            }
            _ => function.buffers.push(buffer),
        }
    }
    Ok(())
}
