//! Splits a procedure into host statements and regions: maximal runs of translatable statements that contain a loop.

use super::candidate::{Candidate, Compiler, find_host_io, make_serial_error};
use crate::diag::{Error, Result, Span};
use crate::frontend::ProcedureBody;
use crate::ir::{Kernel, StatementRange};

/// A region may be nested in one host loop, such as the time-step loop. Nested deeper, each launch would do too little
/// work.
const MAX_HOST_LOOP_DEPTH: usize = 1;

#[derive(Default)]
pub struct Partition {
    pub regions: Vec<Candidate>,
    /// Why each loop nest that stays on the host does so.
    pub loop_errors: Vec<Error>,
}

/// A statement that translates to kernel code.
#[derive(Clone, Copy)]
struct DeviceStatement {
    index: usize,
    /// Small loops do not count.
    has_loop: bool,
}

struct Partitioner<'a> {
    compiler: Compiler<'a>,
    body: &'a ProcedureBody<'a>,
    /// Whether selection goes on to the callees of host statements.
    descends_into_callees: bool,
    host_loop_depth: usize,
    partition: Partition,
}

pub fn partition_procedure<'a>(
    compiler: Compiler<'a>,
    body: &'a ProcedureBody,
    descends_into_callees: bool,
) -> Partition {
    let mut partitioner =
        Partitioner { compiler, body, descends_into_callees, host_loop_depth: 0, partition: Partition::default() };
    partitioner.partition_block(&body.top_level);
    partitioner.partition
}

impl Partitioner<'_> {
    fn partition_block(&mut self, block: &[usize]) {
        let mut run: Vec<DeviceStatement> = vec![];
        for &index in block {
            let classification = self.classify_statement(index);
            if !matches!(classification, Ok(Some(_))) || self.body.is_jump_target(StatementRange::from_index(index)) {
                self.add_run(&std::mem::take(&mut run));
            }
            match classification {
                Ok(statement) => run.extend(statement),
                Err(error) => self.partition_host_construct(index, error),
            }
        }
        self.add_run(&run);
    }

    /// `None` for a statement without a loop that stops the program. That is cheaper and more exact on the host.
    fn classify_statement(&self, index: usize) -> Result<Option<DeviceStatement>> {
        let range = StatementRange::from_index(index);
        let kernel = self.translate(range)?;
        let has_loop = self.compiler.has_large_loop(&kernel);
        let may_stop = || kernel.statements().iter().any(|cursor| cursor.statement.target().is_none());
        Ok((has_loop || !may_stop()).then_some(DeviceStatement { index, has_loop }))
    }

    fn translate(&self, range: StatementRange) -> Result<Kernel> {
        self.body.check_control_flow(range)?;
        let kernel = self.compiler.translate(self.body, Some(range))?;
        find_host_io(&kernel).map_or(Ok(kernel), Err)
    }

    /// Looks for regions inside a statement that `error` keeps on the host.
    fn partition_host_construct(&mut self, index: usize, error: Error) {
        let body = self.body;
        let (region_count, error_count) = (self.partition.regions.len(), self.partition.loop_errors.len());
        let outer_depth = self.host_loop_depth;
        self.host_loop_depth += usize::from(body.is_do_loop(index));
        let blocks = body.get_splittable_blocks(index).filter(|_| self.host_loop_depth <= MAX_HOST_LOOP_DEPTH);
        blocks.into_iter().flatten().for_each(|block| self.partition_block(block));
        self.host_loop_depth = outer_depth;
        let is_explained =
            self.partition.regions.len() > region_count || self.partition.loop_errors.len() > error_count;
        if !is_explained && body.contains_do_loop(StatementRange::from_index(index)) {
            let [first_line, last_line] = body.get_lines(StatementRange::from_index(index));
            let is_inside = |span: &Span| {
                span.file().map(|file| file.name()) == first_line.file().map(|file| file.name())
                    && (first_line.line()..=last_line.line()).contains(&span.line())
            };
            // The error may point at a declaration or into a callee.
            let outside_span = error.spans().next().filter(|span| !is_inside(span)).cloned();
            self.partition.loop_errors.push(match outside_span {
                Some(span) => Error::new(error.kind(), format!("{} ({span})", error.message())).at(first_line),
                None => error,
            });
        }
    }

    fn add_run(&mut self, run: &[DeviceStatement]) {
        // Scalar statements at either end stay on the host, where their results are needed.
        let is_needed = |statement: &DeviceStatement| statement.has_loop || self.body.accesses_array(statement.index);
        let (Some(start), Some(end)) = (run.iter().position(is_needed), run.iter().rposition(is_needed)) else {
            return;
        };
        let (run, range) = (&run[start..=end], StatementRange { first: run[start].index, last: run[end].index });
        // A kernel of the callee does the same work, and serves its other callers too.
        let is_single_call = run.len() == 1 && self.descends_into_callees && self.body.is_call(range.first);
        if is_single_call || !run.iter().any(|statement| statement.has_loop) {
            return;
        }
        match self.translate(range).and_then(|kernel| self.compiler.compile(self.body, &kernel)) {
            Ok(region) if region.summary.is_parallel || !self.compiler.requires_parallelism => {
                self.partition.regions.push(region);
            }
            Ok(_) => self.partition.loop_errors.push(make_serial_error(self.body.get_lines(range)[0])),
            Err(error) if run.len() == 1 => self.partition_host_construct(range.first, error),
            Err(_) => {
                let (first_half, second_half) = run.split_at(run.len() / 2);
                self.add_run(first_half);
                self.add_run(second_half);
            }
        }
    }
}
