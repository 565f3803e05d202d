//! Reductions and products. Each element of a result is computed by its own loop, at its point of use.

use super::inquiry::get_max_value;
use super::{Call, create_constant};
use crate::diag::Result;
use crate::frontend::flow::VariableKind;
use crate::frontend::translate::Translator;
use crate::frontend::translate::expression::is_logical;
use crate::frontend::translate::operand::{
    Operand, axis_placeholder, axis_placeholders, compute_common_extents, create_elemental_result,
    create_one_based_bounds,
};
use crate::ir::{BinaryOp, Expr, Intrinsic, Type, Value};

pub fn get_dummy_names(name: &str) -> Option<&'static str> {
    Some(match name {
        "sum" | "product" | "maxval" | "minval" | "iall" | "iany" | "iparity" => "array dim mask",
        "any" | "all" | "parity" => "mask dim",
        "count" => "mask dim kind",
        "norm2" => "x dim",
        "maxloc" | "minloc" => "array dim mask kind back",
        "findloc" => "array value dim mask kind back",
        "dot_product" => "vector_a vector_b",
        "matmul" => "matrix_a matrix_b",
        _ => return None,
    })
}

/// The elements that a reduction combines.
struct ReductionDomain<'a> {
    stem: &'a str,
    array: &'a Operand,
    mask: Option<&'a Operand>,
    /// The axis to reduce. All of them when `None`.
    axis: Option<usize>,
}

impl Translator<'_> {
    pub(super) fn translate_reduction(&mut self, call: &Call) -> Result<Operand> {
        use BinaryOp::*;
        if matches!(call.name, "dot_product" | "matmul") {
            return self.translate_product(call);
        }
        let array = call.get_required_argument(0)?;
        let element = array.get_numeric_element(call.span)?;
        let (ty, mask) = (element.ty(), call.get_argument("mask").filter(|_| call.dummies[0] != "mask"));
        if array.rank() == 0 || mask.is_some_and(|mask| !mask.ty().is_some_and(is_logical)) {
            return Err(call.invalid_arguments_error());
        }
        compute_common_extents(&[array, mask.unwrap_or(array)], call.span)?;
        self.assume_conformance(&[array, mask.unwrap_or(array)]);
        let domain = ReductionDomain { stem: call.name, array, mask, axis: call.get_dim_axis(array.rank())? };
        let is_ordered = matches!(ty, Type::Int(_) | Type::Real(_));
        let (op, start) = match call.name {
            "findloc" => return self.translate_location(call, &domain),
            "maxloc" | "minloc" if is_ordered => return self.translate_location(call, &domain),
            "any" if is_logical(ty) => (Or, create_constant(0, ty)),
            "all" if is_logical(ty) => (And, create_constant(1, ty)),
            "parity" if is_logical(ty) => (Ne, create_constant(0, ty)),
            "count" if is_logical(ty) => {
                let ty = self.get_result_type(call, self.default_integer())?;
                let ones = create_elemental_result(
                    &[array],
                    Expr::select(element.cast(Type::BOOL), create_constant(1, ty), create_constant(0, ty)),
                    call.span,
                )?;
                return self.emit_reduction(&ReductionDomain { array: &ones, ..domain }, Add, create_constant(0, ty));
            }
            "norm2" if matches!(ty, Type::Real(_)) => return self.translate_norm2(&domain, ty),
            "sum" if !is_logical(ty) => (Add, create_constant(0, ty)),
            "product" if !is_logical(ty) => (Mul, create_constant(1, ty)),
            "maxval" if matches!(ty, Type::Real(_)) => {
                return self.translate_real_extremum(&domain, Max, -get_max_value(ty));
            }
            "minval" if matches!(ty, Type::Real(_)) => {
                return self.translate_real_extremum(&domain, Min, get_max_value(ty));
            }
            "maxval" if is_ordered => (Max, -get_max_value(ty) - create_constant(1, ty)),
            "minval" if is_ordered => (Min, get_max_value(ty)),
            "iall" if ty.is_integer() => (BitAnd, create_constant(-1, ty)),
            "iany" if ty.is_integer() => (BitOr, create_constant(0, ty)),
            "iparity" if ty.is_integer() => (BitXor, create_constant(0, ty)),
            _ => return Err(call.invalid_arguments_error()),
        };
        self.emit_reduction(&domain, op, start)
    }

    /// Emits the loops over `domain`. `visit` receives each element that the mask selects, and its indices along the
    /// reduced axes.
    fn emit_reduction_loops(
        &mut self,
        domain: &ReductionDomain,
        visit: impl FnOnce(&mut Self, Expr, &[Expr]) -> Result<()>,
    ) -> Result<()> {
        let extents = domain.array.extents(&self.span())?;
        let reduced_extents = domain.axis.map_or(&extents[..], |axis| &extents[axis..=axis]);
        self.for_each_element(domain.stem, reduced_extents, |this, indices| {
            let mut position = domain.axis.map_or(vec![], |_| axis_placeholders(extents.len() - 1));
            let first_axis = domain.axis.unwrap_or(0);
            position.splice(first_axis..first_axis, indices.iter().cloned());
            let visit_element = |this: &mut Self| {
                this.emit_element(domain.array, &position).and_then(|element| visit(this, element, indices))
            };
            match domain.mask {
                Some(mask) => this
                    .emit_element(mask, &position)
                    .and_then(|mask_element| this.emit_if(mask_element, visit_element)),
                None => visit_element(this),
            }
        })
    }

    /// The result of a reduction over `domain`. `compute` emits the steps for one element of it.
    fn create_reduction_result(
        &mut self,
        domain: &ReductionDomain,
        compute: impl FnOnce(&mut Self) -> Result<Expr>,
    ) -> Result<Operand> {
        let mut extents = domain.array.extents(&self.span())?;
        let Some(axis) = domain.axis.filter(|_| extents.len() > 1) else { return compute(self).map(Operand::from) };
        extents.remove(axis);
        let (prelude, element) = self.capture_steps(compute)?;
        Ok(Operand { prelude, ..Operand::array(element, &extents) })
    }

    /// Evaluates a reduction over a constant array at compile time.
    fn fold_constant_reduction(&mut self, domain: &ReductionDomain, op: BinaryOp, start: &Expr) -> Option<Expr> {
        let is_whole = domain.mask.is_none() && (domain.axis.is_none() || domain.array.rank() == 1);
        let values = is_whole.then(|| self.evaluate_elements(domain.array, &self.span()))?.ok()??;
        let add = |accumulator, value| {
            self.fold_constants(Expr::binary(op, accumulator, Expr::constant(value, start.ty())).cast(start.ty()))
        };
        values.into_iter().try_fold(start.clone(), |accumulator, value| {
            Some(add(accumulator, value)).filter(|value| value.operands().is_empty())
        })
    }

    /// `maxval` or `minval` of reals. NaNs are ignored, unless all elements are NaN.
    fn translate_real_extremum(&mut self, domain: &ReductionDomain, op: BinaryOp, when_empty: Expr) -> Result<Operand> {
        if let Some(constant) = self.fold_constant_reduction(domain, op, &when_empty) {
            return Ok(constant.into());
        }
        let real = |value| Expr::constant(Value::Real(value), when_empty.ty());
        let [no_elements, only_nan, has_number] = [0, 1, 2].map(|code| create_constant(code, Type::I32));
        self.create_reduction_result(domain, |this| {
            let identity = real(if op == BinaryOp::Max { f64::NEG_INFINITY } else { f64::INFINITY });
            let best = this.create_scalar(domain.stem, VariableKind::Local, identity);
            let seen = this.create_scalar(&format!("{}_seen", domain.stem), VariableKind::Local, no_elements.clone());
            this.emit_reduction_loops(domain, |this, element, _| {
                let element =
                    if element.as_load().is_some() { element } else { this.create_snapshot("element", element) };
                let element_class = Expr::select(element.clone().equals(&element), has_number.clone(), only_nan);
                this.emit_assignment(&best, Expr::binary(op, best.clone(), element));
                this.emit_assignment(&seen, seen.clone().max(element_class));
                Ok(())
            })?;
            let otherwise = Expr::select(seen.clone().equals(no_elements), when_empty.clone(), real(f64::NAN));
            Ok(Expr::select(seen.equals(has_number), best, otherwise))
        })
    }

    fn emit_reduction(&mut self, domain: &ReductionDomain, op: BinaryOp, start: Expr) -> Result<Operand> {
        if let Some(constant) = self.fold_constant_reduction(domain, op, &start) {
            return Ok(constant.into());
        }
        self.create_reduction_result(domain, |this| {
            let accumulator = this.create_scalar(domain.stem, VariableKind::Local, start);
            this.emit_reduction_loops(domain, |this, element, _| {
                this.emit_assignment(&accumulator, Expr::binary(op, accumulator.clone(), element));
                Ok(())
            })?;
            Ok(accumulator)
        })
    }

    /// The Euclidean norm, scaled by the largest magnitude above 1 so that squares do not overflow. As in gfortran, the
    /// squares of tiny elements vanish, and several infinities give NaN.
    fn translate_norm2(&mut self, domain: &ReductionDomain, ty: Type) -> Result<Operand> {
        self.create_reduction_result(domain, |this| {
            let scale = this.create_scalar("norm_scale", VariableKind::Local, create_constant(0, ty));
            this.emit_reduction_loops(domain, |this, element, _| {
                this.emit_assignment(&scale, scale.clone().max(Expr::call(Intrinsic::Abs, vec![element], ty)));
                Ok(())
            })?;
            let scale = this.create_scalar("norm_scale", VariableKind::Local, scale.max(create_constant(1, ty)));
            let accumulator = this.create_scalar("norm_sum", VariableKind::Local, create_constant(0, ty));
            this.emit_reduction_loops(domain, |this, element, _| {
                let is_infinite = Expr::call(Intrinsic::Abs, vec![element.clone()], ty).gt(get_max_value(ty));
                let ratio = Expr::select(is_infinite, create_constant(1, ty), element / &scale);
                this.emit_assignment(&accumulator, accumulator.clone() + ratio.pow(create_constant(2, Type::I32)));
                Ok(())
            })?;
            let has_several_infinities =
                scale.clone().gt(get_max_value(ty)).and(accumulator.clone().gt(create_constant(1, ty)));
            let norm = scale * Expr::call(Intrinsic::Sqrt, vec![accumulator], ty);
            Ok(Expr::select(has_several_infinities, Expr::constant(Value::Real(f64::NAN), ty), norm))
        })
    }

    fn translate_location(&mut self, call: &Call, domain: &ReductionDomain) -> Result<Operand> {
        let (ty, element_type) =
            (self.get_result_type(call, self.default_integer())?, domain.array.get_numeric_element(call.span)?.ty());
        let back =
            call.get_argument("back").map_or(Ok(Expr::bool(false)), |back| back.get_numeric_element(call.span))?;
        let search_value = call.get_argument("value").map(|value| value.get_numeric_element(call.span)).transpose()?;
        let (is_max, extents) = (call.name == "maxloc", domain.array.extents(call.span)?);
        let is_long = extents.iter().any(|extent| extent.as_int().is_none_or(|extent| extent > 256));
        let is_whole = domain.axis.is_none() || extents.len() == 1;
        let has_fast_path = is_long && is_whole && search_value.is_none() && back.as_bool() == Some(false);
        let search = |this: &mut Self| -> Result<Vec<Expr>> {
            let rank = if domain.axis.is_some() { 1 } else { domain.array.rank() };
            let location: Vec<Expr> =
                (0..rank).map(|_| this.create_scalar(call.name, VariableKind::Local, create_constant(0, ty))).collect();
            let best = this.create_scalar("best", VariableKind::Local, create_constant(0, element_type));
            let is_improvement = |element: &Expr| {
                Expr::binary(if is_max { BinaryOp::Gt } else { BinaryOp::Lt }, element.clone(), best.clone())
            };
            let update_if = |this: &mut Self, is_better, element, indices: &[Expr]| {
                this.emit_if(is_better, |this| {
                    this.emit_assignment(&best, element);
                    location
                        .iter()
                        .zip(indices)
                        .for_each(|(location, subscript)| this.emit_assignment(location, subscript.clone() + 1));
                    Ok(())
                })
            };
            let emit_general_search = |this: &mut Self| {
                this.emit_reduction_loops(domain, |this, element, indices| {
                    let is_first = location[0].clone().equals(create_constant(0, ty));
                    // A number replaces a NaN that came first.
                    let is_number = |value: &Expr| {
                        if element_type.is_floating() { value.clone().equals(value) } else { Expr::bool(true) }
                    };
                    let is_better = match &search_value {
                        Some(search_value) => element.clone().equals(search_value).and(is_first.or(&back)),
                        None => is_first
                            .or(is_improvement(&element))
                            .or(back.clone().and(element.clone().equals(&best)))
                            .or((!is_number(&best)).and(is_number(&element))),
                    };
                    update_if(this, is_better, element, indices)
                })
            };
            if !has_fast_path {
                return emit_general_search(this).map(|()| location);
            }
            // The fast path is a parallelizable argmax reduction. It finds nothing only if no element improves on the
            // identity.
            let identity = match (element_type.is_floating(), is_max) {
                (true, _) => {
                    Expr::constant(Value::Real(if is_max { f64::NEG_INFINITY } else { f64::INFINITY }), element_type)
                }
                (false, true) => -get_max_value(element_type) - create_constant(1, element_type),
                (false, false) => get_max_value(element_type),
            };
            this.emit_assignment(&best, identity);
            this.emit_reduction_loops(domain, |this, element, indices| {
                update_if(this, is_improvement(&element), element, indices)
            })?;
            this.emit_if(location[0].clone().equals(create_constant(0, ty)), emit_general_search)?;
            Ok(location)
        };
        if domain.axis.is_some() {
            return self.create_reduction_result(domain, |this| Ok(search(this)?.remove(0)));
        }
        let location: Vec<Operand> = search(self)?.into_iter().map(Operand::from).collect();
        self.concatenate(&location, ty, call.span)
    }

    /// `dot_product` and `matmul`: a sum of products along the last axis of one array and the first of the other.
    fn translate_product(&mut self, call: &Call) -> Result<Operand> {
        let mut factor = |position| {
            let argument = call.get_required_argument(position)?;
            let is_reread = call.name == "matmul" && !argument.prelude.is_empty();
            if is_reread { self.create_copy("factor", argument) } else { Ok(argument.clone()) }
        };
        let (left, right) = (factor(0)?, factor(1)?);
        let (rows, columns) = (left.extents(call.span)?, right.extents(call.span)?);
        let inner = rows.len().saturating_sub(1);
        if !matches!(
            (call.name, rows.len(), columns.len()),
            ("dot_product", 1, 1) | ("matmul", 2, 1 | 2) | ("matmul", 1, 2)
        ) {
            return Err(call.invalid_arguments_error());
        }
        let bounds = create_one_based_bounds(&[&rows[..], &columns[1..]].concat());
        let (left, right) = (
            left.reindex(&[], bounds.clone()),
            right.reindex(&[axis_placeholder(inner), axis_placeholder(inner + 1)], bounds),
        );
        let (mut a, b) = (left.get_numeric_element(call.span)?, right.get_numeric_element(call.span)?);
        if call.name == "dot_product" && matches!(a.ty(), Type::Complex(_)) {
            a = Expr::call(Intrinsic::Conjugate, vec![a.clone()], a.ty());
        }
        let (term, op) = match (is_logical(a.ty()), is_logical(b.ty())) {
            (true, true) => (a.and(b), BinaryOp::Or),
            (false, false) => (a * b, BinaryOp::Add),
            _ => return Err(call.invalid_arguments_error()),
        };
        self.assume_conformance(&[&left, &right]);
        let (zero, terms) =
            (create_constant(0, term.ty()), create_elemental_result(&[&left, &right], term, call.span)?);
        self.emit_reduction(
            &ReductionDomain { stem: call.name, array: &terms, mask: None, axis: Some(inner) },
            op,
            zero,
        )
    }
}
