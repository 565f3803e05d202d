//! Results that must have gfortran's bits: parentheses, `strict_fp`, products, compensated sums, signed zeros and traps.

use fortile::Kernel;
use fortile::autoschedule::{Choices, Machine, Schedule, schedule};
use fortile::codegen::generate;
use fortile::lower::lower;
use fortile::runtime::{Arguments, Device, Target};
use fortile::script::replay;

use crate::command::{CommandOutput, TestDirectory};

/// The results have this many columns of `n` elements.
const COLUMN_COUNT: usize = 8;
const ROW_COUNT: usize = 3000;

const DRIVER: &str = "
program driver
  integer :: n
  real(8), allocatable :: a(:), b(:), y(:, :)
  open (10, file='inputs', access='stream')
  read (10) n
  allocate (a(n), b(n), y(n, 8))
  read (10) a, b
  y = 0
  call f(n, a, b, y)
  open (11, file='outputs', access='stream')
  write (11) y
end";

fn format_source(body: &str) -> String {
    format!(
        "subroutine f(n, a, b, y)
         integer n, i, j, k
         real(8) a(n), b(n), y(n, 8), s, t, c
         real r(40)
         complex(8) z, w
         {body}
         end"
    )
}

fn parse_kernel(body: &str) -> Kernel {
    Kernel::from_fortran(&format_source(body)).unwrap()
}

fn schedule_for(kernel: &Kernel, machine: Machine) -> Schedule {
    schedule(kernel, machine, &Choices::new()).unwrap()
}

/// Values between 1 and 2 whose products are inexact.
fn make_inexact_values() -> Vec<f64> {
    (1..=ROW_COUNT).map(|index| 1.0 + (index as f64).sqrt().fract()).collect()
}

/// The body of a procedure, its inputs, and the `y` that gfortran computes from them without contraction.
struct Case {
    kernel: Kernel,
    arguments: Arguments,
    expected: Vec<f64>,
}

impl Case {
    fn new(body: &str, a: &[f64], b: &[f64]) -> Self {
        let directory = TestDirectory::with_files(&[("case.f90", &(format_source(body) + DRIVER))]);
        let values = a.iter().chain(b).flat_map(|value| value.to_ne_bytes());
        let inputs: Vec<u8> = (a.len() as i32).to_ne_bytes().into_iter().chain(values).collect();
        std::fs::write(directory.path("inputs"), inputs).unwrap();
        directory
            .run_shell("gfortran -O1 -ffp-contract=off -ffree-line-length-none case.f90; ./a.out")
            .assert_status(0);
        let outputs = std::fs::read(directory.path("outputs")).unwrap();
        let y = ndarray::Array2::<f64>::zeros((a.len(), COLUMN_COUNT));
        Self {
            kernel: parse_kernel(body),
            arguments: Arguments::new().with("a", a.to_vec()).with("b", b.to_vec()).with("y", y),
            expected: outputs.as_chunks().0.iter().map(|bytes| f64::from_ne_bytes(*bytes)).collect(),
        }
    }

    /// Asserts that each element of `y` has the expected bits, or is NaN where a NaN is expected.
    #[track_caller]
    fn assert_identical(&self, kernel: &Kernel, target: Target) {
        let actual = self.run(kernel, target);
        assert_eq!(actual.len(), self.expected.len());
        for (index, (actual, expected)) in actual.iter().zip(&self.expected).enumerate() {
            let is_identical = actual.to_bits() == expected.to_bits() || (actual.is_nan() && expected.is_nan());
            assert!(is_identical, "{target}: element {index} of y is {actual:e}, expected {expected:e}\n{kernel}");
        }
    }

    fn run(&self, kernel: &Kernel, target: Target) -> Vec<f64> {
        let program = Device::select(Some(target), None).unwrap().compile(&lower(kernel).unwrap()).unwrap();
        let y = program.run(&self.arguments).unwrap()["y"].to_ndarray::<f64>().unwrap();
        y.t().iter().copied().collect()
    }

    /// Runs the schedules for a CPU and for a GPU as C.
    #[track_caller]
    fn assert_identical_when_scheduled(&self) {
        for target in [Target::C, Target::OpenCl] {
            self.assert_identical(&schedule_for(&self.kernel, Machine::typical(target)).kernel, Target::C);
        }
    }
}

#[test]
fn parentheses_block_contraction() {
    let body = "do i = 1, n
                  y(i, 1) = (a(i)*a(i)) - (b(i)*b(i))
                  y(i, 2) = (a(i)**2) - (b(i)**2)
                  y(i, 3) = -(a(i)*1.1d0) + (-1)*(-b(i)*1.1d0)*1
                  s = a(i)*1.3d0
                  t = (b(i)*1.3d0)
                  y(i, 4) = (s) - t
                  y(i, 5) = merge((a(i)*1.7d0), a(i), i > 5) - (b(i)*1.7d0)
                  z = cmplx(a(i), 0.3d0, 8)
                  w = cmplx(0.7d0, b(i), 8)
                  y(i, 6) = aimag((z*w) - (w*z))
                end do
                y(:, 7) = (a*b) - 2";
    let values = make_inexact_values();
    let case = Case::new(body, &values, &values);
    case.assert_identical_when_scheduled();
    case.assert_identical(&case.kernel, Target::OpenCl);
    let plan = lower(&case.kernel).unwrap();
    assert!(generate(&plan, Target::Cuda).unwrap().contains("return __dmul_rn(a, b);"));
}

#[test]
fn parentheses_that_block_nothing_leave_the_code_unchanged() {
    let generate_cuda = |value: &str| {
        let kernel = parse_kernel(&format!("do i = 1, n \n s = {value} \n y(i, 1) = (y(i, 1) + s*b(i)) \n end do"));
        generate(&schedule_for(&kernel, Machine::typical(Target::Cuda)).plan, Target::Cuda).unwrap()
    };
    assert_eq!(generate_cuda("((a(i)*b(i))*(a(i)) + (b(i)))"), generate_cuda("a(i)*b(i)*a(i) + b(i)"));
    assert!(!generate_cuda("a(i)*(b(i) + 1) + (a(i)/b(i))").contains("unfused"));
}

#[test]
fn a_rule_keeps_the_parentheses_of_what_it_replaces() {
    let values = make_inexact_values();
    let case = Case::new("do i = 1, n \n y(i, 1) = 3*((a(i)*a(i)) - (b(i)*b(i))) \n end do", &values, &values);
    let script = "knl = lp.extract_subst(knl, 'gap', 'a[p]*a[p] - b[p]*b[p]', 'p')";
    case.assert_identical(&replay(&case.kernel, script).unwrap(), Target::C);
}

#[test]
fn no_fp_contract_and_strict_fp_block_all_contraction() {
    let body = "do i = 1, n
                  y(i, 1) = 1 + a(i)*(2 + b(i)*(3 + a(i)/4))
                  y(i, 2) = a(i)**2 - b(i)**3
                  z = cmplx(a(i), b(i), 8)*cmplx(b(i), 0.3d0, 8)/cmplx(0.7d0, a(i), 8)
                  y(i, 3) = real(z)
                  y(i, 4) = aimag(z)
                end do
                do i = 1, n - 1, 2
                  y(i, 5) = a(i)*b(i) - y(i, 1)
                  y(i + 1, 5) = a(i + 1)*b(i + 1) + y(i + 1, 1)
                end do";
    let values = make_inexact_values();
    let mut case = Case::new(body, &values, &values);
    case.kernel.no_fp_contract = true;
    case.assert_identical_when_scheduled();
    (case.kernel.no_fp_contract, case.kernel.strict_fp) = (false, true);
    case.assert_identical(&case.kernel, Target::C);
    case.assert_identical(&case.kernel, Target::OpenCl);
}

#[test]
fn a_matrix_product_with_parenthesized_terms_uses_tensor_cores_unless_contraction_is_off() {
    let source = "subroutine f(n, alpha, a, b, c)
                  real(8) alpha, a(n, n), b(n, n), c(n, n)
                  do j = 1, n \n do i = 1, n \n do k = 1, n
                    c(i, j) = c(i, j) + (alpha*a(i, k)*b(k, j))
                  end do \n end do \n end do
                  end";
    let mut kernel = Kernel::from_fortran(source).unwrap();
    assert!(schedule_for(&kernel, Machine::with_matrix_unit()).script().contains("mma"));
    kernel.no_fp_contract = true;
    assert!(!schedule_for(&kernel, Machine::with_matrix_unit()).script().contains("mma"));
}

#[test]
fn parentheses_block_reassociation() {
    let body = "s = 0.5d0
                t = 0
                do i = 1, n
                  s = (s + 1d15) + (a(i) - 1d15)
                end do
                do i = 1, n
                  t = t + ((a(i)*a(i)) - (b(i)*b(i)))
                end do
                c = 0.3d0
                do i = 1, n
                  c = c + a(i) + 4d15
                  c = c - 4d15
                end do
                y(1:3, 1) = [s, t, c]";
    let values = make_inexact_values();
    Case::new(body, &values, &values).assert_identical_when_scheduled();
}

#[test]
fn products_overflow_only_where_the_sequential_product_does() {
    let body = "y(1, 1) = product(a)
                y(1, 2) = 1d-300
                do i = 2, n
                  y(i, 2) = y(i - 1, 2)*b(i)
                end do
                y(1:2, 3) = 1
                do i = 1, n
                  k = merge(1, 2, b(i) > 0)
                  y(k, 3) = y(k, 3)*a(i)
                end do";
    let alternating: Vec<f64> = (0..ROW_COUNT).map(|index| [1e200, 1e-200][index % 2]).collect();
    Case::new(body, &alternating, &[1.5; ROW_COUNT]).assert_identical_when_scheduled();
}

#[test]
fn explicit_steps_still_reorder_products() {
    let factors: Vec<f64> = (0..ROW_COUNT).map(|index| [2.0, 0.25, 2.0][index % 3]).collect();
    let body = "s = 3 \n do i = 1, n \n s = s*a(i) \n end do \n y(1, 1) = s
                do j = 2, n \n y(j, 1) = y(j - 1, 1)*b(j) \n end do";
    let case = Case::new(body, &factors, &factors);
    let script = "knl = lp.split_iname(knl, 'i', 8, outer_tag='g.0', inner_tag='l.0')\n\
                  knl = lp.scan_iname(knl, 'j', lanes=4, items=3, rounds=2)";
    case.assert_identical(&replay(&case.kernel, script).unwrap(), Target::C);
}

#[test]
fn a_sum_whose_rounding_errors_are_observed_is_not_scanned() {
    let bodies = [
        "s = 1d15 \n do i = 1, n \n t = s \n s = s + a(i) \n y(i, 1) = a(i) - (s - t) \n end do",
        "y(1, 1) = 1d15 \n do i = 2, n \n y(i, 1) = y(i - 1, 1) + a(i) \n end do
         do i = 2, n \n c = y(i, 1) \n c = c - y(i - 1, 1) \n y(i, 2) = c - a(i) \n end do",
        "s = 1d16 \n do i = 1, n \n t = s \n s = s + a(i)/2 \n if (s == t) y(i, 1) = 1 \n end do",
    ];
    let values = make_inexact_values();
    for body in bodies {
        Case::new(body, &values, &values).assert_identical_when_scheduled();
    }
    let integral =
        parse_kernel("s = 0 \n t = 0 \n do i = 1, n \n s = s + a(i) \n t = t + s*b(i) \n end do \n y(1, 1) = t");
    let total_only = parse_kernel("do i = 2, n \n a(i) = a(i - 1) + b(i) \n end do \n y(1, 1) = a(n)**2 - a(n)");
    for kernel in [integral, total_only] {
        assert!(schedule_for(&kernel, Machine::typical(Target::Cuda)).script().contains("scan_iname"), "{kernel}");
    }
}

#[test]
fn reordered_sums_keep_the_sign_of_zero() {
    let body = "s = a(1) \n t = a(1) \n c = 0
                do i = 1, n \n s = s + a(i) \n t = t + b(i) \n c = c + a(i) \n end do
                y(1:3, 1) = [s, t, c]
                r = real(a(1))
                do i = 1, n
                  k = int(b(i)) + mod(i, 2) + 1
                  r(k) = r(k) + real(merge(a(i), b(i), k == 1))
                end do
                y(1:40, 2) = r";
    Case::new(body, &[-0.0; ROW_COUNT], &[0.0; ROW_COUNT]).assert_identical_when_scheduled();
}

#[test]
fn norm2_agrees_at_the_ends_of_the_range() {
    let (infinity, nan) = (f64::INFINITY, f64::NAN);
    let a = [1e-200, 1e300, infinity, infinity, nan, infinity, 0.0, 0.375];
    let b = [1e-200, 0.0, 2.0, -infinity, 1.0, nan, -0.0, 0.5];
    let case = Case::new("do i = 1, n \n y(i, 1) = norm2([a(i), b(i)]) \n end do", &a, &b);
    case.assert_identical(&case.kernel, Target::C);
}

#[test]
fn complex_functions_of_infinities_and_nans_agree() {
    let parts = [0.0, -0.0, 0.5, -2.0, 4.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let pairs = parts.iter().flat_map(|real| parts.map(|imaginary| (*real, imaginary)));
    let (a, b): (Vec<f64>, Vec<f64>) = pairs.filter(|(real, imaginary)| !(real + imaginary).is_finite()).unzip();
    for names in [["sqrt", "exp", "log", "tanh"], ["sinh", "cosh", "sin", "cos"], ["tan"; 4]] {
        let calls = names.iter().zip((1..).step_by(2)).map(|(name, column)| {
            format!("w = {name}(cmplx(a(i), b(i), 8)) \n y(i, {column}:{column} + 1) = [real(w), aimag(w)] \n")
        });
        let case = Case::new(&format!("do i = 1, n \n {} end do", calls.collect::<String>()), &a, &b);
        for (index, (actual, expected)) in case.run(&case.kernel, Target::C).iter().zip(&case.expected).enumerate() {
            let (row, name) = (index % a.len(), names[index / a.len() / 2]);
            let is_equal = actual == expected || (actual.is_nan() && expected.is_nan());
            let argument = (a[row], b[row]);
            assert!(is_equal || (actual - expected).abs() < 1e-15, "{name}{argument:?} has {actual}, not {expected}");
        }
    }
}

#[test]
fn single_precision_atomics_keep_subnormals() {
    let body = "r = 0
                do i = 1, n \n k = int(b(i)) \n r(k) = r(k) + real(a(i)) \n end do
                y(1:40, 1) = r";
    let terms: Vec<f64> = (0..ROW_COUNT).map(|index| f32::from_bits(index as u32 % 5).into()).collect();
    let bins: Vec<f64> = (0..ROW_COUNT).map(|index| (index % 37 + 1) as f64).collect();
    let case = Case::new(body, &terms, &bins);
    let script = "knl = lp.make_atomic(knl, 'writes:r and iname:i')\n\
                  knl = lp.split_iname(knl, 'i', 8, outer_tag='g.0', inner_tag='l.0')";
    let kernel = replay(&case.kernel, script).unwrap();
    case.assert_identical(&kernel, Target::OpenCl);
    let cuda = generate(&lower(&kernel).unwrap(), Target::Cuda).unwrap();
    assert!(cuda.contains("if (!(fabsf(value) < 4e-31f)) {\n        atomicAdd(place, value);"), "{cuda}");
}

/// The caller enables traps in all threads of the OpenMP pool before generated code runs in them.
#[test]
fn generated_c_raises_no_trap_for_a_guarded_division() {
    let kernel = parse_kernel("do i = 1, n \n y(i, 1) = merge(a(i)/b(i), sqrt(a(i)), b(i) /= 0) \n end do");
    let code = generate(&schedule_for(&kernel, Machine::typical(Target::C)).plan, Target::C).unwrap();
    let caller = r#"
        #define _GNU_SOURCE
        #include "kernel.c"
        enum { N = 1 << 18 };
        static double a[N], b[N], y[8 * N];
        int main(void) {
            for (int i = 0; i < N; ++i) a[i] = i % 2 ? -6 : 9, b[i] = i % 2 * 2;
            int failed = 0;
            #pragma omp parallel
            feenableexcept(FE_INVALID | FE_DIVBYZERO);
            f_host(8, a, b, y);
            f_host(N, a, b, y);
            #pragma omp parallel reduction(|: failed)
            failed |= fegetexcept() != (FE_INVALID | FE_DIVBYZERO) || fetestexcept(FE_INVALID | FE_DIVBYZERO);
            return failed || y[N - 2] != 3 || y[N - 1] != -3;
        }"#;
    let directory = TestDirectory::with_files(&[("kernel.c", &code), ("caller.c", caller)]);
    let flags = "-O3 -march=native -fopenmp -fno-math-errno -fno-trapping-math caller.c -lm";
    CommandOutput::from_command(&mut directory.command("cc", flags)).assert_status(0);
    directory.run_shell("OMP_NUM_THREADS=2 ./a.out").assert_status(0);
}
