//! Loop bound tightening.

use super::nest::{may_divide_by_zero, replace_loops, require_counted};
use crate::analysis::{BoundKind, ConstraintSystem, Facts, as_bound, relax_over_loops};
use crate::diag::Result;
use crate::ir::{BinaryOp, Expr, Kernel, Loop, Name, Node, statements};

declare_transform! {
    /// Narrows the bounds of a loop to the iterations that satisfy the guards inside it.
    #[doc = example!(r#"assert!(knl.tighten_iname("k")?.inames().contains("k"));"#)]
    fn tighten_iname(iname: &str);
    struct TightenIname {
        iname: Name,
    }
    rewrite(step, kernel) => tighten(kernel, &step.iname);
}

/// Turns each comparison that guards all statements of the loop and limits its index into a loop bound.
fn tighten(mut kernel: Kernel, iname: &str) -> Result<Kernel> {
    let (iname, facts) = (kernel.find_iname(iname)?, Facts::from_kernel(&kernel));
    kernel.body = replace_loops(&kernel.body, &iname, &mut |loop_node| {
        let (mut lower, mut upper) = (loop_node.lower.clone(), require_counted(loop_node)?.clone());
        let inside = statements(&loop_node.body);
        let shared =
            inside.first().map_or(&[][..], |first| &first.ancestors[..super::nest::shared_depth(inside.iter())]);
        let inner: Vec<&Loop> = shared.iter().filter_map(|node| node.as_loop()).collect();
        let guards = shared.iter().filter(|node| node.as_loop().is_none()).flat_map(|node| node.constraints());
        let conditions = guards
            .flat_map(|guard| guard.flatten_operands(BinaryOp::And))
            .filter_map(|part| relax_over_loops(&part, &inner));
        let mut context = ConstraintSystem::from_domain(&facts, &[&Node::from(loop_node.clone())]);
        let is_plain = |condition: &Expr| facts.is_static(condition) && !may_divide_by_zero(condition);
        for condition in conditions.filter(is_plain) {
            match as_bound(&condition, &Expr::iname(iname.clone())) {
                Some(_) if context.implies(&condition)? => continue,
                Some((BoundKind::Lower, bound)) => lower = lower.max(bound).to_index(),
                Some((BoundKind::Upper, bound)) => upper = upper.min(bound).to_index(),
                None => continue,
            }
            context.assume(&condition, 0);
        }
        Ok(vec![Loop { lower, upper: Some(upper), ..loop_node.clone() }.into()])
    })?;
    Ok(kernel)
}
