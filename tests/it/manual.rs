//! The examples and the table of docs/transforms.md.

use fortile::Kernel;
use fortile::frontend::Program;
use fortile::lower::lower;
use fortile::runtime::{Arguments, Device, Target};
use fortile::script::{parse_transformed_fortran, replay, steps};
use fortile::verify::Checker;

const PAGE: &str = include_str!("../../docs/transforms.md");

pub fn blocks(language: &str) -> impl Iterator<Item = &str> {
    crate::pages::blocks(PAGE, language)
}

fn source() -> &'static str {
    blocks("fortran").next().unwrap()
}

#[test]
fn every_example_agrees_with_gfortran() {
    let device = Device::select(Some(Target::C), None).unwrap();
    assert!(blocks("python").count() > 25);
    for example in blocks("python") {
        let lines = format!("unit = lp.parse_fortran(SOURCE)\n{example}RESULT = knl").replace('\n', "\n!");
        let file = format!("{}!$loopy begin\n!{lines}\n!$loopy end", source());
        let report = parse_transformed_fortran(&file, "manual.f90", "").and_then(|kernels| {
            Checker::new(&kernels[0])?
                .check(&kernels[0], &device.compile(&lower(&kernels[0])?)?, &Arguments::new())?
                .into_result()
        });
        let reference = report.unwrap_or_else(|error| panic!("{example}{error}")).reference;
        assert!(reference.starts_with("gfortran"), "{example}{reference}");
    }
}

#[test]
fn steps_print_as_the_lines_that_make_them() {
    let program = Program::parse(source(), "manual.f90", &Default::default()).unwrap();
    for example in blocks("python").filter(|example| example.matches("unit[").count() == 1) {
        let name = example.split("unit[\"").nth(1).unwrap().split('"').next().unwrap();
        let (kernel, script) = (program.kernel(name).unwrap(), example.replace(&format!("unit[\"{name}\"]"), "knl"));
        let taken = steps(&kernel, &script).unwrap();
        let printed: String = taken.iter().map(|step| format!("{step}\n")).collect();
        assert!(!taken.is_empty());
        assert_eq!(steps(&kernel, &printed).unwrap(), taken, "{printed}");
    }
}

#[test]
fn the_table_says_which_names_exist() {
    let rows: Vec<Vec<&str>> = PAGE
        .split("## loopy's names")
        .nth(1)
        .unwrap()
        .lines()
        .filter(|line| line.starts_with("| `"))
        .map(|line| line.split('|').map(|cell| cell.trim()).collect())
        .collect();
    assert_eq!(rows.len(), 75);
    for row in rows {
        let (name, status, note) = (row[1].trim_matches('`'), row[2], row[3]);
        match replay(&Kernel::default(), &format!("lp.{name}")) {
            Ok(_) => assert!(
                status == "needless" || !note.is_empty() || blocks("python").any(|example| example.contains(name)),
                "{name}"
            ),
            Err(error) => assert!(status == "missing" && error.message().ends_with(note), "{error}"),
        }
    }
}
