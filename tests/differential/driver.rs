//! The main program, which fills the arguments, calls one generated program and records the results.

use crate::program::{Precision, Program, Type, join_lines};

/// The file that the driver writes. `compare` reads it.
pub const RESULT_FILE: &str = "results.bin";

fn list_types() -> impl Iterator<Item = Type> {
    let floating_types = Precision::ALL.into_iter().flat_map(|kind| [Type::Real(kind), Type::Complex(kind)]);
    floating_types.chain([Type::Integer])
}

/// `fill_TYPE` draws integers from `low` to `high` and divides them by `divisor`. `record_TYPE` writes one record.
fn render_support_procedures(data_type: Type) -> String {
    let identifier = data_type.get_identifier();
    let part_count = if matches!(data_type, Type::Complex(_)) { 2 } else { 1 };
    let imaginary_part = if part_count == 2 { "x(i) = x(i) + (0, 1)*draw(low, high)" } else { "" };
    let is_integer = u8::from(data_type == Type::Integer);
    format!(
        "subroutine fill_{identifier}(x, count, low, high, divisor)
         integer :: count, low, high, divisor, i
         {data_type} :: x(count)
         do i = 1, count
         x(i) = draw(low, high)
         {imaginary_part}
         x(i) = x(i)/divisor
         end do
         end subroutine
         subroutine record_{identifier}(name, step, x, count, tolerance)
         character(*) :: name
         integer :: step, count, tolerance
         {data_type} :: x(count)
         call write_header(name, step, {is_integer}, storage_size(x)/8/{part_count}, {part_count}*count, tolerance)
         write (10) x
         end subroutine\n"
    )
}

fn render_driver(program: &Program) -> String {
    let (seed, variables) = (program.seed, &program.variables);
    let render_residency_calls = |action: &str| -> String {
        let arrays = variables.iter().filter_map(|variable| variable.keepable_array.as_ref());
        let render_call = |(data_type, array): &(Type, String)| {
            format!("call {action}_{}({array}, size({array}))\n", data_type.get_identifier())
        };
        arrays.filter(|_| program.keeps_arrays).map(render_call).collect()
    };
    let mut call = format!("call entry_{seed}({})", program.render_arguments(|variable| &variable.actual_argument));
    if program.is_called_in_parallel_region {
        call = format!("!$omp parallel num_threads(3)\n{call}\n!$omp end parallel");
    }
    [
        format!("subroutine drive_{seed}(n, m, step)\nuse support\nuse module_{seed}\nimplicit none"),
        program.render_shared_declarations(),
        "integer :: repetition".to_owned(),
        join_lines(variables, |variable| &variable.driver_declarations),
        join_lines(variables, |variable| &variable.setup),
        render_residency_calls("keep"),
        format!("do repetition = 1, {}\n{call}\nend do", program.repetition_count),
        render_residency_calls("release"),
        join_lines(variables, |variable| &variable.output),
        "end subroutine\n".to_owned(),
    ]
    .join("\n")
}

/// The main program takes the seed of the program to run as its argument.
pub fn render_main_program(programs: &[Program]) -> String {
    let render_case = |program: &Program| {
        let render_call = |(&(n, m), step)| format!("call drive_{}({n}, {m}, {step})\n", program.seed);
        format!("case ('{}')\n{}", program.seed, program.sizes.iter().zip(1..).map(render_call).collect::<String>())
    };
    format!(
        "module support
         implicit none
         integer(8) :: random_state = 20011
         contains
         function draw(low, high)
         integer :: low, high, draw
         random_state = mod(random_state*48271, 2147483647_8)
         draw = low + int(mod(random_state, int(max(high - low + 1, 1), 8)))
         end function
         subroutine write_header(name, step, is_integer, value_size, value_count, tolerance)
         character(*) :: name
         character(16) :: padded_name
         integer :: step, is_integer, value_size, value_count, tolerance
         padded_name = name
         write (10) padded_name, int([step, is_integer, value_size, value_count, tolerance], 8)
         end subroutine
         {}end module
         {}program main
         character(20) :: seed
         call get_command_argument(1, seed)
         open (10, file='{RESULT_FILE}', access='stream', status='replace')
         select case (seed)
         {}end select
         close (10)
         end program",
        list_types().map(render_support_procedures).collect::<String>(),
        programs.iter().map(render_driver).collect::<String>(),
        programs.iter().map(render_case).collect::<String>(),
    )
}

/// The procedures `keep_TYPE` and `release_TYPE`, which are empty unless `uses_fortile` is set.
pub fn render_residency_procedures(uses_fortile: bool) -> String {
    let render_procedure = |action: &str, data_type: Type| {
        let (import, call) = match uses_fortile {
            true => ("use fortile", format!("call fortile_{action}(x)")),
            false => ("", String::new()),
        };
        let name = format!("{action}_{}", data_type.get_identifier());
        format!("subroutine {name}(x, n)\n{import}\n{data_type} :: x(n)\n{call}\nend subroutine\n")
    };
    list_types().flat_map(|data_type| ["keep", "release"].map(|action| render_procedure(action, data_type))).collect()
}
