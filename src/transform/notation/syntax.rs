//! The expression grammar: Python's, extended with isl's operators.

use logos::Logos;

use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{BinaryOp, Name, UnaryOp};

/// Bounds the height of the tree.
const MAX_DEPTH: usize = 400;
const NOT: u8 = 3;
const COMPARISON: u8 = 4;
const SIGN: u8 = 11;

/// The words that must be in backquotes to be read as names.
pub const KEYWORDS: &[&str] = &["and", "else", "if", "mod", "not", "or"];

/// An expression whose names are not looked up yet.
#[derive(Clone, Debug)]
pub enum Syntax {
    Int(i64),
    Real(f64),
    /// `1.5f`.
    Single(f64),
    Imaginary(f64),
    Name(Name),
    /// isl's `4i`. Where there is no `j`, `4j` is Python's imaginary number.
    Multiple(i64, Name),
    Subscript(Name, Vec<Syntax>),
    Call(Name, Vec<Syntax>),
    /// The `:` of a slice.
    Whole,
    List(Vec<Syntax>),
    Unary(UnaryOp, Box<Syntax>),
    /// `Div` is true division.
    Binary(BinaryOp, Box<[Syntax; 2]>),
    /// Condition, value if true, value if false.
    Select(Box<[Syntax; 3]>),
}

impl Syntax {
    /// The variable, loop, rule or function at the top.
    pub fn name(&self) -> Option<&Name> {
        match self {
            Syntax::Name(name) | Syntax::Multiple(_, name) | Syntax::Subscript(name, _) | Syntax::Call(name, _) => {
                Some(name)
            }
            _ => None,
        }
    }

    pub fn operands(&self) -> &[Syntax] {
        match self {
            Syntax::Subscript(_, list) | Syntax::Call(_, list) | Syntax::List(list) => list,
            Syntax::Unary(_, operand) => std::slice::from_ref(operand),
            Syntax::Binary(_, operands) => &operands[..],
            Syntax::Select(operands) => &operands[..],
            _ => &[],
        }
    }

    pub fn operands_mut(&mut self) -> &mut [Syntax] {
        match self {
            Syntax::Subscript(_, list) | Syntax::Call(_, list) | Syntax::List(list) => list,
            Syntax::Unary(_, operand) => std::slice::from_mut(operand),
            Syntax::Binary(_, operands) => &mut operands[..],
            Syntax::Select(operands) => &mut operands[..],
            _ => &mut [],
        }
    }

    pub fn binary(op: BinaryOp, left: Syntax, right: Syntax) -> Syntax {
        Syntax::Binary(op, Box::new([left, right]))
    }
}

#[derive(Logos, Clone, Copy, PartialEq)]
#[logos(skip r"\s+")]
enum Token {
    #[regex(r"[0-9]+")]
    Int,
    #[regex(r"([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?[fj]?|[0-9]+[eE][-+]?[0-9]+[fj]?")]
    Real,
    #[regex(r"[A-Za-z_][A-Za-z0-9_]*'*")]
    Word,
    /// A name that would otherwise be a keyword.
    #[regex(r"`[A-Za-z_][A-Za-z0-9_]*`")]
    QuotedName,
    #[regex(r"\*\*|//|<=|>=|==|!=|<<|>>|&&|\|\||->|[-+*/%<>=&|^~,:()\[\]{}]")]
    Sign,
}

fn infix(spelling: &str) -> Option<(BinaryOp, u8)> {
    use BinaryOp::*;
    Some(match spelling {
        "or" | "||" => (Or, 1),
        "and" | "&&" => (And, 2),
        "=" | "==" => (Eq, COMPARISON),
        "!=" => (Ne, COMPARISON),
        "<" => (Lt, COMPARISON),
        "<=" => (Le, COMPARISON),
        ">" => (Gt, COMPARISON),
        ">=" => (Ge, COMPARISON),
        "|" => (BitOr, 5),
        "^" => (BitXor, 6),
        "&" => (BitAnd, 7),
        "<<" => (ShiftLeft, 8),
        ">>" => (ShiftRightSigned, 8),
        "+" => (Add, 9),
        "-" => (Sub, 9),
        "*" => (Mul, 10),
        "/" => (Div, 10),
        "//" => (FloorDiv, 10),
        "%" | "mod" => (FloorMod, 10),
        "**" => (Pow, 12),
        _ => return None,
    })
}

pub struct Parser<'a> {
    text: &'a str,
    /// Last token first.
    tokens: Vec<(Token, &'a str)>,
    depth: usize,
    /// Commas separate items here, and not the sides of `0 <= i, j < n`.
    in_list: bool,
}

impl<'a> Parser<'a> {
    /// Reads all of `text`.
    pub fn whole<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut parser = Self { text, tokens: vec![], depth: 0, in_list: false };
        for (token, range) in Token::lexer(text).spanned() {
            let spelling = &text[range.start..text.ceil_char_boundary(range.end)];
            parser
                .tokens
                .push((token.map_err(|()| parse_error(text, format!("`{spelling}` is unexpected")))?, spelling));
        }
        parser.tokens.reverse();
        let result = read(&mut parser)?;
        if parser.tokens.is_empty() { Ok(result) } else { Err(parser.expected("an operator")) }
    }

    pub fn peek(&self) -> &'a str {
        self.tokens.last().map_or("", |(_, spelling)| spelling)
    }

    pub fn eat(&mut self, spelling: &str) -> bool {
        self.tokens.pop_if(|(_, next)| *next == spelling).is_some()
    }

    pub fn expect(&mut self, spelling: &str) -> Result<()> {
        if self.eat(spelling) { Ok(()) } else { Err(self.expected(&format!("`{spelling}`"))) }
    }

    fn expected(&self, what: &str) -> Error {
        let location = if self.tokens.is_empty() { "at the end".into() } else { format!("before `{}`", self.peek()) };
        parse_error(self.text, format!("expected {what} {location}"))
    }

    fn descend(&mut self, levels: usize) -> Result<()> {
        self.depth += levels;
        if self.depth > MAX_DEPTH {
            return Err(Error::new(ErrorKind::Limit, format!("an expression nests more than {MAX_DEPTH} operations")));
        }
        Ok(())
    }

    pub fn expression(&mut self) -> Result<Syntax> {
        let value = self.operation(0)?;
        if !self.eat("if") {
            return Ok(value);
        }
        self.descend(1)?;
        let condition = self.operation(0)?;
        self.expect("else")?;
        Ok(Syntax::Select(Box::new([condition, value, self.expression()?])))
    }

    /// Reads operators that bind more tightly than `floor`.
    fn operation(&mut self, floor: u8) -> Result<Syntax> {
        let depth = self.depth;
        self.descend(2)?;
        let mut left = self.operand()?;
        loop {
            left = match infix(self.peek()) {
                None if self.peek() == "," && !self.in_list && floor < COMPARISON => self.comparisons(left)?,
                Some((_, COMPARISON)) if floor < COMPARISON => self.comparisons(left)?,
                Some((op, power)) if power > floor => {
                    self.tokens.pop();
                    Syntax::binary(op, left, self.operation(if op == BinaryOp::Pow { SIGN } else { power })?)
                }
                _ => break,
            };
            self.descend(1)?;
        }
        self.depth = depth;
        Ok(left)
    }

    /// A chain such as `0 <= i, j < n`, after its first operand.
    fn comparisons(&mut self, first: Syntax) -> Result<Syntax> {
        let (mut lefts, mut tests) = (self.side(first)?, vec![]);
        while let Some((op, COMPARISON)) = infix(self.peek()) {
            self.tokens.pop();
            let first = self.operation(COMPARISON)?;
            let rights = self.side(first)?;
            self.descend(lefts.len() * rights.len())?;
            tests.extend(
                lefts
                    .iter()
                    .flat_map(|left| rights.iter().map(|right| Syntax::binary(op, left.clone(), right.clone()))),
            );
            lefts = rights;
        }
        tests
            .into_iter()
            .reduce(|all, test| Syntax::binary(BinaryOp::And, all, test))
            .ok_or_else(|| self.expected("a comparison"))
    }

    fn side(&mut self, first: Syntax) -> Result<Vec<Syntax>> {
        let mut operands = vec![first];
        while !self.in_list && self.eat(",") {
            operands.push(self.operation(COMPARISON)?);
        }
        Ok(operands)
    }

    /// Items up to and including a closing bracket.
    pub fn list(&mut self, close: &str) -> Result<Vec<Syntax>> {
        let (outer, mut items) = (std::mem::replace(&mut self.in_list, true), vec![]);
        while !self.eat(close) {
            items.push(if self.eat(":") { Syntax::Whole } else { self.expression()? });
            if self.peek() != close && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        self.in_list = outer;
        Ok(items)
    }

    pub fn operand(&mut self) -> Result<Syntax> {
        let Some((token, spelling)) = self.tokens.pop() else { return Err(self.expected("a value")) };
        let text = self.text;
        let out_of_range = || parse_error(text, format!("{spelling} is out of range"));
        Ok(match (token, spelling) {
            (_, "+") => self.operation(SIGN)?,
            (_, "-") => Syntax::Unary(UnaryOp::Neg, self.operation(SIGN)?.into()),
            (_, "~") => Syntax::Unary(UnaryOp::BitNot, self.operation(SIGN)?.into()),
            (_, "not") => Syntax::Unary(UnaryOp::Not, self.operation(NOT)?.into()),
            (_, "[") => Syntax::List(self.list("]")?),
            (_, "(") => <[_; 1]>::try_from(self.list(")")?).map_or_else(Syntax::List, |[only]| only),
            (Token::Int, _) => {
                let value = spelling.parse().map_err(|_| out_of_range())?;
                let is_factor = |(token, word): &mut (Token, &str)| {
                    *token == Token::Word && infix(word).is_none() && !["if", "else"].contains(word)
                };
                self.tokens
                    .pop_if(is_factor)
                    .map_or(Syntax::Int(value), |(_, name)| Syntax::Multiple(value, name.into()))
            }
            (Token::Real, _) => {
                let variant = if spelling.ends_with('f') {
                    Syntax::Single
                } else if spelling.ends_with('j') {
                    Syntax::Imaginary
                } else {
                    Syntax::Real
                };
                variant(spelling.trim_end_matches(['f', 'j']).parse().map_err(|_| out_of_range())?)
            }
            (Token::Word | Token::QuotedName, _) => match Name::from(spelling.trim_matches('`')) {
                name if self.eat("[") => Syntax::Subscript(name, self.list("]")?),
                name if self.eat("(") => Syntax::Call(name, self.list(")")?),
                name => Syntax::Name(name),
            },
            (Token::Sign, _) => return Err(parse_error(text, format!("expected a value before `{spelling}`"))),
        })
    }
}

pub fn parse_error(text: &str, cause: impl AsRef<str>) -> Error {
    Error::new(ErrorKind::Transform, format!("cannot read `{}`: {}", text.trim(), cause.as_ref()))
}

/// An isl set or map: `[n] -> {[i] -> [j]: condition}`.
pub struct Relation {
    pub parameters: Vec<Syntax>,
    pub tuples: Vec<Vec<Syntax>>,
    pub condition: Option<Syntax>,
}

impl Relation {
    pub fn parse(text: &str) -> Result<Self> {
        Parser::whole(text, |parser| {
            let mut relation = Self { parameters: vec![], tuples: vec![], condition: None };
            if parser.eat("[") {
                relation.parameters = parser.list("]")?;
                parser.expect("->")?;
            }
            parser.expect("{")?;
            while (relation.tuples.is_empty() || parser.eat("->")) && parser.eat("[") {
                relation.tuples.push(parser.list("]")?);
            }
            if parser.eat(":") && parser.peek() != "}" {
                relation.condition = Some(parser.expression()?);
            }
            parser.expect("}").map(|()| relation)
        })
    }
}
