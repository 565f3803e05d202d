//! `explain`.

use std::io::Write;

use super::arguments::{DataOptions, ExplainOptions, Source};
use super::output::{Printer, print};
use crate::diag::Result;
use crate::explain::Explanation;
use crate::runtime::write_atomically;

pub fn explain(source: &Source, data: &DataOptions, options: &ExplainOptions, printer: Printer) -> Result<()> {
    options.html.iter().try_for_each(|page| source.reject_overwriting_input(page))?;
    let (kernel, device) = (source.load()?, source.device()?);
    let arguments = source.collect_arguments(&kernel, data.inputs.as_deref(), &device)?;
    let schedule = source.schedule(&kernel, Some(&device), &arguments)?;
    let mut explanation = Explanation::of(&schedule, source.request()?.script_text()?.is_some(), &device)?;
    if options.script_only {
        return print(&explanation.script);
    } else if !options.no_run {
        explanation.measure(&schedule, &device, &arguments, data.seed);
    }
    if let Some(path) = &options.html {
        write_atomically(path, |file| file.write_all(explanation.html().as_bytes()))?;
    }
    printer.report(&explanation, &explanation)
}
