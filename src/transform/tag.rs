//! Loop tags, which set how the iterations are executed.

use super::Match;
use super::loops::Reordered;
use super::matching::matches_pattern;
use crate::diag::Result;
use crate::ir::{Kernel, Name, Tag};

declare_transform! {
    /// Sets how loops are executed, as in `"i:g.0, j:l.0, k:unr"`.
    fn tag_inames(tags: &str);
    struct TagInames {
        /// A name may contain the wildcards `*` and `?`.
        #[script(rename("iname_to_tag"), ignore_next(&["force"]))]
        tags: Vec<(Name, Tag)>,
        ignore_nonexistent: bool = false,
    }
    rewrite(step, kernel) => tag(kernel, &step.tags, step.ignore_nonexistent);
}

fn tag(mut kernel: Kernel, tags: &[(Name, Tag)], ignore_nonexistent: bool) -> Result<Reordered> {
    let (inames, mut moved) = (kernel.inames(), vec![]);
    for (pattern, tag) in tags {
        let mut chosen: Vec<Name> = kernel.find_iname(pattern).into_iter().collect();
        if chosen.is_empty() {
            chosen = inames.iter().filter(|iname| matches_pattern(pattern, iname)).cloned().collect();
        }
        if chosen.is_empty() && !ignore_nonexistent {
            kernel.find_iname(pattern)?;
        }
        chosen.iter().for_each(|iname| kernel.set_tag(iname, *tag));
        moved.extend(chosen.into_iter().filter(|_| tag.is_concurrent()));
    }
    Ok((kernel, moved))
}

declare_transform! {
    /// Makes loops sequential again.
    fn untag_inames(inames: &str);
    struct UntagInames {
        #[script(rename("iname_to_untag"), ignore_next(&["tag_type"]))]
        inames: Vec<Name>,
    }
    rewrite(step, kernel) => untag(kernel, &step.inames);
}

fn untag(mut kernel: Kernel, inames: &[Name]) -> Result<Kernel> {
    kernel.find_inames(inames)?.iter().for_each(|iname| kernel.set_tag(iname, Tag::For));
    Ok(kernel)
}

declare_transform! {
    /// Has no effect: a statement outside the loop of a hardware axis already runs where its results are needed.
    fn add_inames_for_unused_hw_axes(within: &str);
    struct AddInamesForUnusedHwAxes {
        within: Match = Match::All,
    }
    rewrite(_, kernel) => Ok(kernel);
}
