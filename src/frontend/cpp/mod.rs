//! The C preprocessor, in the traditional mode in which gfortran runs it.

mod condition;
mod macros;

use std::sync::Arc;

use self::macros::{COMMENT_MARKER, Macros, is_blank, split_word};
use super::errors::invalid;
use super::includes::{IncludeSyntax, Includes};
use super::lexer::update_quote_state;
use super::source::{PhysicalLine, split_physical_lines};
use crate::diag::{Result, SourceFile, Span};
use crate::ir::SourceOptions;

/// The lines that remain of a file and of those that it includes, with macros expanded.
pub fn preprocess(file: &Arc<SourceFile>, options: &SourceOptions) -> Result<Vec<PhysicalLine<'static>>> {
    preprocess_with(file, options, &mut Includes::new(file, options))
}

pub fn preprocess_with(
    file: &Arc<SourceFile>,
    options: &SourceOptions,
    includes: &mut Includes,
) -> Result<Vec<PhysicalLine<'static>>> {
    let mut preprocessor = Preprocessor { macros: Macros::new(options), includes, lines: vec![] };
    preprocessor.macros.define("__GFORTRAN__ 1", &Span::default())?;
    options.undefines.iter().for_each(|name| preprocessor.macros.undefine(name));
    for (name, value) in &options.defines {
        preprocessor.macros.define(&format!("{name} {value}"), &Span::default())?;
    }
    preprocessor.process_file(file, 0)?;
    Ok(preprocessor.lines)
}

struct Preprocessor<'a, 'b> {
    macros: Macros<'a>,
    includes: &'a mut Includes<'b>,
    lines: Vec<PhysicalLine<'static>>,
}

/// An open `#if`.
struct Conditional {
    is_active: bool,
    /// No later branch can be chosen.
    is_decided: bool,
    span: Span,
}

impl Preprocessor<'_, '_> {
    fn process_file(&mut self, file: &Arc<SourceFile>, depth: usize) -> Result<()> {
        let mut conditionals: Vec<Conditional> = vec![];
        let mut lines = split_physical_lines(file);
        while let Some(line) = lines.next() {
            let span = line.span();
            let text = read_logical_line(&line, &mut lines)?;
            // A `#` in column 6 is a continuation mark.
            if let Some(directive) = text.trim_start().strip_prefix('#').filter(|_| !text.starts_with("     #")) {
                self.process_directive(directive.trim_matches(is_blank), &mut conditionals, depth, &span)?;
            } else if conditionals.last().is_none_or(|conditional| conditional.is_active) {
                let mut next_line = || lines.next().and_then(|next| read_logical_line(&next, &mut lines).ok());
                // Directives and conditional lines are code.
                let comment = text.trim_start().strip_prefix('!').filter(|_| !text.starts_with("     !"));
                let is_comment = comment.is_some_and(|text| !text.starts_with('$') || text.starts_with("$loopy"));
                let text = if is_comment { text } else { self.macros.expand(&text, &mut next_line, &span)? };
                self.lines.push(PhysicalLine {
                    text: text.replace(COMMENT_MARKER, "").into(),
                    file: line.file,
                    range: line.range,
                });
            }
        }
        conditionals.pop().map_or(Ok(()), |conditional| Err(invalid("this `#if` has no `#endif`", &conditional.span)))
    }

    fn process_directive(
        &mut self,
        text: &str,
        conditionals: &mut Vec<Conditional>,
        depth: usize,
        span: &Span,
    ) -> Result<()> {
        let (word, rest) = split_word(text);
        let spaced = rest.replace(COMMENT_MARKER, " ");
        let rest = if word == "define" { rest.trim_matches(is_blank) } else { spaced.trim() };
        let is_active = conditionals.last().is_none_or(|conditional| conditional.is_active);
        let unmatched = || invalid(format!("this `#{word}` has no `#if`"), span);
        match word {
            "if" | "ifdef" | "ifndef" => {
                let is_true = is_active
                    && match word {
                        "if" => condition::evaluate_condition(rest, &mut self.macros, span)?,
                        _ => self.macros.is_defined(split_word(rest).0) == (word == "ifdef"),
                    };
                conditionals.push(Conditional {
                    is_active: is_true,
                    is_decided: is_true || !is_active,
                    span: span.clone(),
                });
            }
            "elif" | "else" => {
                let last = conditionals.last_mut().ok_or_else(unmatched)?;
                last.is_active = !last.is_decided
                    && (word == "else" || condition::evaluate_condition(rest, &mut self.macros, span)?);
                last.is_decided |= last.is_active;
            }
            "endif" => drop(conditionals.pop().ok_or_else(unmatched)?),
            _ if !is_active => {}
            "define" => self.macros.define(rest, span)?,
            "undef" => self.macros.undefine(split_word(rest).0),
            "include" => {
                let is_literal = rest.starts_with(['"', '<']);
                let quoted = if is_literal { rest.to_owned() } else { self.macros.expand(rest, &mut || None, span)? };
                let name = quoted.trim().strip_prefix(['"', '<']).and_then(|name| name.split(['"', '>']).next());
                let name = name.ok_or_else(|| invalid("`#include` needs a file name in quotes", span))?;
                let syntax = if quoted.trim().starts_with('<') { IncludeSyntax::Angled } else { IncludeSyntax::Quoted };
                let file = self.includes.open(name, syntax, depth + 1, span)?;
                self.process_file(&file, depth + 1)?;
            }
            "error" => return Err(invalid(format!("#error {rest}"), span)),
            "pragma" | "warning" | "line" | "ident" => {}
            _ if word.bytes().all(|byte| byte.is_ascii_digit()) => {}
            _ => return Err(invalid(format!("`#{word}` is not a preprocessor directive"), span)),
        }
        Ok(())
    }
}

/// Joins lines that end in a backslash, and replaces each C comment, which may span lines, by `COMMENT_MARKER`.
fn read_logical_line<'a>(first: &PhysicalLine, rest: &mut impl Iterator<Item = PhysicalLine<'a>>) -> Result<String> {
    let mut joined = String::new();
    let (mut in_comment, mut quote) = (false, None);
    let mut text = first.text.to_string();
    loop {
        let continued = text.trim_end().strip_suffix('\\');
        let mut characters = continued.unwrap_or(&text).chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                '*' if in_comment && characters.next_if_eq(&'/').is_some() => in_comment = false,
                _ if in_comment => {}
                '/' if quote.is_none() && characters.next_if_eq(&'*').is_some() => {
                    in_comment = true;
                    joined.push(COMMENT_MARKER);
                }
                _ => {
                    quote = update_quote_state(quote, character);
                    joined.push(character);
                }
            }
        }
        if continued.is_none() && !in_comment {
            return Ok(joined);
        }
        match rest.next() {
            Some(next) => text = next.text.into_owned(),
            None if in_comment => return Err(invalid("this `/*` comment is never closed", &first.span())),
            None => return Ok(joined),
        }
    }
}
