//! Rewrites subexpressions, also inside rule bodies, and keeps the rules for later steps.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::names::make_unique_name;
use super::rules::inames_in;
use crate::ir::{Expr, ExprKind, Kernel, Name, Node, Rule};

pub(super) struct RuleEditor<'a> {
    kernel: &'a Kernel,
    /// Each changed copy of a rule, with the name of that rule.
    copies: IndexMap<Name, (Name, Rule)>,
}

impl<'a> RuleEditor<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        Self { kernel, copies: IndexMap::new() }
    }

    /// A use of a rule whose body changes becomes a use of a copy. Inames that `replace` brings in become further
    /// parameters of the copy.
    pub fn rewrite(&mut self, expr: &Expr, replace: &dyn Fn(&Expr) -> Option<Expr>) -> Expr {
        expr.rewrite(&mut |part| {
            replace(part).or_else(|| {
                let ExprKind::Rule(name, arguments) = part.kind() else { return None };
                let rule = self.kernel.rules.get(name)?;
                let primed: Vec<Name> = rule.parameters.iter().map(|name| format!("{name}'").into()).collect();
                let before = rule.instantiate(&Vec::from_iter(primed.iter().cloned().map(Expr::iname)));
                let after = Some(self.rewrite(&before, replace)).filter(|after| *after != before)?;
                let further: Vec<Name> =
                    inames_in(&after).into_iter().filter(|iname| !primed.contains(iname)).collect();
                let mut parameters = rule.parameters.clone();
                further.iter().for_each(|iname| {
                    parameters.push(make_unique_name(iname, |name| parameters.contains(&name.into())))
                });
                let values = primed.iter().chain(&further).cloned().zip(parameters.iter().cloned().map(Expr::iname));
                let copy = self.copy(name, Rule { body: after.substitute(&Vec::from_iter(values)), parameters });
                let arguments = arguments.iter().cloned().chain(further.into_iter().map(Expr::iname));
                Some(Expr::new(ExprKind::Rule(copy, arguments.collect()), part.ty()))
            })
        })
    }

    fn copy(&mut self, of: &Name, rule: Rule) -> Name {
        let is_same = |(source, existing): &(Name, Rule)| {
            (source, &existing.parameters, &existing.body) == (of, &rule.parameters, &rule.body)
        };
        let existing = self.copies.iter().find(|(_, copy)| is_same(copy)).map(|(name, _)| name.clone());
        existing.unwrap_or_else(|| {
            let name = make_unique_name(&format!("{of}_copy"), |name| {
                self.kernel.has_name(name) || self.copies.contains_key(name)
            });
            self.copies.insert(name.clone(), (of.clone(), rule));
            name
        })
    }

    /// The kernel with its rewritten body. The first copy of a rule that is now unused takes over its name.
    pub fn finish(self, body: Vec<Node>) -> Kernel {
        let mut kernel = Kernel { body, ..self.kernel.clone() };
        if self.copies.is_empty() {
            return kernel;
        }
        self.copies.iter().for_each(|(name, (_, rule))| kernel.add_rule(name, rule.clone()));
        let mut needed = IndexSet::new();
        kernel.walk(&mut |node| {
            let evaluated = node.as_statement().into_iter().flat_map(|statement| statement.exprs());
            evaluated.chain(node.control_exprs()).for_each(|expr| collect_used_rules(&kernel, expr, &mut needed));
        });
        let mut heirs = IndexMap::<&Name, &Name>::new();
        for (copy, (source, _)) in self.copies.iter().filter(|(_, (source, _))| !needed.contains(source)) {
            heirs.entry(source).or_insert(copy);
        }
        let is_stale = |name: &Name| {
            let mut reached = IndexSet::from([name.clone()]);
            collect_used_rules(&kernel, &kernel.rules[name].body, &mut reached);
            reached.iter().any(|used| heirs.contains_key(used))
        };
        let stale: Vec<Name> = kernel.rules.keys().filter(|name| is_stale(name)).cloned().collect();
        Arc::make_mut(&mut kernel.rules).retain(|name, _| !stale.contains(name));
        let inherited: IndexMap<&Name, &Name> = heirs.into_iter().map(|(source, copy)| (copy, source)).collect();
        kernel.with_names(&|name| (*inherited.get(name).unwrap_or(&name)).clone())
    }
}

/// Adds the rules that an expression uses, directly or not.
fn collect_used_rules(kernel: &Kernel, expr: &Expr, used_rules: &mut IndexSet<Name>) {
    expr.walk(&mut |part| match part.kind() {
        ExprKind::Rule(name, _) if used_rules.insert(name.clone()) => {
            kernel.rules.get(name).into_iter().for_each(|rule| collect_used_rules(kernel, &rule.body, used_rules))
        }
        _ => {}
    });
}
