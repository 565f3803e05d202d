//! Parses statements into program units. A malformed statement is recorded in its scope, and parsing continues.

mod clause;
mod construct;
mod declaration;
mod directive;
mod expression;
mod header;
mod input;
mod recovery;
mod statement;

use std::cell::RefCell;

use nom::Parser as _;
use nom::combinator::opt;
use nom::sequence::preceded;
use rustc_hash::FxHashMap;

use self::construct::BlockEnd;
use self::declaration::generic_name;
use self::header::{Header, type_bindings, type_header, unit_end, unit_header};
use self::input::{Input, Parsed, comma_list, end, keyword, name, punctuation};
use self::statement::create_label_statement;
use super::ast::{DerivedType, Scope, Unit, UnitId, UnitKind};
use super::errors::invalid;
use super::form::Line;
use super::limits::CONSTRUCT_DEPTH;
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Dialect, Name, SourceOptions};

/// Adds the units of one file, each before those that it contains. With `options.recovers_from_syntax_errors`, a file
/// that does not parse adds only its modules, and its error is the `Ok` value.
pub fn parse(lines: &[Line], file: usize, options: &SourceOptions, units: &mut Vec<Unit>) -> Result<Option<Error>> {
    let (dialect, recovers_from_errors, unit_count) =
        (&options.dialect, options.recovers_from_syntax_errors, units.len());
    let mut parser = Parser {
        lines,
        dialect,
        recovers_from_errors,
        next: 0,
        file,
        units,
        referenced_names: RefCell::default(),
        statement_count: 0,
        depth: 0,
    };
    while let Some(line) = parser.peek() {
        match parser.parse_unit(line, None) {
            Err(error) if recovers_from_errors => {
                parser.units.truncate(unit_count);
                parser.add_opaque_units(&error);
                return Ok(Some(error));
            }
            result => result?,
        };
    }
    Ok(None)
}

struct Parser<'a> {
    lines: &'a [Line],
    dialect: &'a Dialect,
    /// As `SourceOptions::recovers_from_syntax_errors`.
    recovers_from_errors: bool,
    next: usize,
    file: usize,
    units: &'a mut Vec<Unit>,
    referenced_names: RefCell<FxHashMap<Name, bool>>,
    /// The count of statements numbered so far.
    statement_count: u32,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Option<&'a Line> {
        self.lines.get(self.next)
    }

    fn create_input<'b>(&'b self, line: &'b Line) -> Input<'b> {
        Input { rest: &line.text, line, referenced_names: &self.referenced_names, depth: 0 }
    }

    fn parse<'b, T>(&'b self, line: &'b Line, rule: impl FnOnce(Input<'b>) -> Parsed<'b, T>) -> Result<T> {
        match rule(self.create_input(line)) {
            Ok((_, output)) => Ok(output),
            Err(nom::Err::Error(error) | nom::Err::Failure(error)) => Err(error.into_error(line)),
            Err(nom::Err::Incomplete(_)) => Err(invalid("this statement is incomplete", &line.span())),
        }
    }

    fn is_assignment(&self, line: &Line) -> bool {
        statement::is_assignment(self.create_input(line))
    }

    /// Whether `line` starts with the keyword `words`, as opposed to an identifier with that prefix.
    fn starts_with_keyword(&self, line: &Line, words: &'static str) -> bool {
        let input = self.create_input(line);
        keyword(words)(input).is_ok()
            && !self.is_assignment(line)
            && matches!(statement::construct_name(input), Ok((_, None)))
    }

    fn is_end_or_contains(&self, line: &Line) -> bool {
        line.text == "contains"
            || (self.starts_with_keyword(line, "end") && !self.starts_with_keyword(line, "end file"))
    }

    fn parse_unit(&mut self, first: &'a Line, host: Option<UnitId>) -> Result<UnitId> {
        self.depth += 1;
        CONSTRUCT_DEPTH.check(self.depth, &first.span())?;
        let is_procedure = self.starts_with_keyword(first, "subroutine") || self.starts_with_keyword(first, "function");
        // Outside any other unit, `module procedures` and `module subroutines` are modules.
        let module =
            |input| (keyword("module"), name, end).map(|(_, name, _)| Header::new(UnitKind::Module, name)).parse(input);
        let parsed = self
            .parse(first, module)
            .ok()
            .filter(|_| host.is_none())
            .map_or_else(|| self.parse(first, unit_header), Ok);
        let (id, span, mut scope) = (self.units.len(), first.span(), Scope::default());
        let header = match parsed {
            Ok(header) => {
                self.next += 1;
                header
            }
            Err(error)
                if let Some(header) = self.guess_procedure_header(first).filter(|_| self.recovers_from_errors) =>
            {
                scope.errors.push(error);
                self.next += 1;
                header
            }
            Err(error) if host.is_some() || is_procedure => return Err(error),
            Err(_) => Header::new(UnitKind::Main, Name::default()),
        };
        scope.saves_all = self.dialect.saves_locals && !header.is_reentrant;
        scope.private_by_default = header.kind == UnitKind::Module && self.dialect.modules_are_private;
        for name in header.dummies.iter().chain(&header.result) {
            scope.get_or_insert_symbol(name, &span).ty =
                header.ty.clone().filter(|_| Some(name) == header.result.as_ref());
        }
        self.units.push(header.into_unit(span, host, self.file, Scope::default()));
        let outer_references = self.referenced_names.take();
        let mut body = vec![];
        loop {
            let (statements, block_end) = self.parse_block(&mut scope, None)?;
            body.extend(statements);
            // A misspelled header must not turn a procedure into a main program.
            let is_on_first_line = |error: &&Error| error.spans().any(|span| span.line() == first.span().line());
            if let Some(error) =
                scope.errors.first().filter(is_on_first_line).filter(|_| self.units[id].name.is_empty())
            {
                return Err(error.clone());
            }
            if let BlockEnd::Divider(_, span) = block_end {
                scope.errors.push(invalid("this line belongs to no open construct", &span));
                continue;
            }
            self.units[id].end_statement = self.peek().map(|line| (line.span(), line.label)).unwrap_or_default();
            if self.peek().is_some_and(|line| line.text == "contains") {
                self.next += 1;
                while let Some(line) = self.peek().filter(|line| !self.is_end_or_contains(line)) {
                    let inner = self.parse_unit(line, Some(id))?;
                    scope.procedures.insert(self.units[inner].name.clone(), inner);
                }
            }
            let Some(line) = self.peek() else {
                let missing_end = invalid("the program unit that starts here has no `end`", &first.span());
                return Err(scope.errors.into_iter().take(5).fold(missing_end, Error::and));
            };
            self.next += 1;
            if self.parse(line, unit_end).is_ok() {
                body.extend(create_label_statement(line));
                break;
            }
            scope.errors.push(invalid("this `end` closes no open construct", &line.span()));
        }
        let unit = &mut self.units[id];
        (unit.scope, unit.body, unit.referenced_names) = (scope, body, self.referenced_names.replace(outer_references));
        self.depth -= 1;
        Ok(id)
    }

    /// Parses a declaration, an interface block or a type definition. Returns false if `line` starts none of them.
    fn parse_specification(&mut self, line: &'a Line, scope: &mut Scope) -> Result<bool> {
        if self.is_assignment(line) || matches!(statement::construct_name(self.create_input(line)), Ok((_, Some(_)))) {
            return Ok(false);
        }
        if self.starts_with_keyword(line, "interface") || self.starts_with_keyword(line, "abstract interface") {
            self.parse_interface(line, scope)?;
        } else if let Ok((_, (name, parent, public))) = type_header(self.create_input(line)) {
            scope.public.extend(public.map(|public| (name.clone(), public)));
            let definition = self.parse_derived_type(line, parent)?;
            scope.types.insert(name, definition);
        } else if self.starts_with_keyword(line, "enum ,") {
            self.next += 1;
            scope.next_enumerator = None;
            while let Some(line) = self.peek().filter(|line| self.starts_with_keyword(line, "enumerator")) {
                self.parse_declaration(line, scope)?;
            }
            self.consume_end("enum");
        } else {
            return self.parse_declaration(line, scope);
        }
        Ok(true)
    }

    fn parse_declaration(&mut self, line: &Line, scope: &mut Scope) -> Result<bool> {
        let Some(parsed) = declaration::parse_specification(self.create_input(line), scope) else { return Ok(false) };
        match self.parse(line, |_| parsed) {
            Err(error) if error.kind() == ErrorKind::Limit => return Err(error),
            result => scope.errors.extend(result.err()),
        }
        self.next += 1;
        Ok(true)
    }

    fn parse_interface(&mut self, opening: &'a Line, scope: &mut Scope) -> Result<()> {
        let generic = self.parse(opening, |input| preceded(keyword("interface"), generic_name).parse(input)).ok();
        let mut specifics = vec![];
        self.next += 1;
        loop {
            let unclosed = || invalid("this `interface` is never closed by `end interface`", &opening.span());
            let line = self.peek().ok_or_else(unclosed)?;
            let procedures = |input| {
                preceded((opt(keyword("module")), keyword("procedure"), opt(punctuation("::"))), comma_list(name))
                    .parse(input)
            };
            if self.starts_with_keyword(line, "end interface") {
                break;
            } else if let Ok(names) = self.parse(line, procedures) {
                specifics.extend(names);
                self.next += 1;
            } else {
                let body = self.parse_unit(line, Some(self.units.len()))?;
                let name = self.units[body].name.clone();
                self.units.truncate(body);
                scope.get_or_insert_symbol(&name, &line.span()).external = true;
                specifics.push(name);
            }
        }
        self.next += 1;
        generic.into_iter().for_each(|generic| scope.generics.entry(generic).or_default().append(&mut specifics));
        Ok(())
    }

    fn parse_derived_type(&mut self, opening: &'a Line, parent: Option<Name>) -> Result<DerivedType> {
        let mut definition = DerivedType { parent, ..DerivedType::default() };
        let mut in_bindings = false;
        self.next += 1;
        while self.consume_end("type").is_none() {
            let unclosed = || invalid("this `type` is never closed by `end type`", &opening.span());
            let line = self.peek().filter(|line| !self.starts_with_keyword(line, "end")).ok_or_else(unclosed)?;
            in_bindings |= line.text == "contains";
            if self.starts_with_keyword(line, "final") {
                definition.has_finalizer = true;
            } else if in_bindings {
                definition.bindings.extend(self.parse(line, type_bindings).into_iter().flatten());
            } else if self.parse_declaration(line, &mut definition.components)? {
                continue;
            } else {
                definition.components.errors.push(invalid("syntax error: expected a component", &line.span()));
            }
            self.next += 1;
        }
        Ok(definition)
    }
}
