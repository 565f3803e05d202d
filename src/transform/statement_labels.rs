//! Transforms of statement ids and tags.

use super::Match;
use super::names::refusal;
use crate::diag::Result;
use crate::ir::{Kernel, Name, map_statements, parse_identifier};

declare_transform! {
    /// Adds `tag` to the statements that match `within`.
    #[doc = example!(r#"assert_eq!(knl.tag_instructions("update", "writes:c")?.find_instructions("tag:update")?.len(), 1);"#)]
    fn tag_instructions(tag: &str, within: &str);
    struct TagInstructions {
        #[script(rename("new_tag"))]
        tag: Name,
        within: Match = Match::All,
    }
    rewrite(step, kernel) => tag_instructions(&kernel, &step.tag, &step.within);
}

fn tag_instructions(kernel: &Kernel, tag: &str, within: &Match) -> Result<Kernel> {
    let tag = parse_identifier(tag)?;
    kernel.require_matches(within)?;
    let body = map_statements(&kernel.body, &mut |cursor| {
        let mut statement = cursor.statement.clone();
        if within.matches(kernel, cursor) && !statement.tags.contains(&tag) {
            statement.tags.push(tag.clone());
        }
        vec![statement.into()]
    });
    Ok(Kernel { body, ..kernel.clone() })
}

declare_transform! {
    /// Changes statement ids. `replacements` lists pairs of an old and a new id, which are applied in order.
    fn replace_instruction_ids(replacements: &[(&str, &str)]);
    struct ReplaceInstructionIds {
        replacements: Vec<(Name, Name)>,
    }
    rewrite(step, kernel) =>
        step.replacements.iter().try_fold(kernel, |kernel, (old, new)| rename_instruction(&kernel, old, new));
}

fn rename_instruction(kernel: &Kernel, old: &Name, new: &str) -> Result<Kernel> {
    let (ids, new) = (kernel.statement_ids(), parse_identifier(new)?);
    if !ids.contains(old) {
        return Err(refusal(format!("no statement has the id `{old}`")));
    } else if ids.contains(&new) {
        return Err(refusal(format!("the id `{new}` is already in use")));
    }
    Ok(kernel.with_statements(|statement| {
        if statement.id == *old {
            statement.id = new.clone();
        }
    }))
}
