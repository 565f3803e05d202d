//! Atomic updates: a native instruction where the target has one, and otherwise a compare-and-swap loop.

use super::Target;
use super::expr::get_operation_name;
use super::helpers::get_real_part_type;
use super::names::verbatim;
use super::printer::Printer;
use crate::ir::{BinaryOp, Expr, ExprKind, Ref, Space, Type};

impl Printer {
    pub fn print_atomic(&mut self, target: &Ref, op: BinaryOp, value: &Expr) {
        let (ty, space) = self.memory.get(&target.variable).copied().unwrap_or((value.ty(), Space::Global));
        let ty = if (ty, space) == (Type::Index, Space::Global) { Type::I64 } else { ty };
        let (element, value) = (self.print_ref(target), value.cast(ty));
        // In C, one thread runs all work-items of a work-group.
        if space == Space::Private || (space == Space::Local && self.target == Target::C) {
            let updated = self.expr(&Expr::binary(op, target.clone().load(ty), value));
            return self.line(format!("{element} = {updated};"));
        }
        let (op, value) = if op == BinaryOp::Sub { (BinaryOp::Add, -value) } else { (op, value) };
        let (function, value) = (self.define_atomic_helper(op, ty, space), self.expr(&value));
        self.line(format!("{function}(&{element}, {value});"));
    }

    fn define_atomic_helper(&mut self, op: BinaryOp, ty: Type, space: Space) -> String {
        if self.target == Target::OpenCl && self.bytes(ty) >= 8 {
            self.define("64-bit atomics", |_| "#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable".into());
        }
        let qualifier = self.dialect.qualifier(space);
        let name = format!("atomic_{}{}", get_operation_name(op), if space == Space::Local { "_local" } else { "" });
        self.define_custom_helper(&name, ty, &format!("void({qualifier}$T *place, $T value)"), |printer| match (op, ty) {
            (BinaryOp::Add, Type::Complex(_)) => {
                let add = printer.define_atomic_helper(op, get_real_part_type(ty), space);
                format!("{add}(({qualifier}$R *)place, value.x);\n{add}(({qualifier}$R *)place + 1, value.y);")
            }
            (BinaryOp::Add, Type::Real(kind)) if printer.target == Target::OpenCl && space == Space::Global => {
                let (bits, register) = (8 * kind, if kind == 4 { 'f' } else { 'd' });
                let native = format!(
                    r#"asm volatile("red.global.add.f{bits} [%0], %1;" :: "l"(place), "{register}"(value) : "memory");"#
                );
                let native = if ty == Type::F32 { printer.preserve_subnormals(&native) } else { native };
                format!("#ifdef __NV_CL_C_VERSION\n{native}\n#else\n{}\n#endif", printer.format_swap_loop(op, ty, space))
            }
            (BinaryOp::Add, Type::F32) if printer.target == Target::Cuda && space == Space::Global => {
                printer.preserve_subnormals("atomicAdd(place, value);")
            }
            (BinaryOp::Add, Type::F64) if printer.target == Target::Cuda => {
                format!(
                    "#if __CUDA_ARCH__ >= 600\natomicAdd(place, value);\n#else\n{}\n#endif",
                    printer.format_swap_loop(op, ty, space)
                )
            }
            _ => printer.format_native_atomic(op, ty).unwrap_or_else(|| printer.format_swap_loop(op, ty, space)),
        })
    }

    /// NVIDIA's single precision addition in global memory, `native`, flushes subnormal operands and results to zero.
    /// From a `value` of 2^-101 on, a subnormal element is below half a unit in the last place and no sum is subnormal,
    /// so flushing changes nothing. A zero `value` changes only -0, which needs no loop either.
    fn preserve_subnormals(&mut self, native: &str) -> String {
        let (fabs, qualifier) = (self.get_math_name("fabs", Type::F32), self.dialect.global);
        let swap = self.dialect.compare_and_swap[0];
        let swap_loop = self.format_swap_loop(BinaryOp::Add, Type::F32, Space::Global).replace('\n', "\n    ");
        format!(
            "if (!({fabs}(value) < 4e-31f)) {{\n    {native}\n}} else if (value == 0) {{\n    \
             if (!signbit(value)) {swap}(({qualifier}$U *)place, 0x80000000U, 0U);\n\
             }} else {{\n    {swap_loop}\n}}"
        )
    }

    fn format_native_atomic(&self, op: BinaryOp, ty: Type) -> Option<String> {
        use BinaryOp::*;
        let (bytes, is_min_max) = (self.bytes(ty), matches!(op, Min | Max));
        let word = match op {
            Add => "Add",
            Min => "Min",
            Max => "Max",
            BitAnd => "And",
            BitOr => "Or",
            BitXor => "Xor",
            _ => return None,
        };
        let lower = word.to_lowercase();
        Some(match self.target {
            Target::Cuda if op == Add && ty == Type::F32 => "atomicAdd(place, value);".into(),
            _ if !ty.is_integer() => return None,
            Target::Cuda if bytes >= 4 && is_min_max => format!("atomic{word}(place, value);"),
            Target::Cuda if bytes >= 4 => format!("atomic{word}(($U *)place, ($U)value);"),
            Target::OpenCl if bytes == 4 => format!("atomic_{lower}(place, value);"),
            Target::OpenCl if bytes == 8 && op == Add => "atom_add(place, value);".into(),
            Target::C if !is_min_max => format!("__atomic_fetch_{lower}(place, value, __ATOMIC_RELAXED);"),
            _ => return None,
        })
    }

    /// GPUs swap 32 or 64 bits, so a narrower element is updated within its word.
    fn format_swap_loop(&mut self, op: BinaryOp, ty: Type, space: Space) -> String {
        let (bytes, qualifier) = (self.bytes(ty), self.dialect.qualifier(space));
        if bytes > 8 {
            self.refuse(format!("an atomic `{}` of {ty}", get_operation_name(op)));
        }
        let is_subword = bytes < 4 && self.target != Target::C;
        let (bits, member, element) = match is_subword {
            true => ("$W", format!("value[{}]", 4 / bytes), "value[part]"),
            false => ("$U", "value".into(), "value"),
        };
        let leaf = |text: &str| Expr::new(ExprKind::Iname(verbatim(text)), ty);
        let updated = self.expr(&Expr::binary(op, leaf(&format!("next.{element}")), leaf("value")));
        let word = match is_subword {
            true => format!(
                "const int part = (size_t)place % 4 / {bytes};\n{qualifier}$W *word = ({qualifier}$W *)(place - part);"
            ),
            false => format!("{qualifier}$U *word = ({qualifier}$U *)place;"),
        };
        // Where a plain read would race, a failed swap fetches the value.
        let initial_load = match self.target {
            Target::C => "__atomic_load_n(word, __ATOMIC_RELAXED)".into(),
            Target::Cuda => format!("*(volatile {bits} *)word"),
            Target::OpenCl => "0".into(),
        };
        let swap = self.dialect.compare_and_swap[usize::from(bytes > 4)];
        format!(
            "{word}\nunion {{ $T {member}; {bits} bits; }} next;\n{bits} expected, seen = {initial_load};\ndo {{\n    \
             next.bits = expected = seen;\n    next.{element} = {updated};\n    \
             seen = next.bits == expected && expected != 0 ? seen : {swap}(word, expected, next.bits);\n\
             }} while (seen != expected);"
        )
    }
}
