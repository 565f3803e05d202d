//! Typed expressions whose values are bounded and reproducible bit for bit.

use super::scope::{Operand, Rank, Scope};
use super::{Generator, MAX_ELEMENT_COUNT, MAX_INTEGER, MAX_REAL};
use crate::program::{Precision, Type};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Sum,
    Product,
    Primary,
}

pub struct Expression {
    text: String,
    precedence: Precedence,
    /// An upper bound on the magnitude, or on that of each part of a complex value.
    bound: f64,
}

impl Expression {
    pub fn from_primary(text: String, bound: f64) -> Self {
        Self { text, precedence: Precedence::Primary, bound }
    }

    /// The text as an operand that needs at least `precedence`.
    fn format_operand(&self, precedence: Precedence) -> String {
        if self.precedence < precedence { format!("({self})") } else { self.text.clone() }
    }

    fn add(&self, operator: &str, right: &Self) -> Self {
        let text = format!("{self} {operator} {}", right.format_operand(Precedence::Product));
        Self { text, precedence: Precedence::Sum, bound: self.bound + right.bound }
    }

    /// `divisor` is a primary with a magnitude of at least `min_divisor`.
    pub fn divide(&self, divisor: &str, min_divisor: f64) -> Self {
        let text = format!("{} / {divisor}", self.format_operand(Precedence::Product));
        Self { text, precedence: Precedence::Product, bound: self.bound / min_divisor }
    }
}

impl std::fmt::Display for Expression {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.text)
    }
}

fn get_storage_bound(data_type: Type) -> f64 {
    if data_type == Type::Integer { MAX_INTEGER } else { MAX_REAL }
}

impl Generator<'_> {
    /// Chooses an operand that satisfies `predicate`, with a preference for the most recently added one.
    pub fn choose_operand(&self, scope: &Scope, predicate: impl Fn(&Operand) -> bool) -> Option<Operand> {
        let candidates: Vec<&Operand> = scope.operands.iter().filter(|operand| predicate(operand)).collect();
        let last = *candidates.last()?;
        Some(if self.random.draw_bool(25) { last } else { self.random.choose(&candidates) }.clone())
    }

    pub fn generate_reference(&self, scope: &Scope, operand: &Operand) -> String {
        let choose_subscript = |subscripts: &[String]| match self.random.draw_bool(50) {
            true => subscripts[0].clone(),
            false => self.random.choose(subscripts),
        };
        let name = &operand.designator;
        match operand.rank {
            Rank::Scalar => name.clone(),
            Rank::Vector if operand.has_exact_shape && scope.rows == ["1:n"] => name.clone(),
            Rank::Vector => format!("{name}({})", choose_subscript(&scope.rows)),
            Rank::Matrix => format!("{name}({}, {})", choose_subscript(&scope.rows), choose_subscript(&scope.columns)),
        }
    }

    fn format_literal(&self, value: f64, precision: Precision) -> String {
        let is_double_promoted =
            self.options.has_flag("-fdefault-real-8") && !self.options.has_flag("-fdefault-double-8");
        let suffix = match precision {
            Precision::Single => self.random.choose(&["_4", "_sp"]),
            Precision::Default => "",
            Precision::Double if is_double_promoted => "_8",
            Precision::Double => self.random.choose(&["d0", "_8", "_dp"]),
        };
        format!("{value:?}{suffix}")
    }

    fn generate_constant(&self, data_type: Type) -> Expression {
        let value = self.random.draw(1..=19) as f64;
        let format_part = |precision| self.format_literal(value / 10.0, precision);
        let (text, bound) = match data_type {
            Type::Integer => (value.to_string(), value),
            Type::Real(precision) if self.options.is_preprocessed && self.random.draw_bool(30) => {
                (format!("real(COEFFICIENT, {})", precision.get_kind_name()), 1.0)
            }
            Type::Real(precision) => (format_part(precision), value / 10.0),
            Type::Complex(precision) => {
                (format!("({}, -{})", format_part(precision), format_part(precision)), value / 10.0)
            }
        };
        Expression::from_primary(text, bound)
    }

    /// Reads `operand` and converts it to `data_type`.
    pub fn generate_read(&self, scope: &Scope, operand: &Operand, data_type: Type) -> Expression {
        let mut text = self.generate_reference(scope, operand);
        match (operand.data_type, data_type) {
            (source, target) if source == target => {}
            (Type::Complex(_), Type::Integer) => text = format!("int(400*aimag({text}))"),
            (_, Type::Integer) => text = format!("{}(400*{text})", self.random.choose(&["int", "nint", "floor"])),
            (source, Type::Real(precision) | Type::Complex(precision)) => {
                match source {
                    Type::Integer => text = format!("mod({text}, 3)"),
                    Type::Complex(_) if self.random.draw_bool(50) => text = format!("aimag({text})"),
                    _ => {}
                }
                let intrinsic = if matches!(data_type, Type::Real(_)) { "real" } else { "cmplx" };
                text = format!("{intrinsic}({text}, kind={})", precision.get_kind_name());
            }
        }
        Expression::from_primary(text, get_storage_bound(data_type))
    }

    fn generate_leaf(&self, scope: &Scope, data_type: Type) -> Expression {
        if data_type == Type::Integer && !scope.counters.is_empty() && self.random.draw_bool(25) {
            return Expression::from_primary(self.random.choose(&scope.counters), MAX_ELEMENT_COUNT);
        }
        let same_type = |operand: &Operand| operand.data_type == data_type && scope.can_reference(operand);
        let operand = self.choose_operand(scope, same_type).filter(|_| self.random.draw_bool(60));
        match operand.or_else(|| self.choose_operand(scope, |operand| scope.can_reference(operand))) {
            Some(operand) if self.random.draw_bool(88) => self.generate_read(scope, &operand, data_type),
            _ => self.generate_constant(data_type),
        }
    }

    /// Without `--strict-fp`, only parentheses keep a product from being fused with an addition.
    fn multiply(&self, left: &Expression, right: &Expression, data_type: Type) -> Expression {
        let text =
            format!("{} * {}", left.format_operand(Precedence::Product), right.format_operand(Precedence::Primary));
        let bound = left.bound * right.bound;
        match self.options.is_strict_fp || data_type == Type::Integer {
            true => Expression { text, precedence: Precedence::Product, bound },
            false => Expression::from_primary(format!("({text})"), bound),
        }
    }

    /// Scales or reduces `value` so that it may be stored.
    pub fn limit_magnitude(&self, value: Expression, data_type: Type) -> Expression {
        let divisor = (value.bound / (0.95 * MAX_REAL)).ceil();
        match data_type {
            _ if value.bound <= get_storage_bound(data_type) => value,
            Type::Integer => {
                let intrinsic = self.random.choose(&["mod", "modulo"]);
                Expression::from_primary(format!("{intrinsic}({value}, {})", self.random.draw(7..=999)), MAX_INTEGER)
            }
            Type::Real(precision) | Type::Complex(precision) if divisor < 50.0 && self.random.draw_bool(60) => {
                let factor = (100.0 / divisor).floor() / 100.0;
                self.multiply(
                    &Expression::from_primary(self.format_literal(factor, precision), factor),
                    &value,
                    data_type,
                )
            }
            _ => value.divide(&divisor.to_string(), divisor),
        }
    }

    fn generate_integer_operation(&mut self, scope: &Scope, operand: Expression, depth: usize) -> Expression {
        let operand = self.limit_magnitude(operand, Type::Integer);
        if self.options.has_flag("-fwrapv") && !scope.counters.is_empty() && self.random.draw_bool(60) {
            let counter = self.random.choose(&scope.counters);
            let text = match self.random.draw_bool(50) {
                true => format!("modulo(({operand} + {counter})*1103515245 + 12345, 997)"),
                false => format!("merge({operand}, 5, {counter} + (huge(0) - 3) > 0)"),
            };
            return Expression::from_primary(text, MAX_INTEGER);
        }
        let right = self.generate_expression(scope, Type::Integer, depth);
        let right = self.limit_magnitude(right, Type::Integer);
        let result = match self.random.draw(0..=4) {
            0 | 1 => self.multiply(&operand, &right, Type::Integer),
            2 => operand.divide(&format!("(1 + abs(mod({right}, 5)))"), 1.0),
            _ => {
                let intrinsic = self.random.choose(&["iand", "ieor", "min", "max", "sign", "dim"]);
                Expression::from_primary(format!("{intrinsic}({operand}, {right})"), 2.0 * MAX_INTEGER)
            }
        };
        self.limit_magnitude(result, Type::Integer)
    }

    fn generate_real_operation(
        &mut self,
        scope: &Scope,
        left: Expression,
        data_type: Type,
        depth: usize,
    ) -> Expression {
        let right = self.generate_expression(scope, data_type, depth);
        let max_bound = left.bound.max(right.bound);
        match self.random.draw(0..=11) {
            0..=4 => self.multiply(&left, &right, data_type),
            5 => left.divide(&format!("(1 + abs({right}))"), 1.0),
            6 => Expression::from_primary(format!("sqrt(abs({left}))"), left.bound.sqrt()),
            7 => {
                Expression::from_primary(format!("{}({left}, {right})", self.random.choose(&["min", "max"])), max_bound)
            }
            8 => Expression::from_primary(
                format!("({}**2)", left.format_operand(Precedence::Primary)),
                left.bound.powi(2),
            ),
            9 => Expression::from_primary(
                format!("{}({left})", self.random.choose(&["aint", "anint"])),
                left.bound + 1.0,
            ),
            // The parentheses make this round `left`, so it must not be simplified.
            10 => Expression::from_primary(format!("(({left} + 4096) - 4096)"), left.bound + 0.01),
            _ => Expression::from_primary(
                format!("merge({left}, {right}, {})", self.generate_condition(scope)),
                max_bound,
            ),
        }
    }

    fn generate_complex_operation(&mut self, scope: &Scope, left: Expression, precision: Precision) -> Expression {
        let (data_type, kind) = (Type::Complex(precision), precision.get_kind_name());
        match self.random.draw(0..=3) {
            0 => Expression::from_primary(format!("conjg({left})"), left.bound),
            1 => {
                let part = self.generate_leaf(scope, Type::Real(precision));
                Expression::from_primary(format!("cmplx(aimag({left}), {part}, {kind})"), left.bound.max(part.bound))
            }
            _ => {
                // The multiplications within a complex product may be fused, so by default they must be exact.
                let mut right = match self.options.is_strict_fp {
                    true => self.generate_leaf(scope, data_type),
                    false => Expression::from_primary("(0.5, -0.25)".to_owned(), 0.5),
                };
                right.bound *= 2.0;
                let product = self.multiply(&left, &right, data_type);
                Expression::from_primary(format!("cmplx({product}, kind={kind})"), product.bound)
            }
        }
    }

    /// The result has exactly `data_type`, and at most `depth` levels of operations.
    pub fn generate_expression(&mut self, scope: &Scope, data_type: Type, depth: usize) -> Expression {
        if depth == 0 || self.random.draw_bool(25) {
            return self.generate_leaf(scope, data_type);
        }
        let left = self.generate_expression(scope, data_type, depth - 1);
        if depth > 1 && self.random.draw_bool(15) {
            let (argument, function) = (self.limit_magnitude(left, data_type), self.generate_function(data_type));
            let text = format!("{function}({argument}, {})", self.generate_constant(data_type));
            return Expression::from_primary(text, get_storage_bound(data_type));
        }
        if self.random.draw_bool(25) {
            return left.add(self.random.choose(&["+", "-"]), &self.generate_expression(scope, data_type, depth - 1));
        }
        match data_type {
            Type::Integer => self.generate_integer_operation(scope, left, depth - 1),
            Type::Real(_) => self.generate_real_operation(scope, left, data_type, depth - 1),
            Type::Complex(precision) => self.generate_complex_operation(scope, left, precision),
        }
    }

    /// Adds a random term to `first_term`, and limits the magnitude. A variable is thus never updated by additions
    /// alone or by multiplications alone, which would be a reduction that may be reordered.
    pub fn complete_value(&mut self, scope: &Scope, first_term: Expression, data_type: Type) -> Expression {
        let second_term = self.generate_expression(scope, data_type, 1);
        self.limit_magnitude(first_term.add(self.random.choose(&["+", "-"]), &second_term), data_type)
    }

    /// Generates a value that may be stored in a variable of `data_type`.
    pub fn generate_value(&mut self, scope: &Scope, data_type: Type) -> Expression {
        let first_term = self.generate_expression(scope, data_type, self.random.choose(&[0, 1, 1, 2]));
        self.complete_value(scope, first_term, data_type)
    }

    /// Generates a value that may be stored and that reads a vector, so it is an array if the rows are triplets.
    pub fn generate_vector_value(&mut self, scope: &Scope, data_type: Type) -> Expression {
        let vector = self.choose_operand(scope, |operand| operand.rank == Rank::Vector).expect("a vector is in scope");
        self.complete_value(scope, self.generate_read(scope, &vector, data_type), data_type)
    }

    pub fn generate_condition(&mut self, scope: &Scope) -> String {
        let data_type = if self.random.draw_bool(30) { Type::Integer } else { self.choose_real_type() };
        let left = self.generate_leaf(scope, data_type);
        match self.random.draw(0..=9) {
            0..=2 if !scope.conditions.is_empty() => self.random.choose(&scope.conditions),
            3 => format!("{left} > 0 {} {}", self.random.choose(&[".and.", ".or."]), self.generate_condition(scope)),
            _ if data_type == Type::Integer => format!("mod({left}, 3) {} 0", self.random.choose(&["==", "/="])),
            _ => format!("{left} {} {}", self.random.choose(&["<", ">="]), self.generate_leaf(scope, data_type)),
        }
    }
}
