//! The input of the statement parsers, and the parsers of single tokens.

use std::cell::RefCell;
use std::str::{CharIndices, Chars};

use nom::combinator::{cut, opt};
use nom::error::{ErrorKind, ParseError};
use nom::multi::many0;
use nom::sequence::{delimited, preceded};
use nom::{IResult, Needed, Parser};
use rustc_hash::FxHashMap;

use crate::diag::{Error, Span};
use crate::frontend::errors::invalid;
use crate::frontend::form::Line;
use crate::frontend::lexer::{Token, lex_first_token, update_quote_state};
use crate::frontend::limits::Limit;
use crate::ir::Name;

/// The unparsed remainder of a statement.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub rest: &'a str,
    pub line: &'a Line,
    /// Collects the names that expressions use.
    pub referenced_names: &'a RefCell<FxHashMap<Name, bool>>,
    /// The nesting depth of parentheses.
    pub depth: usize,
}

pub type Parsed<'a, T> = IResult<Input<'a>, T, SyntaxError>;

/// The position and cause of a parse failure.
pub struct SyntaxError {
    /// The number of unparsed bytes.
    remaining_bytes: usize,
    cause: SyntaxErrorKind,
}

enum SyntaxErrorKind {
    Expected(&'static str),
    ExpectedToken(&'static str),
    Limit(Limit),
}

impl SyntaxError {
    pub fn into_error(self, line: &Line) -> Error {
        let start = line.text.len() - self.remaining_bytes;
        let length = lex_first_token(&line.text[start..]).map_or(1, |(_, spelling, _)| spelling.len());
        let span = line.span_of(start, start + length);
        match self.cause {
            SyntaxErrorKind::Expected(_) if line.text[start..].starts_with('_') => {
                invalid("syntax error: a name cannot start with `_`", &span).note("if it is a macro, give it with -D")
            }
            SyntaxErrorKind::Expected(description) => invalid(format!("syntax error: expected {description}"), &span),
            SyntaxErrorKind::ExpectedToken(token) => invalid(format!("syntax error: expected `{token}`"), &span),
            SyntaxErrorKind::Limit(limit) => limit.error(&span),
        }
    }
}

impl<'a> ParseError<Input<'a>> for SyntaxError {
    fn from_error_kind(input: Input<'a>, _: ErrorKind) -> Self {
        input.create_error(SyntaxErrorKind::Expected("something else"))
    }

    fn append(_: Input<'a>, _: ErrorKind, other: Self) -> Self {
        other
    }

    /// Keeps the error of the alternative that consumed the most input.
    fn or(self, other: Self) -> Self {
        if self.remaining_bytes < other.remaining_bytes { self } else { other }
    }
}

impl<'a> Input<'a> {
    pub fn with_rest(self, rest: &'a str) -> Self {
        Self { rest, ..self }
    }

    /// The remaining text without leading blanks.
    pub fn text(self) -> &'a str {
        self.rest.trim_start_matches(' ')
    }

    pub fn span_to(self, end: Input) -> Span {
        let length = self.line.text.len();
        self.line.span_of(length - self.text().len(), length - end.rest.len())
    }

    fn create_error(self, cause: SyntaxErrorKind) -> SyntaxError {
        SyntaxError { remaining_bytes: self.text().len(), cause }
    }

    pub fn expected<T>(self, description: &'static str) -> Parsed<'a, T> {
        Err(nom::Err::Error(self.create_error(SyntaxErrorKind::Expected(description))))
    }

    pub fn check_limit(self, limit: Limit, amount: usize) -> Result<(), nom::Err<SyntaxError>> {
        if amount <= limit.max {
            Ok(())
        } else {
            Err(nom::Err::Failure(self.create_error(SyntaxErrorKind::Limit(limit))))
        }
    }

    pub fn record_reference(self, name: &Name, is_applied: bool) {
        *self.referenced_names.borrow_mut().entry(name.clone()).or_default() |= is_applied;
    }
}

impl<'a> nom::Input for Input<'a> {
    type Item = char;
    type Iter = Chars<'a>;
    type IterIndices = CharIndices<'a>;

    fn input_len(&self) -> usize {
        self.rest.len()
    }

    fn take(&self, index: usize) -> Self {
        self.with_rest(&self.rest[..index])
    }

    fn take_from(&self, index: usize) -> Self {
        self.with_rest(&self.rest[index..])
    }

    fn take_split(&self, index: usize) -> (Self, Self) {
        (self.take_from(index), self.take(index))
    }

    fn position<P: Fn(char) -> bool>(&self, predicate: P) -> Option<usize> {
        self.rest.find(predicate)
    }

    fn iter_elements(&self) -> Self::Iter {
        self.rest.chars()
    }

    fn iter_indices(&self) -> Self::IterIndices {
        self.rest.char_indices()
    }

    fn slice_index(&self, count: usize) -> Result<usize, Needed> {
        self.rest.slice_index(count)
    }
}

/// A parser of statement text.
pub trait Rule<'a, T>: Parser<Input<'a>, Output = T, Error = SyntaxError> {}

impl<'a, T, P: Parser<Input<'a>, Output = T, Error = SyntaxError>> Rule<'a, T> for P {}

/// Matches the punctuation `spelling`, regardless of what follows it.
pub fn punctuation<'a>(spelling: &'static str) -> impl Fn(Input<'a>) -> Parsed<'a, ()> {
    move |input| match input.text().strip_prefix(spelling) {
        Some(rest) => Ok((input.with_rest(rest), ())),
        None => Err(nom::Err::Error(input.create_error(SyntaxErrorKind::ExpectedToken(spelling)))),
    }
}

/// Matches a keyword. Blanks within and after it are optional.
pub fn keyword<'a>(words: &'static str) -> impl Fn(Input<'a>) -> Parsed<'a, ()> {
    move |input| {
        let rest = words.split(' ').try_fold(input, |rest, word| Some(rest.with_rest(rest.text().strip_prefix(word)?)));
        rest.map(|rest| (rest, ()))
            .ok_or_else(|| nom::Err::Error(input.create_error(SyntaxErrorKind::ExpectedToken(words))))
    }
}

/// Matches the first applicable keyword in `table`, and returns its associated value.
pub fn match_keyword<'a, T: Copy>(input: Input<'a>, table: &[(&'static str, T)]) -> Option<(Input<'a>, T)> {
    let first = input.text().as_bytes().first();
    let mut candidates = table.iter().filter(|(words, _)| words.as_bytes().first() == first);
    candidates.find_map(|(words, value)| Some((keyword(words)(input).ok()?.0, *value)))
}

/// The `=` of an assignment or a keyword argument.
pub fn equals_sign(input: Input) -> Parsed<()> {
    match lex_first_token(input.rest) {
        Some((_, "=", rest)) => Ok((input.with_rest(rest), ())),
        _ => input.expected("`=`"),
    }
}

pub fn name(input: Input) -> Parsed<Name> {
    match lex_first_token(input.rest) {
        Some((Token::Name, spelling, rest)) => Ok((input.with_rest(rest), spelling.into())),
        _ => input.expected("a name"),
    }
}

/// An unsigned integer: a label or a length. In fixed form a name such as `e1` or `d0` may follow it directly.
pub fn digits(input: Input) -> Parsed<u32> {
    let text = input.text();
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    digits.parse().map_or_else(|_| input.expected("a number"), |number| Ok((input.with_rest(rest), number)))
}

pub fn end(input: Input) -> Parsed<()> {
    if input.text().is_empty() { Ok((input, ())) } else { input.expected("the end of the statement") }
}

/// Consumes the remainder of the statement.
pub fn remaining_text(input: Input) -> Parsed<()> {
    Ok((input.with_rest(""), ()))
}

pub fn parenthesized<'a, T>(inside: impl Rule<'a, T>) -> impl Rule<'a, T> {
    delimited(punctuation("("), inside, punctuation(")"))
}

/// One or more comma-separated items.
pub fn comma_list<'a, T>(item: impl Fn(Input<'a>) -> Parsed<'a, T>) -> impl Fn(Input<'a>) -> Parsed<'a, Vec<T>> {
    move |input| {
        let (rest, (first, mut items)) = (&item, many0(preceded(punctuation(","), cut(&item)))).parse(input)?;
        items.insert(0, first);
        Ok((rest, items))
    }
}

/// Consumes `item` if it is next, and returns whether it was.
pub fn optional_flag<'a, T>(item: impl Rule<'a, T>) -> impl Rule<'a, bool> {
    opt(item).map(|output| output.is_some())
}

/// The characters of `text` outside strings, parentheses and brackets, up to the first unmatched closing one.
pub fn iter_top_level_chars(text: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut depth, mut quote) = (0, None);
    let levels = text.char_indices().map(move |(offset, character)| {
        quote = update_quote_state(quote, character);
        if quote.is_none() {
            depth += i32::from(matches!(character, '(' | '[')) - i32::from(matches!(character, ')' | ']'));
        }
        (offset, character, if quote.is_some() { 1 } else { depth })
    });
    levels
        .take_while(|(.., depth)| *depth >= 0)
        .filter(|(.., depth)| *depth == 0)
        .map(|(offset, character, _)| (offset, character))
}
