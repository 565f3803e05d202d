//! The integer expressions of `#if`.

use super::macros::{Macros, split_word};
use crate::diag::{Result, Span};
use crate::frontend::errors::invalid;
use crate::frontend::limits::PARENTHESES;

pub fn evaluate_condition(text: &str, macros: &mut Macros, span: &Span) -> Result<bool> {
    let resolved = resolve_defined(text, macros);
    let expanded = macros.expand(&resolved, &mut || None, span)?;
    let expanded = resolve_defined(&expanded, macros);
    let mut reader = ConditionParser { rest: &expanded, exceeds_depth_limit: false };
    match reader.parse_conditional(0) {
        Some(value) if reader.rest.trim().is_empty() => Ok(value != 0),
        _ if reader.exceeds_depth_limit => Err(PARENTHESES.error(span)),
        _ => Err(invalid("this preprocessor condition is not an integer expression", span)),
    }
}

/// Replaces `defined NAME` and `defined(NAME)` by 0 or 1.
fn resolve_defined(mut text: &str, macros: &mut Macros) -> String {
    let mut result = String::new();
    while let Some(first) = text.chars().next() {
        let (word, rest) = split_word(text);
        if word == "defined" {
            let inside = rest.trim_start().strip_prefix('(');
            let (name, rest) = split_word(inside.unwrap_or(rest).trim_start());
            result.push_str(if macros.is_defined(name) { " 1 " } else { " 0 " });
            text = inside.and_then(|_| rest.trim_start().strip_prefix(')')).unwrap_or(rest);
        } else {
            let (piece, rest) = text.split_at(word.len().max(first.len_utf8()));
            result.push_str(piece);
            text = rest;
        }
    }
    result
}

type Operation = fn(i64, i64) -> i64;

/// Spelling, precedence and evaluation function. A spelling precedes its own prefixes.
const OPERATORS: [(&str, u8, Operation); 18] = [
    ("||", 1, |a, b| (a != 0 || b != 0).into()),
    ("&&", 2, |a, b| (a != 0 && b != 0).into()),
    ("|", 3, |a, b| a | b),
    ("^", 4, |a, b| a ^ b),
    ("&", 5, |a, b| a & b),
    ("==", 6, |a, b| (a == b).into()),
    ("!=", 6, |a, b| (a != b).into()),
    ("<<", 8, |a, b| a.wrapping_shl(b as u32)),
    (">>", 8, |a, b| a.wrapping_shr(b as u32)),
    ("<=", 7, |a, b| (a <= b).into()),
    (">=", 7, |a, b| (a >= b).into()),
    ("<", 7, |a, b| (a < b).into()),
    (">", 7, |a, b| (a > b).into()),
    ("+", 9, i64::wrapping_add),
    ("-", 9, i64::wrapping_sub),
    ("*", 10, i64::wrapping_mul),
    ("/", 10, |a, b| a.checked_div(b).unwrap_or(0)),
    ("%", 10, |a, b| a.checked_rem(b).unwrap_or(0)),
];

struct ConditionParser<'a> {
    rest: &'a str,
    exceeds_depth_limit: bool,
}

impl ConditionParser<'_> {
    fn consume(&mut self, symbol: &str) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn parse_conditional(&mut self, depth: usize) -> Option<i64> {
        let condition = self.parse_binary(0, depth)?;
        if !self.consume("?") {
            return Some(condition);
        }
        let then_value = self.parse_conditional(depth + 1)?;
        let else_value = self.consume(":").then(|| self.parse_conditional(depth + 1))??;
        Some(if condition != 0 { then_value } else { else_value })
    }

    fn parse_binary(&mut self, min_precedence: u8, depth: usize) -> Option<i64> {
        let mut value = self.parse_unary(depth)?;
        loop {
            let next = OPERATORS.iter().find(|(symbol, ..)| self.rest.trim_start().starts_with(symbol));
            let Some((symbol, precedence, operation)) = next.filter(|(_, precedence, _)| *precedence > min_precedence)
            else {
                return Some(value);
            };
            self.consume(symbol);
            value = operation(value, self.parse_binary(*precedence, depth)?);
        }
    }

    fn parse_unary(&mut self, depth: usize) -> Option<i64> {
        self.exceeds_depth_limit = depth > PARENTHESES.max;
        if self.exceeds_depth_limit {
            return None;
        }
        if self.consume("(") {
            return self.parse_conditional(depth + 1).filter(|_| self.consume(")"));
        }
        if let Some(symbol) = ["!", "~", "-", "+"].into_iter().find(|symbol| self.consume(symbol)) {
            let value = self.parse_unary(depth + 1)?;
            return Some(match symbol {
                "!" => (value == 0).into(),
                "~" => !value,
                "-" => value.wrapping_neg(),
                _ => value,
            });
        }
        let (word, rest) = split_word(self.rest.trim_start());
        self.rest = rest;
        let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
        match word.as_bytes() {
            [b'0', b'x' | b'X', ..] => i64::from_str_radix(&digits[2..], 16).ok(),
            [b'0', ..] => i64::from_str_radix(digits, 8).ok(),
            [b'1'..=b'9', ..] => digits.parse().ok(),
            [] => None,
            _ => Some(0),
        }
    }
}
