//! Orders instructions and nests them in their loops.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};

use super::domain::Domain;
use super::instructions::{Instruction, Listing};
use super::syntax::Syntax;
use super::typing::Typing;
use crate::diag::Result;
use crate::ir::{BinaryOp, Name, Node};
use crate::transform::matching::matches_pattern;
use crate::transform::names::{make_unique_name, refusal};

/// An iname, and the number of the reduction that has a loop of its own over it, or zero.
type LoopKey = (Name, usize);

/// An instruction with all its loops.
pub struct Item {
    pub instruction: Instruction,
    pub loops: IndexSet<LoopKey>,
    /// For the first instruction of a reduction, which sets the neutral element: its operation.
    pub starts: Option<BinaryOp>,
    reads: IndexSet<Name>,
}

pub struct Nest<'a> {
    pub domains: &'a [Domain],
    listing: &'a Listing,
    pub items: Vec<Item>,
    /// Every name in the text, and the generated ones.
    names: IndexSet<Name>,
}

impl<'a> Nest<'a> {
    /// Turns reductions into instructions, and finds the loops of each instruction.
    pub fn new(domains: &'a [Domain], listing: &'a Listing) -> Result<Self> {
        let mut nest = Self { domains, listing, items: vec![], names: IndexSet::new() };
        let sides = listing.instructions.iter().flat_map(|instruction| instruction.assignment.iter().flatten());
        nest.names = nest.free_names(sides.chain(domains.iter().flat_map(|domain| &domain.conditions)));
        for (instruction, inames) in listing.instructions.iter().zip(nest.infer_inames()?) {
            nest.add(instruction.clone(), &inames.into_iter().map(|iname| (iname, 0)).collect(), None);
        }
        Ok(nest)
    }

    pub fn domain_of(&self, iname: &Name) -> Option<&'a Domain> {
        self.domains.iter().find(|domain| domain.inames.contains(iname))
    }

    /// The operation, the inames and the operand of `sum(k, x)`, `max((i, j), x)` or `reduce(sum, k, x)`.
    fn as_reduction<'s>(&self, syntax: &'s Syntax) -> Option<(BinaryOp, Vec<Name>, &'s Syntax)> {
        let Syntax::Call(name, arguments) = syntax else { return None };
        let (name, over, operand) = match (&**name, &arguments[..]) {
            ("reduce" | "simul_reduce", [Syntax::Name(name), over, operand]) => (&**name, over, operand),
            (name, [over, operand]) => (name, over, operand),
            _ => return None,
        };
        let op = match name {
            "sum" => BinaryOp::Add,
            "product" => BinaryOp::Mul,
            "min" => BinaryOp::Min,
            "max" => BinaryOp::Max,
            "all" => BinaryOp::And,
            "any" => BinaryOp::Or,
            _ => return None,
        };
        let over = if let Syntax::List(list) = over { list } else { std::slice::from_ref(over) };
        let iname = |item: &Syntax| item.name().filter(|name| self.domain_of(name).is_some()).cloned();
        Some((op, over.iter().map(iname).collect::<Option<_>>()?, operand))
    }

    /// The names that expressions use, also through rules, without those that a reduction or a rule binds.
    fn free_names<'s>(&self, list: impl IntoIterator<Item = &'s Syntax>) -> IndexSet<Name> {
        let mut names = IndexSet::new();
        list.into_iter().for_each(|syntax| self.collect_names(syntax, &[], &mut names));
        let mut next = 0;
        while let Some(name) = names.get_index(next) {
            if let Some(rule) = self.listing.rules.iter().find(|rule| rule.name == *name) {
                self.collect_names(&rule.body, &rule.parameters, &mut names);
            }
            next += 1;
        }
        names
    }

    fn collect_names(&self, syntax: &Syntax, bound: &[Name], names: &mut IndexSet<Name>) {
        if let Some((_, inames, operand)) = self.as_reduction(syntax) {
            return self.collect_names(operand, &[bound, &inames].concat(), names);
        }
        names.extend(syntax.name().filter(|name| !bound.contains(name)).cloned());
        syntax.operands().iter().for_each(|operand| self.collect_names(operand, bound, names));
    }

    /// The names from outside its domain that the bounds of an iname use.
    fn bound_names(&self, iname: &Name) -> IndexSet<Name> {
        let Some(domain) = self.domain_of(iname) else { return IndexSet::new() };
        self.free_names(&domain.conditions).into_iter().filter(|name| !domain.inames.contains(name)).collect()
    }

    /// As in loopy, an instruction runs in the loops that it names, and in those in which the temporaries that it
    /// reads are redefined.
    fn infer_inames(&self) -> Result<Vec<IndexSet<Name>>> {
        let instructions = &self.listing.instructions;
        let mut writers = IndexMap::<&Name, Vec<usize>>::new();
        let mut used = vec![];
        for (position, instruction) in instructions.iter().enumerate() {
            if let Some(unknown) = instruction.inames.iter().find(|iname| self.domain_of(iname).is_none()) {
                return Err(refusal(format!("no domain has the iname `{unknown}`")).at(&instruction.span));
            }
            instruction.target().into_iter().for_each(|target| writers.entry(target).or_default().push(position));
            used.push(&self.free_names(instruction.operands()) | &instruction.inames);
        }
        writers.retain(|_, all| all.iter().any(|position| instructions[*position].declaration.is_some()));
        let renews = |writer: usize, used: &[IndexSet<Name>]| -> IndexSet<Name> {
            let subscripts =
                self.free_names(instructions[writer].assignment.iter().flat_map(|[target, _]| target.operands()));
            used[writer]
                .iter()
                .filter(|name| self.domain_of(name).is_some() && !subscripts.contains(*name))
                .cloned()
                .collect()
        };
        let mut grown = true;
        while std::mem::take(&mut grown) {
            for (position, instruction) in instructions.iter().enumerate() {
                for name in used[position].clone() {
                    let all = writers.get(&name).filter(|_| instruction.inames.is_empty()).into_iter().flatten();
                    let shared = all.map(|writer| renews(*writer, &used)).reduce(|a, b| &a & &b).unwrap_or_default();
                    shared
                        .into_iter()
                        .chain(self.bound_names(&name))
                        .for_each(|more| grown |= used[position].insert(more));
                }
            }
        }
        used.iter_mut().for_each(|names| names.retain(|name| self.domain_of(name).is_some()));
        Ok(used)
    }

    fn add(&mut self, mut instruction: Instruction, loops: &IndexSet<LoopKey>, starts: Option<BinaryOp>) {
        let model = Instruction { id: None, assignment: None, declaration: Some(None), ..instruction.clone() };
        instruction.assignment.iter_mut().flatten().for_each(|side| self.lift_reductions(side, &model, loops));
        let mut reads = self.free_names(instruction.operands());
        reads.extend(loops.iter().flat_map(|(iname, _)| self.bound_names(iname)));
        self.items.push(Item { instruction, loops: loops.clone(), starts, reads });
    }

    /// Replaces each reduction by a temporary, and adds the instructions that compute it.
    fn lift_reductions(&mut self, syntax: &mut Syntax, model: &Instruction, loops: &IndexSet<LoopKey>) {
        let Some((op, inames, operand)) = self.as_reduction(syntax) else {
            return syntax.operands_mut().iter_mut().for_each(|operand| self.lift_reductions(operand, model, loops));
        };
        let name = make_unique_name(&format!("acc_{}", inames.join("_")), |name| self.names.contains(name));
        let (number, total) = (self.names.insert_full(name.clone()).0 + 1, Syntax::Name(name));
        let assign = |value| Instruction { assignment: Some([total.clone(), value]), ..model.clone() };
        self.add(assign(Syntax::Name("False".into())), loops, Some(op));
        let inside = loops.iter().cloned().chain(inames.into_iter().map(|iname| (iname, number))).collect();
        self.add(assign(Syntax::binary(op, total.clone(), operand.clone())), &inside, None);
        *syntax = total;
    }

    /// For each item, those that run before it: the ones that `dep` names, and the earlier ones that it conflicts with.
    /// An instruction that reads what only a later one writes waits for that one, as in loopy.
    fn predecessors(&self, sequential: bool) -> Result<Vec<Vec<usize>>> {
        let mut before = vec![vec![]; self.items.len()];
        let mut users = IndexMap::<&Name, (Vec<usize>, Vec<usize>)>::new();
        for (position, Item { instruction, reads, .. }) in self.items.iter().enumerate() {
            for pattern in &instruction.after {
                let named = |other: &usize| {
                    self.items[*other].instruction.id.as_ref().is_some_and(|id| matches_pattern(pattern, id))
                };
                let indices: Vec<_> = (0..self.items.len()).filter(named).collect();
                if indices.is_empty() {
                    return Err(refusal(format!("no instruction has the id `{pattern}`")).at(&instruction.span));
                }
                before[position].extend(indices.into_iter().filter(|other| *other != position));
            }
            instruction.target().into_iter().for_each(|name| users.entry(name).or_default().0.push(position));
            reads.iter().for_each(|name| users.entry(name).or_default().1.push(position));
        }
        let mut implied = vec![];
        for (writers, readers) in users.values() {
            if let ([writer], false) = (&writers[..], sequential) {
                implied.extend(readers.iter().map(|reader| (*writer, *reader)));
                continue;
            }
            let pairs =
                writers.iter().flat_map(|writer| writers.iter().chain(readers).map(move |other| (*writer, *other)));
            implied.extend(pairs.map(|(a, b)| (a.min(b), a.max(b))));
        }
        for barrier in (0..self.items.len()).filter(|item| self.items[*item].instruction.is_barrier) {
            implied.extend((0..self.items.len()).map(|other| (other.min(barrier), other.max(barrier))));
        }
        let stated = before.clone();
        let states_otherwise = |first: usize, second: usize| {
            let (mut seen, mut next) = (IndexSet::from([first]), 0);
            while let Some(item) = seen.get_index(next) {
                seen.extend(&stated[*item]);
                next += 1;
            }
            seen.contains(&second)
        };
        implied
            .into_iter()
            .filter(|(first, second)| !states_otherwise(*first, *second))
            .for_each(|(first, second)| before[second].push(first));
        Ok(before)
    }

    /// The tree. `leaves` has the nodes of each item.
    pub fn tree(&self, typing: &Typing, leaves: &[Vec<Node>], sequential: bool) -> Result<Vec<Node>> {
        let layout = Layout { nest: self, typing, leaves, before: self.predecessors(sequential)? };
        layout.sequence(&Vec::from_iter(0..self.items.len()), &[])
    }
}

struct Layout<'a> {
    nest: &'a Nest<'a>,
    typing: &'a Typing<'a>,
    leaves: &'a [Vec<Node>],
    before: Vec<Vec<usize>>,
}

impl Layout<'_> {
    fn inner_loops<'s>(&'s self, item: usize, open: &'s [LoopKey]) -> impl Iterator<Item = &'s LoopKey> {
        self.nest.items[item].loops.iter().filter(|key| !open.contains(key))
    }

    /// Items that share a further loop form one group. Groups run in an order that their dependences allow.
    fn sequence(&self, items: &[usize], open: &[LoopKey]) -> Result<Vec<Node>> {
        let mut groups: Vec<(IndexSet<&LoopKey>, BTreeSet<usize>)> = vec![];
        for item in items {
            let mut group = (self.inner_loops(*item, open).collect::<IndexSet<_>>(), BTreeSet::from([*item]));
            for (loops, members) in groups.extract_if(.., |(loops, _)| !loops.is_disjoint(&group.0)).collect::<Vec<_>>()
            {
                group.0.extend(loops);
                group.1.extend(members);
            }
            groups.push(group);
        }
        groups.sort_by_key(|(_, members)| members.first().copied());
        let (mut waiting, mut nodes) = (BTreeSet::from_iter(items.iter().copied()), vec![]);
        while let Some(first) = waiting.first() {
            let is_ready = |members: &BTreeSet<usize>| {
                members
                    .iter()
                    .flat_map(|item| &self.before[*item])
                    .all(|other| members.contains(other) || !waiting.contains(other))
            };
            let Some(ready) = groups.iter().position(|(_, members)| is_ready(members)) else {
                let error =
                    refusal("the instructions wait for each other").at(&self.nest.items[*first].instruction.span);
                return Err(error.note("order them with `dep`, or give separate loops separate inames"));
            };
            let members = Vec::from_iter(groups.remove(ready).1);
            members.iter().for_each(|item| _ = waiting.remove(item));
            nodes.extend(self.group(&members, open)?);
        }
        Ok(nodes)
    }

    fn group(&self, items: &[usize], open: &[LoopKey]) -> Result<Vec<Node>> {
        let first = &self.nest.items[items[0]];
        if self.inner_loops(items[0], open).next().is_none() {
            return Ok(self.leaves[items[0]].clone());
        }
        let outer: Vec<Name> = open.iter().map(|(iname, _)| iname.clone()).collect();
        let can_open = |key: &&LoopKey| {
            let is_closed = |name: &Name| self.nest.domain_of(name).is_some() && !outer.contains(name);
            !outer.contains(&key.0)
                && !self.nest.bound_names(&key.0).iter().any(is_closed)
                && items.iter().all(|item| self.nest.items[*item].loops.contains(*key))
        };
        let rank = |key: &&LoopKey| {
            let mut declared = self.nest.domains.iter().flat_map(|domain| &domain.inames);
            (
                first.instruction.inames.get_index_of(&key.0).unwrap_or(usize::MAX),
                declared.position(|iname| *iname == key.0),
            )
        };
        let chosen = self.inner_loops(items[0], open).filter(can_open).min_by_key(rank);
        let Some((key, domain)) = chosen.and_then(|key| Some((key, self.nest.domain_of(&key.0)?))) else {
            let error = refusal("the loops of these instructions cannot be nested").at(&first.instruction.span);
            return Err(error.note("give separate loops separate inames"));
        };
        let body = self.sequence(items, &[open, std::slice::from_ref(key)].concat())?;
        Ok(vec![domain.make_loop(self.typing, &key.0, &outer, body)?])
    }
}
