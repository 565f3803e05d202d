//! The floating-point environment of a thread that runs generated C.
//!
//! The compiler evaluates both sides of a condition in vector code, and schedules compute padding work-items. Neither
//! may raise a trap that the caller has enabled, or leave an exception flag set.

use super::printer::Printer;

impl Printer {
    /// Prints statements that save the thread's environment and mask all traps.
    pub fn mask_traps(&mut self) {
        self.define("fenv.h", |_| "#include <fenv.h>".into());
        self.line("fenv_t ft_environment;");
        self.line("feholdexcept(&ft_environment);");
    }

    /// Prints the statement that restores what `mask_traps` saved in the same block.
    pub fn restore_traps(&mut self) {
        self.line("fesetenv(&ft_environment);");
    }
}
