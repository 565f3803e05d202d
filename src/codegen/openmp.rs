//! A device function as C: one function for a work-group, and an OpenMP loop over the work-groups.

use indexmap::IndexMap;

use super::DeviceFunction;
use super::counter::LoopHeader;
use super::fragment::Precedence;
use super::helpers::get_real_part_type;
use super::printer::Printer;
use super::work_item_loops::serialize_work_items;
use crate::ir::{BinaryOp, Expr, ExprKind, Type, Value};
use crate::lower::{Function, Op, OpTree, Storage, walk_exprs, walk_ops};

/// Larger arrays of a work-group go on the heap. Some systems give a thread only 512 KiB of stack.
const MAX_STACK_BYTES: usize = 192 << 10;
/// The operation count below which waking the threads costs more than they save.
const MIN_PARALLEL_WORK: f64 = 2e5;
/// The assumed trip count of a loop with unknown bounds.
const DEFAULT_TRIP_COUNT: f64 = 200.0;

/// An estimated operation count: for each list of trip counts, the coefficient of their product.
type Work = IndexMap<Vec<Expr>, f64>;

fn add_work(function: &Function, op: &Op, trip_counts: &mut Vec<Expr>, mut frequency: f64, work: &mut Work) {
    let mut operations = 0.0;
    for expr in op.exprs() {
        expr.walk(&mut |part| operations += if matches!(part.kind(), ExprKind::Call(..)) { 30.0 } else { 1.0 });
    }
    *work.entry(trip_counts.clone()).or_default() += frequency * operations;
    let depth = trip_counts.len();
    if let Op::Loop { lower, upper, .. } = op {
        let uppers: Vec<Expr> = upper.iter().flat_map(|upper| upper.flatten_operands(BinaryOp::Min)).collect();
        let spans = uppers.iter().map(|upper| (upper.clone() - lower + 1).to_index());
        let invariant_count =
            spans.clone().chain(uppers.clone()).find(|length| !varies_within_launch(function, length));
        match invariant_count.as_ref().map(Expr::as_int) {
            Some(None) if let Some(max_count) = spans.filter_map(|span| span.as_int()).min() => {
                frequency *= max_count as f64
            }
            Some(None) => trip_counts.extend(invariant_count),
            Some(Some(count)) => frequency *= count.max(0) as f64,
            None => frequency *= DEFAULT_TRIP_COUNT,
        }
    }
    op.children().for_each(|child| add_work(function, child, trip_counts, frequency, work));
    trip_counts.truncate(depth);
}

/// The operations of one work-group, from the function's scalars.
fn estimate_work(function: &Function, body: &[Op]) -> Expr {
    let mut work = Work::new();
    body.iter().for_each(|op| add_work(function, op, &mut vec![], 1.0, &mut work));
    let real = |value: f64| Expr::constant(Value::Real(value), Type::F64);
    let terms = work
        .into_iter()
        .map(|(trip_counts, frequency)| trip_counts.into_iter().fold(real(frequency), |term, length| term * length));
    terms.reduce(|sum, term| sum + term).unwrap_or(real(0.0))
}

/// Whether a value may differ within one launch.
fn varies_within_launch(function: &Function, expr: &Expr) -> bool {
    expr.any(&|part| {
        matches!(part.kind(), ExprKind::Iname(_) | ExprKind::Load(_) | ExprKind::GroupId(_))
            && !function.scalars.contains(part)
    })
}

/// Whether some loop runs for longer in one work-group than in another, as in a triangle or a sparse matrix.
fn has_load_imbalance(function: &Function) -> bool {
    // Large tiles are expensive, and those at a boundary or beyond a diagonal are partly empty.
    let mut is_imbalanced = function.storage.iter().any(|declaration| declaration.length > Some(4096));
    for op in walk_ops(&function.body) {
        if let Op::Loop { iname, lower, upper, condition, .. } = op {
            let is_uniform_bound = |upper: &Expr| {
                LoopHeader { iname, lower, upper: Some(upper), condition: None }.trip_count().is_some()
                    || !(varies_within_launch(function, upper) || varies_within_launch(function, lower))
            };
            let mut uppers = upper.iter().flat_map(|upper| upper.flatten_operands(BinaryOp::Min));
            is_imbalanced |= condition.is_some() || !uppers.any(|upper| is_uniform_bound(&upper));
        }
    }
    is_imbalanced
}

/// GCC 12 drops the rounding from double to single precision and back when it makes a pair of them one vector.
fn rounds_and_widens(ops: &[Op]) -> bool {
    let (mut rounds, mut widens) = (false, false);
    walk_exprs(ops, &mut |part| {
        let has_operand_of =
            |precision| part.operands().iter().any(|operand| get_real_part_type(operand.ty()) == precision);
        rounds |= get_real_part_type(part.ty()) == Type::F32 && has_operand_of(Type::F64);
        widens |= get_real_part_type(part.ty()) == Type::F64 && has_operand_of(Type::F32);
    });
    rounds && widens
}

impl Printer {
    /// Defines `int symbol(groups0, groups1, groups2, parameters...)`, which returns nonzero when memory runs out.
    pub fn print_openmp_function(&mut self, function: &Function, symbol: &str) {
        let (storage, body) = serialize_work_items(function);
        self.memory
            .extend(storage.iter().map(|declaration| (declaration.name.clone(), (declaration.ty, declaration.space))));
        // Serialization expands private scalars into arrays, which the proof of `vector_loops` does not cover.
        self.vector_loops = if function.work_group_size == [1; 3] { function.vector_loops.clone() } else { vec![] };
        let parameters = self.parameters(function);
        let prepend_axes = |first: &str, rest: &[String]| -> Vec<String> {
            (0..3).map(|axis| format!("{first}{axis}")).chain(rest.iter().cloned()).collect()
        };
        self.has_contraction_barrier = !self.allows_contraction;
        let statements = self.capture(|printer| printer.indented(|printer| printer.print_group_body(&storage, &body)));
        // GCC's vectorizer drops the barrier around a single product, so the whole function gives up contraction.
        let gcc_options = [
            rounds_and_widens(&body).then_some(r#""no-tree-slp-vectorize""#),
            self.has_contraction_barrier.then_some(r#""fp-contract=off""#),
        ];
        let gcc_options: Vec<&str> = gcc_options.into_iter().flatten().collect();
        if !gcc_options.is_empty() {
            self.line("#if defined __GNUC__ && !defined __clang__");
            self.line(format!("__attribute__((noinline, optimize({})))", gcc_options.join(", ")));
            self.line("#endif");
        }
        // A function of its own keeps `restrict`, which OpenMP's outlining loses.
        self.list(&format!("static int {symbol}_group("), &prepend_axes("index_t group", &parameters), ")");
        self.block("", |printer| {
            printer.forbid_contraction_in_clang();
            printer.append_lines(&statements);
        });

        let names: Vec<String> = self.list_typed_parameters(function).into_iter().map(|(_, name)| name).collect();
        let work = self
            .with_contraction(true, |printer| printer.code(&estimate_work(function, &body)))
            .into_operand(Precedence::Prefix);
        let schedule = if has_load_imbalance(function) { "dynamic, ft_groups / 256 + 1" } else { "static" };
        let print_loops = |printer: &mut Self| {
            (0..3).rev().for_each(|axis| {
                printer.line(format!("for (index_t group{axis} = 0; group{axis} < groups{axis}; ++group{axis})"));
            });
            printer.indented(|printer| {
                printer.list(&format!("ft_failed |= {symbol}_group("), &prepend_axes("group", &names), ");")
            });
        };
        self.line("");
        self.list(&format!("static int {symbol}("), &prepend_axes("index_t groups", &parameters), ")");
        self.block("", |printer| {
            printer.line("const index_t ft_groups = groups0 * groups1 * groups2;");
            printer.line("int ft_failed = 0;");
            printer.line(format!("if (ft_groups > 1 && ft_groups * {work} > {MIN_PARALLEL_WORK:e}) {{"));
            printer.indented(|printer| {
                printer.line("#pragma omp parallel reduction(|: ft_failed)");
                printer.block("", |printer| {
                    printer.mask_traps();
                    printer.line(format!("#pragma omp for collapse(3) schedule({schedule}) nowait"));
                    print_loops(printer);
                    printer.restore_traps();
                });
            });
            printer.line("} else {");
            printer.indented(print_loops);
            printer.line("}");
            printer.line("return ft_failed;");
        });
    }

    fn print_group_body(&mut self, storage: &[Storage], body: &[Op]) {
        let (mut stack_bytes, mut heap_bytes, mut on_heap) = (0, 0usize, vec![]);
        for declaration in storage {
            let bytes = self.compute_total_bytes([declaration]);
            if declaration.length.is_none() || bytes <= MAX_STACK_BYTES.saturating_sub(stack_bytes) {
                stack_bytes += bytes;
                let line =
                    format!("{}{};", if bytes >= 256 { "_Alignas(64) " } else { "" }, self.declaration(declaration));
                self.line(line);
            } else {
                let (ty, name) = (self.type_name(declaration.ty), self.names.of(&declaration.name));
                on_heap.push(format!("{ty} *restrict {name} = ({ty} *)(ft_heap + {heap_bytes});"));
                heap_bytes = heap_bytes.saturating_add(bytes).saturating_add(63) / 64 * 64;
            }
        }
        // One allocation, because an allocator reuses it for the next work-group, but returns several to the system.
        if heap_bytes > 0 {
            self.line(format!("char *ft_heap = malloc({}ULL), *ft_block = ft_heap;", heap_bytes.saturating_add(63)));
            self.line("if (!ft_block) return 1;");
            self.line("ft_heap += -(size_t)ft_heap % 64;");
            on_heap.into_iter().for_each(|line| self.line(line));
        }
        self.print_ops(body);
        if heap_bytes > 0 {
            self.line("free(ft_block);");
        }
        self.line("return 0;");
    }

    /// Defines the function that a runtime calls, with every parameter behind a pointer, and makes it the entry.
    pub fn print_entry_point(&mut self, function: &Function, entry: &mut DeviceFunction, linkage: &str) {
        let parameters = self.list_typed_parameters(function).into_iter().enumerate();
        let values = parameters.map(|(position, (ty, _))| format!("*({ty} *)parameters[{position}]"));
        let arguments: Vec<String> = (0..3).map(|axis| format!("groups[{axis}]")).chain(values).collect();
        self.line("");
        self.line(format!("{linkage}int {}_entry(const index_t groups[3], void *const parameters[])", entry.symbol));
        self.block("", |printer| printer.list(&format!("return {}(", entry.symbol), &arguments, ");"));
        entry.symbol += "_entry";
    }
}
