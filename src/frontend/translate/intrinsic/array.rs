//! Intrinsics that rearrange the elements of an array.

use super::Call;
use crate::diag::Result;
use crate::frontend::errors::unsupported;
use crate::frontend::translate::Translator;
use crate::frontend::translate::operand::{
    Content, Operand, axis_placeholder, axis_placeholders, create_one_based_bounds,
};
use crate::frontend::translate::shape::{delinearize, linearize};
use crate::ir::{Expr, Value};

pub fn get_dummy_names(name: &str) -> Option<&'static str> {
    Some(match name {
        "transpose" => "matrix",
        "spread" => "source dim ncopies",
        "reshape" => "source shape pad order",
        "cshift" => "array shift dim",
        "eoshift" => "array shift boundary dim",
        _ => return None,
    })
}

impl Translator<'_> {
    pub(super) fn translate_array_intrinsic(&mut self, call: &Call) -> Result<Operand> {
        let mut source = call.get_required_argument(0)?.clone().into_value();
        if !source.prelude.is_empty() && call.name != "transpose" {
            source = self.create_copy(call.name, &source)?.into_value();
        }
        let mut extents = source.extents(call.span)?;
        match (call.name, extents.len()) {
            ("transpose", 2) => Ok(source.reindex(
                &[axis_placeholder(1), axis_placeholder(0)],
                create_one_based_bounds(&[extents[1].clone(), extents[0].clone()]),
            )),
            ("spread", rank) => {
                let dim_axis = call.get_dim_axis(rank + 1)?.ok_or_else(|| call.invalid_arguments_error())?;
                let copies = call.get_required_argument(2)?.get_numeric_element(call.span)?.to_index();
                let mut position = axis_placeholders(rank + 1);
                position.remove(dim_axis);
                extents.insert(dim_axis, self.create_snapshot("copies", copies));
                Ok(source.reindex(&position, create_one_based_bounds(&extents)))
            }
            ("reshape", 1..) => self.translate_reshape(call, &source, &extents),
            ("cshift" | "eoshift", 1..) => self.translate_shift(call, &source, &extents),
            _ => Err(call.invalid_arguments_error()),
        }
    }

    /// The elements of a short vector whose length is constant.
    fn list_vector_elements(&mut self, call: &Call, vector: &Operand) -> Result<Vec<Expr>> {
        let length =
            vector.extents(call.span)?.first().and_then(Expr::as_int).filter(|length| (1..=15).contains(length));
        let length = length.filter(|_| vector.rank() == 1).ok_or_else(|| call.invalid_arguments_error())?;
        let item = |index| {
            let item = self.emit_element(vector, &[Expr::index(index)])?;
            Ok(self
                .evaluate_constant(&item)
                .map_or_else(|| self.create_snapshot("item", item.to_index()), |value| Expr::index(value.as_int())))
        };
        (0..length).map(item).collect()
    }

    fn translate_reshape(&mut self, call: &Call, source: &Operand, source_extents: &[Expr]) -> Result<Operand> {
        if call.get_argument("pad").is_some() {
            return Err(unsupported("`reshape` with `pad`", call.span));
        }
        let result_extents = self.list_vector_elements(call, call.get_required_argument(1)?)?;
        let mut order: Vec<usize> = (0..result_extents.len()).collect();
        if let Some(permutation) = call.get_argument("order") {
            let axis_of = |item: &Expr| usize::try_from(item.as_int()? - 1).ok();
            let permutation: Vec<usize> =
                self.list_vector_elements(call, permutation)?.iter().filter_map(axis_of).collect();
            if permutation.len() != order.len() || !order.iter().all(|axis| permutation.contains(axis)) {
                return Err(call.invalid_arguments_error());
            }
            order = permutation;
        }
        let (position, extents): (Vec<_>, Vec<_>) =
            order.iter().map(|axis_index| (axis_placeholder(*axis_index), result_extents[*axis_index].clone())).unzip();
        Ok(source.reindex(
            &delinearize(linearize(&position, &extents), source_extents),
            create_one_based_bounds(&result_extents),
        ))
    }

    fn translate_shift(&mut self, call: &Call, source: &Operand, extents: &[Expr]) -> Result<Operand> {
        let dim_axis = call.get_dim_axis(extents.len())?.unwrap_or(0);
        let mut position = axis_placeholders(extents.len());
        let mut other_axes = position.clone();
        other_axes.remove(dim_axis);
        let mut evaluate_per_line = |argument: &Operand| {
            if argument.rank() > 0 && argument.rank() != other_axes.len() {
                return Err(call.invalid_arguments_error());
            }
            let argument =
                if argument.prelude.is_empty() { argument.clone() } else { self.create_copy(call.name, argument)? };
            self.emit_element(&argument, &other_axes)
        };
        let shifted_subscript =
            (axis_placeholder(dim_axis) + evaluate_per_line(call.get_required_argument(1)?)?.to_index()).to_index();
        let boundary = call.get_argument("boundary").map(evaluate_per_line).transpose()?;
        position[dim_axis] = if call.name == "cshift" {
            shifted_subscript.clone().floor_mod(&extents[dim_axis])
        } else {
            shifted_subscript.clone()
        };
        let mut shifted = source.reindex(&position, create_one_based_bounds(extents));
        if call.name == "eoshift" {
            let element = shifted.get_numeric_element(call.span)?;
            let boundary = boundary.unwrap_or(Expr::constant(Value::Int(0), element.ty())).cast(element.ty());
            shifted.content = Content::Number(Expr::select(
                shifted_subscript.clone().ge(0).and(shifted_subscript.lt(&extents[dim_axis])),
                element,
                boundary,
            ));
        }
        Ok(shifted)
    }
}
