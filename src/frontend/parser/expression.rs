//! Expressions, by precedence climbing, and the type specifications that they may contain.

use nom::Parser;
use nom::branch::alt;
use nom::combinator::{cut, opt};
use nom::sequence::{preceded, terminated};

use super::input::{
    Input, Parsed, comma_list, digits, equals_sign, iter_top_level_chars, keyword, match_keyword, name, parenthesized,
    punctuation,
};
use crate::frontend::ast::{Argument, Expr, ExprKind, LoopControl, Operator, TypeSpec};
use crate::frontend::lexer::{Token, lex_first_token};
use crate::frontend::limits::{EXPRESSION_HEIGHT, PARENTHESES};
use crate::ir::Name;

// Precedences, on the scale of `Operator::spelt`.
const DEFINED_INFIX: u8 = 1;
const NOT: u8 = 5;
const SUM: u8 = 8;
const PRODUCT: u8 = 9;
const POWER: u8 = 10;

/// Creates the expression node that spans from `start` to `rest`.
pub fn create_node<'a>(start: Input<'a>, rest: Input<'a>, kind: ExprKind) -> Parsed<'a, Expr> {
    let expr = Expr::new(kind, start.span_to(rest));
    start.check_limit(EXPRESSION_HEIGHT, expr.height).map(|()| (rest, expr))
}

pub fn expression(input: Input) -> Parsed<Expr> {
    parse_nested(input, |inner| parse_with_precedence(inner, 0))
}

fn parse_nested<'a, T>(input: Input<'a>, parse: impl FnOnce(Input<'a>) -> Parsed<'a, T>) -> Parsed<'a, T> {
    input.check_limit(PARENTHESES, input.depth)?;
    let (rest, output) = parse(Input { depth: input.depth + 1, ..input })?;
    Ok((input.with_rest(rest.rest), output))
}

/// Parses an expression whose operators have a precedence above `min_precedence`.
fn parse_with_precedence(input: Input, min_precedence: u8) -> Parsed<Expr> {
    let operand = |rest, min_precedence| {
        parse_nested(input.with_rest(rest), |inner| parse_with_precedence(inner, min_precedence))
    };
    let (mut rest, mut left) = match lex_first_token(input.rest) {
        Some((_, ".not.", rest)) => {
            operand(rest, NOT).and_then(|(rest, inner)| create_node(input, rest, ExprKind::Not(inner)))?
        }
        // After `*` or `**` a sign is gfortran's extension, and takes only the next factor.
        Some((_, "-", rest)) => operand(rest, min_precedence.max(SUM))
            .and_then(|(rest, inner)| create_node(input, rest, ExprKind::Negate(inner)))?,
        Some((_, "+", rest)) => operand(rest, min_precedence.max(SUM))
            .and_then(|(rest, inner)| create_node(input, rest, ExprKind::Parenthesized(inner)))?,
        Some((Token::DottedOperator, spelling, rest)) if Operator::from_spelling(spelling).is_none() => {
            operand(rest, POWER)
                .and_then(|(rest, inner)| create_node(input, rest, ExprKind::Defined(spelling.into(), vec![inner])))?
        }
        _ => primary(input)?,
    };
    while let Some((token, spelling, after)) = lex_first_token(rest.rest) {
        let (op, precedence) = match Operator::from_spelling(spelling) {
            Some(_) if spelling == "/" && after.trim_start().starts_with(')') => break,
            Some((op, precedence)) => (Some(op), precedence),
            None if token == Token::DottedOperator && spelling != ".not." => (None, DEFINED_INFIX),
            None => break,
        };
        if precedence <= min_precedence {
            break;
        }
        let (after, right) = match precedence {
            POWER => operand(after, PRODUCT),
            _ => parse_with_precedence(input.with_rest(after), precedence),
        }?;
        let kind = match op {
            Some(op) => ExprKind::Binary(op, left, right),
            None => ExprKind::Defined(spelling.into(), vec![left, right]),
        };
        (rest, left) = create_node(input, after, kind)?;
    }
    Ok((rest, left))
}

pub fn primary(input: Input) -> Parsed<Expr> {
    let Some((token, spelling, rest)) = lex_first_token(input.rest) else { return input.expected("an expression") };
    let rest = input.with_rest(rest);
    let kind = match (token, spelling) {
        (Token::Name, _) => return designator(input),
        (Token::Number, _) => ExprKind::Number(spelling.into()),
        (Token::Logical, _) => ExprKind::Logical(spelling.into()),
        (Token::Text, _) => {
            let quote = &spelling[..1];
            ExprKind::Text(spelling[1..spelling.len() - 1].replace(&quote.repeat(2), quote).into())
        }
        (Token::Boz, _) => {
            let has_letter = |letter| spelling.starts_with(letter) || spelling.ends_with(letter);
            let radix = [('b', 2), ('o', 8)].into_iter().find(|(letter, _)| has_letter(*letter));
            let digits = spelling.split(['\'', '"']).nth(1).unwrap_or_default();
            match u64::from_str_radix(digits, radix.map_or(16, |(_, radix)| radix)) {
                Ok(bits) => ExprKind::Boz(bits),
                Err(_) => return input.expected("a constant of at most 64 bits"),
            }
        }
        (_, "[") => return parse_array_constructor(input, rest, "]"),
        (_, "(") if let Ok((rest, ())) = punctuation("/")(rest) => return parse_array_constructor(input, rest, "/)"),
        (_, "(") => return parse_parenthesized(input, rest),
        _ => return input.expected("an expression"),
    };
    create_node(input, rest, kind)
}

/// Parses a parenthesized expression, a complex literal or an implied do.
fn parse_parenthesized<'a>(start: Input<'a>, mut rest: Input<'a>) -> Parsed<'a, Expr> {
    let mut items = vec![];
    loop {
        let item;
        (rest, item) = expression(rest)?;
        items.push(item);
        let Ok((after, ())) = punctuation(",")(rest) else { break };
        rest = after;
        if (name, equals_sign).parse(rest).is_ok() {
            let (rest, counter) = terminated(counter(","), punctuation(")")).parse(rest)?;
            return create_node(start, rest, ExprKind::ImpliedDo(items, counter));
        }
    }
    let (after, ()) = punctuation(")")(rest)?;
    match &items[..] {
        [inner] => create_node(start, after, ExprKind::Parenthesized(inner.clone())),
        [real, imaginary] => create_node(start, after, ExprKind::Complex(real.clone(), imaginary.clone())),
        _ => rest.expected("the control of an implied do"),
    }
}

fn parse_array_constructor<'a>(start: Input<'a>, inside: Input<'a>, close: &'static str) -> Parsed<'a, Expr> {
    // Scanning for `::` first avoids parsing `real(...)` twice at every nesting level.
    let is_typed = iter_top_level_chars(inside.rest).find(|(_, next)| matches!(next, ':' | ','));
    let (rest, ty) = match is_typed {
        Some((_, ':')) => terminated(type_spec, punctuation("::")).map(Some).parse(inside)?,
        _ => (inside, None),
    };
    let (rest, items) =
        alt((punctuation(close).map(|()| vec![]), terminated(comma_list(expression), punctuation(close))))
            .parse(rest)?;
    create_node(start, rest, ExprKind::Constructor(ty, items))
}

/// `name = first, last [, stride]`, with the given separator.
pub fn counter<'a>(separator: &'static str) -> impl Fn(Input<'a>) -> Parsed<'a, LoopControl> {
    move |input| {
        let next = || preceded(punctuation(separator), cut(expression));
        let (rest, (variable, (), first, last, stride)) =
            (name, equals_sign, expression, next(), opt(next())).parse(input)?;
        input.record_reference(&variable, false);
        Ok((rest, LoopControl { variable, first, last, stride }))
    }
}

/// A name with any subscripts, arguments and components.
pub fn designator(input: Input) -> Parsed<Expr> {
    let (rest, base) = name(input)?;
    input.record_reference(&base, rest.text().starts_with('('));
    let (mut rest, mut designator) = create_node(input, rest, ExprKind::Name(base))?;
    loop {
        (rest, designator) = match rest.text().as_bytes().first() {
            Some(b'(') => {
                arguments(rest).and_then(|(rest, list)| create_node(input, rest, ExprKind::Apply(designator, list)))?
            }
            Some(b'%') => {
                let (rest, component) = preceded(punctuation("%"), name).parse(rest)?;
                create_node(input, rest, ExprKind::Component(designator, component))?
            }
            _ => return Ok((rest, designator)),
        };
    }
}

/// A parenthesized list of actual arguments, subscripts or bounds.
pub fn arguments(input: Input) -> Parsed<Vec<Argument>> {
    preceded(
        punctuation("("),
        alt((punctuation(")").map(|()| vec![]), terminated(comma_list(argument), punctuation(")")))),
    )
    .parse(input)
}

fn argument(input: Input) -> Parsed<Argument> {
    let (start, keyword) = opt(terminated(name, equals_sign)).parse(input)?;
    let (mut rest, mut parts) = (start, [None, None, None]);
    for position in 0..3 {
        if let Ok((after, ())) = punctuation("*")(rest) {
            (rest, parts[position]) =
                create_node(rest, after, ExprKind::Star).map(|(rest, star)| (rest, Some(star)))?;
        } else if !rest.text().starts_with([':', ',', ')']) {
            (rest, parts[position]) = expression.map(Some).parse(rest)?;
        }
        match punctuation(":")(rest) {
            Ok((after, ())) if position < 2 => rest = after,
            _ if position > 0 => break,
            _ => {
                return parts[0]
                    .take()
                    .map_or(rest.expected("an expression"), |value| Ok((rest, Argument { keyword, value })));
            }
        }
    }
    create_node(start, rest, ExprKind::Range(parts)).map(|(rest, value)| (rest, Argument { keyword, value }))
}

/// Like `arguments`, but discards the keywords.
pub fn values(input: Input) -> Parsed<Vec<Expr>> {
    arguments.map(|list| list.into_iter().map(|argument| argument.value).collect()).parse(input)
}

pub fn type_spec(input: Input) -> Parsed<TypeSpec> {
    type TypeConstructor = fn(Option<Expr>) -> TypeSpec;
    const INTRINSIC_TYPES: &[(&str, TypeConstructor)] = &[
        ("integer", TypeSpec::Integer),
        ("real", TypeSpec::Real),
        ("complex", TypeSpec::Complex),
        ("logical", TypeSpec::Logical),
        ("character", TypeSpec::Character),
        ("double precision", |_| TypeSpec::Double),
        ("double complex", |_| TypeSpec::DoubleComplex),
    ];
    let Some((rest, create_type)) = match_keyword(input, INTRINSIC_TYPES) else {
        let unlimited = punctuation("*").map(|()| Name::from("*"));
        let derived = parenthesized(alt((name, unlimited)));
        return preceded(alt((keyword("type"), keyword("class"))), derived).map(TypeSpec::Derived).parse(input);
    };
    let default_type = create_type(None);
    if matches!(default_type, TypeSpec::Double | TypeSpec::DoubleComplex) {
        return Ok((rest, default_type));
    }
    // `complex*16` counts the bytes of both parts.
    let divisor = if matches!(default_type, TypeSpec::Complex(_)) { 2 } else { 1 };
    if let Ok((rest, size)) = parse_star_size(rest, divisor) {
        return Ok((rest, create_type(Some(size))));
    }
    let (rest, selectors) = opt(arguments).parse(rest)?;
    let selector_keyword = if matches!(default_type, TypeSpec::Character(_)) { "len" } else { "kind" };
    let selector = selectors
        .into_iter()
        .flatten()
        .find(|argument| argument.keyword.as_deref().is_none_or(|word| word == selector_keyword));
    Ok((rest, create_type(selector.map(|argument| argument.value))))
}

/// `*8` or `*(n)`.
pub fn parse_star_size(input: Input, divisor: u32) -> Parsed<Expr> {
    let (start, ()) = punctuation("*")(input)?;
    match digits(start) {
        Ok((rest, size)) => create_node(start, rest, ExprKind::Number((size / divisor).to_string().into())),
        Err(_) => values.map_opt(|mut list| list.pop()).parse(start),
    }
}
