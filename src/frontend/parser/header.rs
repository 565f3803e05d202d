//! The first and last lines of program units, and the headers and bindings of derived types.

use nom::Parser as _;
use nom::branch::alt;
use nom::combinator::opt;
use nom::multi::many0;
use nom::sequence::preceded;

use super::declaration::generic_name;
use super::expression::{arguments, type_spec};
use super::input::{Input, Parsed, comma_list, end, keyword, match_keyword, name, parenthesized, punctuation};
use crate::diag::Span;
use crate::frontend::ast::{Argument, Binding, ExprKind, Scope, TypeSpec, Unit, UnitId, UnitKind};
use crate::ir::Name;

/// The first line of a unit.
pub struct Header {
    pub kind: UnitKind,
    pub name: Name,
    pub dummies: Vec<Name>,
    pub result: Option<Name>,
    pub ty: Option<TypeSpec>,
    pub elemental: bool,
    /// Recursive or pure, so that no local can keep its value under `-fno-automatic`.
    pub is_reentrant: bool,
    pub binding: Option<String>,
}

impl Header {
    pub fn into_unit(self, span: Span, host: Option<UnitId>, file: usize, scope: Scope) -> Unit {
        let Header { kind, name, dummies, result, elemental, binding, .. } = self;
        let (body, ending, referenced_names) = Default::default();
        Unit {
            kind,
            name,
            span,
            host,
            file,
            dummies,
            result,
            elemental,
            binding,
            scope,
            body,
            end_statement: ending,
            referenced_names,
        }
    }

    pub fn new(kind: UnitKind, name: Name) -> Self {
        Self {
            kind,
            name,
            dummies: vec![],
            result: None,
            ty: None,
            elemental: false,
            is_reentrant: false,
            binding: None,
        }
    }
}

pub fn unit_header(input: Input) -> Parsed<Header> {
    const UNIT_KEYWORDS: [&str; 4] = ["program", "block data", "module procedure", "submodule"];
    let container = |input| {
        let Some((rest, ())) = match_keyword(input, &UNIT_KEYWORDS.map(|word| (word, ()))) else {
            return Input::expected(input, "a program unit");
        };
        (opt(arguments), opt(name), end)
            .map(|(_, name, ())| Header::new(UnitKind::Main, name.unwrap_or_default()))
            .parse(rest)
    };
    alt((procedure_header, container)).parse(input)
}

fn procedure_header(mut input: Input) -> Parsed<Header> {
    const PREFIXES: [&str; 6] = ["pure", "impure", "elemental", "recursive", "non_recursive", "module"];
    let (mut ty, mut prefixes) = (None, vec![]);
    loop {
        if let Some((rest, word)) = match_keyword(input, &PREFIXES.map(|word| (word, word))) {
            input = rest;
            prefixes.push(word);
        } else if let Ok((rest, result_type)) = type_spec(input) {
            (input, ty) = (rest, Some(result_type));
        } else {
            break;
        }
    }
    let [elemental, recursive, pure, impure] =
        ["elemental", "recursive", "pure", "impure"].map(|prefix| prefixes.contains(&prefix));
    let is_reentrant = recursive || pure || (elemental && !impure);
    let kinds = [("subroutine", UnitKind::Subroutine), ("function", UnitKind::Function)];
    let Some((rest, kind)) = match_keyword(input, &kinds) else { return input.expected("a program unit") };
    let dummy = |input| alt((name, punctuation("*").map(|()| Name::from("*")))).parse(input);
    let (rest, unit_name) = name(rest)?;
    let (rest, dummies) = match rest.text().starts_with('(') || kind == UnitKind::Function {
        true => parenthesized(opt(comma_list(dummy))).parse(rest)?,
        false => (rest, None),
    };
    let (rest, (suffixes, ())) = (many0((name, arguments)), end).parse(rest)?;
    let suffix = |word: &str| suffixes.iter().find(|(name, _)| **name == *word).map(|(_, list)| list);
    let result = suffix("result").and_then(|list| list.first()?.value.as_name()).unwrap_or(&unit_name).clone();
    let binding = suffix("bind").map(|list| match list.get(1).map(|label| &label.value.kind) {
        Some(ExprKind::Text(label)) => label.to_string(),
        _ => unit_name.to_string(),
    });
    let (dummies, result) = (dummies.unwrap_or_default(), (kind == UnitKind::Function).then_some(result));
    Ok((rest, Header { kind, name: unit_name, dummies, result, ty, elemental, is_reentrant, binding }))
}

pub fn unit_end(input: Input) -> Parsed<()> {
    const WORDS: [&str; 7] = ["subroutine", "function", "module", "program", "block data", "submodule", "procedure"];
    let (rest, ()) = keyword("end")(input)?;
    match match_keyword(rest, &WORDS.map(|word| (word, ()))) {
        Some((rest, ())) => preceded(opt(name), end).parse(rest),
        None => end(rest),
    }
}

/// `type [, attributes ::] name`, with the type that it extends.
pub fn type_header(input: Input) -> Parsed<(Name, Option<Name>, Option<bool>)> {
    let attributes = many0(preceded(punctuation(","), (name, opt(arguments))));
    let (rest, ((), attributes, _, name, ())) =
        (keyword("type"), attributes, opt(punctuation("::")), name, end).parse(input)?;
    let find = |word: &str| attributes.iter().find(|(name, _)| **name == *word);
    let first_name = |list: &Option<Vec<Argument>>| list.as_ref()?.first()?.value.as_name().cloned();
    let parent = find("extends").and_then(|(_, list)| first_name(list));
    Ok((rest, (name, parent, find("public").map(|_| true).or(find("private").map(|_| false)))))
}

/// A `procedure` or `generic` statement in a derived type.
pub fn type_bindings(input: Input) -> Parsed<Vec<Binding>> {
    let attributes = many0(preceded(punctuation(","), (name, opt(parenthesized(name)))));
    let (rest, (word, _, attributes, _)) = (name, opt(arguments), attributes, opt(punctuation("::"))).parse(input)?;
    let find = |word: &str| attributes.iter().find(|(name, _)| **name == *word);
    let is_generic = *word == *"generic";
    let (passes_object, passed_dummy) = (find("nopass").is_none(), find("pass").and_then(|(_, dummy)| dummy.clone()));
    let binding = |name: &Name, target| Binding {
        name: name.clone(),
        target,
        is_generic,
        passes_object,
        passed_dummy: passed_dummy.clone(),
    };
    if is_generic {
        let (rest, (name, (), targets)) = (generic_name, punctuation("=>"), comma_list(name)).parse(rest)?;
        return Ok((rest, targets.into_iter().map(|target| binding(&name, target)).collect()));
    }
    let (rest, items) = comma_list(|input| (name, opt(preceded(punctuation("=>"), name))).parse(input))(rest)?;
    Ok((rest, items.into_iter().map(|(name, target)| binding(&name, target.unwrap_or(name.clone()))).collect()))
}
