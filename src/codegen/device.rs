//! Prints device functions and their operations.

use super::counter::LoopHeader;
use super::fragment::Precedence;
use super::printer::Printer;
use super::work_item_loops::is_independent_loop;
use super::{DeviceFunction, Target};
use crate::ir::{BinaryOp, Expr, ExprKind, Linear, Space, Type};
use crate::lower::{Function, Op, Plan, Storage, walk_exprs};

/// Half of the largest local memory of any supported device.
const HALF_OF_LOCAL_MEMORY_BYTES: usize = 114 << 10;
/// At this block size, ptxas otherwise saves registers by issuing the loads of an unrolled reduction one at a time.
const LATENCY_BOUND_THREAD_COUNT: usize = 512;

/// CUDA declares at most this much local memory with fixed sizes.
const CUDA_STATIC_BYTES: usize = 48 << 10;
/// The alignment of local arrays, which suffices for the widest vector access.
const ALIGNMENT: usize = 16;
/// The largest trip count that C compilers are told to unroll.
const MAX_UNROLL_FACTOR: i64 = 256;

impl Printer {
    /// The text of each function is in its description, not yet in the file.
    pub fn generate_functions(&mut self, plan: &Plan) -> Vec<DeviceFunction> {
        // The user's names are registered first, so that only generated names get a suffix.
        plan.arguments.iter().for_each(|argument| drop(self.names.of(&argument.variable.name)));
        self.allows_contraction = !plan.no_fp_contract;
        plan.functions.iter().map(|function| self.generate_function(function)).collect()
    }

    fn generate_function(&mut self, function: &Function) -> DeviceFunction {
        let buffers = function.buffers.iter().map(|buffer| (buffer.name.clone(), (buffer.ty, Space::Global)));
        let storage = function.storage.iter().map(|variable| (variable.name.clone(), (variable.ty, variable.space)));
        self.memory = buffers.chain(storage).collect();
        let total =
            |space| self.compute_total_bytes(function.storage.iter().filter(|variable| variable.space == space));
        let (local_bytes, private_bytes) = (total(Space::Local), total(Space::Private));
        let dynamic = self.target == Target::Cuda && local_bytes > CUDA_STATIC_BYTES;
        self.has_async_copies = super::native::has_async_copies(&function.body);
        self.streams =
            if self.target == Target::Cuda { super::native::list_streaming_buffers(function) } else { vec![] };
        let symbol = self.names.symbol(&function.name);
        let dynamic_local_bytes = if dynamic { local_bytes } else { 0 };
        let scalars = function.scalars.iter().map(|scalar| self.bytes(scalar.ty()));
        let parameter_bytes = size_of::<u64>() * function.buffers.len() + scalars.sum::<usize>();
        let (source, work_group_size) = (String::new(), function.work_group_size);
        let mut entry = DeviceFunction {
            symbol,
            source,
            work_group_size,
            local_bytes,
            private_bytes,
            parameter_bytes,
            dynamic_local_bytes,
        };
        entry.source = self.capture(|printer| {
            printer.line("");
            match printer.target {
                Target::C => printer.print_openmp_function(function, &entry.symbol),
                _ => printer.print_gpu_function(function, &entry),
            }
        });
        self.memory.clear();
        entry
    }

    fn print_gpu_function(&mut self, function: &Function, entry: &DeviceFunction) {
        let ([x, y, z], symbol) = (function.work_group_size, &entry.symbol);
        let mut parameters = self.parameters(function);
        if self.target == Target::OpenCl {
            self.line(format!("__kernel __attribute__((reqd_work_group_size({x}, {y}, {z})))"));
        } else {
            // With one block for each multiprocessor, the compiler may use all registers.
            let thread_count = x.saturating_mul(y).saturating_mul(z);
            let needs_registers =
                entry.dynamic_local_bytes > HALF_OF_LOCAL_MEMORY_BYTES || thread_count == LATENCY_BOUND_THREAD_COUNT;
            let min_blocks = if needs_registers { ", 1" } else { "" };
            self.line(format!("extern \"C\" __global__ __launch_bounds__({thread_count}{min_blocks})"));
            let mut uses_outer_axes = false;
            walk_exprs(&function.body, &mut |part| uses_outer_axes |= matches!(part.kind(), ExprKind::GroupId(1..)));
            parameters
                .extend(["int ft_first_y", "int ft_first_z"].map(String::from).into_iter().filter(|_| uses_outer_axes));
        }
        self.list(&format!("void {symbol}("), &parameters, ")");
        self.block("", |printer| {
            let mut offset = 0;
            if entry.dynamic_local_bytes > 0 {
                printer.line(format!("extern __shared__ __align__({ALIGNMENT}) char ft_shared[];"));
            }
            for variable in &function.storage {
                let declaration = printer.declaration(variable);
                let line = match (variable.space, printer.target) {
                    (Space::Private, _) => format!("{declaration};"),
                    (_, Target::OpenCl) => format!("__local {declaration} __attribute__((aligned({ALIGNMENT})));"),
                    _ if entry.dynamic_local_bytes == 0 => format!("__shared__ __align__({ALIGNMENT}) {declaration};"),
                    _ => {
                        let (ty, name) = (printer.type_name(variable.ty), printer.names.of(&variable.name));
                        let line = format!("{ty} *const {name} = ({ty} *)(ft_shared + {offset});");
                        offset += printer.compute_total_bytes([variable]);
                        line
                    }
                };
                printer.line(line);
            }
            printer.print_ops(&function.body);
        });
    }

    /// The size of `storage`, with each variable aligned.
    pub fn compute_total_bytes<'a>(&self, storage: impl IntoIterator<Item = &'a Storage>) -> usize {
        let bytes = |variable: &Storage| variable.length.unwrap_or(1).max(1).saturating_mul(self.bytes(variable.ty));
        let aligned = |variable| bytes(variable).checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        storage.into_iter().map(aligned).fold(0, usize::saturating_add)
    }

    pub fn declaration(&mut self, variable: &Storage) -> String {
        // Local arrays fill whole words, because atomic updates swap words.
        let multiple = if variable.space == Space::Local { (4 / variable.ty.bytes()).max(1) } else { 1 };
        let length = variable.length.map(|length| format!("[{}]", length.max(1).next_multiple_of(multiple)));
        format!("{} {}{}", self.type_name(variable.ty), self.names.of(&variable.name), length.unwrap_or_default())
    }

    /// The type and the name of each buffer and scalar of a function.
    pub fn list_typed_parameters(&mut self, function: &Function) -> Vec<(String, String)> {
        let mut parameters = vec![];
        for buffer in &function.buffers {
            let constant = if buffer.written { "" } else { "const " };
            parameters.push((
                format!("{}{constant}{} *", self.dialect.global, self.get_element_type_name(buffer.ty)),
                self.names.of(&buffer.name),
            ));
        }
        parameters
            .extend(function.scalars.iter().map(|scalar| (self.type_name(scalar.ty()).into(), self.expr(scalar))));
        parameters
    }

    pub fn parameters(&mut self, function: &Function) -> Vec<String> {
        let restrict = self.dialect.restrict;
        let declare =
            |(ty, name): (String, String)| format!("{ty}{} {name}", if ty.ends_with('*') { restrict } else { "" });
        self.list_typed_parameters(function).into_iter().map(declare).collect()
    }

    pub fn print_ops(&mut self, ops: &[Op]) {
        for (position, op) in ops.iter().enumerate() {
            match op {
                Op::Let { .. } if position + 1 < ops.len() => self.block("", |printer| printer.print_op(op)),
                _ => self.print_op(op),
            }
        }
    }

    fn print_op(&mut self, op: &Op) {
        match op {
            Op::Store { target, value } => {
                let line = format!("{} = {};", self.print_ref(target), self.expr(value));
                self.line(line);
            }
            Op::Atomic { target, op, value } => self.print_atomic(target, *op, value),
            Op::Let { iname, value, body } => {
                let line = format!("const index_t {} = {};", self.names.of(iname), self.expr(value));
                self.line(line);
                self.with_iname(iname, value, |printer| printer.print_ops(body));
            }
            Op::Loop { iname, lower, upper, condition, unroll, body } => {
                let counter = LoopHeader { iname, lower, upper: upper.as_ref(), condition: condition.as_ref() };
                let is_vector = self.target == Target::C
                    && condition.is_none()
                    && if *unroll {
                        self.try_print_vector_statement(&counter, body)
                    } else {
                        self.vector_loops.contains(iname) && self.try_print_vector_loop(&counter, body)
                    };
                if is_vector {
                    return;
                }
                match (self.target, counter.trip_count()) {
                    (Target::C, Some(trip_count @ 2..=MAX_UNROLL_FACTOR)) if *unroll && condition.is_none() => {
                        self.line(format!("#pragma GCC unroll {trip_count}"));
                    }
                    (Target::C, _) if is_independent_loop(op, &self.memory) => self.line("#pragma GCC ivdep"),
                    (Target::OpenCl | Target::Cuda, _) if *unroll => self.line("#pragma unroll"),
                    _ => {}
                }
                // A compiler cannot always prove that a bound in memory is loop invariant.
                let in_memory = |upper: &Expr| upper.loads().iter().any(|reference| !reference.subscripts.is_empty());
                self.print_loop(&counter, upper.as_ref().is_some_and(in_memory), |printer| printer.print_ops(body));
            }
            Op::If { condition, body, otherwise } => {
                let head = format!("if ({}) {{", self.expr(condition));
                self.line(head);
                self.print_branch(body);
                if !otherwise.is_empty() {
                    self.line("} else {");
                    self.print_branch(otherwise);
                }
                self.line("}");
            }
            Op::Barrier { global_memory } => self.print_barrier(*global_memory),
            Op::Native { instruction, portable } => self.print_native(instruction, portable),
        }
    }

    /// PoCL lets the first work-item decide, for all, the conditions between a branch's last barrier and its end.
    fn print_branch(&mut self, ops: &[Op]) {
        let lacks_final_barrier = ops.iter().any(Op::has_barrier) && !matches!(ops.last(), Some(Op::Barrier { .. }));
        self.indented(|printer| {
            printer.print_ops(ops);
            if lacks_final_barrier && printer.target == Target::OpenCl {
                printer.line(printer.dialect.barrier[0]);
            }
        });
    }

    /// Prints a `for` loop. With `hoists_bound`, the upper bound is evaluated once.
    pub fn print_loop(&mut self, counter: &LoopHeader, hoists_bound: bool, body: impl FnOnce(&mut Self)) {
        let name = self.names.of(counter.iname);
        let mut start = format!("index_t {name} = {}", self.expr(counter.lower));
        let mut conditions = vec![];
        if let Some(upper) = counter.upper {
            let is_chain = matches!(upper.kind(), ExprKind::Binary(BinaryOp::Min | BinaryOp::Max, ..));
            if hoists_bound || is_chain {
                start += &format!(", ft_last_{name} = {}", self.expr(upper));
                conditions.push(format!("{name} <= ft_last_{name}"));
            } else {
                let (iname, bound) = (Expr::iname(counter.iname.clone()), Linear::from_expr(upper));
                let prefers_exclusive_bound =
                    bound.constant < 0 || (bound.terms.is_empty() && bound.constant < i64::from(i32::MAX));
                let comparison = if prefers_exclusive_bound {
                    iname.lt((upper.cast(Type::Index) + 1).to_index())
                } else {
                    iname.le(upper)
                };
                conditions.push(self.expr(&comparison));
            }
        }
        conditions.extend(counter.condition.map(|condition| self.code(condition).into_operand(Precedence::And)));
        let head = format!("for ({start}; {}; ++{name})", conditions.join(" && "));
        let outer = self.innermost_iname.replace(counter.iname.clone());
        self.block(head, |printer| printer.with_iname(counter.iname, counter.lower, body));
        self.innermost_iname = outer;
    }
}
