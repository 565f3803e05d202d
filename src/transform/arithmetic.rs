//! Steps that rewrite arithmetic.

use indexmap::{IndexMap, IndexSet};

use super::names::refusal;
use crate::diag::Result;
use crate::ir::{Action, BinaryOp, Expr, ExprKind, Kernel, Linear, Name, Node, Ref, Statement, Type, Value, evaluate};

declare_transform! {
    /// Evaluates operations on constants at compile time.
    fn fold_constants();
    struct FoldConstants {}
    rewrite(_, kernel) => Ok(fold_constants(&kernel));
}

/// Computes the operations on constants whose result is the same on every device.
fn fold_constants(kernel: &Kernel) -> Kernel {
    use BinaryOp::*;
    let fold = |part: &Expr| {
        let is_exact = match part.kind() {
            ExprKind::Unary(..) | ExprKind::Binary(Add | Sub, ..) => true,
            ExprKind::Binary(Mul | Div | Min | Max, ..) => !matches!(part.ty(), Type::Complex(_)),
            _ => false,
        };
        let is_constant = part.operands().iter().all(|operand| matches!(operand.kind(), ExprKind::Const(_)));
        let value = (is_exact && is_constant).then(|| evaluate(part, &|_| None))??;
        value.as_complex().is_finite().then(|| Expr::constant(value, part.ty()))
    };
    kernel.with_exprs(&mut |expr| expr.rewrite(&mut { fold }))
}

/// How a statement uses the accumulator.
enum Part {
    Clears,
    /// Adds or subtracts these products.
    Adds(Vec<(bool, Vec<Expr>)>),
    Reads,
}

struct Accumulator<'a> {
    kernel: &'a Kernel,
    name: Name,
    written: IndexSet<Name>,
}

impl Accumulator<'_> {
    fn part(&self, statement: &Statement) -> Result<Option<Part>> {
        let Action::Assign { target, value } = &statement.action else { return Ok(None) };
        let value = self.kernel.expand_rules(value);
        if target.variable != self.name {
            let reads = statement.exprs().any(|expr| self.kernel.expand_rules(expr).reads(&self.name));
            return Ok(reads.then_some(Part::Reads));
        }
        if matches!(value.kind(), ExprKind::Const(constant) if !constant.as_bool()) {
            return Ok(Some(Part::Clears));
        }
        let (own, added): (Vec<_>, Vec<_>) =
            value.split_terms(false).into_iter().partition(|(_, term)| term.reads(&self.name));
        if !matches!(&own[..], [(false, old)] if old.as_load() == Some(target))
            || target.subscripts.iter().any(|subscript| subscript.reads(&self.name))
        {
            return Err(
                refusal(format!("`{}` must only be set to zero and incremented", self.name)).at(&statement.span)
            );
        }
        Ok(Some(Part::Adds(
            added
                .into_iter()
                .map(|(negated, term)| (negated, term.strip_parentheses().flatten_operands(BinaryOp::Mul)))
                .collect(),
        )))
    }

    /// The key that identifies one sum: the accumulator's version, then its subscripts.
    fn key(&self, statement: &Statement, array_ref: &Ref) -> Vec<(Name, Expr)> {
        let version = statement.get_timestamp(&self.name).map_or(&[][..], |timestamp| timestamp.version());
        version
            .iter()
            .chain(&array_ref.subscripts)
            .zip(0..)
            .map(|(entry, index)| (format!("#{index}").into(), entry.clone()))
            .collect()
    }

    /// `factor` in terms of `key` alone, if it is invariant within one sum.
    fn template(&self, factor: &Expr, key: &[(Name, Expr)]) -> Option<Expr> {
        let is_loop = |part: &Expr| matches!(part.kind(), ExprKind::Iname(name) if !name.starts_with('#'));
        let (mut template, mut key) = (factor.clone(), key.to_vec());
        for position in 0..key.len() {
            let (name, entry) = key[position].clone();
            let terms = Linear::from_expr(&entry).terms;
            let Some((atom, sign)) = terms.iter().rfind(|(atom, factor)| is_loop(atom) && factor.abs() == 1) else {
                continue;
            };
            let ExprKind::Iname(iname) = atom.kind() else { continue };
            let solved = [(iname.clone(), (atom.clone() + (Expr::iname(name) - entry) * *sign).to_index())];
            template = template.substitute(&solved);
            key.iter_mut().for_each(|(_, entry)| *entry = entry.substitute(&solved));
        }
        let changes = |part: &Expr| {
            is_loop(part) || part.as_load().is_some_and(|array_ref| self.written.contains(&array_ref.variable))
        };
        (!template.any(&changes)).then_some(template)
    }

    /// Removes one factor per template from a product, and returns the templates that matched.
    fn divide(&self, factors: &mut Vec<Expr>, templates: &[Expr], key: &[(Name, Expr)]) -> Vec<Expr> {
        let mut take = |expected_template: &&Expr| {
            let position =
                factors.iter().position(|factor| self.template(factor, key).as_ref() == Some(expected_template));
            position.map(|position| factors.remove(position)).is_some()
        };
        templates.iter().filter(|expected_template| take(expected_template)).cloned().collect()
    }

    fn live_range(&self, statement: &Statement) -> u32 {
        statement.get_timestamp(&self.name).map_or(0, |timestamp| timestamp.live_range)
    }

    /// For each live range, the templates of the factors that all its terms have.
    fn common_factors(&self) -> Result<IndexMap<u32, Vec<Expr>>> {
        let mut common = IndexMap::<u32, Vec<Expr>>::new();
        for statement in self.kernel.statements().into_iter().map(|cursor| cursor.statement) {
            let (Some(Part::Adds(products)), Some(target)) = (self.part(statement)?, statement.target()) else {
                continue;
            };
            let key = self.key(statement, target);
            for (_, mut factors) in products {
                let all = || factors.iter().filter_map(|factor| self.template(factor, &key)).collect();
                let shared_factors = common.entry(self.live_range(statement)).or_insert_with(all);
                *shared_factors = self.divide(&mut factors, shared_factors, &key);
            }
        }
        common.retain(|_, templates| !templates.is_empty());
        Ok(common)
    }

    fn rewrite(&self, statement: &mut Statement, templates: &[Expr]) {
        let (before, ty) = (statement.clone(), self.kernel.variables[&self.name].ty);
        let product =
            |factors: Vec<Expr>| factors.into_iter().reduce(|a, b| a * b).unwrap_or(Expr::constant(Value::Int(1), ty));
        match (self.part(&before), &mut statement.action) {
            (Ok(Some(Part::Adds(products))), Action::Assign { target, value }) => {
                let key = self.key(&before, target);
                *value = products.into_iter().fold(target.clone().load(ty), |sum, (negated, mut factors)| {
                    self.divide(&mut factors, templates, &key);
                    if negated { sum - product(factors) } else { sum + product(factors) }
                });
            }
            // A sum of no terms must not evaluate its factors, which may be out of bounds or infinite.
            (Ok(Some(Part::Reads)), _) => statement.map_exprs(&mut |expr| {
                self.kernel.expand_rules(expr).rewrite(&mut |sum| {
                    let key = self.key(&before, sum.as_load().filter(|array_ref| array_ref.variable == self.name)?);
                    let factor = product(templates.iter().map(|template| template.substitute(&key)).collect());
                    Some(Expr::select(sum.clone().equals(0), sum.clone(), factor * sum))
                })
            }),
            _ => {}
        }
    }
}

declare_transform! {
    /// Moves the factors that are common to all increments of a temporary out of the sum.
    fn collect_common_factors_on_increment(variable: &str);
    struct CollectCommonFactors {
        #[script(rename("var_name"), ignore_next(&["vary_by_axes"]))]
        variable: Name,
    }
    rewrite(step, kernel) => collect_common_factors(&kernel, &step.variable);
}

/// Takes the factors that all increments of a temporary share out of them, and applies them where it is read.
fn collect_common_factors(kernel: &Kernel, variable: &str) -> Result<Kernel> {
    let variable = &kernel.variables[&kernel.find_variable(variable)?];
    let name = variable.name.clone();
    if !variable.is_local() || !variable.ty.is_floating() {
        return Err(refusal(format!("`{name}` is not a real or complex temporary"))
            .note("buffer_array makes one of an argument"));
    }
    if kernel.strict_fp {
        return Err(refusal("collecting factors changes the rounding, which strict floating point forbids"));
    }
    let steers = |node: &Node| node.control_exprs().into_iter().any(|expr| kernel.expand_rules(expr).reads(&name));
    if kernel.body.iter().any(|node| node.any(&steers)) {
        return Err(refusal(format!("a condition or a loop bound reads `{name}`")));
    }
    let accumulator = Accumulator { kernel, name, written: kernel.find_written_variables() };
    let common = accumulator.common_factors()?;
    if common.is_empty() {
        return Err(refusal(format!(
            "the increments of `{}` share no factor that stays the same for a whole sum",
            variable.name
        )));
    }
    Ok(kernel.with_statements(|statement| {
        if let Some(templates) = common.get(&accumulator.live_range(statement)) {
            accumulator.rewrite(statement, templates);
        }
    }))
}
