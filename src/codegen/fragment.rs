//! Printed expressions, and the parentheses that operator precedence requires.

/// The precedence of a C operator, from lowest to highest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    Conditional,
    Or,
    And,
    /// Shifts and bitwise operators, which are always parenthesized for readability.
    Bits,
    Comparison,
    Sum,
    Product,
    Prefix,
    Atom,
}

pub struct Code {
    pub text: String,
    pub precedence: Precedence,
}

impl Code {
    pub fn atom(text: String) -> Self {
        Self { text, precedence: Precedence::Atom }
    }

    /// The text, in parentheses if its precedence is below `min_precedence`.
    pub fn into_operand(self, min_precedence: Precedence) -> String {
        if self.precedence >= min_precedence { self.text } else { format!("({})", self.text) }
    }

    pub fn prefix(operator: &str, operand: Code) -> Self {
        let is_double_negation = operator == "-" && operand.text.starts_with('-');
        let operand = operand.into_operand(if is_double_negation { Precedence::Atom } else { Precedence::Prefix });
        Self { text: format!("{operator}{operand}"), precedence: Precedence::Prefix }
    }

    pub fn infix(left: Code, operator: &str, right: Code) -> Self {
        use Precedence::*;
        let (precedence, min_left, min_right) = match operator {
            "*" | "/" | "%" => (Product, Product, Prefix),
            "+" | "-" => (Sum, Sum, Product),
            "&&" => (And, And, And),
            "||" => (Or, if left.precedence == Or { Or } else { Comparison }, Comparison),
            "&" | "|" | "^" | "<<" | ">>" => (Bits, Prefix, Prefix),
            _ => (Comparison, Sum, Sum),
        };
        Self {
            text: format!("{} {operator} {}", left.into_operand(min_left), right.into_operand(min_right)),
            precedence,
        }
    }

    pub fn call(function: &str, arguments: impl IntoIterator<Item = Code>) -> Self {
        let arguments: Vec<String> = arguments.into_iter().map(|argument| argument.text).collect();
        Self::atom(format!("{function}({})", arguments.join(", ")))
    }

    pub fn number(text: String) -> Self {
        Self { precedence: if text.starts_with('-') { Precedence::Prefix } else { Precedence::Atom }, text }
    }
}
