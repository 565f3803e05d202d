//! Tiles a contraction for a CPU: operands are packed into panels that stay in cache, and a small block of the
//! result stays in vector registers while a pair of panels streams past.

use super::contraction::Contraction;
use super::session::Session;
use crate::analysis::Reduction;
use crate::diag::Result;
use crate::ir::{BinaryOp, Expr, ExprKind, Name, Ref, Space, Tag};
use crate::transform::{Precompute, SetTemporaryAddressSpace, TagArrayAxes};

/// What one thread's packed operands may take. The block along the vectors should stay in the second-level cache.
const BLOCK_BYTES: [i64; 2] = [400 << 10, 1 << 20];

/// One side of the result, as blocks of panels.
struct Side {
    blocks: Name,
    panels: Name,
    /// The position within a panel.
    within: Name,
    /// The old counter in terms of the three.
    counter: (Name, Expr),
}

impl Session<'_> {
    pub fn tile_for_cpu(&mut self, contraction: &Contraction) -> Result<()> {
        let bytes = contraction.ty.bytes() as i64;
        let vector = (self.machine.vector_bytes / bytes).max(1);
        let operands: Vec<(Expr, usize)> =
            contraction.operands.iter().map(|(place, side)| (self.scaled(contraction, place), *side)).collect();
        // A machine with the widest vectors has twice the registers.
        let columns =
            if self.machine.vector_bytes >= 64 { 8 } else { 6 } / contraction.results.len().clamp(1, 2) as i64;
        let panel = [
            vector * self.pick(&contraction.sides[0].iname, "vectors", &[2, 3, 1]),
            self.pick(&contraction.sides[1].iname, "registers", &[columns, 4, 12]),
        ];
        let depth = self.pick(&contraction.depth, "tile", &[256, 128, 384]);
        let mut sides = vec![];
        for (axis, side) in contraction.sides.iter().enumerate() {
            let count = operands.iter().filter(|(_, own)| *own == axis).count().max(1) as i64;
            let fitting = (BLOCK_BYTES[axis] / (count * depth * bytes * panel[axis])).max(1);
            let fitting = side.length.map_or(fitting, |length| fitting.min((length + panel[axis] - 1) / panel[axis]));
            let length =
                panel[axis] * self.pick(&side.iname, "panels", &[fitting, (fitting + 1) / 2, (fitting + 3) / 4]);
            let (blocks, rest) = self.split(&side.iname, length, Tag::Group(axis as u8), Tag::For)?;
            let (panels, within) = self.split(&rest, panel[axis], Tag::For, Tag::For)?;
            let counter = Expr::iname(blocks.clone()) * length
                + Expr::iname(panels.clone()) * panel[axis]
                + Expr::iname(within.clone());
            sides.push(Side { blocks, panels, within, counter: (side.iname.clone(), counter) });
        }
        contraction.widest_batch().map(|batch| self.tag(&batch.iname, Tag::Group(2))).transpose()?;
        let (slices, step) = self.split(&contraction.depth, depth, Tag::For, Tag::For)?;
        let position = Expr::iname(slices.clone()) * depth + Expr::iname(step.clone());
        let counters = [sides[0].counter.clone(), sides[1].counter.clone(), (contraction.depth.clone(), position)];

        let [rows, columns] = [&sides[0], &sides[1]];
        let results = self.results(contraction)?;
        let batches = contraction.batch.iter().map(|axis| &axis.iname);
        let outer = batches.chain([&columns.blocks, &rows.blocks, &slices, &columns.panels, &rows.panels]);
        self.prioritize(outer.chain([&columns.within, &rows.within, &step]))?;
        for (operand, side) in &operands {
            self.pack(
                contraction,
                &operand.substitute(&counters),
                [&sides[*side].within, &step, &sides[*side].panels],
            )?;
        }
        self.tag(&columns.within, Tag::Ilp)?;
        self.split(&rows.within, vector, Tag::Ilp, Tag::Vector)?;
        self.hold_in_registers(contraction, results, Some(Space::Private))
    }

    /// The slices keep a scalar total alive for a whole block, which is still small enough to be private.
    /// Returns all that the depth loop accumulates into, and whether that is a plain sum.
    fn results(&mut self, contraction: &Contraction) -> Result<Vec<(Name, bool)>> {
        let mut totals: indexmap::IndexMap<Name, bool> = indexmap::IndexMap::new();
        for cursor in self.kernel.statements().iter().filter(|cursor| contraction.within.matches(&self.kernel, cursor))
        {
            let scalar = cursor.statement.target().filter(|target| target.subscripts.is_empty());
            if let Some((target, (kind, _))) = scalar.zip(Reduction::from_statement(&self.kernel, cursor.statement)) {
                *totals.entry(target.variable.clone()).or_insert(true) &= kind.0 == BinaryOp::Add;
            }
        }
        if !totals.is_empty() {
            self.apply(SetTemporaryAddressSpace {
                variables: totals.keys().cloned().collect(),
                space: Space::Private,
            })?;
        }
        Ok(contraction.results.iter().cloned().chain(totals).collect())
    }

    /// An operand together with a scalar factor that multiplies it wherever it is used, which packing can then apply.
    fn scaled(&self, contraction: &Contraction, place: &Ref) -> Expr {
        let load = place.clone().load(self.kernel.variables[&place.variable].ty);
        let written = self.kernel.find_written_variables();
        let is_scalar = |factor: &Expr| {
            !factor.any(&|part| matches!(part.kind(), ExprKind::Iname(_)))
                && factor.loads().iter().all(|place| !written.contains(&place.variable))
        };
        let (mut uses, mut products) = (0, vec![]);
        for cursor in self.kernel.statements().iter().filter(|cursor| contraction.within.matches(&self.kernel, cursor))
        {
            cursor.statement.exprs().for_each(|expr| {
                expr.walk(&mut |part| match part.kind() {
                    ExprKind::Binary(BinaryOp::Mul, a, b)
                        if (*a == load && is_scalar(b)) || (*b == load && is_scalar(a)) =>
                    {
                        products.push(part.clone());
                    }
                    _ => uses += usize::from(*part == load),
                });
            });
        }
        let is_uniform = uses == products.len() && products.iter().all(|product| *product == products[0]);
        products.pop().filter(|_| is_uniform).unwrap_or(load)
    }

    /// Copies the values of an operand into a private array with these axes, the fastest first.
    fn pack(&mut self, contraction: &Contraction, operand: &Expr, axes: [&Name; 3]) -> Result<()> {
        let array =
            operand.loads().into_iter().find(|place| !place.subscripts.is_empty()).map_or("", |place| &place.variable);
        let packed = self.kernel.fresh_name(&format!("{array}_packed"));
        let rule = self.extract(&format!("{array}_operand"), operand.clone(), &contraction.within)?;
        let first = operand.loads().into_iter().find(|place| !place.subscripts.is_empty());
        let leading = first.map(|place| &place.subscripts[self.kernel.variables[&place.variable].fastest_axis()]);
        let runs_across = leading.is_some_and(|at| at.uses_iname(axes[0]));
        let copies = ["within", "step", "panel"].map(|role| self.kernel.fresh_name(&format!("{packed}_{role}")));
        let axes: Vec<Name> = axes.into_iter().cloned().collect();
        self.apply(Precompute {
            source: rule.clone(),
            sweep_inames: axes.clone(),
            storage_axes: axes,
            precompute_inames: copies.to_vec(),
            default_tag: Tag::For,
            temporary_name: Some(packed.clone()),
            temporary_address_space: Some(Space::Private),
            ..Precompute::default()
        })?;
        // Each step of a panel is written at once, while the source is read along its memory.
        let inames = self.kernel.inames();
        let order = if runs_across { [1, 2, 0] } else { [2, 1, 0] };
        self.prioritize(order.map(|at| &copies[at]).into_iter().filter(|iname| inames.contains(*iname)))?;
        self.tag(&copies[0], Tag::Unroll)?;
        let tags = vec!["f".into(); self.kernel.variables[&packed].shape.len()];
        self.apply(TagArrayAxes { arrays: vec![packed], tags })
    }
}
