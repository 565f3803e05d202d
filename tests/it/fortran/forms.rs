//! Source forms, the preprocessor and included files.

use std::process::Command;

use fortile::frontend::{Program, SourceForm, SourceOptions, c_preprocess};

use super::{SAMPLES, translate_root};
use crate::command::{CommandOutput, TestDirectory};

fn print_all_kernels(directory: &TestDirectory, filename: &str, bytes: &[u8]) -> String {
    std::fs::write(directory.path(filename), bytes).unwrap();
    let program = Program::read(&[directory.path(filename)], &SourceOptions::default()).unwrap();
    program.root_names().iter().map(|name| program.kernel(name).unwrap().to_string()).collect()
}

#[test]
fn encoding_and_line_endings_do_not_affect_kernels() {
    let directory = TestDirectory::with_files(&[]);
    for (filename, source) in SAMPLES {
        let outside_strings =
            |(position, part): (usize, &str)| if position % 2 == 0 { part.to_uppercase() } else { part.into() };
        let variants = [
            source.replace('\n', "\r\n").into_bytes(),
            source.replace('\n', "\r").into_bytes(),
            format!("\u{feff}{source}").into_bytes(),
            [b"! temp\xe9rature\n", source.as_bytes()].concat(),
            source.replace("\n      ", "\n\t").into_bytes(),
            source.split('\'').enumerate().map(outside_strings).collect::<Vec<_>>().join("'").into_bytes(),
            source.trim_end().into(),
        ];
        let expected = print_all_kernels(&directory, filename, source.as_bytes());
        for variant in variants {
            assert_eq!(print_all_kernels(&directory, filename, &variant), expected, "{filename}");
        }
    }
}

#[test]
fn continuations_and_labels_parse_equally_in_both_forms() {
    let reference = "subroutine f(x, n)\nreal x(n)\ndo i = 1, n\nx(i) = 1.25*x(i) + i\nend do\nend";
    let free =
        "subroutine f(x, & ! it's\n\n n); real x(n)\ndo 7, i = 1, n\n!$omp simd\n7 x(i) = 1.2&\n  &5*x(i) + i\nend";
    let fixed = "\tSUB ROUTINE F(X,\nC comment\n\t1N)\n      REALX(N)\n      DO7I=1,N\n  7  0X(I) = 1.2\n     !5*X(I)+I ! sum\n      END";
    let print_kernel = |source, form| {
        let options = SourceOptions { form: Some(form), ..SourceOptions::default() };
        translate_root(source, "any.txt", &options).unwrap().to_string()
    };
    assert_eq!(print_kernel(free, SourceForm::Free), print_kernel(reference, SourceForm::Free));
    assert_eq!(print_kernel(fixed, SourceForm::Fixed), print_kernel(reference, SourceForm::Free));
}

#[test]
fn preprocessor_matches_gfortran() {
    let source = r#"#define N 4 /* a comment
   over two lines */
#define AT(i, j) a((i) + N*(j))
#define CALL(f) f(1, \
  2)
#define JOIN(a, b) a/**/b
#define LATER AT
x = AT(AT(1, 2), g(3, 4)) + CALL(AT) + LATER(5, 6) // 'N stays' // N
y = JOIN(left, right) + NN + AT (7,
   8)
#if defined(GIVEN) && GIVEN*2 > 5 || !defined N
given
# if (1 << 3) % 5 == 3 ? 0 : 1
wrong
# elif UNKNOWN
wrong
# else
nested __LINE__
# endif
#else
#error never
#endif
#undef N
N
"#;
    let directory = TestDirectory::with_files(&[("macros.F90", source)]);
    let expected = CommandOutput::from_command(
        Command::new("gfortran").args(["-E", "-P", "-DGIVEN=3"]).arg(directory.path("macros.F90")),
    );
    let options = SourceOptions { defines: vec![("GIVEN".into(), "3".into())], ..SourceOptions::default() };
    let actual = c_preprocess(source, "macros.F90", &options).unwrap();
    assert_eq!(
        actual.split_whitespace().collect::<String>(),
        expected.assert_status(0).stdout.split_whitespace().collect::<String>()
    );
    assert_eq!(actual.lines().nth(17), Some("nested 18"));
}

#[test]
fn includes_and_modules_resolve_across_files() {
    let headers = TestDirectory::with_files(&[("sizes.h", "#define WIDTH 3\n"), ("locals.inc", "integer i\n")]);
    let kernel =
        "#include <sizes.h>\nsubroutine f(x)\n use kinds\n implicit none\n include 'locals.inc'\n real(wp) x(WIDTH)
        do i = 1, WIDTH\n x(i) = i*x(i)\n end do\nend\nprogram main\n print *, 'no obstacle'\n not even this\nend";
    let directory = TestDirectory::with_files(&[
        ("f.F90", kernel),
        ("kinds.f90", "module kinds\n integer, parameter :: wp = 8\nend"),
    ]);
    let options = SourceOptions { include_dirs: vec![headers.path("")], ..SourceOptions::default() };
    let kernel =
        Program::read(&[directory.path("f.F90"), directory.path("kinds.f90")], &options).unwrap().kernel("F").unwrap();
    assert!(kernel.to_string().contains("argument x: float64[3]"), "{kernel}");
    assert!(kernel.interface.unwrap().sources[0].name().ends_with("kinds.f90"));
}
