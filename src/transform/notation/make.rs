//! Kernels written in loopy's notation.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::domain::{Domain, extreme};
use super::instructions::Listing;
use super::nesting::{Item, Nest};
use super::parse_expr;
use super::syntax::{Parser, Syntax};
use super::typing::{Typing, truth};
use crate::analysis::Reduction;
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{
    BinaryOp, Dim, Expr, ExprKind, Intent, Kernel, Layout, Loop, Name, Node, Ref, Role, Rule, Statement, Type, Value,
    Variable, parse_identifier,
};
use crate::transform::names::{make_unique_name, refusal};
use crate::transform::parse_names;
use crate::transform::rules::inames_in;

const MAX_INAMES: usize = 2000;
const MAX_EXPANSION: f64 = 2e6;

/// A kernel from an isl set and instructions in loopy's notation. Reals are `float64`, arrays are in C order, and
/// their shapes follow from their subscripts. [`KernelText`] says more.
///
/// ```
/// let knl = fortile::make_kernel("{[i, k]: 0 <= i < m and 0 <= k < n}", "y[i] = sum(k, a[i, k]*x[k])")?;
/// assert_eq!(knl.variables["a"].to_string(), "argument a: float64[m, n]");
/// let knl = knl.split_iname("i", 64)?.tag_inames("i_outer:g.0, i_inner:l.0")?;
/// # Ok::<(), fortile::Error>(())
/// ```
pub fn make_kernel(domain: &str, instructions: &str) -> Result<Kernel> {
    KernelText { domains: vec![domain.into()], instructions: instructions.into(), ..KernelText::default() }.build()
}

/// All the arguments of `make_kernel`.
#[derive(Clone, Debug, Default)]
pub struct KernelText {
    pub name: Option<String>,
    /// isl sets. The bounds in one may use the inames of another, and temporaries.
    pub domains: Vec<String>,
    pub instructions: String,
    /// Declared arguments come first, in this order. The others follow by name.
    pub declarations: IndexMap<Name, Declaration>,
    /// Instructions run in textual order, even one that reads what only a later one writes.
    pub sequential: bool,
    /// Arrays have their first axis fastest unless they are declared otherwise.
    pub column_major: bool,
}

/// The declared properties of a variable. The others are inferred.
#[derive(Clone, Debug, Default)]
pub struct Declaration {
    pub ty: Option<Type>,
    pub shape: Option<Vec<String>>,
    pub column_major: Option<bool>,
    pub is_temporary: bool,
}

/// How the text uses a variable.
#[derive(Default)]
struct Use {
    rank: usize,
    is_read: bool,
    is_index: bool,
}

impl KernelText {
    /// Gives the variables in a list such as `"a, b"` a type.
    pub fn typed(mut self, names: &str, ty: Type) -> Self {
        parse_names(names).into_iter().for_each(|name| self.declarations.entry(name).or_default().ty = Some(ty));
        self
    }

    pub fn build(&self) -> Result<Kernel> {
        let domains = self.domains.iter().map(|text| Domain::read(text)).collect::<Result<Vec<_>>>()?;
        let inames = domains.iter().flat_map(|domain| &domain.inames);
        let bound = inames
            .map(|iname| Ok((parse_identifier(iname)?, Expr::iname(iname.clone()))))
            .collect::<Result<Vec<_>>>()?;
        if bound.len() > MAX_INAMES {
            return Err(Error::new(ErrorKind::Limit, format!("the domains have more than {MAX_INAMES} inames")));
        }
        let mut listing = Listing::read(&self.instructions)?;
        for instruction in &mut listing.instructions {
            if instruction.target().and_then(|name| self.declarations.get(name)).is_some_and(|entry| entry.is_temporary)
            {
                instruction.declaration.get_or_insert(None);
            }
        }
        let nest = Nest::new(&domains, &listing)?;
        let (variables, inferred) = self.variables(&nest, &listing)?;
        let mut kernel =
            Kernel::new(parse_identifier(self.name.as_deref().unwrap_or("loopy_kernel"))?, variables, vec![]);
        while widen_types(&mut kernel, &nest, &listing, &bound, &inferred)? {}
        let typing = Typing { kernel: &kernel, bound: &bound };
        let mut ids: IndexSet<Name> =
            listing.instructions.iter().filter_map(|instruction| instruction.id.clone()).collect();
        let leaves = nest
            .items
            .iter()
            .map(|item| leaf(&typing, item, &mut ids).map_err(|error| error.at(&item.instruction.span)));
        kernel.body = nest.tree(&typing, &leaves.collect::<Result<Vec<_>>>()?, self.sequential)?;
        if expanded_size(&kernel) > MAX_EXPANSION {
            return Err(Error::new(
                ErrorKind::Limit,
                format!("the rules expand to more than {MAX_EXPANSION} operations"),
            ));
        }
        self.with_shapes(with_closed_rules(kernel))
    }

    /// The variables without their extents, and the names of those whose type is that of their values.
    fn variables(&self, nest: &Nest, listing: &Listing) -> Result<(Vec<Variable>, IndexSet<Name>)> {
        let mut uses = IndexMap::new();
        let mut note = |syntax: &Syntax, bound: &[Name], is_index| record_uses(syntax, bound, is_index, &mut uses);
        nest.domains.iter().flat_map(|domain| &domain.conditions).for_each(|condition| note(condition, &[], true));
        nest.items.iter().flat_map(|item| item.instruction.operands()).for_each(|operand| note(operand, &[], false));
        listing.rules.iter().for_each(|rule| note(&rule.body, &rule.parameters, false));
        for extent in self.declarations.values().flat_map(|entry| entry.shape.iter().flatten()) {
            note(&Parser::whole(extent, Parser::expression)?, &[], true);
        }
        let mut declarations = self.declarations.clone();
        let mut written = IndexSet::new();
        for Item { instruction, .. } in &nest.items {
            let (Some(name), Some([target, _])) = (instruction.target(), &instruction.assignment) else { continue };
            let was_read = uses.get(name).is_some_and(|usage: &Use| usage.is_read);
            record_uses(target, &[], false, &mut uses);
            uses[name].is_read = was_read;
            written.insert(name.clone());
            if let Some(ty) = instruction.declaration {
                let declaration = declarations.entry(name.clone()).or_default();
                (declaration.is_temporary, declaration.ty) = (true, declaration.ty.or(ty));
            }
        }
        uses.retain(|name, _| nest.domain_of(name).is_none() && listing.rules.iter().all(|rule| rule.name != *name));
        uses.sort_keys();
        uses.keys().for_each(|name| _ = declarations.entry(name.clone()).or_default());
        let real =
            self.declarations.values().filter_map(|entry| entry.ty).filter(|ty| matches!(ty, Type::Real(_))).max();
        let (mut variables, mut inferred, unused) = (vec![], IndexSet::new(), Use::default());
        for (name, declaration) in declarations {
            let usage = uses.get(&name).unwrap_or(&unused);
            let is_inferred =
                declaration.ty.is_none() && written.contains(&name) && (declaration.is_temporary || !usage.is_read);
            let guess = if is_inferred {
                Type::BOOL
            } else if usage.is_index {
                Type::I32
            } else {
                real.unwrap_or(Type::F64)
            };
            let rank = declaration.shape.as_ref().map_or(usage.rank, Vec::len);
            let role = if declaration.is_temporary { Role::Local } else { Role::Argument(Intent::InOut) };
            let mut variable = Variable::new(
                parse_identifier(&name)?,
                declaration.ty.unwrap_or(guess),
                vec![Dim::from_extent(0); rank],
                role,
            );
            if rank > 1 && !declaration.column_major.unwrap_or(self.column_major) {
                variable.layout = Layout::Permuted((0..rank).rev().collect());
            }
            variables.push(variable);
            inferred.extend(is_inferred.then_some(name));
        }
        Ok((variables, inferred))
    }

    /// Gives each axis its declared extent, or one that holds all its subscripts.
    fn with_shapes(&self, kernel: Kernel) -> Result<Kernel> {
        let written = kernel.find_written_variables();
        let is_size = |part: &Expr| {
            part.as_load()
                .is_none_or(|array_ref| array_ref.subscripts.is_empty() && !written.contains(&array_ref.variable))
        };
        let mut reached = IndexMap::<(Name, usize), Option<Expr>>::new();
        for cursor in kernel.statements() {
            let loops: Vec<&Loop> = cursor.loops().collect();
            let evaluated =
                cursor.statement.exprs().chain(cursor.ancestors.iter().flat_map(|node| node.control_exprs()));
            let evaluated: Vec<Expr> = evaluated.map(|expr| kernel.expand_rules(expr)).collect();
            for Ref { variable, subscripts } in evaluated.iter().flat_map(Expr::loads).chain(cursor.statement.target())
            {
                for (axis, subscript) in subscripts.iter().enumerate() {
                    let end =
                        extreme(&(subscript.clone() + 1), true, &loops).filter(|end| !end.any(&|part| !is_size(part)));
                    let entry = reached.entry((variable.clone(), axis)).or_insert(end.clone());
                    *entry = entry.take().zip(end).map(|(a, b)| {
                        if a.flatten_operands(BinaryOp::Max).contains(&b) { a } else { a.max(b).to_index() }
                    });
                }
            }
        }
        let mut shaped = kernel.clone();
        for (name, variable) in Arc::make_mut(&mut shaped.variables) {
            let is_open_ended = variable.shape.len() == 1 && variable.is_argument();
            for (axis, dim) in variable.shape.iter_mut().enumerate() {
                let declared = self.declarations.get(name).and_then(|entry| entry.shape.as_ref());
                let declared = declared.map(|shape| parse_expr(&kernel, &shape[axis], &[])).transpose()?;
                let extent = declared.or_else(|| reached.get(&(name.clone(), axis))?.clone());
                let varies = |part: &Expr| !is_size(part) || matches!(part.kind(), ExprKind::Iname(_));
                if extent.as_ref().map_or(!is_open_ended, |extent| extent.any(&varies) || !extent.ty().is_integer()) {
                    return Err(refusal(format!("`{name}` needs a declared shape, in terms of the sizes")));
                }
                dim.extent = extent.map(|extent| extent.to_index());
            }
        }
        Ok(shaped)
    }
}

/// A bound on the operations of all statements once their rules are expanded.
fn expanded_size(kernel: &Kernel) -> f64 {
    /// The number of operations, and how many of them are inames that an argument may replace.
    fn size(expr: &Expr, rules: &IndexMap<&Name, (f64, f64)>) -> (f64, f64) {
        let parts = expr.operands().into_iter().map(|operand| size(operand, rules));
        match expr.kind() {
            ExprKind::Iname(_) => (1.0, 1.0),
            ExprKind::Rule(name, _) if let Some((all, inames)) = rules.get(name) => {
                let largest = parts.fold((1f64, 1f64), |most, part| (most.0.max(part.0), most.1.max(part.1)));
                (all + inames * (largest.0 - 1.0), inames * largest.1)
            }
            _ => parts.fold((1.0, 0.0), |sum, part| (sum.0 + part.0, sum.1 + part.1)),
        }
    }
    let mut rules = IndexMap::new();
    for (name, rule) in kernel.rules.iter() {
        let (all, inames) = size(&rule.body, &rules);
        rules.insert(name, (all.min(2.0 * MAX_EXPANSION), inames.min(2.0 * MAX_EXPANSION)));
    }
    let mut total = 0.0;
    kernel.walk(&mut |node| {
        let exprs = node.control_exprs().into_iter().chain(node.as_statement().into_iter().flat_map(Statement::exprs));
        total += exprs.map(|expr| size(expr, &rules).0.min(2.0 * MAX_EXPANSION)).sum::<f64>();
    });
    total
}

/// Makes the inames in the body of a rule further parameters of it.
fn with_closed_rules(mut kernel: Kernel) -> Kernel {
    let complete = |kernel: &Kernel, expr: &Expr| {
        expr.rewrite(&mut |part| {
            let ExprKind::Rule(name, call_arguments) = part.kind() else { return None };
            let further = kernel.rules[name].parameters[call_arguments.len()..].iter().cloned().map(Expr::iname);
            Some(part.with_operands(call_arguments.iter().cloned().chain(further).collect()))
        })
    };
    for position in 0..kernel.rules.len() {
        let body = complete(&kernel, &kernel.rules[position].body);
        let rule = &mut Arc::make_mut(&mut kernel.rules)[position];
        let free: Vec<Name> = inames_in(&body).into_iter().filter(|iname| !rule.parameters.contains(iname)).collect();
        *rule = Rule { parameters: [&rule.parameters[..], &free].concat(), body };
    }
    kernel.with_exprs(&mut |expr| complete(&kernel, expr))
}

fn record_uses(syntax: &Syntax, bound: &[Name], is_index: bool, uses: &mut IndexMap<Name, Use>) {
    let is_variable = |name: &&Name| match syntax {
        Syntax::Call(..) => false,
        Syntax::Multiple(..) => ***name != *"j",
        _ => !bound.contains(name) && !["True", "False", "true", "false"].contains(&&***name),
    };
    if let Some(name) = syntax.name().filter(is_variable) {
        let usage = uses.entry(name.clone()).or_default();
        *usage =
            Use { rank: usage.rank.max(syntax.operands().len()), is_read: true, is_index: usage.is_index || is_index };
    }
    let is_index = is_index || matches!(syntax, Syntax::Subscript(..));
    syntax.operands().iter().for_each(|operand| record_uses(operand, bound, is_index, uses));
}

/// Types the rules, and widens each inferred type to hold the values assigned. True when some type changed.
fn widen_types(
    kernel: &mut Kernel,
    nest: &Nest,
    listing: &Listing,
    bound: &[(Name, Expr)],
    inferred: &IndexSet<Name>,
) -> Result<bool> {
    kernel.rules = Arc::default();
    for rule in &listing.rules {
        let parameters = rule.parameters.iter().map(|name| (name.clone(), Expr::iname(name.clone())));
        let bound: Vec<_> = parameters.chain(bound.iter().cloned()).collect();
        let body = Typing { kernel, bound: &bound }.expr(&rule.body).map_err(|error| error.at(&rule.span))?;
        if Arc::make_mut(&mut kernel.rules)
            .insert(rule.name.clone(), Rule { parameters: rule.parameters.clone(), body })
            .is_some()
        {
            return Err(refusal(format!("the rule `{}` is defined twice", rule.name)).at(&rule.span));
        }
    }
    let mut changed = false;
    for Item { instruction, .. } in &nest.items {
        let (Some(name), Some([_, value])) = (instruction.target(), &instruction.assignment) else { continue };
        let Some(old) = inferred.get(name).map(|name| kernel.variables[name].ty) else { continue };
        let ty = Typing { kernel, bound }.expr(value).map_err(|error| error.at(&instruction.span))?.ty();
        let new = old.promote(if ty == Type::Index { Type::I32 } else { ty });
        Arc::make_mut(&mut kernel.variables)[name].ty = new;
        changed |= new != old;
    }
    Ok(changed)
}

/// The identity of a reduction.
fn neutral(op: BinaryOp, ty: Type) -> Expr {
    match op {
        BinaryOp::Min if ty.is_floating() => Expr::constant(Value::Real(f64::INFINITY), ty),
        BinaryOp::Max if ty.is_floating() => Expr::constant(Value::Real(f64::NEG_INFINITY), ty),
        _ => Reduction(op).get_initial_value(ty),
    }
}

fn leaf(typing: &Typing, item: &Item, ids: &mut IndexSet<Name>) -> Result<Vec<Node>> {
    let instruction = &item.instruction;
    let Some([target, value]) = &instruction.assignment else { return Ok(vec![]) };
    let target = typing.expr(target)?;
    let array_ref = target.as_load().ok_or_else(|| refusal(format!("`{target}` cannot be assigned to")))?;
    let value = item.starts.map_or_else(|| typing.expr(value), |op| Ok(neutral(op, target.ty())))?;
    let id = instruction.id.clone().unwrap_or_else(|| make_unique_name("insn", |id| ids.contains(id)));
    ids.insert(id.clone());
    let mut statement = Statement::assign(id, array_ref.clone(), value.cast(target.ty()), instruction.span.clone());
    statement.tags = instruction.tags.clone();
    statement.origin = item.loops.iter().map(|(iname, _)| (iname.clone(), Expr::iname(iname.clone()))).collect();
    let conditions = instruction.conditions.iter().map(|condition| typing.expr(condition).map(truth));
    Ok(Node::guarded(Expr::all(conditions.collect::<Result<Vec<_>>>()?), vec![statement.into()]))
}
