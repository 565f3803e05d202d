//! Backward dataflow analysis of the local scalars of a procedure.

use fixedbitset::FixedBitSet;
use indexmap::IndexSet;

use super::node::{JumpTarget, Node};
use super::references::Access;
use crate::frontend::ast::{LoopKind, StatementKind};
use crate::ir::{Name, StatementRange};

pub struct Liveness {
    variables: IndexSet<Name>,
    /// For each statement, the variables whose value on entry may be read.
    live_in: Vec<FixedBitSet>,
    /// For each statement, those that may run next once it has completed with all that is nested in it.
    continuations: Vec<Vec<usize>>,
}

impl Liveness {
    pub fn new(nodes: &[Node], top_level: &[usize], variables: IndexSet<Name>) -> Self {
        let node_count = nodes.len();
        let live_in = vec![FixedBitSet::with_capacity(variables.len()); node_count];
        let mut liveness = Self { variables, live_in, continuations: vec![vec![]; node_count] };
        liveness.link_block(nodes, top_level, &[]);
        let successors: Vec<Vec<usize>> = (0..node_count).map(|index| liveness.list_successors(nodes, index)).collect();
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (index, node) in nodes.iter().enumerate().rev() {
                let mut live = FixedBitSet::with_capacity(liveness.variables.len());
                successors[index].iter().for_each(|successor| live.union_with(&liveness.live_in[*successor]));
                let list_bits = |is_definition: bool| {
                    let references = node.references.variables.iter();
                    let selected =
                        references.filter(move |reference| (reference.access == Access::Define) == is_definition);
                    selected.filter_map(|reference| liveness.variables.get_index_of(&reference.name))
                };
                list_bits(true).for_each(|bit| live.remove(bit));
                live.extend(list_bits(false));
                if matches!(node.kind, StatementKind::Rejected(_)) {
                    live.insert_range(..);
                }
                has_changed |= live != liveness.live_in[index];
                liveness.live_in[index] = live;
            }
        }
        liveness
    }

    fn link_block(&mut self, nodes: &[Node], block: &[usize], continuation: &[usize]) {
        for (position, &index) in block.iter().enumerate() {
            self.continuations[index] = block.get(position + 1).map_or(continuation.to_vec(), |next| vec![*next]);
            let inner_continuation = self.list_successors_of_blocks(nodes, index);
            nodes[index].blocks.iter().for_each(|inner| self.link_block(nodes, inner, &inner_continuation));
        }
    }

    /// The statements that may run after the last one of a block of the construct `index`.
    fn list_successors_of_blocks(&self, nodes: &[Node], index: usize) -> Vec<usize> {
        let node = &nodes[index];
        let first_statements = node.blocks.iter().filter_map(|block| block.first().copied());
        match node.kind {
            StatementKind::Do(LoopKind::While(_), _) => vec![index],
            StatementKind::Do(..) | StatementKind::Forall(..) => {
                first_statements.chain(self.continuations[index].iter().copied()).collect()
            }
            _ => self.continuations[index].clone(),
        }
    }

    fn list_successors(&self, nodes: &[Node], index: usize) -> Vec<usize> {
        let node = &nodes[index];
        let mut successors: Vec<usize> = node.blocks.iter().filter_map(|block| block.first().copied()).collect();
        let falls_through = match node.kind {
            StatementKind::If(branches) => {
                branches.iter().all(|branch| branch.condition.is_some()) || node.blocks.iter().any(Vec::is_empty)
            }
            StatementKind::Goto(_) | StatementKind::Exit(_) | StatementKind::Cycle(_) | StatementKind::Return => false,
            _ => true,
        };
        successors.extend(self.continuations[index].iter().filter(|_| falls_through));
        for target in &node.jumps {
            match *target {
                JumpTarget::Before(statement) => successors.push(statement),
                JumpTarget::After(construct) => successors.extend(&self.continuations[construct]),
                JumpTarget::NextIteration(construct) => {
                    successors.extend(self.list_successors_of_blocks(nodes, construct));
                }
                JumpTarget::Return => {}
            }
        }
        successors
    }

    pub fn is_tracked(&self, name: &Name) -> bool {
        self.variables.contains(name)
    }

    pub fn is_live_in(&self, name: &Name, range: StatementRange) -> bool {
        self.is_live_before(name, range.first)
    }

    pub fn is_live_out(&self, name: &Name, range: StatementRange) -> bool {
        self.continuations[range.last].iter().any(|successor| self.is_live_before(name, *successor))
    }

    fn is_live_before(&self, name: &Name, index: usize) -> bool {
        self.variables.get_index_of(name).is_none_or(|bit| self.live_in[index].contains(bit))
    }
}
