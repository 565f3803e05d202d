//! The `math` module.

use ruff_python_ast::Operator;

use super::exception::{Outcome, raise};
use super::operators::{check_overflow, float_to_int};
use super::value::{Arguments, Native, Scope, Value};

const FUNCTIONS: &[Native] = &[
    Native("ceil", |_, arguments| round_to_int(arguments, f64::ceil)),
    Native("floor", |_, arguments| round_to_int(arguments, f64::floor)),
    Native("trunc", |_, arguments| round_to_int(arguments, f64::trunc)),
    Native("fabs", |_, arguments| check_finite(arguments.required::<f64>("x")?.abs())),
    Native("sqrt", |_, arguments| check_finite(arguments.required::<f64>("x")?.sqrt())),
    Native("exp", |_, arguments| check_finite(arguments.required::<f64>("x")?.exp())),
    Native("log", |_, arguments| {
        check_finite(arguments.required::<f64>("x")?.ln() / arguments.optional("base")?.map_or(1.0, f64::ln))
    }),
    Native("log2", |_, arguments| check_finite(arguments.required::<f64>("x")?.log2())),
    Native("log10", |_, arguments| check_finite(arguments.required::<f64>("x")?.log10())),
    Native("sin", |_, arguments| check_finite(arguments.required::<f64>("x")?.sin())),
    Native("cos", |_, arguments| check_finite(arguments.required::<f64>("x")?.cos())),
    Native("tan", |_, arguments| check_finite(arguments.required::<f64>("x")?.tan())),
    Native("atan", |_, arguments| check_finite(arguments.required::<f64>("x")?.atan())),
    Native("pow", |_, arguments| check_finite(arguments.required::<f64>("x")?.powf(arguments.required("y")?))),
    Native("isqrt", |_, arguments| Ok(Value::Int(arguments.required::<usize>("n")?.isqrt() as i64))),
    Native("gcd", |_, arguments| fold_integers(arguments, 0, |x, y| Some(gcd(x, y)))),
    Native("lcm", |_, arguments| fold_integers(arguments, 1, |x, y| (x / gcd(x, y).max(1)).checked_mul(y))),
    Native("prod", |machine, arguments| {
        arguments
            .required::<Vec<_>>("iterable")?
            .into_iter()
            .try_fold(Value::Int(1), |product, item| machine.heap.binary(Operator::Mult, product, item))
    }),
];

pub fn define(names: &Scope) {
    names.define(FUNCTIONS);
    for (name, value) in [("pi", std::f64::consts::PI), ("e", std::f64::consts::E), ("inf", f64::INFINITY)] {
        names.set(name, Value::Float(value));
    }
}

fn check_finite<'h>(value: f64) -> Outcome<Value<'h>> {
    if value.is_finite() { Ok(Value::Float(value)) } else { raise("ValueError", "math domain error") }
}

fn round_to_int<'h>(arguments: &mut Arguments<'h>, round: fn(f64) -> f64) -> Outcome<Value<'h>> {
    match arguments.required("x")? {
        Value::Int(value) => Ok(Value::Int(value)),
        other => float_to_int(round(arguments.convert("x", other)?)),
    }
}

fn gcd(x: u64, y: u64) -> u64 {
    if y == 0 { x } else { gcd(y, x % y) }
}

fn fold_integers<'h>(
    arguments: &mut Arguments<'h>,
    start: u64,
    combine: fn(u64, u64) -> Option<u64>,
) -> Outcome<Value<'h>> {
    let numbers: Vec<i64> =
        arguments.rest().into_iter().map(|item| arguments.convert("an argument", item)).collect::<Outcome<_>>()?;
    check_overflow(
        numbers.into_iter().map(i64::unsigned_abs).try_fold(start, combine).and_then(|result| result.try_into().ok()),
    )
}
