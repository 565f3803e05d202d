//! The extents of arrays: the storage that local ones need, and the equations between those of arguments.

use indexmap::IndexMap;

use super::{LatticeValue, Propagation};
use crate::frontend::flow::symbolic::{compute_bound, has_iname, remove_zero_clamp};
use crate::frontend::flow::variables::ArrayAxis;
use crate::ir::{Dim, Expr, Linear, Name, Ref, Role};

/// An axis of an array with the extent that it had when a bound was derived from it.
pub type Premise = (ArrayAxis, Expr);

/// Bounds on an integer that depends on data. They read only scalar arguments.
#[derive(Clone, PartialEq)]
pub struct Interval {
    lowest: Expr,
    highest: Expr,
    premises: Vec<Premise>,
}

impl Propagation<'_> {
    /// Solves the equality of two extents for a hidden extent argument that no earlier equation defines.
    pub(super) fn solve_extent_equation(&mut self, [left, right]: &[Expr; 2]) {
        let mut difference =
            (remove_zero_clamp(&self.simplify(left)) - remove_zero_clamp(&self.simplify(right))).to_index();
        let extent_equations = &self.variables.extent_equations;
        for _ in 0..extent_equations.len() {
            let substituted =
                difference.rewrite(&mut |part| extent_equations.get(&part.as_load()?.variable).cloned()).to_index();
            if std::mem::replace(&mut difference, substituted) == difference {
                break;
            }
        }
        if !self.is_pure(&difference) || has_iname(&difference) {
            return;
        }
        let solved = Linear::from_expr(&difference).terms.into_iter().find_map(|(atom, factor)| {
            let name = &atom.as_load()?.variable;
            let value = (atom.clone() - difference.clone() * factor).to_index();
            let is_hidden = matches!(self.variables.declarations[name].role(), Some(Role::Extent { .. }));
            (is_hidden && factor.abs() == 1 && !value.reads(name)).then(|| (name.clone(), value))
        });
        self.variables.extent_equations.extend(solved);
    }

    /// Grows array `name` to hold `dims` in every iteration. A data-dependent extent is left unknown.
    pub(super) fn allocate(&mut self, name: &Name, dims: &[Dim]) {
        let mut shape = vec![];
        for dim in dims {
            let mut premises = vec![];
            let extent =
                dim.extent.as_ref().and_then(|extent| self.bound_on_entry(&self.simplify(extent), true, &mut premises));
            let lower = self.bound_on_entry(&self.simplify(&dim.lower), true, &mut vec![]).unwrap_or(1.into());
            if !premises.is_empty() && !self.ranges.is_empty() {
                self.loop_premises.extend(premises);
                self.loop_allocations.push(name.clone());
            }
            shape.push(Dim { extent, lower });
        }
        let declaration = &mut self.variables.declarations[name];
        if !self.allocated.insert(name.clone()) {
            for (dim, earlier) in shape.iter_mut().zip(&declaration.shape) {
                dim.extent = dim.extent.take().zip(earlier.extent.as_ref()).map(|(new, old)| new.max(old).to_index());
            }
        }
        declaration.shape = shape;
    }

    /// At the end of a loop nest, withdraws the extents that rely on another which has grown since: they would be too
    /// small in a later iteration.
    pub(super) fn verify_loop_premises(&mut self) {
        let has_grown = |(ArrayAxis { array, axis }, extent): &Premise| {
            self.variables.declarations[array].shape[*axis].extent.as_ref() != Some(extent)
        };
        if self.loop_premises.iter().any(has_grown) {
            for name in &self.loop_allocations {
                self.variables.declarations[name].shape.iter_mut().for_each(|dim| dim.extent = None);
            }
        }
        self.loop_premises.clear();
        self.loop_allocations.clear();
    }

    /// The interval of a value that depends on data only through extents, if it is to be stored in `target`.
    pub(super) fn bound_assigned_value(&self, target: &Ref, value: &Expr) -> Option<Interval> {
        if self.variables.extent_limits.is_empty() || !value.ty().is_integer() {
            return None;
        }
        let mut premises = vec![];
        match [false, true].map(|is_upper_bound| self.bound_on_entry(value, is_upper_bound, &mut premises)) {
            [_, None] => self.get_extent_interval(target),
            [Some(lowest), Some(highest)] if !premises.is_empty() => Some(Interval { lowest, highest, premises }),
            _ => None,
        }
    }

    fn get_extent_interval(&self, load: &Ref) -> Option<Interval> {
        let limit = self.variables.extent_limits.get(&load.variable)?;
        let extent = self.variables.declarations[&limit.array].shape[limit.axis].extent.clone()?;
        Some(Interval { lowest: 0.into(), highest: extent.clone(), premises: vec![(limit.clone(), extent)] })
    }

    /// A bound on `value` over all iterations, in the values that the scalar arguments have on entry.
    /// Adds the extents that it relies on to `premises`.
    fn bound_on_entry(&self, value: &Expr, is_upper_bound: bool, premises: &mut Vec<Premise>) -> Option<Expr> {
        let mut symbols: IndexMap<&Ref, (Name, Interval)> = IndexMap::new();
        for load in value.loads() {
            let interval = match self.states.get(&load.variable) {
                Some(LatticeValue::Within(interval)) => Some(interval.clone()),
                _ if load.subscripts.is_empty() => None,
                _ => self.get_extent_interval(load),
            };
            if let Some(interval) = interval {
                let symbol = format!("interval#{}", symbols.len()).into();
                symbols.entry(load).or_insert((symbol, interval));
            }
        }
        let substituted = value.rewrite(&mut |part| {
            let (symbol, interval) = symbols.get(part.as_load()?)?;
            Some((Expr::iname(symbol.clone()) + &interval.lowest).cast(part.ty()))
        });
        let mut ranges = self.ranges.clone();
        for (symbol, interval) in symbols.into_values() {
            ranges.push((symbol, Some((interval.highest - interval.lowest).to_index())));
            let is_new = |premise: &Premise| !premises.contains(premise);
            let new_premises: Vec<Premise> = interval.premises.into_iter().filter(is_new).collect();
            premises.extend(new_premises);
        }
        let bound = compute_bound(&substituted, &ranges, is_upper_bound)?;
        let copied = |part: &Expr| self.entry_copies.get(&part.as_load()?.variable).cloned();
        let is_known =
            self.is_pure(&bound.rewrite(&mut |part| copied(part).map(|argument| Expr::index(1).cast(argument.ty()))));
        is_known.then(|| bound.rewrite(&mut |part| copied(part)))
    }

    /// Gives each array of `Variables::per_record_arrays` the extents of its array of records.
    pub(super) fn size_per_record_arrays(&mut self) {
        for (name, model) in &self.variables.per_record_arrays {
            let record_axes = self.variables.declarations[model].shape.clone();
            let shape = &mut self.variables.declarations[name].shape;
            shape.splice(shape.len() - record_axes.len().., record_axes);
        }
    }
}
