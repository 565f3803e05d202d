//! Buffering part of an array in a temporary across inner loops.

use super::names::{make_unique_name, refusal};
use super::nest::wrap;
use super::region::{Region, Rerouted};
use super::reroute::version_stamp;
use super::rules::inames_in;
use super::{Expression, Match};
use crate::analysis::{Access, Facts, Reduction, collect_accesses, find_carried_read};
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Dim, Expr, ExprKind, Kernel, Loop, Name, Node, Ref, Role, Space, Tag, Variable};

declare_transform! {
    /// Reads and writes an array through the temporary `{variable}_buf`, which spans `buffer_inames`.
    fn buffer_array(variable: &str, buffer_inames: &str);
    #[doc = example!(
        r#"let knl = knl.buffer_array_with("c", "", |sum| sum.init_expression("0").store_expression("base + buffer"))?;"#
        r#"assert!(knl.variables["c_buf"].is_scalar());"#
    )]
    fn buffer_array_with(
        init_expression: &str, store_expression: &str, within: &str, default_tag: &str, temporary_address_space: &str
    );
    struct BufferArray {
        #[script(rename("var_name"))]
        variable: Name,
        #[script(print_positionally)]
        buffer_inames: Vec<Name> = vec![],
        /// In terms of `base`. By default the buffer is initialized as a copy.
        init_expression: Option<Expression> = None,
        /// In terms of `base` and `buffer`. By default the buffer is copied back.
        store_expression: Option<Expression> = None,
        within: Match = Match::All,
        /// The tag of the new loops.
        default_tag: Tag = Tag::WorkItemAuto,
        temporary_address_space: Option<Space> = None,
        /// Each written row starts at a multiple of this many elements of the buffer.
        #[script(ignore_next(&["fetch_bounding_box"]))]
        alignment: Option<i64> = None,
    }
    rewrite(step, kernel) => buffer_array(kernel, step);
}

fn buffer_array(kernel: Kernel, options: &BufferArray) -> Result<Kernel> {
    let name = kernel.find_variable(&options.variable)?;
    let swept = kernel.find_inames(&options.buffer_inames)?;
    let mut kernel = kernel.with_copies_absorbed();
    kernel.body = kernel.map_exprs_within(&options.within, &mut |expr| {
        kernel.expose(expr, &|part| part.as_load().is_some_and(|array_ref| array_ref.variable == name))
    });
    let (facts, statements) = (Facts::from_kernel(&kernel), kernel.statements());
    let chosen = statements.iter().filter(|cursor| options.within.matches(&kernel, cursor));
    let accesses: Vec<Access> = chosen
        .flat_map(|cursor| collect_accesses(&kernel, cursor))
        .filter(|access| access.array_ref.variable == name && access.control_depth.is_none())
        .collect();
    if accesses.is_empty() {
        return Err(refusal(format!("no statement accesses `{name}`")));
    }
    let reduction = reduction_form(&kernel, options, &accesses)?;
    // A buffer that has to be private stays inside the serial loops that select its element.
    let selects = |loop_node: &Loop| {
        accesses[0]
            .array_ref
            .subscripts
            .iter()
            .chain(accesses[0].version())
            .any(|subscript| subscript.uses_iname(&loop_node.iname))
    };
    let is_fixed = |loop_node: &Loop| match kernel.tag(&loop_node.iname) {
        _ if swept.contains(&loop_node.iname) => false,
        Tag::For => options.temporary_address_space == Some(crate::ir::Space::Private) && selects(loop_node),
        tag => matches!(tag, Tag::Group(_)),
    };
    let region = Region::around(&kernel, &facts, &accesses, &swept, &is_fixed, None)?;

    let array = &kernel.variables[&name];
    let buffer = kernel.fresh_name(&format!("{name}_buf"));
    let axes: Vec<usize> = (0..array.shape.len()).filter(|axis| !region.sides[*axis].is_single()).collect();
    // If each work-item accesses one row, an odd row length avoids bank conflicts in local memory.
    let is_by_rows = axes.iter().skip(1).any(|axis| {
        inames_in(&accesses[0].array_ref.subscripts[*axis]).iter().any(|iname| kernel.tag(iname) == Tag::WorkItem(0))
    });
    let unit = options.alignment.unwrap_or(1);
    if !(1..=1024).contains(&unit) {
        return Err(refusal(format!("`alignment` must be from 1 to 1024 elements, not {unit}")));
    }
    let written = (0..array.shape.len()).map(|axis| region.written_side(axis)).collect::<Result<Vec<_>>>()?;
    let margin = axes.first().map_or(0, |axis| written[*axis].0);
    let shift = |axis: &usize| if *axis == axes[0] { (-margin).rem_euclid(unit) } else { 0 };
    let extent = |axis: &usize| match region.sides[*axis].length.as_int() {
        _ if unit > 1 && *axis == axes[0] => {
            Dim::from_extent((region.sides[*axis].length.clone() + shift(axis) + unit - 1).floor_div(unit) * unit)
        }
        Some(length)
            if is_by_rows && *axis == axes[0] && options.temporary_address_space == Some(crate::ir::Space::Local) =>
        {
            Dim::from_extent(length | 1)
        }
        _ => Dim::from_extent(&region.sides[*axis].length),
    };
    let shape = axes.iter().map(extent).collect();
    let mut result = kernel.clone();
    result.add_variable(Variable {
        space: options.temporary_address_space,
        ..Variable::new(buffer.clone(), array.ty, shape, Role::Local)
    });
    let transfer = |result: &mut Kernel, role: &str, is_store: bool, skips_written: bool| -> Result<Vec<Node>> {
        let (mut offsets, mut headers) = (vec![Expr::index(0); array.shape.len()], vec![]);
        for &axis in &axes {
            let iname =
                make_unique_name(&format!("{name}_{role}_{}", array.axis_name(axis)), |name| kernel.has_name(name));
            result.set_tag(&iname, options.default_tag);
            let (first, length) = if is_store { written[axis].clone() } else { (0, region.sides[axis].length.clone()) };
            headers.insert(0, Loop::new(iname.clone(), 0, length - 1, vec![]).into());
            offsets[axis] = (Expr::iname(iname) + first).to_index();
        }
        let element = Ref::element(
            name.clone(),
            region.sides.iter().zip(&offsets).map(|(side, offset)| side.start.clone() + offset),
        );
        let copy = Ref::element(buffer.clone(), axes.iter().map(|axis| offsets[*axis].clone() + shift(axis)));
        let [base, held] = [&element, &copy].map(|array_ref| array_ref.clone().load(array.ty));
        let (target, value, guard) = match (is_store, reduction) {
            (false, Some(kind)) => (copy, kind.identity(array.ty), Expr::bool(true)),
            (false, None) if skips_written => (copy, base, region.only_read(&element, &headers)?),
            (false, None) => (copy, base, region.guard(&element, false)?),
            (true, Some(Reduction(op))) => {
                (element.clone(), Expr::binary(op, base, held), region.guard(&element, true)?)
            }
            (true, None) => (element.clone(), held, region.guard(&element, true)?),
        };
        let mut statement = region.statement(kernel.fresh_id(&format!("{role}_{name}")), target, value);
        statement.is_async_prefetch = !is_store && options.temporary_address_space == Some(crate::ir::Space::Local);
        statement.atomic = is_store && reduction.is_some() && accesses[0].cursor.statement.atomic;
        statement.set_timestamp(&buffer, version_stamp(0, region.version()));
        Ok(wrap(region.repeated.iter().copied().chain(&headers), Node::guarded(guard, vec![statement.into()])))
    };

    let relocate = |array_ref: &Ref| {
        Ref::element(
            buffer.clone(),
            axes.iter().map(|axis| array_ref.subscripts[*axis].clone() - &region.sides[*axis].start + shift(axis)),
        )
    };
    let buffered = |skips_written: bool| {
        let mut result = result.clone();
        let (before, after) =
            (transfer(&mut result, "init", false, skips_written)?, transfer(&mut result, "store", true, false)?);
        let temporaries = vec![buffer.clone()];
        region.finish(result, Rerouted { temporaries, version: region.version(), relocate: &relocate, before, after })
    };
    // Where no element is updated in place, as in a recurrence, those that are written may need no old value.
    let is_updated = |write: &Access| accesses.iter().any(|read| !read.is_write && read.array_ref == write.array_ref);
    if reduction.is_none()
        && !axes.is_empty()
        && !accesses.iter().any(|access| access.is_write && is_updated(access))
        && let Ok(lean) = buffered(true)
        && let Ok(None) = find_carried_read(
            &lean,
            &Facts::from_kernel(&lean),
            &lean.statements(),
            region.statement_range().parent,
            &|read| read.array_ref.variable == buffer,
        )
    {
        return Ok(lean);
    }
    buffered(false)
}

/// The operator of a buffer that starts at the identity and is combined with the array at the end. `None` for a copy.
fn reduction_form(kernel: &Kernel, options: &BufferArray, accesses: &[Access]) -> Result<Option<Reduction>> {
    let name = &accesses[0].array_ref.variable;
    let ty = kernel.variables[name].ty;
    let [base, buffer] = ["base", "buffer"].map(|name| Expr::scalar(name, ty));
    let bound = [("base".into(), base.clone()), ("buffer".into(), buffer.clone())];
    let read = |expression: &Option<Expression>, default: &Expr| {
        expression
            .as_ref()
            .map_or(Ok(default.clone()), |expression| expression.resolve(kernel, &bound))
            .map(|expr| expr.cast(ty))
    };
    let (init, store) = (read(&options.init_expression, &base)?, read(&options.store_expression, &buffer)?);
    if (&init, &store) == (&base, &buffer) {
        return Ok(None);
    }
    let kind = match store.kind() {
        ExprKind::Binary(op, a, b) if (a, b) == (&base, &buffer) || (a, b) == (&buffer, &base) => Some(Reduction(*op)),
        _ => None,
    };
    let kind = kind.filter(|kind| kind.identity(ty) == init || kind.get_initial_value(ty) == init);
    match accesses.iter().find(|access| kind.is_none() || access.reduction != kind) {
        None => Ok(kind),
        Some(other) => {
            let message = format!(
                "a buffer that starts at `{init}` and stores `{store}` would change `{name}`, which this statement does not merely accumulate into"
            );
            Err(Error::new(ErrorKind::Illegal, message).at(&other.cursor.statement.span))
        }
    }
}
