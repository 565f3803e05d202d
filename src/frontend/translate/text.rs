//! Strings of several characters. They are constants, or arguments that the kernel only reads.

use indexmap::{IndexMap, IndexSet};

use super::Translator;
use super::operand::{Content, Operand, Storage, create_character, create_integer};
use crate::diag::{Error, Result, Span};
use crate::frontend::ast::{self, ExprKind};
use crate::frontend::errors::{invalid, quote_source, unsupported};
use crate::frontend::flow::{VariableKind, get_base_name};
use crate::frontend::limits::COMPARED_CHARACTERS;
use crate::ir::{BinaryOp, Expr, Intent, Name, Role, TextProperty, Type};

/// A string that the caller supplies.
#[derive(Default)]
pub struct StringArgument {
    /// `None` for `character(*)`.
    pub length: Option<usize>,
    /// The hidden arguments.
    pub properties: IndexMap<TextProperty, Name>,
    pub constants: IndexSet<Name>,
}

/// Where the characters of an operand come from.
enum Text<'a> {
    /// Without trailing blanks.
    Constant(&'a [u8]),
    Single(&'a Expr),
    Argument(Substring),
}

struct Substring {
    /// The variable that holds the first character of the whole string.
    string: Name,
    /// The number of characters before the substring.
    offset: usize,
    length: Option<usize>,
    reaches_end: bool,
}

impl Text<'_> {
    fn get_length(&self) -> Option<usize> {
        match self {
            Text::Constant(text) => Some(text.len()),
            Text::Single(_) => Some(1),
            Text::Argument(substring) => substring.length,
        }
    }

    /// Whether one hidden argument can represent all characters after any position.
    fn has_suffix_property(&self) -> bool {
        matches!(self, Text::Argument(substring) if substring.reaches_end)
    }
}

fn create_blank() -> Expr {
    create_integer(b' '.into())
}

fn unsupported_string_error(span: &Span) -> Error {
    let feature = format!(
        "{}, with a string of several characters that is neither constant nor an argument,",
        quote_source(span)
    );
    unsupported(feature, span)
}

impl Translator<'_> {
    fn classify_text<'a>(&self, operand: &'a Operand) -> Option<Text<'a>> {
        let Content::Character { code, length, text } = &operand.content else { return None };
        if let Some(text) = text {
            return Some(Text::Constant(text.trim_end_matches(' ').as_bytes()));
        } else if *length == Some(1) || operand.storage == Storage::Absent {
            return Some(Text::Single(code));
        }
        let variable = &code.as_load()?.variable;
        self.globals.strings.iter().find_map(|(string, argument)| {
            let offset = match argument.properties.iter().find(|(_, name)| *name == variable) {
                Some((TextProperty::Code(position), _)) => position - 1,
                _ => (string == variable).then_some(0)?,
            };
            let reaches_end = length.map(|length| length + offset) == argument.length;
            Some(Text::Argument(Substring { string: string.clone(), offset, length: *length, reaches_end }))
        })
    }

    /// The kernel argument that holds a property of `string`.
    fn load_text_property(&mut self, string: &Name, property: TextProperty) -> Expr {
        let suffix = match property {
            TextProperty::Code(1) => return Expr::scalar(string.clone(), Type::I32),
            TextProperty::Code(position) => format!("char_{position}"),
            TextProperty::NextNonBlank(position) => format!("after_{position}"),
            TextProperty::Length => "len".into(),
            TextProperty::TrimmedLength => "len_trim".into(),
        };
        let name = self.globals.strings[string].properties.entry(property).or_insert_with(|| {
            let (kind, span) =
                (VariableKind::Global(Role::Argument(Intent::In)), self.variables.declarations[string].span.clone());
            let name = self.variables.add(&format!("{}_{suffix}", get_base_name(string)), kind, Type::I32, 0, &span);
            self.variables.described_arguments.insert(name.clone(), string.clone());
            name
        });
        Expr::scalar(name.clone(), Type::I32)
    }

    /// The codes of the first `width` characters, and that of the next one that is not a blank.
    fn list_codes(&mut self, text: &Text, width: usize) -> Vec<Expr> {
        let mut get_code = |index: usize| match text {
            _ if text.get_length().is_some_and(|length| index >= length) => create_blank(),
            Text::Constant(text) => create_integer(text[index].into()),
            Text::Single(code) => (*code).clone(),
            Text::Argument(Substring { string, offset, .. }) if index == width => {
                self.load_text_property(string, TextProperty::NextNonBlank(offset + width))
            }
            Text::Argument(Substring { string, offset, .. }) => {
                self.load_text_property(string, TextProperty::Code(offset + index + 1))
            }
        };
        (0..=width).map(&mut get_code).collect()
    }

    /// `left op right` for two strings, the shorter of which is padded with blanks.
    pub(super) fn compare_strings(&mut self, op: BinaryOp, operands: [&Operand; 2], span: &Span) -> Result<Expr> {
        let [Some(left), Some(right)] = operands.map(|operand| self.classify_text(operand)) else {
            return Err(unsupported_string_error(span));
        };
        // The longer side needs no argument for each of its characters past the end of the other.
        let widths = [(&left, &right), (&right, &left)].into_iter().filter_map(|(text, other)| {
            let other_length = if other.has_suffix_property() { 1 } else { other.get_length()? };
            Some(text.get_length()?.max(other_length).max(1))
        });
        let of_assumed_length =
            || unsupported(format!("{}, on two strings of assumed length,", quote_source(span)), span);
        let width = widths.min().ok_or_else(of_assumed_length)?;
        COMPARED_CHARACTERS.check(width, span)?;
        if let (Text::Argument(substring), Text::Constant(text)) | (Text::Constant(text), Text::Argument(substring)) =
            (&left, &right)
        {
            let constant = "?".repeat(substring.offset) + &String::from_utf8_lossy(text);
            self.globals.strings[&substring.string].constants.insert(constant.into());
        }
        let mut pairs: Vec<(Expr, Expr)> =
            self.list_codes(&left, width).into_iter().zip(self.list_codes(&right, width)).collect();
        pairs.pop_if(|(left, right)| left == right);
        let compare = |op, (left, right): &(Expr, Expr)| Expr::binary(op, left.clone(), right.clone());
        let (last, leading) = pairs.split_last().ok_or_else(|| unsupported_string_error(span))?;
        Ok(leading.iter().rfold(compare(op, last), |rest, pair| match op {
            BinaryOp::Eq => compare(op, pair).and(rest),
            BinaryOp::Ne => compare(op, pair).or(rest),
            _ => Expr::select(compare(BinaryOp::Eq, pair), rest, compare(op, pair)),
        }))
    }

    /// `expr` without a call of `trim` around it, which changes no comparison.
    pub(super) fn remove_trim<'e>(&mut self, expr: &'e ast::Expr) -> &'e ast::Expr {
        match &expr.kind {
            ExprKind::Apply(function, arguments)
                if let [only] = &arguments[..]
                    && self.is_intrinsic_name(function, "trim") =>
            {
                &only.value
            }
            _ => expr,
        }
    }

    /// `len(string)`, or with `is_trimmed` `len_trim(string)`.
    pub(super) fn compute_length(&mut self, string: &Operand, is_trimmed: bool, span: &Span) -> Result<Expr> {
        if let Content::Character { length: Some(length), .. } = string.content
            && !is_trimmed
        {
            return Ok(create_integer(length as i64));
        }
        let text = self.classify_text(string).ok_or_else(|| unsupported_string_error(span))?;
        let extend = |length: Expr, (position, code): (i64, Expr)| {
            Expr::select(code.differs(create_blank()), create_integer(position), length)
        };
        Ok(match &text {
            Text::Constant(text) => create_integer(text.len() as i64),
            Text::Argument(Substring { string, offset, reaches_end: true, .. }) => {
                let property = if is_trimmed { TextProperty::TrimmedLength } else { TextProperty::Length };
                let length = self.load_text_property(string, property);
                match *offset {
                    0 if !is_trimmed => length,
                    // The kernel may have assigned the first character.
                    0 => {
                        let first_code = self.load_text_property(string, TextProperty::Code(1));
                        Expr::select(
                            length.clone().gt(create_integer(1)),
                            length,
                            extend(create_integer(0), (1, first_code)),
                        )
                    }
                    _ => (length - create_integer(*offset as i64)).max(create_integer(0)),
                }
            }
            _ => {
                let width = text.get_length().unwrap_or(1);
                COMPARED_CHARACTERS.check(width, span)?;
                (1..).zip(self.list_codes(&text, width)).fold(create_integer(0), extend)
            }
        })
    }

    /// `whole(range)`. `span` covers both.
    pub(super) fn select_substring(&mut self, whole: &Operand, range: &ast::Expr, span: &Span) -> Result<Operand> {
        let (Content::Character { code, length, text }, ExprKind::Range([first, last, None])) =
            (&whole.content, &range.kind)
        else {
            return Err(invalid(format!("the substring {} needs a range", quote_source(span)), &range.span));
        };
        let unsupported_error = || {
            unsupported(format!("the substring {}", quote_source(span)), span).note(
            "a kernel takes the first character of any string, and a range with constant bounds of a constant or an argument",
        )
        };
        let mut evaluate = |bound: &ast::Expr| -> Result<usize> {
            self.translate_index(bound)?.as_int().and_then(|value| value.try_into().ok()).ok_or_else(unsupported_error)
        };
        let first = first.as_ref().map_or(Ok(1), &mut evaluate)?;
        let last = last.as_ref().map(evaluate).transpose()?.or(*length);
        let length = last.map(|last| (last + 1).saturating_sub(first));
        let (code, storage) = match (first, text, self.classify_text(whole)) {
            (1.., Some(text), _) => {
                return text.get(first - 1..last.unwrap_or(0)).map(create_character).ok_or_else(unsupported_error);
            }
            _ if length == Some(0) => return Ok(create_character("")),
            (1, ..) if length == Some(1) => (code.clone(), whole.storage.clone()),
            _ if whole.storage == Storage::Absent => (code.clone(), Storage::Absent),
            (1.., _, Some(Text::Argument(Substring { string, offset, .. }))) => {
                (self.load_text_property(&string, TextProperty::Code(offset + first)), Storage::Constant)
            }
            _ => return Err(unsupported_error()),
        };
        Ok(Operand { content: Content::Character { code, length, text: None }, storage, ..whole.clone() })
    }
}

/// The code of a string that has one character, trailing blanks aside.
pub fn get_single_character(operand: &Operand, span: &Span) -> Result<Expr> {
    match &operand.content {
        Content::Character { code, text: Some(text), .. } if text.trim_end().len() <= 1 => Ok(code.clone()),
        Content::Character { code, length: Some(1), .. } => Ok(code.clone()),
        Content::Character { length, .. } => {
            let length = length.map_or("assumed length".into(), |length| format!("length {length}"));
            Err(unsupported(format!("{}, which stores or selects a string of {length},", quote_source(span)), span))
        }
        _ => Err(invalid(format!("{} needs a character, not {}", quote_source(span), operand.describe_type()), span)),
    }
}
