//! Instructions that only some devices have, each with portable code for the others.

use super::Target;
use super::fragment::Precedence;
use super::printer::Printer;
use crate::ir::{Expr, ExprKind, Name, Ref, Type};
use crate::lower::{BufferUse, Function, Native, Op, OpTree, walk_ops};

const MATRIX_UPDATE: &str =
    "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};";

/// The preprocessor condition for asynchronous copies.
const ASYNC_COPY_GUARD: &str = "#if __CUDA_ARCH__ >= 800";

pub fn has_async_copies(ops: &[Op]) -> bool {
    walk_ops(ops).any(|op| matches!(op, Op::Native { instruction, .. } if matches!(**instruction, Native::AsyncCopy)))
}

/// The real arrays that a function only reads, each work-item its own elements, while it updates another atomically.
/// Those updates are fast only while their array stays in the cache.
pub fn list_streaming_buffers(function: &Function) -> Vec<Name> {
    let is_buffer = |name: &Name| function.buffers.iter().any(|buffer| buffer.name == *name);
    let (mut scatters, mut gathered) = (false, vec![]);
    for op in walk_ops(&function.body) {
        scatters |= matches!(op, Op::Atomic { target, .. } if is_buffer(&target.variable) && target.subscripts[0].as_int().is_none());
        let is_indirect = |subscript: &Expr| {
            subscript
                .loads()
                .iter()
                .any(|reference| !function.scalars.iter().any(|scalar| scalar.as_load() == Some(reference)))
        };
        let is_direct = |subscript: &Expr| {
            !is_indirect(subscript) && subscript.any(&|part| matches!(part.kind(), ExprKind::Iname(_)))
        };
        let loads = op.exprs().into_iter().flat_map(Expr::loads);
        gathered.extend(
            loads.filter(|reference| !reference.subscripts.iter().all(is_direct)).map(|reference| &reference.variable),
        );
    }
    let is_stream = |buffer: &&BufferUse| {
        !buffer.written && matches!(buffer.ty, Type::Real(_)) && !gathered.contains(&&buffer.name)
    };
    let is_profitable = scatters && !has_async_copies(&function.body);
    function
        .buffers
        .iter()
        .filter(|buffer| is_profitable && is_stream(buffer))
        .map(|buffer| buffer.name.clone())
        .collect()
}

/// The stores that one instruction makes.
struct AsyncCopy<'a> {
    condition: Option<&'a Expr>,
    /// The first elements.
    target: &'a Ref,
    source: &'a Expr,
    bytes: usize,
}

impl<'a> AsyncCopy<'a> {
    fn of(portable: &'a [Op]) -> Option<Self> {
        let (condition, stores) = match portable {
            [Op::If { condition, body, .. }] => (Some(condition), &body[..]),
            _ => (None, portable),
        };
        let Op::Store { target, value: source } = stores.first()? else { return None };
        let bytes = stores.len() * source.ty().bytes();
        (source.as_load().is_some() && bytes >= 4).then_some(Self { condition, target, source, bytes })
    }
}

impl Printer {
    pub fn print_native(&mut self, instruction: &Native, portable: &[Op]) {
        match (instruction, self.target, portable) {
            (Native::Send { value, words }, ..) => return self.print_channel_call("ft_send", words, value),
            (Native::Receive { target, words }, ..) => {
                return self.print_channel_call(
                    "ft_receive",
                    words,
                    &target.clone().load(self.memory[&target.variable].0),
                );
            }
            (Native::FetchIncrement { target, counter }, Target::Cuda, _) => {
                let line = format!("{} = atomicAdd(&{}, 1ULL);", self.print_ref(target), self.print_ref(counter));
                return self.line(line);
            }
            (Native::CompilerFence, Target::Cuda, _) => return self.line(r#"asm volatile("" ::: "memory");"#),
            (Native::InOneWarp { is_first }, Target::Cuda, _) => {
                return self.print_single_warp_loop(is_first, portable);
            }
            (Native::MatrixUpdate { sums, rows, column }, Target::Cuda | Target::OpenCl, _) => {
                self.line(if self.target == Target::Cuda {
                    "#if __CUDA_ARCH__ >= 900"
                } else {
                    "#ifdef FORTILE_MATRIX_UNIT"
                });
                self.block("", |printer| printer.print_mma(sums, rows, column));
            }
            (Native::AsyncCopy, Target::Cuda, _) if let Some(copy) = AsyncCopy::of(portable) => {
                self.line(ASYNC_COPY_GUARD);
                self.print_async_copy(&copy);
            }
            (Native::IfAligned { arrays, sizes, body }, Target::Cuda, _) => {
                let base_addresses: Vec<String> =
                    arrays.iter().map(|array| format!("(size_t){}", self.names.of(array))).collect();
                let head = format!(
                    "if (({}) % 16 == 0 && {})",
                    base_addresses.join(" | "),
                    self.code(sizes).into_operand(Precedence::And)
                );
                self.block(head, |printer| printer.print_ops(body));
                return self.block("else", |printer| printer.print_ops(portable));
            }
            _ => return self.print_ops(portable),
        }
        self.line("#else");
        self.print_ops(portable);
        self.line("#endif");
    }

    fn print_single_warp_loop(&mut self, is_first: &Expr, ops: &[Op]) {
        self.print_barrier(true);
        let head = format!("if ({})", self.expr(is_first));
        self.is_in_one_warp = true;
        self.block(head, |printer| {
            if matches!(ops, [Op::Loop { unroll: false, .. }]) {
                printer.line("#pragma unroll 4");
            }
            printer.print_ops(ops);
        });
        self.is_in_one_warp = false;
        self.print_barrier(true);
    }

    /// The condition is a predicate, since a branch would keep the assembler from moving loads across the copy.
    fn print_async_copy(&mut self, copy: &AsyncCopy) {
        let (destination, from, bytes) = (self.print_ref(copy.target), self.expr(copy.source), copy.bytes);
        let instruction = format!(
            "cp.async.{} [%0], [%1], {bytes};",
            if bytes == 16 { "cg.shared.global.L2::128B" } else { "ca.shared.global" }
        );
        let operands = format!("\"r\"((unsigned)__cvta_generic_to_shared(&{destination})), \"l\"(&{from})");
        match copy.condition.map(|condition| self.expr(condition)) {
            Some(predicate) => {
                self.line(format!("asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, %2, 0; @p {instruction} }}\""));
                self.line(format!("    :: {operands}, \"r\"((int)({predicate})));"));
            }
            None => {
                self.line(format!("asm volatile(\"{instruction}\""));
                self.line(format!("    :: {operands});"));
            }
        }
    }

    fn print_mma(&mut self, sums: &[(Ref, Expr); 4], rows: &[Expr; 2], column: &Expr) {
        let accumulators = sums.each_ref().map(|(accumulator, _)| self.print_ref(accumulator));
        self.line(format!("double ft_sums[4] = {{{}}};", accumulators.join(", ")));
        let factors = [&rows[0], &rows[1], column].map(|factor| self.expr(factor));
        self.line(format!("const double ft_factors[3] = {{{}}};", factors.join(", ")));
        let keyword = if self.target == Target::Cuda { "asm volatile" } else { "__asm__ __volatile__" };
        self.line(format!("{keyword}(\"{MATRIX_UPDATE}\""));
        self.line(r#"    : "+d"(ft_sums[0]), "+d"(ft_sums[1]), "+d"(ft_sums[2]), "+d"(ft_sums[3])"#);
        self.line(r#"    : "d"(ft_factors[0]), "d"(ft_factors[1]), "d"(ft_factors[2]));"#);
        for (position, (element, (_, is_stored))) in accumulators.iter().zip(sums).enumerate() {
            let guard = if is_stored.as_bool() == Some(true) {
                String::new()
            } else {
                format!("if ({}) ", self.expr(is_stored))
            };
            self.line(format!("{guard}{element} = ft_sums[{position}];"));
        }
    }

    /// Waits for this work-item's asynchronous copies, and then for the other work-items.
    pub fn print_barrier(&mut self, global_memory: bool) {
        if self.is_in_one_warp {
            return self.line("__syncwarp();");
        }
        if self.target == Target::Cuda && self.has_async_copies {
            self.line(ASYNC_COPY_GUARD);
            self.line(r#"asm volatile("cp.async.wait_all;" ::: "memory");"#);
            self.line("#endif");
        }
        self.line(self.dialect.barrier[usize::from(global_memory)]);
    }
}
