//! The compiler flags and the target that the programs of one batch share.

use crate::layout::SourceForm;
use crate::random::Random;

/// The number of consecutive seeds that share their options and one build.
pub const BATCH_SIZE: u64 = 8;
/// Every batch whose index is a multiple of this runs on OpenCL, where compilation costs several times as much.
const OPENCL_PERIOD: u64 = 25;
/// The flags with the shortest compilation at which GCC emits fused multiply-add instructions.
const CONTRACTING_C_FLAGS: &str = "-O1 -fexpensive-optimizations -march=native";

pub struct Options {
    /// For gfortran, and as `FFLAGS` for fortile.
    pub fortran_flags: Vec<&'static str>,
    /// `CFLAGS`, or `None` for the default of `fortile build`.
    pub c_flags: Option<&'static str>,
    pub target: &'static str,
    pub schedule: &'static str,
    pub is_strict_fp: bool,
    pub form: SourceForm,
    pub is_preprocessed: bool,
}

impl Options {
    pub fn generate(batch_index: u64) -> Self {
        let random = Random::new(batch_index, 1);
        let choose_flags = |choices: &[(usize, &'static str)]| random.choose_weighted(choices).split_whitespace();
        let (form, line_length_flag) = random.choose_weighted(&[
            (10, (SourceForm::Free { line_length: 132 }, "")),
            (2, (SourceForm::Free { line_length: 250 }, "-ffree-line-length-none")),
            (2, (SourceForm::Fixed { line_length: 72 }, "")),
            (3, (SourceForm::Fixed { line_length: 132 }, "-ffixed-line-length-132")),
            (1, (SourceForm::Fixed { line_length: 250 }, "-ffixed-line-length-none")),
        ]);
        let mut fortran_flags: Vec<&str> = choose_flags(&[(7, "-O0"), (2, "-O1"), (1, "-O2")]).collect();
        fortran_flags.extend(line_length_flag.split_whitespace());
        fortran_flags.extend(choose_flags(&[
            (12, ""),
            (2, "-fdefault-real-8 -fdefault-double-8"),
            (1, "-fdefault-real-8"),
            (2, "-freal-4-real-8"),
            (1, "-freal-8-real-4"),
        ]));
        fortran_flags.extend(choose_flags(&[(10, ""), (1, "-fdefault-integer-8"), (1, "-finteger-4-integer-8")]));
        fortran_flags.extend(choose_flags(&[(6, ""), (2, "-fopenmp"), (2, "-fno-automatic")]));
        fortran_flags.extend(choose_flags(&[
            (12, ""),
            (1, "-finit-local-zero"),
            (2, "-finit-real=zero -finit-integer=7"),
            (1, "-finit-real=nan"),
        ]));
        fortran_flags.extend(choose_flags(&[(5, ""), (1, "-fwrapv")]));
        fortran_flags.extend(choose_flags(&[(3, ""), (1, "-ffpe-trap=invalid,zero,overflow")]));
        let is_preprocessed = random.draw_bool(30);
        fortran_flags.extend(match is_preprocessed {
            true => choose_flags(&[(1, "-DCOEFFICIENT=0.375"), (1, "-cpp -DCOEFFICIENT=0.7 -DVARIANT")]),
            // Without preprocessing, a macro with the name of a variable must have no effect.
            false => choose_flags(&[(4, ""), (1, "-Dstep=1")]),
        });
        let is_strict_fp = random.draw_bool(25);
        fortran_flags.extend((is_strict_fp && !cfg!(target_arch = "x86_64")).then_some("-ffp-contract=off"));
        let is_opencl = batch_index.is_multiple_of(OPENCL_PERIOD);
        Self {
            fortran_flags,
            c_flags: random.choose_weighted(&[(5, Some("-O0")), (4, Some(CONTRACTING_C_FLAGS)), (1, None)]),
            target: if is_opencl { "opencl" } else { "c" },
            schedule: if random.draw_bool(if is_opencl { 80 } else { 50 }) { "gpu" } else { "cpu" },
            is_strict_fp,
            form,
            is_preprocessed,
        }
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.fortran_flags.contains(&flag)
    }

    /// Whether the flags give a value to local variables that the program does not assign.
    pub fn initializes_locals(&self) -> bool {
        self.has_flag("-finit-local-zero") || self.has_flag("-finit-real=zero")
    }

    pub fn get_file_name(&self) -> &'static str {
        match (self.form, self.is_preprocessed && !self.has_flag("-cpp")) {
            (SourceForm::Free { .. }, false) => "kernels.f90",
            (SourceForm::Free { .. }, true) => "kernels.F90",
            (SourceForm::Fixed { .. }, false) => "kernels.f",
            (SourceForm::Fixed { .. }, true) => "kernels.F",
        }
    }

    pub fn get_fortile_flags(&self) -> Vec<&'static str> {
        let mut flags = vec!["--auto", "--target", self.target, "--schedule-for", self.schedule];
        flags.extend(self.is_strict_fp.then_some("--strict-fp"));
        flags
    }
}

impl std::fmt::Display for Options {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        if let Some(c_flags) = self.c_flags {
            write!(formatter, "CFLAGS='{c_flags}' ")?;
        }
        let (fortran_flags, fortile_flags) = (self.fortran_flags.join(" "), self.get_fortile_flags().join(" "));
        write!(formatter, "FFLAGS='{fortran_flags}' fortile build {} {fortile_flags} -o lib", self.get_file_name())
    }
}
