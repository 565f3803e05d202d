//! Executable statements, and the lines that open, divide and close constructs.

use nom::Parser;
use nom::branch::alt;
use nom::combinator::{cut, opt, peek, verify};
use nom::multi::many0;
use nom::sequence::{preceded, terminated};

use super::clause::parse_clause;
use super::expression::{arguments, counter, designator, expression, type_spec, values};
use super::input::{
    Input, Parsed, comma_list, digits, end, equals_sign, iter_top_level_chars, keyword, match_keyword, name,
    parenthesized, punctuation, remaining_text,
};
use crate::frontend::ast::{Clause, ConcurrentHeader, Expr, ExprKind, LoopKind, Statement, StatementKind};
use crate::frontend::errors::unsupported;
use crate::frontend::form::Line;
use crate::frontend::lexer::{Token, lex_first_token};
use crate::frontend::limits::CONSTRUCT_DEPTH;
use crate::ir::Name;

/// One line of executable code.
pub enum Executable {
    Simple(StatementKind),
    /// `If`, `Where` and `Forall` hold their action statement, or `None` if they open a construct.
    If(Expr, Option<Box<Executable>>),
    Where(Expr, Option<Box<Executable>>),
    Forall(ConcurrentHeader, Option<Box<Executable>>),
    /// With the label of the last statement.
    Do(Option<u32>, LoopKind),
    Select(Expr),
    Associate(Vec<(Name, Expr)>),
    Block,
    /// A construct that kernels do not support: its name, and the keyword after its `end`.
    Unsupported(&'static str, &'static str),
    Else(Option<Expr>),
    ElseWhere(Option<Expr>),
    Case(Vec<Expr>),
}

/// True for `designator = ...` and `designator => ...`, but not for the fixed-form `do10i=1,n`.
pub fn is_assignment(input: Input) -> bool {
    let Some((Token::Name, _, rest)) = lex_first_token(input.rest) else { return false };
    let mut characters = iter_top_level_chars(rest).map(|(_, character)| character).filter(|next| *next != ' ');
    let mut in_component = false;
    loop {
        match characters.next() {
            Some('=') => return characters.all(|character| character != ','),
            Some('%') => in_component = true,
            Some(')' | ']') => in_component = false,
            Some('a'..='z' | '0'..='9' | '_') if in_component => {}
            _ => return false,
        }
    }
}

/// The name before a construct.
pub fn construct_name(input: Input) -> Parsed<Option<Name>> {
    let colon = |input| match lex_first_token(Input::text(input)) {
        Some((_, ":", rest)) => Ok((input.with_rest(rest), ())),
        _ => input.expected("`:`"),
    };
    opt(terminated(name, colon)).parse(input)
}

pub fn executable(input: Input) -> Parsed<Executable> {
    type StatementParser = for<'a> fn(Input<'a>) -> Parsed<'a, Executable>;
    const STATEMENTS: &[(&str, StatementParser)] = &[
        ("if", if_statement),
        ("else if", |input| {
            let condition = terminated(parenthesized(expression), (keyword("then"), opt(name)));
            condition.map(|condition| Executable::Else(Some(condition))).parse(input)
        }),
        ("else where", |input| {
            terminated(opt(parenthesized(cut(expression))), opt(name)).map(Executable::ElseWhere).parse(input)
        }),
        ("else", |input| opt(name).map(|_| Executable::Else(None)).parse(input)),
        ("do", do_statement),
        ("call", call),
        ("select case", |input| parenthesized(expression).map(Executable::Select).parse(input)),
        ("select", |input| remaining_text.map(|()| Executable::Unsupported("select type", "select")).parse(input)),
        ("critical", |input| remaining_text.map(|()| Executable::Unsupported("critical", "critical")).parse(input)),
        ("case default", |input| opt(name).map(|_| Executable::Case(vec![])).parse(input)),
        ("case", |input| terminated(values, opt(name)).map(Executable::Case).parse(input)),
        ("where", |input| {
            (parenthesized(expression), action_statement).map(|(mask, body)| Executable::Where(mask, body)).parse(input)
        }),
        ("forall", |input| {
            (indices, action_statement).map(|(header, body)| Executable::Forall(header, body)).parse(input)
        }),
        ("associate", |input| {
            let pair = |input| (terminated(name, punctuation("=>")), expression).parse(input);
            parenthesized(comma_list(pair)).map(Executable::Associate).parse(input)
        }),
        ("block", |input| Ok((input, Executable::Block))),
        ("cycle", |input| wrap_simple(opt(name).map(StatementKind::Cycle).parse(input))),
        ("exit", |input| wrap_simple(opt(name).map(StatementKind::Exit).parse(input))),
        ("go to", |input| {
            let computed = (parenthesized(comma_list(digits)), opt(punctuation(",")), expression);
            let computed = computed.map(|(labels, _, choice)| StatementKind::ComputedGoto(labels, choice));
            wrap_simple(alt((computed, digits.map(StatementKind::Goto))).parse(input))
        }),
        ("return", |input| match end(input) {
            Ok(_) => Ok((input, Executable::Simple(StatementKind::Return))),
            Err(_) => reject_statement(input, "an alternate return"),
        }),
        ("stop", stop),
        ("error stop", stop),
        ("continue", |input| Ok((input, Executable::Simple(StatementKind::Continue)))),
        ("format", |input| wrap_simple(remaining_text.map(|()| StatementKind::Continue).parse(input))),
        ("allocate", |input| wrap_simple(arguments.map(StatementKind::Allocate).parse(input))),
        ("deallocate", |input| wrap_simple(arguments.map(StatementKind::Deallocate).parse(input))),
        ("nullify", |input| wrap_simple(values.map(StatementKind::Nullify).parse(input))),
        ("entry", |input| reject_statement(input, "an `entry` statement")),
        ("assign", |input| reject_statement(input, "an `assign` statement")),
        ("pause", |input| reject_statement(input, "a `pause` statement")),
        ("sync", |input| reject_statement(input, "a coarray statement")),
    ];
    const INPUT_OUTPUT: [&str; 11] =
        ["write", "print", "read", "open", "close", "inquire", "rewind", "backspace", "end file", "flush", "wait"];
    if is_assignment(input) {
        let (rest, target) = designator(input)?;
        if let Ok((rest, ())) = punctuation("=>")(rest) {
            let null = (keyword("null"), punctuation("("), punctuation(")")).map(|_| None);
            let (rest, value) = terminated(alt((null, expression.map(Some))), end).parse(rest)?;
            return Ok((rest, Executable::Simple(StatementKind::PointerAssign(target, value))));
        }
        let (rest, ((), value, ())) = (equals_sign, expression, end).parse(rest)?;
        Ok((rest, Executable::Simple(StatementKind::Assign(target, value))))
    } else if let Some((rest, parser)) = match_keyword(input, STATEMENTS) {
        terminated(parser, end).parse(rest)
    } else if let Some((rest, word)) = match_keyword(input, &INPUT_OUTPUT.map(|word| (word, word))) {
        let unit = preceded((punctuation("("), opt((keyword("unit"), equals_sign))), expression).parse(rest).ok();
        let unit = unit.filter(|_| word == "write").map(|(_, unit)| unit);
        let kind = StatementKind::InputOutput { keyword: word, unit, text: extract_string_literals(rest.rest) };
        Ok((rest.with_rest(""), Executable::Simple(kind)))
    } else {
        input.expected("a Fortran statement")
    }
}

/// The string literals of an output statement, except its format.
fn extract_string_literals(mut text: &str) -> String {
    let mut literals = vec![];
    while let Some((token, spelling, rest)) = lex_first_token(text) {
        if token == Token::Text && !spelling[1..].starts_with('(') {
            literals.push(spelling[1..spelling.len() - 1].trim());
        }
        text = rest;
    }
    literals.join(" ")
}

fn wrap_simple(parsed: Parsed<StatementKind>) -> Parsed<Executable> {
    parsed.map(|(rest, kind)| (rest, Executable::Simple(kind)))
}

fn reject_statement<'a>(input: Input<'a>, feature: &str) -> Parsed<'a, Executable> {
    Ok((input.with_rest(""), Executable::Simple(StatementKind::Rejected(unsupported(feature, &input.line.span())))))
}

/// The action statement of an `if`, `where` or `forall`, if the line has one.
fn action_statement(input: Input) -> Parsed<Option<Box<Executable>>> {
    if end(input).is_ok() {
        return Ok((input, None));
    }
    input.check_limit(CONSTRUCT_DEPTH, input.depth)?;
    match executable(Input { depth: input.depth + 1, ..input })? {
        (rest, action @ (Executable::Simple(_) | Executable::Where(_, Some(_)) | Executable::Forall(_, Some(_)))) => {
            Ok((rest, Some(Box::new(action))))
        }
        _ => input.expected("a simple statement"),
    }
}

fn if_statement(input: Input) -> Parsed<Executable> {
    let (rest, condition) = parenthesized(expression).parse(input)?;
    if let Ok((rest, _)) = (keyword("then"), end).parse(rest) {
        return Ok((rest, Executable::If(condition, None)));
    }
    if let Ok((rest, (negative, (), zero, (), positive))) =
        (digits, punctuation(","), digits, punctuation(","), digits).parse(rest)
    {
        return Ok((rest, Executable::Simple(StatementKind::ArithmeticIf(condition, [negative, zero, positive]))));
    }
    match action_statement(rest)? {
        (rest, None) => rest.expected("`then` or a statement"),
        (rest, body) => Ok((rest, Executable::If(condition, body))),
    }
}

fn do_statement(input: Input) -> Parsed<Executable> {
    let loop_kind = alt((
        preceded(peek((name, equals_sign)), cut(counter(","))).map(LoopKind::Counted),
        preceded(keyword("while"), cut(parenthesized(expression))).map(LoopKind::While),
        preceded(keyword("concurrent"), cut(concurrent_header)).map(LoopKind::Concurrent),
        end.map(|()| LoopKind::Infinite),
    ));
    (opt(digits), opt(punctuation(",")), loop_kind)
        .map(|(label, _, loop_kind)| Executable::Do(label, loop_kind))
        .parse(input)
}

fn indices(input: Input) -> Parsed<ConcurrentHeader> {
    let (rest, (_, _, first)) = (punctuation("("), opt((type_spec, punctuation("::"))), counter(":")).parse(input)?;
    let more = many0(preceded(punctuation(","), counter(":")));
    let (rest, (mut counters, mask, ())) =
        (more, opt(preceded(punctuation(","), expression)), punctuation(")")).parse(rest)?;
    counters.insert(0, first);
    Ok((rest, ConcurrentHeader { counters, mask, locality: vec![] }))
}

fn concurrent_header(input: Input) -> Parsed<ConcurrentHeader> {
    const SPECIFIERS: [&str; 5] = ["local", "local_init", "shared", "reduce", "default"];
    let specifier = verify(parse_clause, |clause: &Clause| SPECIFIERS.contains(&&*clause.name));
    (indices, many0(specifier)).map(|(indices, locality)| ConcurrentHeader { locality, ..indices }).parse(input)
}

fn call(input: Input) -> Parsed<Executable> {
    let (rest, callee) = designator(input)?;
    let (callee, arguments) = match &callee.kind {
        ExprKind::Apply(callee, arguments) => (callee.clone(), arguments.clone()),
        _ => (callee, vec![]),
    };
    callee.as_name().into_iter().for_each(|name| input.record_reference(name, true));
    Ok((rest, Executable::Simple(StatementKind::Call(callee, arguments))))
}

fn stop(input: Input) -> Parsed<Executable> {
    wrap_simple(terminated(opt(expression), remaining_text).map(StatementKind::Stop).parse(input))
}

pub(super) fn create_statement(kind: StatementKind, line: &Line) -> Statement {
    let is_unparsed = matches!(kind, StatementKind::InputOutput { .. } | StatementKind::Rejected(_));
    Statement {
        kind,
        span: line.span(),
        last_line: line.span(),
        unparsed_text: if is_unparsed { line.text.clone() } else { String::new() },
        label: None,
        name: None,
        number: None,
        tags: line.tags.clone(),
        directives: vec![],
    }
}

/// A `continue` that carries the label of a non-statement line, such as `end do`.
pub(super) fn create_label_statement(line: &Line) -> Option<Statement> {
    line.label.map(|label| Statement { label: Some(label), ..create_statement(StatementKind::Continue, line) })
}
