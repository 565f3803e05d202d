//! Strip mining.

use super::Match;
use super::loops::Reordered;
use super::names::refusal;
use super::nest::{body_at, require_counted};
use crate::diag::Result;
use crate::ir::{Expr, Kernel, Loop, Name, Node, Tag};

/// Keeps products of tile sizes far from overflow.
const MAX_SPLIT_SIZE: i64 = 1 << 30;

declare_transform! {
    /// Splits a loop into `{iname}_outer`, and `{iname}_inner` of `size` iterations.
    #[doc = example!(
        r#"let knl = knl.split_iname("i", 16)?.tag_inames("i_outer:g.0, i_inner:l.0")?;"#
        r#"assert!(knl.to_string().contains("[l.0]"));"#
    )]
    fn split_iname(iname: &str, size: i64);
    #[doc = example!(
        r#"let knl = knl.split_iname_with("i", 16, |split| split.outer_tag("g.0").inner_iname("lane").inner_tag("l.0"))?;"#
        r#"assert_eq!(knl.tag("lane").to_string(), "l.0");"#
    )]
    fn split_iname_with(
        outer_iname: &str, inner_iname: &str, outer_tag: &str, inner_tag: &str, slabs: (i64, i64), within: &str
    );
    struct SplitIname {
        #[script(rename("split_iname"))]
        iname: Name,
        #[script(rename("inner_length"))]
        size: i64,
        outer_iname: Option<Name> = None,
        inner_iname: Option<Name> = None,
        outer_tag: Option<Tag> = None,
        inner_tag: Option<Tag> = None,
        /// The numbers of first and last iterations of the outer loop that are peeled.
        #[script(ignore_next(&["do_tagged_check"]))]
        slabs: (i64, i64) = (0, 0),
        within: Match = Match::All,
    }
    rewrite(step, kernel) => split(kernel, step);
}

fn split(kernel: Kernel, options: &SplitIname) -> Result<Reordered> {
    let size = options.size;
    split_with(kernel, options, |loop_node, upper| {
        let tiles = (loop_node.lower.clone().floor_div(size), upper.clone().floor_div(size));
        (tiles, Expr::index(0), Expr::index(size))
    })
}

declare_transform! {
    /// Splits a loop into `chunk_count` nearly equal parts.
    fn chunk_iname(iname: &str, chunk_count: i64);
    #[doc = example!(
        r#"let knl = knl.chunk_iname_with("j", 7, |chunk| chunk.outer_tag("g.0"))?;"#
        r#"assert!(knl.inames().contains("j_outer"));"#
    )]
    fn chunk_iname_with(
        outer_iname: &str, inner_iname: &str, outer_tag: &str, inner_tag: &str, slabs: (i64, i64), within: &str
    );
    struct ChunkIname {
        #[script(rename("split_iname"))]
        iname: Name,
        #[script(rename("num_chunks"))]
        chunk_count: i64,
        outer_iname: Option<Name> = None,
        inner_iname: Option<Name> = None,
        outer_tag: Option<Tag> = None,
        inner_tag: Option<Tag> = None,
        /// The numbers of first and last iterations of the outer loop that are peeled.
        #[script(ignore_next(&["do_tagged_check"]))]
        slabs: (i64, i64) = (0, 0),
        within: Match = Match::All,
    }
    rewrite(step, kernel) => chunk(kernel, step);
}

fn chunk(kernel: Kernel, step: &ChunkIname) -> Result<Reordered> {
    let ChunkIname { iname, chunk_count: count, outer_iname, inner_iname, outer_tag, inner_tag, slabs, within } =
        step.clone();
    let options = SplitIname { iname, size: count, outer_iname, inner_iname, outer_tag, inner_tag, slabs, within };
    split_with(kernel, &options, |loop_node, upper| {
        let length = (upper.clone() - &loop_node.lower + count).floor_div(count).to_index();
        ((0.into(), (count - 1).into()), loop_node.lower.clone(), length)
    })
}

/// `layout` gives a loop's range of tiles, where tile zero starts, and the length of a tile.
fn split_with(
    mut kernel: Kernel,
    options: &SplitIname,
    layout: impl Fn(&Loop, &Expr) -> ((Expr, Expr), Expr, Expr),
) -> Result<Reordered> {
    let iname = kernel.find_iname(&options.iname)?;
    if !(1..=MAX_SPLIT_SIZE).contains(&options.size)
        || !(0..=MAX_SPLIT_SIZE).contains(&options.slabs.0)
        || !(0..=MAX_SPLIT_SIZE).contains(&options.slabs.1)
    {
        return Err(refusal(format!(
            "`{iname}` cannot be split by {}: sizes run from 1, and slabs from 0, to 2^30",
            options.size
        )));
    }
    if kernel.tag(&iname).is_hardware() && kernel.tag(&iname) != Tag::WorkItemAuto {
        return Err(refusal(format!("`{iname}` is tagged {}; split it before tagging it", kernel.tag(&iname))));
    }
    let outer = kernel.new_name(options.outer_iname.as_ref(), &format!("{iname}_outer"))?;
    let inner = kernel.new_name(options.inner_iname.as_ref(), &format!("{iname}_inner"))?;
    if outer == inner {
        return Err(refusal(format!("the two parts of `{iname}` cannot both be named `{outer}`")));
    }
    kernel.body = kernel.replace_loops_within(&iname, &options.within, &mut |loop_node| {
        let ((first, last), start, length) = layout(loop_node, require_counted(loop_node)?);
        let value = (start + length.clone() * Expr::iname(outer.clone()) + Expr::iname(inner.clone())).to_index();
        let bounds =
            loop_node.constraints().into_iter().map(|bound| bound.substitute(&[(iname.clone(), value.clone())]));
        let lower_holds = loop_node.lower.as_int() == Some(0);
        let body = Node::guarded(Expr::all(bounds.skip(lower_holds.into())), body_at(loop_node, value.clone()));
        let tile = Loop { span: loop_node.span.clone(), ..Loop::new(inner.clone(), 0, length - 1, body) };
        Ok(vec![
            Loop { span: loop_node.span.clone(), ..Loop::new(outer.clone(), first, last, vec![tile.into()]) }.into(),
        ])
    })?;
    kernel.set_tag(&outer, options.outer_tag.unwrap_or_default());
    kernel.set_tag(&inner, options.inner_tag.unwrap_or_default());
    if options.slabs != (0, 0) {
        kernel.slabs.push((outer.clone(), options.slabs));
    }
    let moved = [outer, inner].into_iter().filter(|iname| kernel.tag(iname).is_concurrent()).collect();
    Ok((kernel, moved))
}
