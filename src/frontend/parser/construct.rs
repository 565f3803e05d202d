//! Parses executable statements into nested constructs.

use nom::Parser as _;
use nom::combinator::opt;

use super::Parser;
use super::directive::DirectiveList;
use super::input::{end, keyword, name};
use super::statement::{Executable, construct_name, create_label_statement, create_statement, executable};
use crate::diag::{ErrorKind, Result, Span};
use crate::frontend::ast::{Branch, Case, Expr, Scope, Statement, StatementKind};
use crate::frontend::errors::{invalid, unsupported};
use crate::frontend::form::Line;
use crate::frontend::limits::CONSTRUCT_DEPTH;

/// The reason why a statement list ended.
pub(super) enum BlockEnd {
    /// At `else`, `elsewhere` or `case`, which has been read.
    Divider(Executable, Span),
    /// After the labelled last statement of a `do`.
    Label,
    /// Before an `end` or `contains`, or at the end of the file.
    End,
}

impl<'a> Parser<'a> {
    /// Parses a statement list. Declarations are added to `scope`. `last_label` is the terminal label of a `do`.
    pub(super) fn parse_block(
        &mut self,
        scope: &mut Scope,
        last_label: Option<u32>,
    ) -> Result<(Vec<Statement>, BlockEnd)> {
        let mut directives = DirectiveList::default();
        let (mut body, block_end) = self.read_statements(scope, last_label, &mut directives)?;
        directives.attach(&mut body);
        Ok((body, block_end))
    }

    fn read_statements(
        &mut self,
        scope: &mut Scope,
        last_label: Option<u32>,
        directives: &mut DirectiveList,
    ) -> Result<(Vec<Statement>, BlockEnd)> {
        let mut body = vec![];
        while let Some(line) = self.peek() {
            self.read_directives(line, body.len(), directives, scope);
            if self.is_end_or_contains(line) {
                break;
            }
            if self.parse_specification(line, scope)? {
                continue;
            }
            self.next += 1;
            let parsed = self.parse(line, |input| (construct_name, executable).parse(input));
            let (name, parsed_statement) = match parsed {
                Ok(parsed) => parsed,
                Err(error) if error.kind() == ErrorKind::Limit => return Err(error),
                Err(error) => {
                    scope.errors.push(error.clone());
                    (None, Executable::Simple(StatementKind::Rejected(error)))
                }
            };
            if matches!(parsed_statement, Executable::Else(_) | Executable::ElseWhere(_) | Executable::Case(_)) {
                return Ok((body, BlockEnd::Divider(parsed_statement, line.span())));
            }
            self.depth += 1;
            CONSTRUCT_DEPTH.check(self.depth, &line.span())?;
            let is_loop = matches!(parsed_statement, Executable::Do(..));
            let construct = self.parse_construct(parsed_statement, line, scope)?;
            self.depth -= 1;
            // Nested loops may share their last statement.
            let last = &self.lines[self.next - 1];
            body.push(Statement { label: line.label, name, last_line: last.span(), ..construct });
            if !is_loop && !std::ptr::eq(last, line) {
                body.extend(create_label_statement(last));
            }
            if last_label.is_some() && last.label == last_label {
                return Ok((body, BlockEnd::Label));
            }
        }
        Ok((body, BlockEnd::End))
    }

    fn allocate_statement_number(&mut self) -> Option<u32> {
        self.statement_count += 1;
        Some(self.statement_count - 1)
    }

    fn parse_construct(
        &mut self,
        parsed_statement: Executable,
        line: &'a Line,
        scope: &mut Scope,
    ) -> Result<Statement> {
        let kind = match parsed_statement {
            Executable::Simple(kind @ (StatementKind::Assign(..) | StatementKind::Call(..))) => {
                return Ok(Statement { number: self.allocate_statement_number(), ..create_statement(kind, line) });
            }
            Executable::Simple(kind) => kind,
            Executable::If(condition, body) => {
                StatementKind::If(self.parse_branches("if", condition, body, line, scope)?)
            }
            Executable::Where(mask, body) => {
                StatementKind::Where(self.parse_branches("where", mask, body, line, scope)?)
            }
            Executable::Forall(indices, Some(body)) => {
                StatementKind::Forall(indices, vec![self.parse_construct(*body, line, scope)?])
            }
            Executable::Forall(indices, None) => {
                StatementKind::Forall(indices, self.parse_body("forall", line, scope)?)
            }
            Executable::Associate(names) => StatementKind::Associate(names, self.parse_body("associate", line, scope)?),
            Executable::Block => {
                let mut inner =
                    Box::new(Scope { saves_all: self.dialect.saves_locals && scope.saves_all, ..Scope::default() });
                let body = self.parse_body("block", line, &mut inner)?;
                StatementKind::Block(inner, body)
            }
            Executable::Do(last_label, repeat) => {
                let (mut body, block_end) = self.parse_block(scope, last_label)?;
                if !matches!(block_end, BlockEnd::Label) {
                    body.extend(self.close_construct("do", block_end, line, scope).and_then(create_label_statement));
                }
                StatementKind::Do(repeat, body)
            }
            Executable::Select(selector) => StatementKind::Select(selector, self.parse_cases(line, scope)?),
            Executable::Unsupported(construct_keyword, word) => {
                let first_line = self.next - 1;
                self.skip_construct(word);
                let lines: Vec<&str> = self.lines[first_line..self.next].iter().map(|line| &*line.text).collect();
                let kind =
                    StatementKind::Rejected(unsupported(format!("a `{construct_keyword}` construct"), &line.span()));
                return Ok(Statement { unparsed_text: lines.join("\n"), ..create_statement(kind, line) });
            }
            Executable::Else(_) | Executable::ElseWhere(_) | Executable::Case(_) => StatementKind::Continue,
        };
        Ok(create_statement(kind, line))
    }

    fn parse_body(&mut self, word: &'static str, opening: &Line, scope: &mut Scope) -> Result<Vec<Statement>> {
        let (body, block_end) = self.parse_block(scope, None)?;
        self.close_construct(word, block_end, opening, scope);
        Ok(body)
    }

    fn parse_branches(
        &mut self,
        word: &'static str,
        first: Expr,
        action_statement: Option<Box<Executable>>,
        line: &'a Line,
        scope: &mut Scope,
    ) -> Result<Vec<Branch>> {
        let (mut branches, mut condition) = (vec![], Some(first));
        if let Some(action_statement) = action_statement {
            let number = self.allocate_statement_number();
            return Ok(vec![Branch {
                condition,
                number,
                body: vec![self.parse_construct(*action_statement, line, scope)?],
            }]);
        }
        loop {
            let is_last = condition.is_none();
            let number = if is_last { None } else { self.allocate_statement_number() };
            let (body, block_end) = self.parse_block(scope, None)?;
            branches.push(Branch { condition, number, body });
            condition = match block_end {
                BlockEnd::Divider(Executable::Else(next), _) if word == "if" && !is_last => next,
                BlockEnd::Divider(Executable::ElseWhere(next), _) if word == "where" && !is_last => next,
                _ => {
                    self.close_construct(word, block_end, line, scope);
                    return Ok(branches);
                }
            };
        }
    }

    fn parse_cases(&mut self, line: &Line, scope: &mut Scope) -> Result<Vec<Case>> {
        let (leading, mut block_end) = self.parse_block(scope, None)?;
        let leading = leading
            .iter()
            .find(|statement| !matches!(statement.kind, StatementKind::Continue) || statement.directives.is_empty());
        scope.errors.extend(leading.map(|first| invalid("this statement precedes the first `case`", &first.span)));
        let mut cases = vec![];
        while let BlockEnd::Divider(Executable::Case(values), _) = block_end {
            let body;
            (body, block_end) = self.parse_block(scope, None)?;
            cases.push(Case { values, body });
        }
        self.close_construct("select", block_end, line, scope);
        Ok(cases)
    }

    /// Consumes the next line if it is `end WORD`.
    pub(super) fn consume_end(&mut self, word: &'static str) -> Option<&'a Line> {
        let line = self.peek()?;
        self.parse(line, |input| (keyword("end"), keyword(word), opt(name), end).parse(input)).ok()?;
        self.next += 1;
        Some(line)
    }

    fn close_construct(
        &mut self,
        word: &'static str,
        block_end: BlockEnd,
        opening: &Line,
        scope: &mut Scope,
    ) -> Option<&'a Line> {
        let error = invalid(format!("this `{word}` construct is never closed by `end {word}`"), &opening.span());
        scope.errors.push(match block_end {
            BlockEnd::Divider(_, span) => error.label(&span, "this line does not belong to the construct"),
            _ if let Some(line) = self.consume_end(word) => return Some(line),
            _ => error,
        });
        None
    }

    fn skip_construct(&mut self, word: &'static str) {
        let mut nesting_depth = 1;
        while let Some(line) = self.peek().filter(|_| nesting_depth > 0) {
            if self.consume_end(word).is_some() {
                nesting_depth -= 1;
                continue;
            }
            let opens_construct = self.parse(line, |input| (construct_name, keyword(word)).parse(input)).is_ok();
            nesting_depth += usize::from(opens_construct && !self.is_assignment(line));
            self.next += 1;
        }
    }
}
