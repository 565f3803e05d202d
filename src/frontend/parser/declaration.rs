//! Parsers for specification statements. Each adds its declarations directly to the scope.

use nom::Parser;
use nom::branch::alt;
use nom::combinator::{cut, opt};
use nom::multi::{many0, many1};
use nom::sequence::{delimited, preceded, terminated};

use super::expression::{arguments, create_node, designator, expression, parse_star_size, primary, type_spec, values};
use super::input::{
    Input, Parsed, comma_list, end, equals_sign, keyword, match_keyword, name, optional_flag, parenthesized,
    punctuation, remaining_text,
};
use crate::diag::Span;
use crate::frontend::ast::{DataSet, Expr, ExprKind, Operator, Scope, Symbol, TypeSpec, Use};
use crate::frontend::errors::invalid;
use crate::ir::{BinaryOp, Intent, Name};

/// Parses a specification statement into `scope`. Returns `None` for any other kind of statement.
pub fn parse_specification<'a>(input: Input<'a>, scope: &mut Scope) -> Option<Parsed<'a, ()>> {
    type StatementParser = for<'a> fn(Input<'a>, &mut Scope) -> Parsed<'a, ()>;
    const STATEMENTS: &[(&str, StatementParser)] = &[
        ("use", use_statement),
        ("implicit", implicit),
        ("parameter", parameters),
        ("common", common),
        ("data", data),
        ("equivalence", equivalence),
        ("procedure", procedure),
        ("enumerator", enumerators),
        ("import", |input, _| remaining_text(input)),
        ("namelist", namelist),
        ("sequence", |input, _| end(input)),
    ];
    let parsed = if let Some((rest, parser)) = match_keyword(input, STATEMENTS) {
        parser(rest, scope)
    } else if let Ok((rest, ty)) = type_spec(input) {
        attributes(rest).and_then(|(rest, attributes)| parse_entities(rest, Some(ty), &attributes, scope))
    } else {
        let (rest, attribute) = attribute(input).ok()?;
        parse_attribute_statement(rest, attribute, scope)
    };
    Some(parsed.and_then(|(rest, ())| end(rest)))
}

#[derive(Clone)]
enum Attribute {
    Flag(fn(&mut Symbol)),
    Dimension(Vec<Expr>),
    Intent(Intent),
    Public(bool),
    Save,
    /// `bind(c)`, with its `name=`.
    Bind(Option<Expr>),
    /// An attribute that does not affect a kernel's results.
    Ignored,
}

fn attribute(input: Input) -> Parsed<Attribute> {
    const SIMPLE_ATTRIBUTES: &[(&str, &Attribute)] = &[
        ("parameter", &Attribute::Flag(|symbol| symbol.parameter = true)),
        ("allocatable", &Attribute::Flag(|symbol| symbol.allocatable = true)),
        ("pointer", &Attribute::Flag(|symbol| symbol.pointer = true)),
        ("optional", &Attribute::Flag(|symbol| symbol.optional = true)),
        ("value", &Attribute::Flag(|symbol| symbol.by_value = true)),
        ("protected", &Attribute::Flag(|symbol| symbol.protected = true)),
        ("external", &Attribute::Flag(|symbol| symbol.external = true)),
        ("intrinsic", &Attribute::Flag(|symbol| symbol.intrinsic = true)),
        ("volatile", &Attribute::Flag(|symbol| symbol.unsupported_attribute = Some("volatile"))),
        ("public", &Attribute::Public(true)),
        ("private", &Attribute::Public(false)),
        ("save", &Attribute::Save),
        ("target", &Attribute::Flag(|symbol| symbol.target = true)),
        ("contiguous", &Attribute::Ignored),
        ("asynchronous", &Attribute::Ignored),
        ("nopass", &Attribute::Ignored),
    ];
    if let Some((rest, attribute)) = match_keyword(input, SIMPLE_ATTRIBUTES) {
        return Ok((rest, attribute.clone()));
    }
    let intent = alt((
        keyword("in out").map(|()| Intent::InOut),
        keyword("in").map(|()| Intent::In),
        keyword("out").map(|()| Intent::Out),
    ));
    alt((
        preceded(keyword("dimension"), opt(values)).map(|bounds| Attribute::Dimension(bounds.unwrap_or_default())),
        preceded(keyword("intent"), parenthesized(intent)).map(Attribute::Intent),
        (keyword("codimension"), opt(cobounds))
            .map(|_| Attribute::Flag(|symbol| symbol.unsupported_attribute = Some("coarray"))),
        preceded(keyword("bind"), values).map(|values| Attribute::Bind(values.get(1).cloned())),
        (keyword("pass"), opt(arguments)).map(|_| Attribute::Ignored),
        |input| Input::expected(input, "an attribute"),
    ))
    .parse(input)
}

fn cobounds(input: Input) -> Parsed<()> {
    let (rest, ()) = punctuation("[")(input)?;
    rest.rest.split_once(']').map_or(rest.expected("`]`"), |(_, after)| Ok((rest.with_rest(after), ())))
}

fn attributes(input: Input) -> Parsed<Vec<Attribute>> {
    // `character*8, name` has a comma but no attributes.
    if !input.rest.contains("::") {
        return opt(punctuation(",")).map(|_| vec![]).parse(input);
    }
    many0(preceded(punctuation(","), cut(attribute))).parse(input)
}

fn parse_attribute_statement<'a>(input: Input<'a>, attribute: Attribute, scope: &mut Scope) -> Parsed<'a, ()> {
    match attribute {
        Attribute::Save if end(input).is_ok() => scope.saves_all = true,
        Attribute::Public(public) if end(input).is_ok() => scope.private_by_default = !public,
        // These may name entities of another scope, so they create no symbol.
        Attribute::Public(public) => {
            let (rest, names) = preceded(opt(punctuation("::")), comma_list(generic_name)).parse(input)?;
            scope.public.extend(names.into_iter().map(|name| (name, public)));
            return Ok((rest, ()));
        }
        Attribute::Bind(label) => {
            let item = |input| {
                alt((delimited(punctuation("/"), name, punctuation("/")).map(Some), name.map(|_| None))).parse(input)
            };
            let (rest, blocks) = preceded(opt(punctuation("::")), comma_list(item)).parse(input)?;
            for block in blocks.into_iter().flatten() {
                let label = match label.as_ref().map(|label| &label.kind) {
                    Some(ExprKind::Text(text)) => text.trim().into(),
                    Some(_) => return input.expected("a string literal as the name of a common block"),
                    None => block.clone(),
                };
                scope.common_bindings.insert(block, label);
            }
            return Ok((rest, ()));
        }
        Attribute::Ignored if !input.rest.contains('(') => return remaining_text(input),
        _ => return parse_entities(input, None, &[attribute], scope),
    }
    Ok((input, ()))
}

/// A name, or a generic specification such as `operator(+)`, normalized to have no blanks.
pub fn generic_name(input: Input) -> Parsed<Name> {
    let (rest, word) = name(input)?;
    match rest.text().strip_prefix('(').and_then(|inside| inside.split_once(')')) {
        Some((inside, after)) => {
            let operator = Operator::from_spelling(inside.trim()).map_or(inside.trim(), |(op, _)| op.get_spelling());
            Ok((rest.with_rest(after), format!("{word}({operator})").into()))
        }
        None => Ok((rest, word)),
    }
}

/// One item of a declaration's list.
struct Entity {
    name: Name,
    span: Span,
    dimensions: Option<Vec<Expr>>,
    is_coarray: bool,
    length: Option<Expr>,
    initial: Option<Expr>,
    /// Old-style initial values, between slashes.
    data: Option<Vec<(Option<Expr>, Expr)>>,
}

fn entity(input: Input) -> Parsed<Entity> {
    let (rest, name) = name(input)?;
    let span = input.span_to(rest);
    let (rest, dimensions) = if rest.text().starts_with('(') { values.map(Some).parse(rest)? } else { (rest, None) };
    let initial = opt(preceded(alt((equals_sign, punctuation("=>"))), cut(expression)));
    let (rest, (is_coarray, length, initial, data)) =
        (optional_flag(cobounds), opt(|input| parse_star_size(input, 1)), initial, opt(data_values)).parse(rest)?;
    Ok((rest, Entity { name, span, dimensions, is_coarray, length, initial, data }))
}

fn parse_entities<'a>(
    input: Input<'a>,
    ty: Option<TypeSpec>,
    attributes: &[Attribute],
    scope: &mut Scope,
) -> Parsed<'a, ()> {
    let block = |input| delimited(punctuation("/"), name, punctuation("/")).map(|_| None).parse(input);
    let (rest, entities) =
        preceded(opt(punctuation("::")), comma_list(|input| alt((block, entity.map(Some))).parse(input)))
            .parse(input)?;
    for entity in entities.into_iter().flatten() {
        let mut symbol = std::mem::take(scope.get_or_insert_symbol(&entity.name, &entity.span));
        for attribute in attributes {
            match attribute {
                Attribute::Flag(set) => set(&mut symbol),
                Attribute::Dimension(bounds) => symbol.dimensions = bounds.clone(),
                Attribute::Intent(intent) => symbol.intent = *intent,
                Attribute::Public(public) => drop(scope.public.insert(entity.name.clone(), *public)),
                Attribute::Save => symbol.saved = true,
                Attribute::Bind(_) | Attribute::Ignored => {}
            }
        }
        if let Some(ty) = &ty {
            if symbol.ty.is_some() {
                scope.errors.push(invalid(format!("`{}` is declared twice", entity.name), &entity.span));
            }
            symbol.span = entity.span.clone();
            symbol.ty = Some(match (ty, entity.length) {
                (_, None) => ty.clone(),
                (TypeSpec::Character(_), length) => TypeSpec::Character(length),
                _ => return input.expected("no length after a numeric variable"),
            });
        }
        symbol.dimensions = entity.dimensions.unwrap_or(symbol.dimensions);
        symbol.initial = entity.initial.or(symbol.initial);
        symbol.unsupported_attribute = symbol.unsupported_attribute.or(entity.is_coarray.then_some("coarray"));
        if let Some(values) = entity.data {
            let object = Expr::new(ExprKind::Name(entity.name.clone()), entity.span);
            scope.data.push(DataSet { objects: vec![object], values });
            symbol.saved = true;
        }
        scope.symbols[&entity.name] = symbol;
    }
    Ok((rest, ()))
}

fn use_statement<'a>(input: Input<'a>, scope: &mut Scope) -> Parsed<'a, ()> {
    let (rest, module) = preceded((opt((punctuation(","), name)), opt(punctuation("::"))), name).parse(input)?;
    let span = input.span_to(rest);
    let item = |input| {
        let (rest, (local, remote)) = (generic_name, opt(preceded(punctuation("=>"), generic_name))).parse(input)?;
        Ok((rest, (local.clone(), remote.unwrap_or(local))))
    };
    let (rest, (_, only, names)) =
        (opt(punctuation(",")), optional_flag((keyword("only"), punctuation(":"))), opt(comma_list(item)))
            .parse(rest)?;
    scope.uses.push(Use { module, only, names: names.unwrap_or_default(), span });
    Ok((rest, ()))
}

fn implicit<'a>(input: Input<'a>, scope: &mut Scope) -> Parsed<'a, ()> {
    if let Ok((rest, ())) = keyword("none")(input) {
        scope.implicit_none |= rest.rest.contains("type") || !rest.rest.contains("external");
        return remaining_text(rest);
    }
    let letters = |input| {
        let letter = || name.map_opt(|word: Name| (word.len() == 1).then(|| word.as_bytes()[0]));
        (letter(), opt(preceded(punctuation("-"), letter())))
            .map(|(first, last)| first..=last.unwrap_or(first))
            .parse(input)
    };
    let rule = |input: Input<'a>| {
        // In `real (a-h)` the parentheses hold letters, not a kind.
        let bare = |input: Input<'a>| {
            let word = input.rest.split('(').next().unwrap_or_default();
            let is_bare = |(rest, _): &(Input, TypeSpec)| rest.text().is_empty();
            let parsed_type = type_spec(input.with_rest(word)).ok().filter(is_bare);
            parsed_type.map_or(input.expected("a type"), |(_, ty)| Ok((input.with_rest(&input.rest[word.len()..]), ty)))
        };
        alt(((type_spec, parenthesized(comma_list(letters))), (bare, parenthesized(comma_list(letters))))).parse(input)
    };
    let (rest, rules) = comma_list(rule)(input)?;
    for (ty, ranges) in rules {
        scope.implicit.extend(ranges.into_iter().map(|range| (range, ty.clone())));
    }
    Ok((rest, ()))
}

fn parameters<'a>(input: Input<'a>, scope: &mut Scope) -> Parsed<'a, ()> {
    let (rest, items) = parenthesized(comma_list(|input| (name, equals_sign, expression).parse(input))).parse(input)?;
    for (name, (), value) in items {
        let symbol = scope.get_or_insert_symbol(&name, &value.span);
        (symbol.parameter, symbol.initial) = (true, Some(value));
    }
    Ok((rest, ()))
}

/// An enumerator without a value is its predecessor plus one. The `enum` statement resets the value to zero.
fn enumerators<'a>(input: Input<'a>, scope: &mut Scope) -> Parsed<'a, ()> {
    let (rest, items) = preceded(opt(punctuation("::")), comma_list(entity)).parse(input)?;
    for item in items {
        let leaf = |kind| Expr::new(kind, item.span.clone());
        let next = scope.next_enumerator.take().unwrap_or_else(|| leaf(ExprKind::Number("0".into())));
        let symbol = scope.get_or_insert_symbol(&item.name, &item.span);
        (symbol.parameter, symbol.ty) = (true, Some(TypeSpec::Integer(Some(leaf(ExprKind::Number("4".into()))))));
        symbol.initial = Some(item.initial.unwrap_or(next));
        let add = Operator::Intrinsic(BinaryOp::Add);
        let (this, one) = (leaf(ExprKind::Name(item.name.clone())), leaf(ExprKind::Number("1".into())));
        scope.next_enumerator = Some(leaf(ExprKind::Binary(add, this, one)));
    }
    Ok((rest, ()))
}

fn common<'a>(input: Input<'a>, scope: &mut Scope) -> Parsed<'a, ()> {
    let member = |input| terminated((name, opt(values)), opt(punctuation(","))).parse(input);
    let (rest, blocks) =
        many1((opt(delimited(punctuation("/"), opt(name), punctuation("/"))), many1(member))).parse(input)?;
    for (block, members) in blocks {
        let block = block.flatten().unwrap_or_default();
        for (name, dimensions) in members {
            let symbol = scope.get_or_insert_symbol(&name, &input.span_to(rest));
            symbol.common = Some(block.clone());
            symbol.dimensions.extend(dimensions.into_iter().flatten());
            scope.commons.entry(block.clone()).or_default().push(name);
        }
    }
    Ok((rest, ()))
}

fn namelist<'a>(input: Input<'a>, scope: &mut Scope) -> Parsed<'a, ()> {
    let members = many1(terminated(name, opt(punctuation(","))));
    let (rest, groups) = many1((delimited(punctuation("/"), name, punctuation("/")), members)).parse(input)?;
    for (group, members) in groups {
        scope.namelists.entry(group).or_default().extend(members);
    }
    Ok((rest, ()))
}

/// Collects into `names` the base name of the designator `object`, or those within an implied do.
fn collect_base_names<'a>(object: &'a Expr, names: &mut Vec<(&'a Name, &'a Span)>) {
    match &object.kind {
        ExprKind::Name(name) => names.push((name, &object.span)),
        ExprKind::Apply(base, _) | ExprKind::Component(base, _) => collect_base_names(base, names),
        ExprKind::ImpliedDo(items, _) => items.iter().for_each(|item| collect_base_names(item, names)),
        _ => {}
    }
}

fn update_symbols(objects: &[Expr], scope: &mut Scope, update: fn(&mut Symbol)) {
    let mut names = vec![];
    objects.iter().for_each(|object| collect_base_names(object, &mut names));
    names.into_iter().for_each(|(name, span)| update(scope.get_or_insert_symbol(name, span)));
}

fn data_values(input: Input) -> Parsed<Vec<(Option<Expr>, Expr)>> {
    let constant = |input| match preceded(punctuation("-"), primary).parse(input) {
        Ok((rest, magnitude)) => create_node(input, rest, ExprKind::Negate(magnitude)),
        Err(_) => preceded(opt(punctuation("+")), primary).parse(input),
    };
    let value = |input| {
        let (rest, (first, second)) = (constant, opt(preceded(punctuation("*"), constant))).parse(input)?;
        Ok((rest, second.map_or((None, first.clone()), |value| (Some(first), value))))
    };
    delimited(punctuation("/"), comma_list(value), punctuation("/")).parse(input)
}

fn data<'a>(input: Input<'a>, scope: &mut Scope) -> Parsed<'a, ()> {
    let (rest, sets) = many1((comma_list(primary), cut(data_values), opt(punctuation(",")))).parse(input)?;
    for (objects, values, _) in sets {
        update_symbols(&objects, scope, |symbol| symbol.saved = true);
        scope.data.push(DataSet { objects, values });
    }
    Ok((rest, ()))
}

fn equivalence<'a>(input: Input<'a>, scope: &mut Scope) -> Parsed<'a, ()> {
    let (rest, sets) = comma_list(|input| parenthesized(comma_list(designator)).parse(input))(input)?;
    update_symbols(&sets.concat(), scope, |symbol| symbol.unsupported_attribute = Some("equivalenced"));
    Ok((rest, ()))
}

fn procedure<'a>(input: Input<'a>, scope: &mut Scope) -> Parsed<'a, ()> {
    let (rest, mut attributes) = preceded(arguments, attributes).parse(input)?;
    attributes.push(Attribute::Flag(|symbol| symbol.external = true));
    parse_entities(rest, None, &attributes, scope)
}
