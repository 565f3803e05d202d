//! The C files of one procedure: its description for the runtime, its entry points, and its code for the CPU.

use fortile_runtime::linked::description::StoredProgram;

use super::description::describe_procedure;
use super::memory_order;
use super::procedure::{Procedure, banner};
use crate::codegen::names::quoted;
use crate::codegen::printer::Printer;
use crate::codegen::{IndexWidth, Target};
use crate::diag::{Error, ErrorKind, Result};

/// A string literal is split after a line of device code, or after this many bytes.
const MAX_LITERAL_BYTES: usize = 200;

/// The declaration of a procedure's C function, for the header.
pub fn generate_prototype(procedure: &Procedure) -> String {
    let mut printer = Printer::new(Target::C, IndexWidth::Wide);
    let use_standard_types = |parameter: &String| {
        parameter.replace("complex4_t ", "float _Complex ").replace("complex8_t ", "double _Complex ")
    };
    let parameters: Vec<String> = printer.host_parameters(procedure.plan).iter().map(use_standard_types).collect();
    let remarks: String = procedure
        .plan
        .arguments
        .iter()
        .filter_map(|argument| memory_order::format_layout_comment(&argument.variable))
        .collect();
    remarks + &printer.capture(|printer| printer.list(&format!("void {}(", procedure.symbol), &parameters, ");"))
}

/// Each file's name and text.
pub fn generate_files(procedure: &Procedure, target: Target) -> Result<Vec<(String, String)>> {
    let (mut description, symbol) = (describe_procedure(procedure, target)?, &procedure.symbol);
    let is_on_cpu = target == Target::C;
    let programs = [
        ("code", is_on_cpu.then_some(&mut description.program)),
        ("guarded", description.guarded_program.as_mut().filter(|_| is_on_cpu)),
        ("inspector", description.inspector.as_mut().map(|inspector| &mut inspector.program)),
    ];
    let (mut files, mut table_names) = (vec![], vec![]);
    for (suffix, program) in programs {
        let table_name = program.is_some().then(|| format!("ft_{suffix}_{symbol}"));
        files.extend(
            program
                .zip(table_name.as_ref())
                .map(|(program, name)| (format!("{symbol}-{suffix}.c"), extract_cpu_code(program, name))),
        );
        table_names.push(table_name);
    }
    let json =
        serde_json::to_string(&description).map_err(|cause| Error::new(ErrorKind::Environment, cause.to_string()))?;
    files.push((format!("{symbol}.c"), generate_entry_points(procedure, &json, &table_names)?));
    let add_heading = |(name, text)| (name, format!("/* {} */\n#include \"fortile-runtime.h\"\n{text}", banner()));
    Ok(files.into_iter().map(add_heading).collect())
}

/// Moves the source of a program out of its description, and adds a table of its functions.
fn extract_cpu_code(program: &mut StoredProgram, table_name: &str) -> String {
    let (mut text, mut symbols) = (String::new(), String::new());
    for (_, code) in &mut program.code {
        text += &std::mem::take(&mut code.prelude);
        for function in &mut code.functions {
            text += &std::mem::take(&mut function.source);
            symbols += &format!("{}, ", function.symbol);
        }
    }
    format!("{text}\nconst ft_entry_point {table_name}[] = {{{symbols}0}};\n")
}

fn generate_entry_points(procedure: &Procedure, json: &str, table_names: &[Option<String>]) -> Result<String> {
    let (plan, symbol, mut printer) = (procedure.plan, &procedure.symbol, Printer::new(Target::C, IndexWidth::Wide));
    printer.line("");
    table_names.iter().flatten().for_each(|name| printer.line(format!("extern const ft_entry_point {name}[];")));
    printer.line("static const char ft_description[] =");
    printer.indented(|printer| {
        for mut line in json.split_inclusive("\\n") {
            while !line.is_empty() {
                let literal;
                (literal, line) = line.split_at(line.floor_char_boundary(MAX_LITERAL_BYTES));
                printer.line(quoted(literal));
            }
        }
        printer.line(";");
    });
    let tables: Vec<&str> = table_names.iter().map(|name| name.as_deref().unwrap_or("0")).collect();
    printer.line(format!("static ft_procedure ft_this = {{0, ft_target, ft_description, {{{}}}}};", tables.join(", ")));

    let names: Vec<String> = plan.arguments.iter().map(|argument| printer.names.of(&argument.variable.name)).collect();
    let take_address = |(name, argument): (&String, &crate::lower::Argument)| {
        format!("{}{name}", if argument.length.is_some() { "" } else { "&" })
    };
    // C has no empty initializers.
    let addresses: Vec<String> = names.iter().zip(&plan.arguments).map(take_address).chain(["0".into()]).collect();
    let parameters = printer.host_parameters(plan);
    printer.line("");
    printer.list(&format!("void {symbol}("), &parameters, ")");
    printer.block("", |printer| printer.list("ft_call(&ft_this, FT_ALONE, (const void *[]){", &addresses, "});"));

    let parameters: Vec<String> =
        ["int *ft_stage".into()].into_iter().chain(names.iter().map(|name| format!("void *{name}"))).collect();
    let addresses: Vec<String> = names.into_iter().chain(["0".into()]).collect();
    printer.line("");
    printer.list(&format!("void {symbol}_from_fortran("), &parameters, ")");
    printer.block("", |printer| {
        printer.list("*ft_stage = ft_call(&ft_this, *ft_stage, (const void *[]){", &addresses, "});")
    });
    printer.finish()
}
