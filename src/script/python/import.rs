//! Imports of built-in modules, and of helper modules from the directories of the user's files.

use ruff_python_ast as ast;

use super::code::Code;
use super::exception::{Outcome, raise};
use super::math;
use super::statement::Frame;
use super::value::{Interpreter, Value};
use crate::frontend::read_source;

impl<'h> Interpreter<'h> {
    pub(super) fn import(&mut self, node: &'h ast::StmtImport, frame: Frame<'h>) -> Outcome<()> {
        for alias in &node.names {
            let name = alias.asname.as_ref().map_or_else(|| get_package(&alias.name), |name| name.as_str());
            frame.scope.set(name, self.module(&alias.name)?);
        }
        Ok(())
    }

    pub(super) fn import_from(&mut self, node: &'h ast::StmtImportFrom, frame: Frame<'h>) -> Outcome<()> {
        let name = node.module.as_ref().map(|name| name.as_str());
        if name == Some("__future__") {
            return Ok(());
        }
        let module = name.map(|name| self.module(name)).transpose()?;
        for alias in &node.names {
            let value = match module {
                Some(Value::Object(module)) if alias.name.as_str() == "*" => {
                    let public = module.names.entries().into_iter().filter(|(name, _)| !name.starts_with('_'));
                    public.for_each(|(name, value)| frame.scope.set(name, value));
                    continue;
                }
                Some(module) => self.attribute(module, &alias.name)?,
                None => self.module(&alias.name)?,
            };
            frame.scope.set(alias.asname.as_ref().unwrap_or(&alias.name), value);
        }
        Ok(())
    }

    /// Imports the module `name`. Every submodule of loopy resolves to loopy itself.
    pub fn module(&mut self, name: &'h str) -> Outcome<Value<'h>> {
        let name = if get_package(name) == "loopy" { "loopy" } else { name };
        if let Some(module) = self.modules.get(name) {
            return Ok(*module);
        }
        let names = self.heap.scope(None)?;
        let module = self.heap.namespace("module", name, names)?;
        names.set("__name__", Value::Str(name));
        match name {
            "math" => math::define(names),
            _ if self.extension.define_module(self.heap, name, names)? => {}
            _ => {
                let code = self.load_helper_module(name)?;
                self.modules.insert(name, module);
                self.run(code, names).inspect_err(|_| _ = self.modules.remove(name))?;
            }
        }
        self.modules.insert(name, module);
        Ok(module)
    }

    fn load_helper_module(&self, name: &str) -> Outcome<Code> {
        self.heap.charge_steps(100)?;
        let mut paths = self.context.module_directories.iter().map(|directory| directory.join(format!("{name}.py")));
        let Some(path) = paths.find(|path| !name.contains('.') && path.is_file()) else {
            let allowed = "a script imports loopy, islpy, numpy, math and the .py files beside it";
            return raise("ImportError", format!("there is no module `{name}`: {allowed}"));
        };
        let file = read_source(&path)?;
        self.heap.charge(file.text().len() * 16)?;
        Ok(Code::of_file(&file))
    }
}

fn get_package(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}
