//! The arguments that a user gives with `-p` and `--inputs`.

use std::path::Path;

use indexmap::IndexMap;
use num_complex::Complex64;

use super::arguments::Source;
use super::npz;
use super::output::{create_input_error, warn};
use crate::diag::Result;
use crate::ir::{Entity, Kernel, Name, Type, Value, Variable};
use crate::runtime::{Arguments, Device, DeviceInfo, HostArray};

impl Source {
    /// The entries of the input file and the values of `-p`.
    pub fn collect_arguments(&self, kernel: &Kernel, inputs: Option<&Path>, device: &Device) -> Result<Arguments> {
        let mut arguments =
            inputs.map(|path| read_archive_arguments(kernel, path, device.info())).transpose()?.unwrap_or_default();
        for (Variable { name, ty, .. }, value) in self.parse_scalars(kernel)? {
            let stored = arguments.get(name).and_then(|data| data.as_host()?.values().next());
            if let Some(stored) = stored.filter(|stored| stored.convert(*ty) != value) {
                return Err(create_input_error(format!("`{name}` is given twice, as {stored} and as {value}")));
            }
            arguments.set(name.clone(), HostArray::scalar(*ty, value));
        }
        Ok(arguments)
    }

    /// The values of `-p` that are arguments. Any other must be meant for the script.
    fn parse_scalars<'a>(&self, kernel: &'a Kernel) -> Result<Vec<(&'a Variable, Value)>> {
        let mut scalars = vec![];
        for (name, text) in &self.parameters {
            match find_argument(kernel, name) {
                Some(variable) if let Some(string) = find_string(kernel, variable) => {
                    let text = text.trim_matches(['\'', '"']);
                    if !text.is_ascii() {
                        return Err(create_input_error(format!("`{text}`, the value of `{name}`, is not ASCII"))
                            .at(&variable.span));
                    }
                    let values = string.encode_text(text.as_bytes()).into_iter();
                    scalars.extend(values.filter_map(|(name, value)| Some((find_argument(kernel, &name)?, value))));
                }
                Some(variable) if variable.is_scalar() => {
                    let value = parse_value(text, variable.ty);
                    let error =
                        || create_input_error(format!("`{text}` is not a value of `{name}`, which is {}", variable.ty));
                    scalars.push((variable, value.ok_or_else(|| error().at(&variable.span))?));
                }
                Some(variable) => {
                    return Err(
                        create_input_error(format!("`{name}` is an array: give it with --inputs")).at(&variable.span)
                    );
                }
                None if self.script_mentions(name)? => {}
                None => {
                    let names: Vec<&str> = kernel
                        .arguments()
                        .filter(|variable| variable.is_scalar())
                        .map(|variable| &*variable.name)
                        .collect();
                    let error = create_input_error(format!("`{}` has no argument `{name}`", kernel.name));
                    return Err(error.note(format!("its scalar arguments are: {}", names.join(", "))));
                }
            }
        }
        Ok(scalars)
    }

    /// The values of `-p` that are character options.
    pub fn list_character_options(&self, kernel: &Kernel) -> Result<Vec<(Name, Value)>> {
        let strings = kernel.arguments().filter_map(|variable| find_string(kernel, variable));
        let names: Vec<Name> = strings.flat_map(|string| string.encode_text(&[])).map(|(name, _)| name).collect();
        let options = self.parse_scalars(kernel)?.into_iter().filter(|(variable, _)| names.contains(&variable.name));
        Ok(options.map(|(variable, value)| (variable.name.clone(), value)).collect())
    }

    fn script_mentions(&self, name: &str) -> Result<bool> {
        let script = self.request()?.script_text()?.unwrap_or_default();
        Ok(script.split(|character: char| !character.is_alphanumeric() && character != '_').any(|word| word == name))
    }
}

fn read_archive_arguments(kernel: &Kernel, path: &Path, device: &DeviceInfo) -> Result<Arguments> {
    let (mut archive, mut entries) = (npz::Archive::open(path)?, IndexMap::new());
    for entry in archive.names() {
        match find_argument(kernel, &entry).map(|variable| &variable.name) {
            Some(name) if entries.contains_key(name) => {
                return Err(create_input_error(format!("{} holds `{name}` twice", path.display())));
            }
            Some(name) => drop(entries.insert(name.clone(), entry)),
            None => warn(format!("warning: `{entry}` in {} is no argument of `{}`", path.display(), kernel.name)),
        }
    }
    archive.check_capacity(entries.values().map(String::as_str), device)?;
    let mut arguments = Arguments::new();
    for (name, entry) in entries {
        match find_string(kernel, &kernel.variables[&name]) {
            Some(string) if let Some(text) = archive.read_text(&entry)? => {
                for (name, value) in string.encode_text(&text) {
                    arguments.set(name, HostArray::scalar(Type::I32, value));
                }
            }
            _ => arguments.set(name, archive.read(&entry, device.max_allocation)?),
        }
    }
    Ok(arguments)
}

fn find_argument<'a>(kernel: &'a Kernel, name: &str) -> Option<&'a Variable> {
    let exact = kernel.arguments().find(|variable| *variable.name == *name);
    exact.or_else(|| kernel.arguments().find(|variable| variable.name.eq_ignore_ascii_case(name)))
}

/// The scalar string whose first character is in `variable`.
fn find_string<'a>(kernel: &'a Kernel, variable: &Variable) -> Option<&'a Entity> {
    kernel.interface.as_ref()?.find_character(&variable.name).filter(|_| variable.is_scalar())
}

/// Reads a value in Fortran's or Python's spelling.
fn parse_value(text: &str, ty: Type) -> Option<Value> {
    let real = |text: &str| text.trim().replace(['d', 'D'], "e").parse::<f64>().ok();
    let value = match ty {
        Type::Logical(_) => match text.trim_matches('.').to_lowercase().as_str() {
            "true" | "t" | "1" => Value::Bool(true),
            "false" | "f" | "0" => Value::Bool(false),
            _ => return None,
        },
        Type::Real(_) => Value::Real(real(text)?),
        Type::Complex(_) => Value::Complex(match text.trim_matches(['(', ')']).split_once(',') {
            Some((re, im)) => Complex64::new(real(re)?, real(im)?),
            None => text.trim_matches(['(', ')']).parse().ok()?,
        }),
        _ => Some(Value::Int(text.parse().ok()?)).filter(|value| value.convert(ty) == *value)?,
    };
    Some(value.convert(ty))
}
