//! loopy's notation for expressions, conditions, maps and whole kernels.

mod domain;
mod instructions;
mod make;
mod nesting;
mod syntax;
mod typing;

pub use make::{Declaration, KernelText, make_kernel};
use syntax::{KEYWORDS, Parser, Relation, Syntax, parse_error};
pub use typing::{NAMED_TYPES, type_named};
use typing::{TRUNCATING_DIVISION, Typing};

use crate::diag::Result;
use crate::ir::{BinaryOp, Expr, ExprKind, Kernel, Name, Ref};

/// Parses an expression, or a condition in Python's or isl's spelling. A name is looked up in `bound`, then among
/// the kernel's inames, variables and rules.
pub fn parse_expr(kernel: &Kernel, text: &str, bound: &[(Name, Expr)]) -> Result<Expr> {
    let syntax = match text.contains('{') {
        true => Relation::parse(text)?.condition.unwrap_or(Syntax::Name("True".into())),
        false => Parser::whole(text, Parser::expression)?,
    };
    Typing { kernel, bound }.expr(&syntax)
}

/// Prints `expr` for `parse_expr`. Unlike `Display`, it quotes keywords and prints integer division as a call.
pub fn format_expr(expr: &Expr) -> String {
    let quote = |name: &Name| KEYWORDS.contains(&&**name).then(|| Name::from(format!("`{name}`")));
    let escape = |part: &Expr| {
        let kind = match part.kind() {
            ExprKind::Iname(name) => ExprKind::Iname(quote(name)?),
            ExprKind::Load(array_ref) => {
                ExprKind::Load(Ref { variable: quote(&array_ref.variable)?, ..array_ref.clone() })
            }
            ExprKind::Binary(BinaryOp::Div, dividend, divisor) if part.ty().is_integer() => {
                ExprKind::Rule(TRUNCATING_DIVISION.into(), vec![dividend.clone(), divisor.clone()])
            }
            _ => return None,
        };
        Some(Expr::new(kind, part.ty()))
    };
    expr.rewrite(&mut { escape }).to_string()
}

/// Splits `a` or `a[i, :]` into the name as written and, for each subscript, whether it is `:`.
/// The other subscripts are not looked up: as in loopy, they may name loops that have since been split.
pub fn parse_slice(text: &str) -> Result<(Name, Vec<bool>)> {
    match Parser::whole(text, Parser::expression)? {
        Syntax::Name(name) => Ok((name, vec![])),
        Syntax::Subscript(name, items) => Ok((name, items.iter().map(|item| matches!(item, Syntax::Whole)).collect())),
        _ => Err(parse_error(text, "expected a name, with or without subscripts")),
    }
}

/// An isl map. The names of both sides are inames in `condition`.
pub struct InameMap {
    pub old_inames: Vec<Name>,
    pub new_inames: Vec<Name>,
    pub condition: Expr,
}

/// Parses `{[i, j] -> [d, c]: d = i + j and c = j}`, or the short form `{[i, j] -> [d = i + j, c = j]}`.
pub fn parse_map(kernel: &Kernel, text: &str) -> Result<InameMap> {
    let relation = Relation::parse(text)?;
    let [old, new] = &relation.tuples[..] else { return Err(parse_error(text, "expected `[old] -> [new]`")) };
    let mut conditions = Vec::from_iter(relation.condition);
    let old_inames = kernel.find_inames(&tuple_names(text, old, &mut conditions)?)?;
    let new_inames = tuple_names(text, new, &mut conditions)?;
    let bound: Vec<_> = new_inames.iter().map(|name| (name.clone(), Expr::iname(name.clone()))).collect();
    let typing = Typing { kernel, bound: &bound };
    let conditions = conditions.iter().map(|syntax| typing.expr(syntax).map(typing::truth));
    Ok(InameMap { old_inames, new_inames, condition: Expr::all(conditions.collect::<Result<Vec<_>>>()?) })
}

/// The names in an isl tuple. An entry `name = value` adds to `conditions`.
fn tuple_names(text: &str, tuple: &[Syntax], conditions: &mut Vec<Syntax>) -> Result<Vec<Name>> {
    let name = |entry: &Syntax| match entry {
        Syntax::Name(name) => Ok(name.clone()),
        Syntax::Binary(BinaryOp::Eq, sides) if let Syntax::Name(name) = &sides[0] => {
            conditions.push(entry.clone());
            Ok(name.clone())
        }
        _ => Err(parse_error(text, "each entry in square brackets needs a name")),
    };
    tuple.iter().map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Dim, Intent, Loop, Role, Type, Variable};

    fn kernel() -> Kernel {
        let argument = |name, ty, shape| Variable::new(name, ty, shape, Role::Argument(Intent::InOut));
        let variables = [
            argument("n", Type::I32, vec![]),
            argument("a", Type::F32, vec![Dim::from_extent(9), Dim::from_extent(9)]),
        ];
        Kernel::new("k", variables, vec![Loop::new("i", 0, 8, vec![Loop::new("j", 0, 8, vec![]).into()]).into()])
    }

    #[test]
    fn reads_python_and_isl() {
        for (text, printed) in [
            ("n mod 4 = 0 and 0 <= i < N", "n % 4 == 0 and (0 <= i and i < n)"),
            ("[n] -> { : 0 <= i,j < 2n }", "0 <= i and 0 <= j and i < 2*n and j < 2*n"),
            ("-A[2j + 1, floor(i/2)]**2 * 0.5", "-pow(a[2*j + 1, i // 2], 2)*0.5f"),
            ("sqrt(i/2) if not i else max(1, 2, n)", "sqrt(float64(i) / 2.0) if not i != 0 else float64(max(2, n))"),
        ] {
            assert_eq!(parse_expr(&kernel(), text, &[]).unwrap().to_string(), printed);
        }
    }

    #[test]
    fn reads_maps_and_slices() {
        let map = parse_map(&kernel(), "{[j, i] -> [d = i + j, c]: c = j}").unwrap();
        assert_eq!(
            format!("{:?} {:?} {}", map.old_inames, map.new_inames, map.condition),
            r#"["j", "i"] ["d", "c"] c == j and d == i + j"#
        );
        assert_eq!(parse_slice("a[:, i+1]").unwrap(), ("a".into(), vec![true, false]));
    }

    #[test]
    fn refuses_what_has_no_meaning() {
        let (deep, long) = ("(".repeat(100_000), "i+".repeat(100_000) + "1");
        for text in
            ["", "a", "a[i]", "a[i, 0.5]", "m", "i +", "i, j", "f(i)", "n é", "99999999999999999999", &deep, &long]
        {
            assert!(parse_expr(&kernel(), text, &[]).is_err(), "{text}");
        }
    }
}
