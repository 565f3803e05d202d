//! Adds the device code, the interfaces and the makefile to a library.

use super::artifact::Library;
use super::procedure::{Procedure, banner};
use super::{c_source, makefile, saved, splice};
use crate::codegen::Target;
use crate::diag::Result;
use crate::ir::{SourceForm, SourceOptions};

macro_rules! support {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("support/", $name)))),*] };
}

const SUPPORT: [(&str, &str); 6] = support!(
    "fortile.h",
    "fortile.f90",
    "fortile-runtime.h",
    "fortile-allocator.c",
    "fortile-descriptors.c",
    "fortile-start.c"
);

impl Library {
    /// The support code, and the C file of each procedure.
    pub(super) fn add_device_code(&mut self, procedures: &[Procedure], target: Target) -> Result<()> {
        self.files.extend(SUPPORT.map(|(name, text)| (name.to_string(), text.to_string())));
        for procedure in procedures {
            self.files.extend(c_source::generate_files(procedure, target)?);
        }
        Ok(())
    }

    /// The C header and the Fortran module.
    pub(super) fn add_interfaces(&mut self, procedures: &[Procedure]) -> Result<()> {
        let (name, guard) = (&self.name, format!("{}_H", self.name.to_uppercase()));
        let whole_procedures = procedures
            .iter()
            .filter(|procedure| procedure.interface.is_none_or(|interface| interface.region.is_none()));
        let prototypes: String = whole_procedures.map(c_source::generate_prototype).collect();
        let header = format!(
            "/* {}\n * Arrays are column-major unless a remark says otherwise. A character option is the code of its first letter. */\n\
             #ifndef {guard}\n#define {guard}\n\n#include \"fortile.h\"\n\n#ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n\
             {prototypes}\n#ifdef __cplusplus\n}}\n#endif\n#endif\n",
            banner()
        );
        let opening = [format!("module {name}"), "implicit none".into(), "contains".into()];
        let statements: Vec<String> = opening
            .into_iter()
            .chain(procedures.iter().flat_map(Procedure::generate_glue))
            .chain(["end module".into()])
            .collect();
        let saved_module = saved::generate_module(name, procedures)?;
        let module = format!("! {}\n{saved_module}{}", banner(), splice::layout(&statements, SourceForm::Free, 0));
        self.files.extend([(format!("{name}.h"), header), (format!("{name}.f90"), module)]);
        Ok(())
    }

    pub(super) fn add_makefile(&mut self, target: Target, options: &SourceOptions) {
        let list_by_extension = |extensions: &[&str]| -> Vec<String> {
            let names = self.files.iter().map(|(name, _)| name.clone());
            names.filter(|name| extensions.iter().any(|extension| name.ends_with(extension))).collect()
        };
        let text =
            makefile::makefile(self, target, options, &list_by_extension(&[".c"]), &list_by_extension(&[".f90", ".f"]));
        self.files.push((self.makefile(), text));
    }
}
