//! The facts about one offloaded kernel that the report prints.

use std::fmt;

use serde_json::{Value, json};

use crate::analysis::Count;
use crate::codegen::Component;
use crate::diag::Span;
use crate::ir::Name;

#[derive(Clone)]
pub struct KernelSummary {
    /// The first and the last line of a region. `None` for a whole procedure.
    pub lines: Option<[Span; 2]>,
    /// The name under which the running program reports it.
    name: Name,
    /// A function of the sizes.
    launches: String,
    width: String,
    pub is_parallel: bool,
    fallback_conditions: Vec<String>,
}

impl KernelSummary {
    pub fn new(Component { kernel, plan, fallback_conditions, .. }: &Component) -> Self {
        Self {
            lines: None,
            name: kernel.name.clone(),
            launches: format_launches(&plan.launches()),
            width: format_count(&plan.estimate_parallel_width()),
            is_parallel: !kernel.is_serial(),
            fallback_conditions: fallback_conditions.clone(),
        }
    }

    pub fn format_lines(&self) -> Option<String> {
        let [first, last] = self.lines.as_ref()?;
        let last_line = last.line().filter(|line| Some(*line) != first.line());
        Some(format!("{first}{}", last_line.map(|line| format!("-{line}")).unwrap_or_default()))
    }

    pub fn to_json(&self) -> Value {
        json!({
            "name": &*self.name,
            "lines": self.format_lines(),
            "launches": self.launches,
            "parallel": self.is_parallel,
            "parallel_width": self.width,
            "host_conditions": self.fallback_conditions,
        })
    }
}

/// Prints the host's copy of a scalar, which lowering names `n copy 3`, as `n`.
fn format_count(count: &Count) -> String {
    let text = count.to_string();
    let mut pieces = text.split(" copy ");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |joined, piece| joined + piece.trim_start_matches(|digit: char| digit.is_ascii_digit()))
}

/// Leaves out the conditions on launches, which can be long and name temporaries.
fn format_launches(count: &Count) -> String {
    let (exact, upper_bound) = (format_count(count), format_count(&count.assume_conditions()));
    if exact == upper_bound { exact } else { format!("at most {upper_bound}") }
}

impl fmt::Display for KernelSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let launches = &self.launches;
        write!(f, "{launches} {}, ", if launches == "1" { "launch" } else { "launches" })?;
        match self.is_parallel {
            true => write!(f, "width {}", self.width)?,
            false => f.write_str("serial")?,
        }
        match &self.fallback_conditions[..] {
            [] => Ok(()),
            conditions => write!(f, "; on the host if {}", conditions.join(", or ")),
        }
    }
}
