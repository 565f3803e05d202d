//! Match expressions, which select statements.

use std::fmt;
use std::str::FromStr;

use nom::branch::alt;
use nom::bytes::complete::{tag, take_while1};
use nom::character::complete::{char, multispace0, satisfy};
use nom::combinator::{all_consuming, not};
use nom::multi::{many0_count, separated_list1};
use nom::sequence::{delimited, preceded, separated_pair, terminated};
use nom::{IResult, Parser};

use super::names::refusal;
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Expr, Kernel, Statement, StatementCursor};

const MAX_PARENTHESES: usize = 50;

/// A statement filter, written like `writes:a and not (tag:halo or id:insn*)`. The default matches all statements.
///
/// Names ignore case and may hold the wildcards `*` and `?`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Match {
    #[default]
    All,
    Id(String),
    Tag(String),
    Writes(String),
    /// Also through a rule, and in a condition around the statement.
    Reads(String),
    /// Inside a loop of this name.
    Iname(String),
    InKernel(String),
    Not(Box<Match>),
    And(Vec<Match>),
    Or(Vec<Match>),
}

impl Match {
    pub fn matches(&self, kernel: &Kernel, cursor: &StatementCursor) -> bool {
        let statement = cursor.statement;
        match self {
            Match::All => true,
            Match::Id(pattern) => matches_pattern(pattern, &statement.id),
            Match::Tag(pattern) => statement.tags.iter().any(|tag| matches_pattern(pattern, tag)),
            Match::Writes(pattern) => {
                statement.target().is_some_and(|target| matches_pattern(pattern, &target.variable))
            }
            Match::Reads(pattern) => {
                let guards = cursor.ancestors.iter().filter(|node| node.as_loop().is_none());
                let read =
                    |part: &Expr| part.as_load().is_some_and(|array_ref| matches_pattern(pattern, &array_ref.variable));
                let mut evaluated = statement.exprs().chain(guards.flat_map(|guard| guard.control_exprs()));
                evaluated.any(|expr| kernel.expand_rules(expr).any(&read))
            }
            Match::Iname(pattern) => cursor.loops().any(|around| matches_pattern(pattern, &around.iname)),
            Match::InKernel(pattern) => matches_pattern(pattern, &kernel.name),
            Match::Not(inner) => !inner.matches(kernel, cursor),
            Match::And(parts) => parts.iter().all(|part| part.matches(kernel, cursor)),
            Match::Or(choices) => choices.iter().any(|filter| filter.matches(kernel, cursor)),
        }
    }
}

impl Kernel {
    /// The statements that match, in textual order.
    pub fn matching(&self, filter: &Match) -> Vec<StatementCursor<'_>> {
        self.statements().into_iter().filter(|cursor| filter.matches(self, cursor)).collect()
    }

    /// As [`Kernel::matching`], but fails if no statement matches.
    pub(crate) fn require_matches(&self, filter: &Match) -> Result<Vec<StatementCursor<'_>>> {
        let cursors = self.matching(filter);
        if cursors.is_empty() && *filter != Match::All {
            return Err(refusal(format!("no statement matches `{filter}`")));
        }
        Ok(cursors)
    }

    /// The statements that a match expression such as `"tag:halo and writes:u"` selects.
    pub fn find_instructions(&self, filter: &str) -> Result<Vec<&Statement>> {
        Ok(self.matching(&filter.parse()?).into_iter().map(|cursor| cursor.statement).collect())
    }
}

/// Whether `name` matches `pattern`, ignoring case. `*` matches any text and `?` one character.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let (pattern, name) = (pattern.as_bytes(), name.as_bytes());
    let (mut pattern_index, mut position, mut last_star) = (0, 0, None);
    while position < name.len() {
        match (pattern.get(pattern_index), last_star) {
            (Some(b'*'), _) => (pattern_index, last_star) = (pattern_index + 1, Some((pattern_index + 1, position))),
            (Some(letter), _) if *letter == b'?' || letter.eq_ignore_ascii_case(&name[position]) => {
                (pattern_index, position) = (pattern_index + 1, position + 1);
            }
            (_, Some((after, swallowed))) => {
                (pattern_index, position, last_star) = (after, swallowed + 1, Some((after, swallowed + 1)));
            }
            (_, None) => return false,
        }
    }
    pattern[pattern_index..].iter().all(|letter| *letter == b'*')
}

fn is_name_character(letter: char) -> bool {
    letter.is_alphanumeric() || "_*?".contains(letter)
}

fn keyword<'a>(word: &'static str) -> impl Parser<&'a str, Output = &'a str, Error = nom::error::Error<&'a str>> {
    preceded(multispace0, terminated(tag(word), not(satisfy(is_name_character))))
}

fn test(text: &str) -> IResult<&str, Match> {
    let pair = separated_pair(take_while1(is_name_character), char(':'), take_while1(is_name_character));
    let choose = |(key, pattern): (&str, &str)| {
        let variant = match key {
            "id" => Match::Id,
            "tag" => Match::Tag,
            "writes" => Match::Writes,
            "reads" => Match::Reads,
            "iname" => Match::Iname,
            "in_kernel" => Match::InKernel,
            _ => return None,
        };
        Some(variant(pattern.into()))
    };
    pair.map_opt(choose).parse(text)
}

fn factor(text: &str) -> IResult<&str, Match> {
    let operand = delimited(multispace0, alt((delimited(char('('), disjunction, char(')')), test)), multispace0);
    let (rest, (negations, operand)) = (many0_count(keyword("not")), operand).parse(text)?;
    Ok((rest, if negations % 2 == 1 { Match::Not(operand.into()) } else { operand }))
}

fn disjunction(text: &str) -> IResult<&str, Match> {
    let join = |all: fn(Vec<Match>) -> Match| {
        move |mut parts: Vec<Match>| if parts.len() == 1 { parts.remove(0) } else { all(parts) }
    };
    let conjunction = separated_list1(keyword("and"), factor).map(join(Match::And));
    separated_list1(keyword("or"), conjunction).map(join(Match::Or)).parse(text)
}

impl FromStr for Match {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut depths = text.bytes().scan(0usize, |depth, letter| {
            *depth = (*depth + usize::from(letter == b'(')).saturating_sub(usize::from(letter == b')'));
            Some(*depth)
        });
        if depths.any(|depth| depth > MAX_PARENTHESES) {
            return Err(Error::new(
                ErrorKind::Limit,
                format!("a match expression nests more than {MAX_PARENTHESES} deep"),
            ));
        }
        if text.trim().is_empty() {
            return Ok(Match::All);
        }
        if text.contains('>') {
            return Err(refusal(format!("`{text}` is a stack match, which is not available"))
                .note("match only the statement, as in `id:insn3`"));
        }
        all_consuming(disjunction).parse(text).map(|(_, filter)| filter).map_err(|_| {
            refusal(format!("`{text}` is not a match expression"))
                .note("combine id:, tag:, writes:, reads: and iname: with and, or, not and parentheses")
        })
    }
}

impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operand = |part: &Match| match part {
            Match::And(_) | Match::Or(_) => format!("({part})"),
            _ => part.to_string(),
        };
        let join = |parts: &[Match], word| parts.iter().map(operand).collect::<Vec<_>>().join(word);
        match self {
            Match::Or(parts) if parts.is_empty() => f.write_str("not id:*"),
            Match::And(parts) if parts.is_empty() => f.write_str("id:*"),
            Match::All => f.write_str("id:*"),
            Match::Id(pattern) => write!(f, "id:{pattern}"),
            Match::Tag(pattern) => write!(f, "tag:{pattern}"),
            Match::Writes(pattern) => write!(f, "writes:{pattern}"),
            Match::Reads(pattern) => write!(f, "reads:{pattern}"),
            Match::Iname(pattern) => write!(f, "iname:{pattern}"),
            Match::InKernel(pattern) => write!(f, "in_kernel:{pattern}"),
            Match::Not(inner) => write!(f, "not {}", operand(inner)),
            Match::And(parts) => f.write_str(&join(parts, " and ")),
            Match::Or(choices) => f.write_str(&join(choices, " or ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_ignore_case() {
        assert!(matches_pattern("U_*subst*", "u_r_subst_0") && matches_pattern("i?", "i1") && matches_pattern("*", ""));
        assert!(
            !matches_pattern("u_*subst", "u_subst_0") && !matches_pattern("i?", "i") && !matches_pattern("i", "i_1")
        );
    }

    #[test]
    fn not_binds_tightest_and_or_loosest() {
        let parsed: Match = " id:a or not tag:b and(reads:c or iname:order)".parse().unwrap();
        assert_eq!(parsed.to_string(), "id:a or (not tag:b and (reads:c or iname:order))");
        assert_eq!(parsed.to_string().parse::<Match>().unwrap(), parsed);
    }

    #[test]
    fn malformed_expressions_are_refused() {
        for text in ["insn0", "id:", "write:a", "id:a and", "(id:a", "id:a id:b", &"(".repeat(10_000)] {
            assert!(text.parse::<Match>().is_err(), "{text}");
        }
    }
}
