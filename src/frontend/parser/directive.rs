//! OpenMP and OpenACC directives, and their attachment to statements.

use super::Parser;
use super::clause::parse_clauses;
use super::input::{Input, keyword};
use super::statement::create_statement;
use crate::frontend::ast::{Clause, Directive, Scope, Statement, StatementKind};
use crate::frontend::form::Line;

/// What a construct applies to.
#[derive(Clone, Copy, PartialEq)]
enum Association {
    /// The next statement, which for most is a loop. The `end` is optional.
    Statement,
    /// The statements up to its `end`.
    Block,
    Standalone,
    Declaration,
}

/// Each construct with those that may follow it in a combined one. A name precedes its own prefixes.
const CONSTRUCTS: [(&str, Association, &[&str]); 48] = {
    use Association::*;
    [
        ("parallel", Block, &["do", "loop", "sections", "workshare", "master", "masked"]),
        ("do", Statement, &["simd"]),
        ("simd", Statement, &[]),
        ("loop", Statement, &[]),
        ("distribute", Statement, &["parallel", "simd"]),
        ("taskloop", Statement, &["simd"]),
        ("atomic", Statement, &[]),
        ("tile", Statement, &[]),
        ("unroll", Statement, &[]),
        ("sections", Block, &[]),
        ("section", Standalone, &[]),
        ("workshare", Block, &[]),
        ("single", Block, &[]),
        ("master", Block, &["taskloop"]),
        ("masked", Block, &["taskloop"]),
        ("critical", Block, &[]),
        ("ordered", Block, &[]),
        ("scope", Block, &[]),
        ("teams", Block, &["distribute", "loop"]),
        ("target data", Block, &[]),
        ("target enter data", Standalone, &[]),
        ("target exit data", Standalone, &[]),
        ("target update", Standalone, &[]),
        ("target", Block, &["teams", "parallel", "simd"]),
        ("taskgroup", Block, &[]),
        ("taskwait", Standalone, &[]),
        ("taskyield", Standalone, &[]),
        ("task", Block, &[]),
        ("barrier", Standalone, &[]),
        ("flush", Standalone, &[]),
        ("scan", Standalone, &[]),
        ("nothing", Standalone, &[]),
        ("cancellation point", Standalone, &[]),
        ("cancel", Standalone, &[]),
        ("threadprivate", Declaration, &[]),
        ("declare variant", Declaration, &[]),
        ("declare", Declaration, &[]),
        ("requires", Declaration, &[]),
        ("routine", Declaration, &[]),
        ("kernels", Block, &["loop"]),
        ("serial", Block, &["loop"]),
        ("data", Block, &[]),
        ("host_data", Block, &[]),
        ("enter data", Standalone, &[]),
        ("exit data", Standalone, &[]),
        ("update", Standalone, &[]),
        ("wait", Standalone, &[]),
        ("cache", Standalone, &[]),
    ]
};

/// The leaf constructs, and the association of the innermost.
fn parse_constructs(mut input: Input) -> (Input, Vec<&'static str>, Association) {
    let (mut constructs, mut association, mut successors) = (vec![], Association::Standalone, None::<&[&str]>);
    loop {
        let mut candidates = CONSTRUCTS.iter().filter(|(name, ..)| successors.is_none_or(|names| names.contains(name)));
        // `simdlen(4)` is a clause.
        let parsed = candidates.find_map(|entry| Some((keyword(entry.0)(input).ok()?.0, entry)));
        let Some((rest, entry)) = parsed.filter(|_| !input.text().starts_with("simdlen")) else {
            return (input, constructs, association);
        };
        constructs.push(entry.0);
        (input, association, successors) = (rest, entry.1, Some(entry.2));
    }
}

/// The directives of one list of statements, until they are attached to them.
#[derive(Default)]
pub struct DirectiveList {
    /// Each with the index of the statement that follows it.
    directives: Vec<(usize, Directive)>,
    /// A `continue` in the position of the last directive, for the case that no statement follows it.
    placeholder: Option<Statement>,
    /// The indices in `directives` of the blocks whose `end` has not been read.
    open_blocks: Vec<usize>,
}

impl DirectiveList {
    pub fn attach(self, body: &mut Vec<Statement>) {
        if self.directives.last().is_some_and(|(index, _)| *index == body.len()) {
            body.extend(self.placeholder);
        }
        for (index, mut directive) in self.directives {
            // A `block` construct needs no `end` directive.
            if matches!(body[index].kind, StatementKind::Block(..)) {
                directive.statement_count.get_or_insert(1);
            }
            body[index].directives.push(directive);
        }
    }

    fn close_block(&mut self, end: Directive, statement_index: usize) {
        let is_opening = |index: &usize| {
            let opening = &self.directives[*index].1;
            opening.sentinel == end.sentinel && opening.constructs == end.constructs
        };
        // The `end` of a loop construct is optional, and matches no open block.
        if let Some(position) = self.open_blocks.iter().rposition(is_opening) {
            let (first_index, opening) = &mut self.directives[self.open_blocks.remove(position)];
            opening.statement_count = Some(statement_index - *first_index);
            opening.clauses.extend(end.clauses);
        }
    }
}

impl Parser<'_> {
    /// Reads the directives that precede `line`, which may become the statement at `statement_index`.
    pub(super) fn read_directives(
        &self,
        line: &Line,
        statement_index: usize,
        list: &mut DirectiveList,
        scope: &mut Scope,
    ) {
        for (sentinel, line) in &line.directives {
            // Variables in clauses do not count as references.
            let referenced_names = self.referenced_names.take();
            let input = self.create_input(line);
            let ending = keyword("end")(input).ok().map(|(rest, ())| rest);
            let (rest, constructs, association) = parse_constructs(ending.unwrap_or(input));
            let parsed = self.parse(line, |_| match constructs.last() {
                Some(construct) => parse_clauses(construct, rest),
                None => rest.expected("the name of a directive"),
            });
            self.referenced_names.replace(referenced_names);
            let (clauses, error) = parsed.map_or_else(|error| (vec![], Some(error)), |clauses| (clauses, None));
            let is_doacross = |clause: &Clause| matches!(&*clause.name, "depend" | "doacross");
            let statement_count = match association {
                Association::Statement => Some(1),
                Association::Block if constructs != ["ordered"] || !clauses.iter().any(is_doacross) => None,
                _ => Some(0),
            };
            let directive =
                Directive { sentinel: *sentinel, constructs, clauses, statement_count, error, span: line.span() };
            if ending.is_some() {
                list.close_block(directive, statement_index);
            } else if association == Association::Declaration {
                scope.directives.push(directive);
            } else {
                list.open_blocks.extend(statement_count.is_none().then_some(list.directives.len()));
                list.placeholder = Some(create_statement(StatementKind::Continue, line));
                list.directives.push((statement_index, directive));
            }
        }
    }
}
