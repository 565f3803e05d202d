//! The text form of device functions and plans, for `--dump-after` and tests.

use std::fmt::{self, Display, Formatter};

use super::plan::{Function, HostOp, Native, Op, Plan};
use super::traversal::OpTree;
use crate::ir::{Expr, Name};

fn format_loop(iname: &Name, lower: &Expr, upper: &Option<Expr>, condition: &Option<Expr>) -> String {
    let upper = upper.as_ref().map(|upper| format!(" to {upper}")).unwrap_or_default();
    let condition = condition.as_ref().map(|condition| format!(" while {condition}")).unwrap_or_default();
    format!("for {iname} from {lower}{upper}{condition}")
}

fn format_instruction(instruction: &Native) -> String {
    match instruction {
        Native::CompilerFence => "compiler fence".into(),
        Native::Send { value, words } => format!("send {value} to {words}"),
        Native::Receive { target, words } => format!("receive {target} from {words}"),
        Native::FetchIncrement { target, counter } => format!("{target} = fetch_increment({counter})"),
        Native::AsyncCopy => "async copy".into(),
        Native::IfAligned { arrays, sizes, .. } => format!("unless aligned({}) and {sizes}", arrays.join(", ")),
        Native::InOneWarp { is_first } => format!("single warp {is_first}"),
        Native::MatrixUpdate { .. } => "mma".into(),
    }
}

fn format_device_op(op: &Op) -> String {
    match op {
        Op::Store { target, value } => format!("{target} = {value}"),
        Op::Atomic { target, op, value } => format!("atomic {op:?} {target}, {value}"),
        Op::Let { iname, value, .. } => format!("let {iname} = {value}"),
        Op::Loop { iname, lower, upper, condition, unroll, .. } => {
            format_loop(iname, lower, upper, condition) + if *unroll { "  [unr]" } else { "" }
        }
        Op::If { condition, .. } => format!("if {condition}"),
        Op::Barrier { global_memory: false } => "barrier".into(),
        Op::Barrier { global_memory: true } => "barrier with global fence".into(),
        Op::Native { instruction, .. } => format!("native {}", format_instruction(instruction)),
    }
}

fn format_host_op(op: &HostOp, functions: &[Function]) -> String {
    match op {
        HostOp::Assign { scalar, value } => format!("{scalar} = {value}"),
        HostOp::Fetch { scalar, from } => format!("{scalar} = fetch {from}"),
        HostOp::Loop { iname, lower, upper, condition, .. } => format_loop(iname, lower, upper, condition),
        HostOp::If { condition, .. } => format!("if {condition}"),
        HostOp::Launch { function, groups } => {
            let name = functions.get(*function).map_or("?", |function| &function.name);
            format!("launch {name}, work-groups {groups:?}")
        }
        HostOp::Stop { message, .. } => format!("stop {message:?}"),
    }
}

fn write_ops<T: OpTree>(f: &mut Formatter, ops: &[T], depth: usize, format_op: &dyn Fn(&T) -> String) -> fmt::Result {
    let indentation = "  ".repeat(depth);
    for op in ops {
        let [body, otherwise] = op.blocks();
        writeln!(f, "{indentation}{}", format_op(op))?;
        write_ops(f, body, depth + 1, format_op)?;
        if !otherwise.is_empty() {
            writeln!(f, "{indentation}else")?;
            write_ops(f, otherwise, depth + 1, format_op)?;
        }
    }
    Ok(())
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "function {}, work-group size {:?}", self.name, self.work_group_size)?;
        for buffer in &self.buffers {
            writeln!(f, "  buffer {}: {}{}", buffer.name, buffer.ty, if buffer.written { ", written" } else { "" })?;
        }
        self.scalars.iter().try_for_each(|scalar| writeln!(f, "  scalar {scalar}: {}", scalar.ty()))?;
        for storage in &self.storage {
            let length = storage.length.map(|length| format!("[{length}]")).unwrap_or_default();
            let space = format!("{:?}", storage.space).to_lowercase();
            writeln!(f, "  {space} {}: {}{length}", storage.name, storage.ty)?;
        }
        self.vector_loops.iter().try_for_each(|iname| writeln!(f, "  vectorize {iname}"))?;
        write_ops(f, &self.body, 1, &format_device_op)
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "plan {}", self.name)?;
        self.arguments.iter().try_for_each(|argument| writeln!(f, "  {}", argument.variable))?;
        self.checks.iter().try_for_each(|check| writeln!(f, "  require {}", check.condition))?;
        for buffer in &self.buffers {
            writeln!(f, "  buffer {}: {}[{}]", buffer.name, buffer.ty, buffer.length)?;
        }
        self.host_scalars.iter().try_for_each(|(name, ty)| writeln!(f, "  scalar {name}: {ty}"))?;
        write_ops(f, &self.host, 1, &|op| format_host_op(op, &self.functions))?;
        self.functions.iter().try_for_each(|function| write!(f, "{function}"))
    }
}
