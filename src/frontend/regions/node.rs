//! One statement of a procedure body, with its nesting, references and jumps.

use std::ops::Range;

use super::references::References;
use crate::diag::Span;
use crate::frontend::ast::{Statement, StatementKind};

/// A statement, or the statements that an enabled directive encloses. The latter have the kind `Continue`.
pub struct Node<'p> {
    pub kind: &'p StatementKind,
    pub label: Option<u32>,
    pub first_line: &'p Span,
    pub last_line: &'p Span,
    /// The block that it belongs to, and its statements within that block.
    pub siblings: &'p [Statement],
    pub positions: Range<usize>,
    pub parent: Option<usize>,
    /// The indices of the statements directly inside each of its blocks.
    pub blocks: Vec<Vec<usize>>,
    /// The index after the last statement nested in it.
    pub end: usize,
    pub references: References,
    pub jumps: Vec<JumpTarget>,
}

impl<'p> Node<'p> {
    pub fn get_statement(&self) -> &'p Statement {
        &self.siblings[self.positions.start]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum JumpTarget {
    /// The statement with this index.
    Before(usize),
    /// The end of this construct: the target of `exit`, or a labelled `end if`.
    After(usize),
    /// The next iteration of this loop.
    NextIteration(usize),
    Return,
}
