//! The effects of host compiler flags on translation: kinds, implicit `save`, initial values and escape sequences.

use std::borrow::Cow;

use num_complex::Complex64;

use super::Translator;
use super::operand::{Content, Operand, Storage};
use super::shape::compute_element_count;
use crate::diag::{Result, Span};
use crate::frontend::ast::{self, ExprKind};
use crate::frontend::errors::{invalid, unsupported};
use crate::frontend::flow::get_base_name;
use crate::frontend::limits::TABLE_ELEMENTS;
use crate::ir::{Expr, Kinds, Type, Value};

impl Translator<'_> {
    fn get_kinds(&self) -> &Kinds {
        &self.program.options.dialect.kinds
    }

    pub(super) fn default_integer(&self) -> Type {
        Type::Int(self.get_kinds().default_integer)
    }

    pub(super) fn default_logical(&self) -> Type {
        Type::Logical(self.get_kinds().default_integer)
    }

    pub(super) fn default_real(&self) -> u8 {
        self.get_kinds().default_real
    }

    pub(super) fn double_precision(&self) -> u8 {
        self.get_kinds().double_precision
    }

    /// The type of the same class as `class` with `kind`, if kernels support it.
    pub(super) fn with_kind(&self, class: Type, kind: i64, span: &Span) -> Result<Type> {
        match (class, kind) {
            (Type::Int(_), 1 | 2 | 4 | 8) => Ok(Type::Int(kind as u8)),
            (Type::Logical(_), 1 | 2 | 4 | 8) => Ok(Type::Logical(kind as u8)),
            (Type::Real(_), 4 | 8) => Ok(Type::Real(kind as u8)),
            (Type::Complex(_), 4 | 8) => Ok(Type::Complex(kind as u8)),
            (_, 10 | 16) => {
                let error = unsupported(format!("a number of kind {kind}, which devices lack,"), span);
                let Kinds { default_real, double_precision, .. } = *self.get_kinds();
                Err(match default_real.max(double_precision) > 8 {
                    true => error.note(format!(
                        "the compiler flags give `real` kind {default_real} and `double precision` kind \
                         {double_precision}; -fdefault-double-8 keeps the latter at 8"
                    )),
                    false => error,
                })
            }
            _ => Err(invalid(format!("there is no kind {kind} of this type"), span)),
        }
    }

    /// Like `with_kind`, for a kind in a declaration or a literal.
    pub(super) fn with_remapped_kind(&self, class: Type, kind: i64, span: &Span) -> Result<Type> {
        self.with_kind(class, self.get_kinds().remap_kind(class, kind), span)
    }

    /// Rejects a real or complex type that the flags have promoted beyond kind 8.
    pub(super) fn check_kind(&self, ty: Type, span: &Span) -> Result<Type> {
        match ty {
            Type::Real(kind) | Type::Complex(kind) => self.with_kind(ty, kind.into(), span),
            _ => Ok(ty),
        }
    }

    /// An actual argument or an item of a constructor. The IR gives a comparison kind 4, and here it gets the default kind.
    pub(super) fn translate_argument(&mut self, expr: &ast::Expr) -> Result<Operand> {
        let operand = self.translate_expr(expr)?;
        let is_comparison = operand.ty() == Some(Type::BOOL)
            && !matches!(expr.kind, ExprKind::Logical(_) | ExprKind::Name(_))
            && operand.get_element().is_some_and(|element| element.as_load().is_none());
        Ok(match is_comparison && self.default_logical() != Type::BOOL {
            true => operand.map(|element, _| element.cast(self.default_logical())),
            false => operand,
        })
    }

    /// The value that the `-finit-*` flags give to each variable within `variable`.
    fn list_initial_values(&self, variable: &Operand) -> Vec<(Operand, Value)> {
        let values = self.program.options.dialect.initial_values;
        let value = match &variable.content {
            _ if variable.storage != Storage::Variable => None,
            Content::Record(_, components) if values.includes_components => {
                let components = components.iter().flat_map(|(name, _)| variable.component(name, &Span::default()));
                return components.flat_map(|component| self.list_initial_values(&component)).collect();
            }
            Content::Record(..) => None,
            Content::Character { .. } => values.character.map(|code| Value::Int(code.into())),
            Content::Number(element) => match element.ty() {
                Type::Logical(_) => values.logical.map(Value::Bool),
                Type::Real(_) => values.real.map(Value::Real),
                Type::Complex(_) => values.real.map(|part| Value::Complex(Complex64::new(part, part))),
                _ => values.integer.map(Value::Int),
            },
        };
        let pair_with = |(element, value): (&Expr, Value)| {
            (Operand { content: Content::Number(element.clone()), ..variable.clone() }, value.convert(element.ty()))
        };
        variable.get_element().zip(value).map(pair_with).into_iter().collect()
    }

    /// Stores the values of the `-finit-*` flags into a new automatic variable.
    pub(super) fn store_initial_values(&mut self, variable: &Operand) -> Result<()> {
        for (part, value) in self.list_initial_values(variable) {
            self.store(&part, &Expr::constant(value, part.get_numeric_element(&self.source.span)?.ty()).into())?;
        }
        Ok(())
    }

    /// Makes those values the initial ones of a saved variable that has none. Static storage is zero without them.
    pub(super) fn set_static_initial_values(&mut self, variable: &Operand, span: &Span) -> Result<()> {
        for (part, value) in self.list_initial_values(variable).into_iter().filter(|(_, value)| value.as_bool()) {
            let name = self.get_array_ref(&part)?.variable;
            let count = compute_element_count(&part.extents(span)?)
                .as_int()
                .filter(|count| *count <= TABLE_ELEMENTS.max as i64);
            let too_large =
                || unsupported(format!("`{}`, a large saved array under -finit-*,", get_base_name(&name)), span);
            let declaration = &mut self.variables.declarations[&name];
            if declaration.initial.is_empty() {
                declaration.initial = vec![value; count.ok_or_else(too_large)? as usize];
            }
        }
        Ok(())
    }

    /// The characters of a string literal. Under `-fbackslash` it may contain C's escape sequences.
    pub(super) fn decode_escapes<'a>(&self, text: &'a str, span: &Span) -> Result<Cow<'a, str>> {
        if !self.program.options.dialect.has_backslash_escapes {
            return Ok(text.into());
        }
        let (mut decoded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('\\') {
            let (character, length) = match after.bytes().next() {
                Some(letter) if let Some(index) = b"0abtnvfr\\".iter().position(|escape| *escape == letter) => {
                    (b"\0\x07\x08\t\n\x0b\x0c\r\\"[index], 1)
                }
                Some(letter @ (b'x' | b'u' | b'U')) => {
                    let digit_count = if letter == b'x' {
                        2
                    } else if letter == b'u' {
                        4
                    } else {
                        8
                    };
                    let code = after.get(1..=digit_count).and_then(|digits| u8::from_str_radix(digits, 16).ok());
                    let not_ascii = || unsupported("an escape sequence that is not an ASCII character", span);
                    (code.filter(u8::is_ascii).ok_or_else(not_ascii)?, 1 + digit_count)
                }
                _ => (b'\\', 0),
            };
            decoded.push_str(before);
            decoded.push(character.into());
            rest = &after[length..];
        }
        Ok((decoded + rest).into())
    }
}
