//! Recovery from syntax that fortile does not know, which the host compiler may still accept.

use nom::Parser as _;

use super::header::Header;
use super::input::{end, keyword, name};
use super::{Parser, declaration};
use crate::diag::Error;
use crate::frontend::ast::{Scope, UnitKind};
use crate::frontend::form::Line;

impl Parser<'_> {
    /// The kind and name of a procedure whose first line does not parse, such as `byte function f(x)`.
    pub(super) fn guess_procedure_header(&self, line: &Line) -> Option<Header> {
        if self.is_assignment(line)
            || ["call", "print", "write", "end"].iter().any(|word| self.starts_with_keyword(line, word))
        {
            return None;
        }
        [("subroutine", UnitKind::Subroutine), ("function", UnitKind::Function)].into_iter().find_map(|(word, kind)| {
            let (_, rest) = line.text.split_once(word)?;
            let (rest, procedure_name) = name(self.create_input(line).with_rest(rest)).ok()?;
            rest.text().starts_with('(').then(|| Header::new(kind, procedure_name))
        })
    }

    /// Represents a file by its modules and `use` statements alone, which give its position in the compile order.
    /// Any use of one of these modules fails with `error`.
    pub(super) fn add_opaque_units(&mut self, error: &Error) {
        for line in self.lines {
            let module_name = self.parse(line, |input| (keyword("module"), name, end).parse(input)).ok();
            let header = module_name.map(|(_, module_name, _)| Header::new(UnitKind::Module, module_name));
            let is_first_line = self.lines.element_offset(line) == Some(0);
            if let Some(header) = header.or_else(|| is_first_line.then(|| Header::new(UnitKind::Main, "".into()))) {
                let scope = Scope { errors: vec![error.clone()], ..Scope::default() };
                self.units.push(header.into_unit(line.span(), None, self.file, scope));
            }
            if self.starts_with_keyword(line, "use") {
                let mut scope = Scope::default();
                declaration::parse_specification(self.create_input(line), &mut scope);
                self.units.last_mut().into_iter().for_each(|unit| unit.scope.uses.append(&mut scope.uses));
            }
        }
    }
}
