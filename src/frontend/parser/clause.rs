//! The clauses of directives, and the locality specifiers of `do concurrent`.

use nom::Parser as _;
use nom::branch::alt;
use nom::combinator::opt;
use nom::multi::many0;
use nom::sequence::{delimited, preceded, terminated};

use super::expression::{create_node, expression};
use super::input::{Input, Parsed, comma_list, end, iter_top_level_chars, keyword, name, punctuation};
use crate::frontend::ast::{Clause, Expr, ExprKind};
use crate::ir::Name;

/// The clauses without arguments. In fixed form, no separator divides them from the next clause.
const BARE_CLAUSES: [&str; 12] = [
    "nowait",
    "ordered",
    "untied",
    "independent",
    "seq_cst",
    "seq",
    "auto",
    "gang",
    "worker",
    "vector",
    "simd",
    "target",
];

fn parse_clause_argument(input: Input) -> Parsed<Expr> {
    match delimited(punctuation("/"), name, punctuation("/")).parse(input) {
        Ok((rest, block)) => create_node(input, rest, ExprKind::Name(format!("/{block}/").into())),
        Err(_) => alt((expression, |input| {
            punctuation("*")(input).and_then(|(rest, ())| create_node(input, rest, ExprKind::Star))
        }))
        .parse(input),
    }
}

/// The optional parenthesized list of the clause that starts at `start`.
fn parse_clause_list<'a>(name: Name, start: Input<'a>, input: Input<'a>) -> Parsed<'a, Clause> {
    let Ok((mut rest, ())) = punctuation("(")(input) else {
        return Ok((input, Clause { name, modifier: None, arguments: vec![], span: start.span_to(input) }));
    };
    let mut modifier = None;
    if let Some((colon, _)) = iter_top_level_chars(rest.rest).filter(|(_, character)| *character == ':').last() {
        modifier = Some(rest.rest[..colon].replace(' ', "").into());
        rest = rest.with_rest(&rest.rest[colon + 1..]);
    }
    let (rest, arguments) = terminated(comma_list(parse_clause_argument), punctuation(")")).parse(rest)?;
    Ok((rest, Clause { name, modifier, arguments, span: start.span_to(rest) }))
}

pub fn parse_clause(input: Input) -> Parsed<Clause> {
    let (rest, word) = name(input)?;
    let is_proper_prefix =
        |bare: &&str| word.strip_prefix(*bare).is_some_and(|next| next.starts_with(char::is_alphabetic));
    match BARE_CLAUSES.into_iter().find(is_proper_prefix).filter(|_| *word != *"simdlen") {
        Some(bare) => parse_clause_list(bare.into(), input, keyword(bare)(input)?.0),
        None => parse_clause_list(word, input, rest),
    }
}

pub fn parse_clauses<'a>(construct: &str, input: Input<'a>) -> Parsed<'a, Vec<Clause>> {
    let (rest, first) = parse_clause_list(construct.into(), input, input)?;
    let (rest, mut clauses) = terminated(many0(preceded(opt(punctuation(",")), parse_clause)), end).parse(rest)?;
    if !first.arguments.is_empty() {
        clauses.insert(0, first);
    }
    Ok((rest, clauses))
}
