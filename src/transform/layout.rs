//! Transforms of the memory layout of arrays.
//!
//! Callers pass an argument by its shape, and the runtime lays it out on the device. So only a split, which
//! changes the shape, changes a call.

use std::sync::Arc;

use super::names::refusal;
use crate::diag::Result;
use crate::ir::{Dim, Expr, Kernel, Layout, Name, Ref, Role, Variable, parse_identifier};

/// The order of the two axes that `split_array_axis` creates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AxisOrder {
    /// The outer axis is first.
    C,
    /// The inner axis is first.
    F,
}

/// The axes in the order of their strides.
pub(super) fn fastest_first(variable: &Variable) -> Result<Vec<usize>> {
    variable
        .dense_order()
        .ok_or_else(|| refusal(format!("`{}` is a view or is padded, so its layout is final", variable.name)))
}

/// Applies `change` to each of the named arrays.
fn with_arrays(kernel: &Kernel, arrays: &[Name], change: impl Fn(&mut Variable) -> Result<()>) -> Result<Kernel> {
    let mut changed = kernel.clone();
    for name in arrays {
        let variable = &mut Arc::make_mut(&mut changed.variables)[&kernel.find_variable(name)?];
        if matches!(variable.role, Role::Constant(_)) {
            return Err(refusal(format!("`{name}` is a constant, whose layout is fixed")));
        }
        change(variable)?;
    }
    Ok(changed)
}

fn require_axis(variable: &Variable, axis: usize) -> Result<()> {
    let (name, rank) = (&variable.name, variable.shape.len());
    if axis < rank {
        Ok(())
    } else {
        Err(refusal(format!("`{name}` has {rank} axes, counted from 0, and no axis {axis}")))
    }
}

declare_transform! {
    /// Names the axes of arrays. The loops of a prefetch or a buffer are named after them.
    fn set_array_axis_names(arrays: &str, names: &str);
    struct SetArrayAxisNames {
        #[script(rename("ary_names"))]
        arrays: Vec<Name>,
        #[script(rename("dim_names"))]
        names: Vec<Name>,
    }
    rewrite(step, kernel) => set_array_axis_names(&kernel, &step.arrays, &step.names);
}

fn set_array_axis_names(kernel: &Kernel, arrays: &[Name], names: &[Name]) -> Result<Kernel> {
    with_arrays(kernel, arrays, |variable| {
        let distinct = names.iter().collect::<indexmap::IndexSet<_>>().len();
        if names.len() != variable.shape.len() || distinct != names.len() {
            return Err(refusal(format!("`{}` needs {} different axis names", variable.name, variable.shape.len())));
        }
        variable.axis_names = names.iter().map(|name| parse_identifier(name)).collect::<Result<_>>()?;
        Ok(())
    })
}

declare_transform! {
    /// Orders the axes of arrays in device memory, as in `"c,c"` or `"N1,N0,N2"`.
    fn tag_array_axes(arrays: &str, tags: &str);
    struct TagArrayAxes {
        #[script(rename("ary_names"))]
        arrays: Vec<Name>,
        #[script(rename("dim_tags"))]
        tags: Vec<Name>,
    }
    rewrite(step, kernel) => tag_array_axes(&kernel, &step.arrays, &step.tags);
}

/// Tags are `c`, `f`, `N0` for the fastest axis and so on, `vec` for one faster still, and `sep` for the slowest.
/// A tag that ends in `?` is dropped when there are more tags than axes.
fn tag_array_axes(kernel: &Kernel, arrays: &[Name], tags: &[Name]) -> Result<Kernel> {
    with_arrays(kernel, arrays, |variable| {
        let (name, rank) = (variable.name.clone(), variable.shape.len());
        fastest_first(variable)?;
        let mut levels: Vec<(i64, i64)> = vec![];
        for (position, tag) in tags.iter().enumerate() {
            if tag.ends_with('?') && levels.len() + tags.len() - position > rank {
                continue;
            }
            let nested = levels.iter().filter(|(class, _)| *class == 0).map(|(_, level)| *level);
            let level = match tag.trim_end_matches('?') {
                "vec" => (-1, position as i64),
                "sep" => (1, -(position as i64)),
                "c" | "C" => (0, nested.min().map_or(0, |fastest| fastest - 1)),
                "f" | "F" => (0, nested.max().map_or(0, |slowest| slowest + 1)),
                other if let Some(Ok(level)) = other.strip_prefix('N').map(str::parse::<u8>) => (0, level.into()),
                _ => {
                    return Err(refusal(format!("`{tag}` is not an axis tag"))
                        .note("the tags are c, f, N0, N1, ..., vec and sep"));
                }
            };
            if levels.contains(&level) {
                return Err(refusal(format!("two axes of `{name}` have the nesting level `{tag}`")));
            }
            levels.push(level);
        }
        if levels.len() != rank {
            return Err(refusal(format!("`{name}` has {rank} axes, but there are {} tags", levels.len())));
        }
        let mut order: Vec<usize> = (0..rank).collect();
        order.sort_by_key(|axis| levels[*axis]);
        if order.iter().rev().skip(1).any(|axis| variable.shape[*axis].extent.is_none()) {
            return Err(refusal(format!("the axis of `{name}` that has no declared extent must stay the slowest")));
        }
        variable.layout = Layout::from_order(order);
        Ok(())
    })
}

declare_transform! {
    /// Replaces an axis by an inner one of `count` elements and an outer one after it: loopy's `order="F"`.
    #[doc = example!(r#"assert_eq!(knl.split_array_axis("a", 1, 4)?.variables["a"].shape[1].extent, Some(4.into()));"#)]
    fn split_array_axis(arrays: &str, axis: usize, count: i64) where order = AxisOrder::F;
    struct SplitArrayAxis {
        #[script(rename("array_names"))]
        arrays: Vec<Name>,
        #[script(rename("axis_nr"))]
        axis: usize,
        count: i64,
        order: AxisOrder = AxisOrder::C,
    }
    rewrite(step, kernel) =>
        split_array_axis(&kernel, &step.arrays, step.axis, step.count, step.order == AxisOrder::F);
}

/// Makes two axes of one: an inner one of `count` elements, and an outer one before or after it.
fn split_array_axis(kernel: &Kernel, arrays: &[Name], axis: usize, count: i64, inner_first: bool) -> Result<Kernel> {
    if !(1..=i64::from(i32::MAX)).contains(&count) {
        return Err(refusal(format!("an axis cannot be split into groups of {count}")));
    }
    arrays.iter().filter(|_| count > 1).try_fold(kernel.clone(), |kernel, name| {
        let array = &kernel.variables[&kernel.find_variable(name)?];
        let split = |kernel: &Kernel| split_one(kernel, &array.name, axis, count, inner_first);
        if array.is_argument() { kernel.change_with_original(split) } else { split(&kernel) }
    })
}

fn split_one(kernel: &Kernel, name: &Name, axis: usize, count: i64, inner_first: bool) -> Result<Kernel> {
    let (before, (inner, outer)) =
        (&kernel.variables[name], if inner_first { (axis, axis + 1) } else { (axis + 1, axis) });
    require_axis(before, axis)?;
    let measures = |other: &Variable| matches!(&other.role, Role::Extent { array, .. } if array == name);
    let Some(extent) = before.shape[axis].extent.as_ref().filter(|_| !kernel.variables.values().any(measures)) else {
        return Err(refusal(format!("`{name}` needs a declared extent to be split")).at(&before.span));
    };
    let reshaped = with_arrays(kernel, std::slice::from_ref(name), |variable| {
        let places = |old: usize| if old == axis { vec![inner, outer] } else { vec![old + usize::from(old > axis)] };
        variable.layout = Layout::from_order(fastest_first(variable)?.into_iter().flat_map(places).collect());
        let dims = [Dim::from_extent(count), Dim::from_extent((extent.clone() + (count - 1)).floor_div(count))];
        replace_axis(&mut variable.shape, axis, dims, inner_first);
        if variable.is_argument() && kernel.interface.is_some() {
            let is_even = extent.clone().floor_mod(count).to_index().equals(0);
            variable.split_evenly = Some(Expr::all(variable.split_evenly.take().into_iter().chain([is_even])));
        }
        if let Some(old) = variable.axis_names.get(axis) {
            let names = ["inner", "outer"].map(|part| format!("{old}_{part}").into());
            replace_axis(&mut variable.axis_names, axis, names, inner_first);
        }
        Ok(())
    })?;
    let mut split = reshaped.with_refs(|array_ref| {
        let subscript = array_ref.subscripts.get(axis).filter(|_| array_ref.variable == *name)?;
        let mut subscripts = array_ref.subscripts.clone();
        replace_axis(
            &mut subscripts,
            axis,
            [subscript.clone().floor_mod(count), subscript.clone().floor_div(count)],
            inner_first,
        );
        Some(Ref::element(name.clone(), subscripts))
    });
    if before.is_argument() {
        let fills_groups = extent.clone().floor_mod(count).to_index().as_int() == Some(0);
        let keeps_sequence = inner_first && (fills_groups || axis + 1 == before.shape.len());
        split.interface =
            split.interface.filter(|_| keeps_sequence).and_then(|interface| interface.with_added_axis(name));
    }
    Ok(split)
}

fn replace_axis<T>(axes: &mut Vec<T>, axis: usize, [inner, outer]: [T; 2], inner_first: bool) {
    axes.splice(axis..=axis, if inner_first { [inner, outer] } else { [outer, inner] });
}

declare_transform! {
    /// Makes the stride of an axis a multiple of `align_bytes`.
    fn add_padding(array: &str, axis: usize, align_bytes: i64);
    struct AddPadding {
        #[script(rename("variable"))]
        array: Name,
        axis: usize,
        align_bytes: i64,
    }
    rewrite(step, kernel) => add_padding(&kernel, &step.array, step.axis, step.align_bytes);
}

/// Lengthens the next faster axis until the stride of `axis` is a multiple of `align_bytes`.
fn add_padding(kernel: &Kernel, array: &Name, axis: usize, align_bytes: i64) -> Result<Kernel> {
    with_arrays(kernel, std::slice::from_ref(array), |variable| {
        require_axis(variable, axis)?;
        let (order, element) = (fastest_first(variable)?, variable.ty.bytes() as i64);
        if !(1..=1 << 20).contains(&align_bytes) {
            return Err(refusal(format!("the alignment must be from 1 byte to 1 MiB, not {align_bytes}")));
        }
        let faster: Vec<usize> = order.iter().copied().take_while(|other| *other != axis).collect();
        let Some((&lengthened, fastest)) = faster.split_last() else {
            return Err(refusal(format!("axis {axis} of `{array}` is the fastest, so there is nothing to pad")));
        };
        let mut extents = variable
            .shape
            .iter()
            .map(|dim| dim.extent.clone())
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| refusal(format!("`{array}` needs declared extents to be padded")))?;
        let constant_stride =
            fastest.iter().filter_map(|axis| extents[*axis].as_int()).map(|extent| extent.rem_euclid(align_bytes));
        let row = constant_stride.fold(element, |bytes, extent| bytes * extent % align_bytes);
        let multiple = (1..=align_bytes).find(|count| count * row % align_bytes == 0).unwrap_or(align_bytes);
        extents[lengthened] =
            ((extents[lengthened].clone() + (multiple - 1)).floor_div(multiple) * multiple).to_index();
        if variable.is_argument() {
            variable.layout = Layout::Padded { order, extents };
        } else {
            variable.shape[lengthened].extent = Some(extents.swap_remove(lengthened));
        }
        Ok(())
    })
}
