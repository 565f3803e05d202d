//! The statements of a procedure, indexed in preorder, with their nesting and their jumps.

use std::cell::OnceCell;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::liveness::Liveness;
use super::node::{JumpTarget, Node};
use super::references::{Collector, References};
use crate::diag::{Error, ErrorKind, Result, Span};
use crate::frontend::Program;
use crate::frontend::ast::{Directive, LoopKind, Statement, StatementKind, Unit, UnitId};
use crate::frontend::errors::{combine_errors, unsupported};
use crate::ir::{Dialect, Name, StatementRange};

pub struct ProcedureBody<'p> {
    pub(super) program: &'p Program,
    pub unit: UnitId,
    pub(super) nodes: Vec<Node<'p>>,
    /// The executable statements that no construct contains.
    pub top_level: Vec<usize>,
    pub(super) liveness: OnceCell<Liveness>,
}

fn is_same_line(first: &Span, second: &Span) -> bool {
    first.range() == second.range() && first.file().map(|file| file.name()) == second.file().map(|file| file.name())
}

struct Builder<'p> {
    collector: Collector<'p>,
    dialect: &'p Dialect,
    nodes: Vec<Node<'p>>,
    labels: FxHashMap<u32, JumpTarget>,
}

impl<'p> Builder<'p> {
    /// `is_in_directive` holds within the statements that an enabled directive encloses.
    fn add_block(&mut self, siblings: &'p [Statement], parent: Option<usize>, is_in_directive: bool) -> Vec<usize> {
        let (mut indices, mut position): (Vec<usize>, _) = (vec![], 0);
        while let Some(statement) = siblings.get(position) {
            // The parser represents the label of an `end if` as a `continue` after the construct.
            if let (StatementKind::Continue, Some(label), Some(&construct)) =
                (&statement.kind, statement.label, indices.last())
                && is_same_line(&statement.span, self.nodes[construct].last_line)
            {
                self.labels.insert(label, JumpTarget::After(construct));
                position += 1;
                self.nodes[construct].positions.end = position;
                continue;
            }
            let (index, hidden_name_count) = (self.nodes.len(), self.collector.hidden_names.len());
            let mut node = Node {
                kind: &statement.kind,
                label: statement.label,
                first_line: &statement.span,
                last_line: &statement.last_line,
                siblings,
                positions: position..position + 1,
                parent,
                blocks: vec![],
                end: index + 1,
                references: References::default(),
                jumps: vec![],
            };
            let directive = self.find_enclosing_directive(&siblings[position..]).filter(|_| !is_in_directive);
            let blocks = if let Some((directive, enclosed)) = directive {
                (node.kind, node.label, node.first_line) = (&StatementKind::Continue, None, &directive.span);
                node.last_line = &enclosed[enclosed.len() - 1].last_line;
                node.positions.end = position + enclosed.len();
                vec![enclosed]
            } else {
                self.labels.extend(statement.label.map(|label| (label, JumpTarget::Before(index))));
                node.references = self.collector.collect_statement(statement);
                statement.list_blocks()
            };
            position = node.positions.end;
            self.nodes.push(node);
            let is_in_directive = is_in_directive || directive.is_some();
            let blocks = blocks.into_iter().map(|block| self.add_block(block, Some(index), is_in_directive)).collect();
            (self.nodes[index].blocks, self.nodes[index].end) = (blocks, self.nodes.len());
            self.collector.hidden_names.truncate(hidden_name_count);
            indices.push(index);
        }
        indices
    }

    /// The outermost enabled directive that encloses the first of `statements`, and all that it encloses.
    fn find_enclosing_directive(&self, statements: &'p [Statement]) -> Option<(&'p Directive, &'p [Statement])> {
        let mut directives =
            statements.first()?.directives.iter().filter(|directive| directive.is_enabled(self.dialect));
        let directive =
            directives.find(|directive| directive.statement_count != Some(0) || directive.constructs.is_empty())?;
        Some((directive, &statements[..directive.statement_count.unwrap_or(usize::MAX).clamp(1, statements.len())]))
    }

    fn list_jumps(&self, index: usize) -> Vec<JumpTarget> {
        let node = &self.nodes[index];
        let resolve_labels =
            |labels: &[u32]| labels.iter().filter_map(|label| self.labels.get(label).copied()).collect();
        let ancestors = || std::iter::successors(node.parent, |parent| self.nodes[*parent].parent);
        let is_loop = |construct: &usize| matches!(self.nodes[*construct].kind, StatementKind::Do(..));
        let find_construct = |name: &Option<Name>| match name {
            Some(_) => ancestors().find(|construct| self.nodes[*construct].get_statement().name == *name),
            None => ancestors().find(is_loop),
        };
        match node.kind {
            StatementKind::Goto(label) => resolve_labels(&[*label]),
            StatementKind::ComputedGoto(labels, _) => resolve_labels(labels),
            StatementKind::ArithmeticIf(_, labels) => resolve_labels(labels),
            StatementKind::Exit(name) => find_construct(name).map(JumpTarget::After).into_iter().collect(),
            StatementKind::Cycle(name) => find_construct(name).map(JumpTarget::NextIteration).into_iter().collect(),
            StatementKind::Return => vec![JumpTarget::Return],
            StatementKind::Rejected(_) => {
                let mut jumps: Vec<JumpTarget> = resolve_labels(&node.references.possible_jump_labels);
                let contains_word = |word| node.get_statement().unparsed_text.contains(word);
                jumps.extend(contains_word("return").then_some(JumpTarget::Return));
                jumps.extend(ancestors().filter(|_| contains_word("exit")).map(JumpTarget::After));
                jumps.extend(
                    ancestors()
                        .filter(|ancestor| is_loop(ancestor) && contains_word("cycle"))
                        .map(JumpTarget::NextIteration),
                );
                jumps
            }
            _ => resolve_labels(&node.references.possible_jump_labels),
        }
    }
}

impl<'p> ProcedureBody<'p> {
    pub fn new(program: &'p Program, unit: UnitId) -> Self {
        let mut builder = Builder {
            collector: Collector::new(program, unit),
            dialect: &program.options.dialect,
            nodes: vec![],
            labels: Default::default(),
        };
        let mut top_level = builder.add_block(&program.units[unit].body, None, false);
        top_level.drain(..program.get_statement_functions(unit).len());
        for index in 0..builder.nodes.len() {
            builder.nodes[index].jumps = builder.list_jumps(index);
        }
        Self { program, unit, nodes: builder.nodes, top_level, liveness: OnceCell::new() }
    }

    pub(super) fn get_unit(&self) -> &'p Unit {
        &self.program.units[self.unit]
    }

    pub fn get_name(&self) -> &'p Name {
        &self.get_unit().name
    }

    pub fn get_span(&self) -> &'p Span {
        &self.get_unit().span
    }

    pub fn is_elemental(&self) -> bool {
        self.get_unit().elemental
    }

    pub fn is_internal(&self) -> bool {
        self.get_unit().host.is_some_and(|host| self.program.units[host].is_procedure())
    }

    /// From the first line of the statement `range.first` to the last line of `range.last`.
    pub fn get_lines(&self, range: StatementRange) -> [&'p Span; 2] {
        [self.nodes[range.first].first_line, self.nodes[range.last].last_line]
    }

    /// The indices of the statements in `range` and of those nested in them.
    pub(super) fn get_indices(&self, range: StatementRange) -> Range<usize> {
        range.first..self.nodes[range.last].end
    }

    /// The procedures that `range` calls, or else the whole body, once for each call.
    pub fn list_callees(&self, range: Option<StatementRange>) -> impl Iterator<Item = UnitId> {
        let indices = range.map_or(0..self.nodes.len(), |range| self.get_indices(range));
        self.nodes[indices].iter().flat_map(|node| node.references.callees.iter().copied())
    }

    /// The procedures that are called outside all of `regions`.
    pub fn list_host_callees(&self, regions: &[StatementRange]) -> Vec<UnitId> {
        let is_on_host = |index: &usize| !regions.iter().any(|region| self.get_indices(*region).contains(index));
        (0..self.nodes.len())
            .filter(is_on_host)
            .flat_map(|index| self.nodes[index].references.callees.clone())
            .collect()
    }

    /// Fails if generated statements cannot be inserted into this procedure without changing its meaning.
    pub fn check_insertable(&self) -> Result<()> {
        let hosts = self.program.list_hosts(self.unit).map(|host| &self.program.units[host]);
        combine_errors(hosts.flat_map(|host| host.scope.errors.iter().cloned()))?;
        for node in &self.nodes {
            let (statement, references) = (node.get_statement(), &node.references);
            match &statement.kind {
                StatementKind::Rejected(error) if statement.unparsed_text.starts_with("entry") => {
                    return Err(error.clone());
                }
                _ if references.calls_runtime => {
                    let error = Error::new(ErrorKind::Unsupported, "it moves arrays to and from the device by itself");
                    return Err(error.at(&statement.span));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Fails unless `range` has a single entry and a single exit.
    pub fn check_control_flow(&self, range: StatementRange) -> Result<()> {
        match self.is_single_entry_single_exit(range) {
            true => Ok(()),
            false => Err(unsupported("code with a jump from or to a host statement", self.get_lines(range)[0])),
        }
    }

    /// Whether the statement is the extent of an enabled directive, whose `end` directive follows its last line.
    pub fn is_directive(&self, index: usize) -> bool {
        matches!(self.nodes[index].kind, StatementKind::Continue) && !self.nodes[index].blocks.is_empty()
    }

    pub fn get_label(&self, index: usize) -> Option<u32> {
        self.nodes[index].label
    }

    pub fn calls_runtime(&self) -> bool {
        self.nodes.iter().any(|node| node.references.calls_runtime)
    }

    pub fn contains_do_loop(&self, range: StatementRange) -> bool {
        self.get_indices(range).any(|index| self.is_do_loop(index))
    }

    pub fn is_do_loop(&self, index: usize) -> bool {
        matches!(self.nodes[index].kind, StatementKind::Do(..))
    }

    /// Whether the statement is a `call`, possibly within an `if` statement.
    pub fn is_call(&self, index: usize) -> bool {
        let node = &self.nodes[index];
        matches!(node.kind, StatementKind::Call(..)) || (self.is_if_statement(index) && self.is_call(index + 1))
    }

    /// Whether the statement is an `if` without `then`.
    pub(super) fn is_if_statement(&self, index: usize) -> bool {
        let node = &self.nodes[index];
        matches!(node.kind, StatementKind::If(_)) && is_same_line(node.first_line, node.last_line)
    }

    /// Whether the statement ends on the same line as the construct around it, so that none can be inserted after it.
    pub(super) fn ends_parent(&self, index: usize) -> bool {
        let last_line = self.nodes[index].last_line;
        self.nodes[index].parent.is_some_and(|parent| is_same_line(last_line, self.nodes[parent].last_line))
    }

    /// The blocks of a construct, if statements can be inserted into them and they see the procedure's own names.
    pub fn get_splittable_blocks(&self, index: usize) -> Option<&[Vec<usize>]> {
        let node = &self.nodes[index];
        let is_sequential = matches!(
            node.kind,
            StatementKind::If(_)
                | StatementKind::Select(..)
                | StatementKind::Do(LoopKind::Counted(_) | LoopKind::While(_) | LoopKind::Infinite, _)
        );
        let is_terminal =
            |last: &usize| self.ends_parent(*last) && !matches!(self.nodes[*last].kind, StatementKind::Continue);
        let has_terminal_statement = node.blocks.iter().filter_map(|block| block.last()).any(is_terminal);
        (is_sequential && !has_terminal_statement).then_some(&node.blocks)
    }

    /// Whether a statement outside `range` jumps to its first statement.
    pub fn is_jump_target(&self, range: StatementRange) -> bool {
        let indices = self.get_indices(range);
        let mut outside = self.nodes[..indices.start].iter().chain(&self.nodes[indices.end..]);
        outside.any(|node| node.jumps.contains(&JumpTarget::Before(range.first)))
    }

    /// Whether control enters `range` only at its start, and leaves it only at its end.
    pub(super) fn is_single_entry_single_exit(&self, range: StatementRange) -> bool {
        let (indices, is_jump_target) = (self.get_indices(range), self.is_jump_target(range));
        let is_inside = |target: &JumpTarget| match *target {
            JumpTarget::Before(index) if index == range.first => !is_jump_target,
            JumpTarget::Before(index) | JumpTarget::After(index) | JumpTarget::NextIteration(index) => {
                indices.contains(&index)
            }
            JumpTarget::Return => false,
        };
        let mut nodes = self.nodes.iter().enumerate();
        nodes.all(|(index, node)| node.jumps.iter().all(|target| is_inside(target) == indices.contains(&index)))
    }

    /// Whether one call of the procedure may execute `range` more than once.
    pub(super) fn may_repeat(&self, range: StatementRange) -> bool {
        let mut ancestors = std::iter::successors(self.nodes[range.first].parent, |index| self.nodes[*index].parent);
        let is_backward = |target: &JumpTarget| matches!(*target, JumpTarget::Before(index) if index <= range.first);
        ancestors.any(|index| self.is_do_loop(index))
            || self.nodes[range.first..].iter().any(|node| node.jumps.iter().any(is_backward))
    }
}
