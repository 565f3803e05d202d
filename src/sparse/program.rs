//! Assembles a Fortran program from templates, compiles it, and binds it to device arrays.

use std::fmt::{Display, Write};
use std::sync::{LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::layout::Layout;
use super::scalar::Scalar;
use super::schedule::Schedule;
use crate::diag::Result;
use crate::frontend::{self, SourceOptions};
use crate::lower::lower;
use crate::runtime::{Arguments, Call, Data, Device, Program};

/// The names in matrix.F90 that are prefixed for each matrix.
const PER_MATRIX_NAMES: &str = "storage values partials totals columns patterns offsets lengths counts starts firsts \
                         heavy_firsts heavy_counts segments heavy_rows segment_product prepare row_product";

/// A Fortran program under construction, with values for its arguments and module variables.
#[derive(Clone)]
pub struct Source {
    device: Device,
    schedule: Schedule,
    text: String,
    arguments: Arguments,
}

impl Source {
    /// Starts a program for elements of type `T`.
    pub fn new<T: Scalar>(device: &Device, schedule: Schedule) -> Self {
        Self { device: device.clone(), schedule, text: String::new(), arguments: Arguments::new() }
            .define("SCALAR", format!("{}({})", if T::IS_COMPLEX { "complex" } else { "real" }, T::KIND))
            .define("KIND", T::KIND)
            .define("COMPLEX_VALUES", u8::from(T::IS_COMPLEX))
            .define("WORK_GROUP_SIZE", schedule.lanes)
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn define(mut self, name: &str, value: impl Display) -> Self {
        writeln!(self.text, "#undef {name}\n#define {name} {value}").ok();
        self
    }

    pub fn include(mut self, text: &str) -> Self {
        self.text += text;
        self
    }

    pub fn with(mut self, name: &str, data: impl Into<Data>) -> Self {
        self.arguments.set(name, data);
        self
    }

    /// Adds the module `{prefix}_storage` for `layout`, with workspace for products with `vector_count` vectors.
    pub fn with_matrix<T: Scalar>(mut self, prefix: &str, layout: &Layout, vector_count: usize) -> Result<Self> {
        for (name, array) in &layout.arrays {
            self = self.with(&format!("{prefix}_{name}"), array);
        }
        for (count, sums, length) in
            [("segments", "partials", layout.segments), ("heavy_rows", "totals", layout.heavy_rows)]
        {
            if layout.form.is_split {
                let array = self.device.allocate(T::TYPE, &[length, vector_count])?;
                self = self.with(&format!("{prefix}_{count}"), length as i32).with(&format!("{prefix}_{sums}"), array);
            }
        }
        Ok(PER_MATRIX_NAMES
            .split(' ')
            .fold(self, |source, name| source.define(name, format!("{prefix}_{name}")))
            .define("SPLIT_ROWS", u8::from(layout.form.is_split))
            .define("PATTERNS", u8::from(layout.form.has_patterns))
            .define("HEAVY", u8::from(layout.heavy_rows > 0))
            .define("COLUMN_KIND", layout.form.column_bytes)
            .define("BATCH", layout.form.batch)
            .include(include_str!("fortran/matrix.F90")))
    }

    /// Binds a subroutine to the values that it uses.
    pub fn bind(&self, subroutine: &str) -> Result<Call> {
        let program = self.get_or_compile(subroutine)?;
        let declared = program.plan().arguments.iter().map(|argument| &argument.variable.name);
        program.bind(&declared.filter_map(|name| Some((name.clone(), self.arguments.get(name)?.clone()))).collect())
    }

    /// The source contains no sizes, so the number of compiled programs is independent of the number of matrices.
    fn get_or_compile(&self, subroutine: &str) -> Result<Program> {
        type Programs = FxHashMap<(String, String, Schedule, String), Program>;
        static PROGRAMS: LazyLock<Mutex<Programs>> = LazyLock::new(Mutex::default);
        let programs = || PROGRAMS.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (self.device.info().id(), subroutine.to_owned(), self.schedule, self.text.clone());
        if let Some(program) = programs().get(&key) {
            return Ok(program.clone());
        }
        let kernel =
            frontend::Program::parse(&self.text, "sparse.F90", &SourceOptions::default())?.kernel(subroutine)?;
        let program = self.device.compile(&lower(&self.schedule.apply(&kernel)?)?)?;
        Ok(programs().entry(key).or_insert(program).clone())
    }
}
