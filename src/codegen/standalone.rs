//! The host program as `gen` shows it: plain C that needs no runtime, or the same as a comment beside GPU code.

use super::counter::LoopHeader;
use super::names::quoted;
use super::printer::Printer;
use super::{DeviceFunction, Target};
use crate::diag::Span;
use crate::ir::{Expr, Name, Ref, Type, Value};
use crate::lower::{Argument, Buffer, HostOp, Plan, walk_ops};

const OUT_OF_MEMORY: &str = "{ ft_error = \"out of memory\"; goto done; }";

struct HostContext<'a> {
    plan: &'a Plan,
    entries: &'a [DeviceFunction],
    is_executable: bool,
}

impl HostContext<'_> {
    fn print_launch(&self, printer: &mut Printer, function: usize, mut arguments: Vec<String>) {
        let names = printer.list_typed_parameters(&self.plan.functions[function]).into_iter().map(|(_, name)| name);
        let symbol = &self.entries[function].symbol;
        if self.is_executable {
            arguments.extend(names);
            printer.list(&format!("if ({symbol}("), &arguments, "))");
            printer.indented(|printer| printer.line(OUT_OF_MEMORY));
        } else {
            printer.list(&format!("{symbol}<<<{}>>>(", arguments.join(", ")), &names.collect::<Vec<_>>(), ");");
        }
    }

    fn print_fetch(&self, printer: &mut Printer, scalar: &Name, from: &Ref) {
        let line = format!("{} = {};", printer.names.of(scalar), printer.print_ref(from));
        printer.line(line);
    }

    fn format_stop(&self, message: &str, span: &Span) -> String {
        match (self.is_executable, span.line()) {
            (true, line) => {
                let message = if line.is_some() { format!("{span}: {message}") } else { message.into() };
                format!("{{ ft_error = {}; goto done; }}", quoted(&message))
            }
            (false, Some(line)) => format!("stop(/* line {line} */);"),
            (false, None) => "stop();".into(),
        }
    }
}

impl Printer {
    pub fn print_standalone_host(&mut self, plan: &Plan, entries: &[DeviceFunction]) {
        let context = HostContext { plan, entries, is_executable: self.target == Target::C };
        let name = self.names.fresh(&format!("{}_host", plan.name));
        self.line("");
        if context.is_executable {
            self.line("// Returns NULL, or why the call was refused.");
            self.print_host_function(&format!("const char *{name}("), &context);
        } else {
            self.line("// The host program. A launch shows its numbers of groups between <<< and >>>.");
            self.commented(|printer| printer.print_host_function(&format!("void {name}("), &context));
        }
    }

    fn print_host_function(&mut self, head: &str, context: &HostContext) {
        let plan = context.plan;
        let parameters = self.host_parameters(plan);
        self.list(head, &parameters, ")");
        self.block("", |printer| {
            let mut temporaries = vec![];
            for buffer in &plan.buffers {
                let (ty, name) = (printer.get_element_type_name(buffer.ty), printer.names.of(&buffer.name));
                let length = load_entry_values(plan, &buffer.length);
                match (&buffer.contents, context.is_executable) {
                    (Some(_), _) => printer.print_table(buffer, &name),
                    (None, true) => {
                        printer.line(format!("{ty} *{name} = NULL;"));
                        temporaries.push((name, printer.expr(&length.max(1))));
                    }
                    (None, false) => {
                        let length = printer.expr(&length);
                        printer.line(format!("{ty} {name}[{length}];"));
                    }
                }
            }
            if context.is_executable {
                printer.line("const char *ft_error = NULL;");
                printer.mask_traps();
            }
            printer.print_host_checks(plan, context);
            for (name, length) in &temporaries {
                printer.line(format!("if (!({name} = malloc(sizeof *{name} * ({length}))))"));
                printer.indented(|printer| printer.line(OUT_OF_MEMORY));
            }
            printer.print_host_program(plan, context);
            if context.is_executable {
                printer.line("done:");
                temporaries.iter().for_each(|(name, _)| printer.line(format!("free({name});")));
                printer.restore_traps();
                printer.line("return ft_error;");
            }
        });
    }

    /// Arguments in memory as pointers, and the others by value.
    pub fn host_parameters(&mut self, plan: &Plan) -> Vec<String> {
        let declare = |argument: &Argument| {
            let (ty, name) = (self.get_element_type_name(argument.variable.ty), self.names.of(&argument.variable.name));
            match argument.length {
                Some(_) => format!("{}{ty} *{name}", if argument.written { "" } else { "const " }),
                None => format!("{ty} {name}"),
            }
        };
        let parameters: Vec<String> = plan.arguments.iter().map(declare).collect();
        if parameters.is_empty() { vec!["void".into()] } else { parameters }
    }

    fn print_host_checks(&mut self, plan: &Plan, context: &HostContext) {
        for check in &plan.checks {
            let head = format!("if ({})", self.expr(&!load_entry_values(plan, &check.condition)));
            self.line(head);
            self.indented(|printer| printer.line(context.format_stop(&check.message, &check.span)));
        }
    }

    /// Defines a table under this name. Complex elements are pairs.
    fn print_table(&mut self, buffer: &Buffer, name: &str) {
        let values = buffer.contents.iter().flatten().map(|value| match buffer.ty {
            Type::Complex(kind) => {
                let parts = [value.as_complex().re, value.as_complex().im].map(Value::Real);
                let [re, im] = parts.map(|part| self.constant(part, Type::Real(kind)).text);
                format!("{{{re}, {im}}}")
            }
            ty => self.constant(value.convert(ty), ty).text,
        });
        let values: Vec<String> = values.collect();
        let head =
            format!("static const {} {name}[{}] = {{", self.get_element_type_name(buffer.ty), values.len().max(1));
        self.list(&head, &values, "};");
    }

    fn print_host_program(&mut self, plan: &Plan, context: &HostContext) {
        for (name, ty) in &plan.host_scalars {
            let zero = self.constant(Value::Int(0), *ty).text;
            let line = format!("{} {} = {zero};", self.type_name(*ty), self.names.of(name));
            self.line(line);
        }
        self.print_host_ops(&plan.host, context);
    }

    fn print_host_ops(&mut self, ops: &[HostOp], context: &HostContext) {
        for op in ops {
            match op {
                HostOp::Assign { scalar, value } => {
                    let line = format!("{} = {};", self.names.of(scalar), self.expr(value));
                    self.line(line);
                }
                HostOp::Fetch { scalar, from } => context.print_fetch(self, scalar, from),
                HostOp::Loop { iname, lower, upper, condition, body } => {
                    let counter = LoopHeader { iname, lower, upper: upper.as_ref(), condition: condition.as_ref() };
                    let hoists_bound = upper.as_ref().is_some_and(|upper| assigns_operand_of(body, upper));
                    self.print_loop(&counter, hoists_bound, |printer| printer.print_host_ops(body, context));
                }
                HostOp::If { condition, body } => {
                    let head = format!("if ({})", self.expr(condition));
                    self.block(head, |printer| printer.print_host_ops(body, context));
                }
                HostOp::Launch { function, groups } => {
                    let groups = groups.iter().map(|count| self.expr(count)).collect();
                    context.print_launch(self, *function, groups);
                }
                HostOp::Stop { message, span } => self.line(context.format_stop(message, span)),
            }
        }
    }
}

/// Whether one of `ops` assigns a scalar that `expr` reads.
fn assigns_operand_of(ops: &[HostOp], expr: &Expr) -> bool {
    walk_ops(ops)
        .any(|op| matches!(op, HostOp::Assign { scalar, .. } | HostOp::Fetch { scalar, .. } if expr.reads(scalar)))
}

/// An expression of the scalars on entry, where written scalars are read from memory.
fn load_entry_values(plan: &Plan, expr: &Expr) -> Expr {
    let in_memory = |name: &Name| {
        plan.arguments.iter().any(|argument| argument.variable.name == *name && argument.length.is_some())
    };
    expr.rewrite(&mut |part| {
        let reference =
            part.as_load().filter(|reference| reference.subscripts.is_empty() && in_memory(&reference.variable))?;
        Some(Ref::element(reference.variable.clone(), [Expr::index(0)]).load(part.ty()))
    })
}
