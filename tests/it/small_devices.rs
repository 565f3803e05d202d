//! Missing device features are reported by name, by commands and by libraries.

use crate::command::TestDirectory;

const ALL_EXTENSIONS: &str = "cl_khr_fp64 cl_khr_int64_base_atomics";

/// Runs the procedure `f` on a mock device, through a command and through a library that `main` calls. Each case lists
/// the device extensions, the expected exit status, and the expected text of each run.
fn assert_outcomes(source: &str, main: &str, cases: &[(&str, i32, [&str; 2])]) {
    let mock = include_str!("linking/mock_opencl.c");
    let directory = TestDirectory::with_files(&[("f.f90", source), ("main.f90", main), ("mock.c", mock)]);
    let build = "gfortran main.f90 $(fortile build f.f90 --auto --target opencl -o lib)";
    directory.run_shell(&format!("cc -shared -fPIC mock.c -o libOpenCL.so.1; {build}")).assert_status(0);
    for (extensions, status, texts) in cases {
        let mocked =
            format!("export LD_LIBRARY_PATH=$PWD OPENCL_DYLIB_PATH=$PWD/libOpenCL.so.1 MOCK_EXTENSIONS='{extensions}'");
        for (command, text) in ["fortile bench f.f90 --auto --device Small -p n=9", "./a.out"].iter().zip(texts) {
            directory.run_shell(&format!("{mocked}; {command}")).assert_status(*status).assert_output_contains(text);
        }
    }
}

#[test]
fn only_double_precision_requires_fp64() {
    let source = "subroutine f(n, x)\nreal(KIND) x(n)\ncomplex(KIND) z\nz = cmplx(x(1), 0.1, KIND)\n\
                  x = abs(sqrt(z) + log(z) + sin(z) / z) + x**2.5 + 1 / x + modulo(x, 0.3_KIND) + nint(x)\nend";
    let of_kind = |text: &str, kind| text.replace("KIND", kind);
    let main = "real(KIND) :: x(9) = 1\ncall f(9, x)\nend";
    let cases = [
        ("", 2, ["needs double precision, but Small has none", "needs double precision, but Small has none"]),
        (ALL_EXTENSIONS, 0, ["accepted"; 2]),
    ];
    assert_outcomes(&of_kind(source, "8"), &of_kind(main, "8"), &cases);
    assert_outcomes(&of_kind(source, "4"), &of_kind(main, "4"), &[("", 0, ["accepted"; 2])]);
}

#[test]
fn wide_atomics_require_their_extension() {
    let source = "subroutine f(n, x, h)\nreal(8) x(n), h(n)\ndo i = 1, n\nk = 1 + modulo(int(x(i)), n)\nh(k) = h(k) + x(i)\nend do\nend";
    let cases = [("cl_khr_fp64", 2, ["needs cl_khr_int64_base_atomics"; 2]), (ALL_EXTENSIONS, 0, ["accepted"; 2])];
    assert_outcomes(source, "real(8) :: x(9) = 1, h(9) = 0\ncall f(9, x, h)\nend", &cases);
}

#[test]
fn too_many_parameters_are_refused() {
    let names: Vec<String> = (0..32).map(|number| format!("x{number}")).collect();
    let joined = |separator| names.join(&format!("{separator}&\n"));
    let source = format!("subroutine f(n, {0})\nreal, dimension(n) :: {0}\nx0 = {1}\nend", joined(","), joined("+"));
    let main = format!("real, dimension(9) :: {0}\ncall f(9, {0})\nend", joined(","));
    assert_outcomes(&source, &main, &[(ALL_EXTENSIONS, 2, ["needs 260 bytes of parameters"; 2])]);
}
