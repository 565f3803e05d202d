//! The scan of an index range by one work-group, one tile of local memory at a time.

use super::{Part, Scanner, element};
use crate::ir::{Expr, Name, Node, Ref, Tag};
use crate::transform::iteration::LoopBuilder;

/// Generates the statements that store each part's initial prefix in a reference.
pub(super) type Start<'f> = &'f dyn Fn(&mut LoopBuilder, Vec<Ref>) -> Vec<Node>;
/// Generates the statements that store the term of an index in a reference.
pub(super) type Fetch<'f> = &'f dyn Fn(&mut LoopBuilder, &Part, Expr, Ref) -> Vec<Node>;
/// Generates the statements for one index, given each part's exclusive and inclusive prefix.
pub(super) type EmitResult<'f> = &'f dyn Fn(&mut LoopBuilder, Expr, &[[Expr; 2]]) -> Vec<Node>;

impl Scanner<'_> {
    /// One work-group scans the indices from `first` on, up to `last` and for at most `rounds` tiles.
    pub(super) fn tiles(
        &self,
        builder: &mut LoopBuilder,
        [first, last]: [Expr; 2],
        last_round: impl Into<Expr>,
        start: Start,
        fetch: Fetch,
        deliver: EmitResult,
    ) -> Vec<Node> {
        let length = self.lanes * self.items;
        let [lane, round, item] = [("lane", Tag::WorkItem(0)), ("round", Tag::For), ("item", Tag::Unroll)]
            .map(|(role, tag)| builder.new_iname(role, tag));
        // Element zero of a tile is the accumulator before it.
        let tile = |part: &Part| {
            builder.temporary(&format!("{}_tile", part.name()), part.recurrence.ty, Some((length + 1).into()))
        };
        let tiles: Vec<Name> = self.parts.iter().map(tile).collect();
        let parts = || self.parts.iter().zip(&tiles);
        // Adjacent work-items access adjacent indices, so that the accesses are coalesced.
        let each_slot = |builder: &mut LoopBuilder, body: &dyn Fn(&mut LoopBuilder, Expr) -> Vec<Node>| {
            builder.for_each(&lane, 0, self.lanes - 1, |builder, lane| {
                vec![
                    builder.for_each(&item, 0, self.items - 1, |builder, item| body(builder, item * self.lanes + lane)),
                ]
            })
        };
        let start = |builder: &mut LoopBuilder| start(builder, tiles.iter().map(|tile| element(tile, 0)).collect());
        // A single tile loads its initial prefix as late as possible, since that may wait for other work-groups.
        let last_round: Expr = last_round.into();
        let is_single = last_round.as_int() == Some(0);
        let mut nodes = if is_single { vec![] } else { start(builder) };
        nodes.push(builder.for_each(&round, 0, last_round, |builder, round| {
            let position = |slot: &Expr| (round.clone() * length + slot + &first).to_index();
            // Past the end the last term repeats, which changes only values that nothing uses.
            let mut nodes = vec![each_slot(builder, &|builder, slot| {
                parts()
                    .flat_map(|(part, tile)| {
                        fetch(builder, part, position(&slot).min(&last), element(tile, slot.clone() + 1))
                    })
                    .collect()
            })];
            let (folds, scans): (Vec<_>, Vec<_>) =
                parts().map(|(part, tile)| self.scan_tile(builder, part, tile, [&lane, &item])).unzip();
            nodes.extend([folds.concat(), if is_single { start(builder) } else { vec![] }, scans].concat());
            nodes.push(each_slot(builder, &|builder, slot| {
                let values: Vec<_> =
                    parts().map(|(part, tile)| [0, 1].map(|side| part.element(tile, slot.clone() + side))).collect();
                Node::guarded(position(&slot).le(&last), deliver(builder, position(&slot), &values))
            }));
            parts()
                .filter(|_| !is_single)
                .for_each(|(part, tile)| nodes.push(builder.assign(element(tile, 0), part.element(tile, length))));
            nodes
        }));
        nodes
    }

    /// Each work-item reduces consecutive items, the work-items scan those totals by doubling, and each scans its items.
    /// Only that last node needs the accumulator before the tile.
    fn scan_tile(
        &self,
        builder: &mut LoopBuilder,
        part: &Part,
        tile: &Name,
        [lane, item]: [&Name; 2],
    ) -> (Vec<Node>, Node) {
        let (ty, combine) = (part.recurrence.ty, |earlier, later| part.recurrence.combine(earlier, later));
        let slot = |lane: &Expr, item: Expr| lane.clone() * self.items + item + 1;
        let mut sums =
            [0, 1].map(|_| builder.temporary(&format!("{}_lanes", part.name()), ty, Some(self.lanes.into())));
        let mut nodes = vec![];
        if self.lanes > 1 {
            nodes.push(builder.for_each(lane, 0, self.lanes - 1, |builder, lane| {
                let run = Ref::scalar(builder.temporary(&format!("{}_run", part.name()), ty, None));
                vec![
                    builder.assign(run.clone(), part.element(tile, slot(&lane, 0.into()))),
                    builder.for_each(item, 1, self.items - 1, |builder, item| {
                        vec![
                            builder.assign(
                                run.clone(),
                                combine(run.clone().load(ty), part.element(tile, slot(&lane, item))),
                            ),
                        ]
                    }),
                    builder.assign(element(&sums[0], lane), run.load(ty)),
                ]
            }));
        }
        for distance in (0..10).map(|power| 1 << power).take_while(|distance| *distance < self.lanes - 1) {
            nodes.push(builder.for_each(lane, 0, self.lanes - 1, |builder, lane| {
                let (own, earlier) = (part.element(&sums[0], &lane), part.element(&sums[0], lane.clone() - distance));
                vec![builder.assign(
                    element(&sums[1], &lane),
                    Expr::select(lane.ge(distance), combine(earlier, own.clone()), own),
                )]
            }));
            sums.swap(0, 1);
        }
        let scan = builder.for_each(lane, 0, self.lanes - 1, |builder, lane| {
            let run = Ref::scalar(builder.temporary(&format!("{}_run", part.name()), ty, None));
            let (carried, earlier) = (part.element(tile, 0), part.element(&sums[0], lane.clone() - 1));
            let is_later = Expr::bool(self.lanes > 1).and(lane.clone().gt(0));
            vec![
                builder.assign(run.clone(), Expr::select(is_later, combine(carried.clone(), earlier), carried)),
                builder.for_each(item, 0, self.items - 1, |builder, item| {
                    let slot = slot(&lane, item);
                    let step = builder.assign(run.clone(), combine(run.clone().load(ty), part.element(tile, &slot)));
                    vec![step, builder.assign(element(tile, slot), run.clone().load(ty))]
                }),
            ]
        });
        (nodes, scan)
    }
}
