//! Macro definitions and their expansion.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::diag::{Result, Span};
use crate::frontend::compiler::get_compiler_defaults;
use crate::frontend::errors::invalid;
use crate::frontend::lexer::update_quote_state;
use crate::frontend::limits::{MACRO_BYTES, MACRO_DEPTH};
use crate::ir::SourceOptions;

/// Placeholder for a C comment. It separates two tokens, and is removed after macro expansion.
pub const COMMENT_MARKER: char = '\u{1}';

pub fn is_blank(character: char) -> bool {
    character.is_whitespace() || character == COMMENT_MARKER
}

struct Macro {
    parameters: Option<Vec<String>>,
    body: String,
}

pub struct Macros<'a> {
    /// The options whose compiler supplies the predefined macros. `None` once those are loaded.
    pending_options: Option<&'a SourceOptions>,
    definitions: FxHashMap<String, Rc<Macro>>,
    /// Bytes that expansion has produced so far.
    expanded_bytes: usize,
}

/// Supplies the next line when the arguments of a macro run past the end of this one.
type NextLine<'a> = &'a mut dyn FnMut() -> Option<String>;

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// The leading name or number, and what follows it.
pub fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|character| !is_word(character)).unwrap_or(text.len()))
}

/// The text that is still to be scanned, last character first, so that an expansion is pushed in front of it.
struct PendingInput(Vec<char>);

impl PendingInput {
    fn prepend(&mut self, text: &str) {
        self.0.extend(text.chars().rev());
    }

    /// Consumes a parenthesized argument list, if one follows. Returns `Err` if it is unterminated.
    fn parse_arguments(&mut self, next_line: NextLine) -> Result<Option<Vec<String>>, ()> {
        let Some(open) = self.0.iter().rposition(|next| !is_blank(*next)).filter(|index| self.0[*index] == '(') else {
            return Ok(None);
        };
        self.0.truncate(open);
        let (mut arguments, mut current, mut depth, mut quote) = (vec![], String::new(), 0, None);
        loop {
            let Some(character) = self.0.pop() else {
                self.prepend(&format!(" {}", next_line().ok_or(())?));
                continue;
            };
            quote = update_quote_state(quote, character);
            match character {
                ',' | ')' if quote.is_none() && depth == 0 => {
                    arguments.push(std::mem::take(&mut current));
                    if character == ')' {
                        return Ok(Some(arguments));
                    }
                    continue;
                }
                '(' if quote.is_none() => depth += 1,
                ')' if quote.is_none() => depth -= 1,
                _ => {}
            }
            current.push(character);
        }
    }
}

impl<'a> Macros<'a> {
    pub fn new(options: &'a SourceOptions) -> Self {
        Self { pending_options: Some(options), definitions: FxHashMap::default(), expanded_bytes: 0 }
    }

    /// Loads the compiler's predefined macros if `name` could be one of them. The source's definitions take precedence.
    fn load_predefined(&mut self, name: &str) {
        let is_reserved =
            matches!(name.as_bytes(), [b'_', b'_' | b'A'..=b'Z', ..]) && !matches!(name, "__LINE__" | "__FILE__");
        let Some(options) = self.pending_options.take_if(|_| is_reserved) else { return };
        let source_definitions = std::mem::take(&mut self.definitions);
        for definition in &get_compiler_defaults(options).macros {
            // The compiler prints only well-formed definitions.
            self.define(definition, &Span::default()).ok();
        }
        self.definitions.extend(source_definitions);
    }

    /// Defines a macro. `text` is the directive's text after `#define`.
    pub fn define(&mut self, text: &str, span: &Span) -> Result<()> {
        let (name, rest) = split_word(text);
        if name.is_empty() {
            return Err(invalid(format!("the macro definition `{text}` does not start with a name"), span));
        }
        let (parameters, body) = match rest.strip_prefix('(').map(|list| list.split_once(')')) {
            Some(Some((list, body))) => {
                (Some(list.split(',').map(|name| name.trim_matches(is_blank).to_owned()).collect()), body)
            }
            Some(None) => return Err(invalid(format!("the parameters of macro `{name}` lack a `)`"), span)),
            None => (None, rest),
        };
        self.definitions
            .insert(name.to_owned(), Rc::new(Macro { parameters, body: body.trim_matches(is_blank).to_owned() }));
        Ok(())
    }

    pub fn undefine(&mut self, name: &str) {
        self.load_predefined(name);
        self.definitions.remove(name);
    }

    pub fn is_defined(&mut self, name: &str) -> bool {
        if !self.definitions.contains_key(name) {
            self.load_predefined(name);
        }
        self.definitions.contains_key(name)
    }

    /// Replaces the macros of a line, rescanning each replacement together with the rest of the line.
    pub fn expand(&mut self, text: &str, next_line: NextLine, span: &Span) -> Result<String> {
        let mut pending = PendingInput(text.chars().rev().collect());
        // The macros being expanded, each with the length of the text that follows its replacement.
        let mut active: Vec<(Rc<Macro>, usize)> = vec![];
        let (mut output, mut quote, mut in_comment) = (String::new(), None, false);
        while let Some(first) = pending.0.pop() {
            if quote.is_some() || !is_word(first) {
                in_comment |= first == '!' && quote.is_none() && output.len() != 5;
                quote = update_quote_state(quote, first);
                output.push(first);
                continue;
            }
            active.retain(|(_, after)| *after <= pending.0.len());
            let start = output.len();
            output.push(first);
            output.extend(std::iter::from_fn(|| pending.0.pop_if(|next| is_word(*next))));
            let name = &output[start..];
            if first == '_' && !self.definitions.contains_key(name) {
                self.load_predefined(name);
            }
            let replacement = match (self.definitions.get(name), name) {
                (None, "__LINE__") => span.line().unwrap_or(0).to_string(),
                (None, "__FILE__") => format!("{:?}", span.file().map_or("", |file| file.name())),
                (None, _) => continue,
                (Some(definition), _) => {
                    let replacement = match &definition.parameters {
                        None if active.iter().any(|(other, _)| Rc::ptr_eq(other, definition)) => continue,
                        None => definition.body.clone(),
                        Some(parameters) => {
                            let mut none = || None;
                            match pending.parse_arguments(if in_comment { &mut none } else { &mut *next_line }) {
                                Ok(Some(arguments)) if arguments.len() == parameters.len() => {
                                    substitute_parameters(&definition.body, parameters, &arguments, span)?
                                }
                                Ok(None) => continue,
                                _ if in_comment => continue,
                                _ => {
                                    let count = parameters.len();
                                    return Err(invalid(format!("macro `{name}` takes {count} arguments"), span));
                                }
                            }
                        }
                    };
                    active.push((definition.clone(), pending.0.len()));
                    replacement
                }
            };
            self.expanded_bytes += replacement.len() + 16;
            MACRO_BYTES.check(self.expanded_bytes, span)?;
            MACRO_DEPTH.check(active.len(), span)?;
            output.truncate(start);
            pending.prepend(&replacement.replace(COMMENT_MARKER, ""));
        }
        Ok(output)
    }
}

/// Traditional preprocessors replace parameters inside quotes too.
fn substitute_parameters(body: &str, parameters: &[String], arguments: &[String], span: &Span) -> Result<String> {
    let mut result = String::new();
    for piece in body.split_inclusive(|character| !is_word(character)) {
        let (word, separator) = split_word(piece);
        let position = parameters.iter().position(|parameter| !word.is_empty() && parameter == word);
        result.push_str(position.map_or(word, |position| &arguments[position]));
        result.push_str(separator);
        MACRO_BYTES.check(result.len(), span)?;
    }
    Ok(result)
}
