//! The result of a check, as text and as JSON.

use std::fmt::{self, Display, Formatter};

use indexmap::IndexMap;
use serde::Serialize;

use crate::diag::{Error, ErrorKind, Result};

/// The result of a check.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The name of the kernel.
    pub kernel: String,
    /// The name of the device that ran the kernel.
    pub device: String,
    /// The code generation target.
    pub target: String,
    /// A description of the reference.
    pub reference: String,
    /// Whether no trial had a mismatch.
    pub passed: bool,
    /// The trials end with the first that finds a difference.
    pub trials: Vec<Trial>,
    /// The `file:line` of each assignment to an argument that no conclusive trial reaches.
    pub unreached: Vec<String>,
}

/// One call of the kernel and of the reference.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Trial {
    /// The scalar arguments, except random floating-point ones.
    pub scalars: IndexMap<String, String>,
    /// The distribution of the array data.
    pub data: String,
    /// Why the trial is inconclusive, if it is.
    pub skipped: Option<String>,
    /// The number of elements that the reference modifies and the kernel matches.
    pub agreeing: usize,
    /// The number of elements that are non-finite on both sides, or ill-conditioned in the reference.
    pub unjudged: usize,
    /// The largest relative error among the elements that agree.
    pub error: f64,
    /// One entry for each argument with mismatched elements.
    pub differences: Vec<Difference>,
    /// The run time of the kernel in milliseconds.
    pub kernel_ms: f64,
    /// The run time of the reference in milliseconds.
    pub reference_ms: f64,
}

/// The mismatched elements of one argument.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Difference {
    /// The name of the argument.
    pub variable: String,
    /// Its total number of elements.
    pub elements: usize,
    /// The number of mismatched elements.
    pub wrong: usize,
    /// The number of mismatched elements that still hold their input value.
    pub unwritten: usize,
    /// The number of mismatched elements that the reference does not modify.
    pub overwritten: usize,
    /// The relative tolerance.
    pub tolerance: f64,
    /// The first mismatched element in storage order.
    pub first: Element,
    /// The element with the largest error.
    pub worst: Element,
}

/// One mismatched element.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Element {
    /// The subscripts, relative to the declared lower bounds.
    pub subscripts: Vec<i64>,
    /// The value that the kernel computed.
    #[serde(rename = "got")]
    pub actual: String,
    /// The value that the reference computed.
    pub expected: String,
}

impl Report {
    /// The report if it passed, else an error of kind `Mismatch` that shows it.
    pub fn into_result(self) -> Result<Report> {
        if self.passed { Ok(self) } else { Err(Error::new(ErrorKind::Mismatch, self.to_string())) }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} on {} ({})\nreference: {}", self.kernel, self.device, self.target, self.reference)?;
        self.trials.iter().try_for_each(|trial| writeln!(f, "{trial}"))?;
        if let [first, others @ ..] = &self.unreached[..] {
            let more = if others.is_empty() { String::new() } else { format!(" or {} more lines", others.len()) };
            writeln!(f, "note: no trial reaches {first}{more}")?;
        }
        let count = self.trials.iter().filter(|trial| trial.skipped.is_none()).count();
        match (self.passed, count) {
            (true, 1) => write!(f, "passed: {} agrees with the reference", self.kernel),
            (true, _) => write!(f, "passed: {} agrees with the reference in {count} trials", self.kernel),
            (false, _) => write!(f, "FAILED: {} differs from the reference", self.kernel),
        }
    }
}

impl Display for Trial {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let scalars: String = self.scalars.iter().map(|(name, value)| format!("{name}={value} ")).collect();
        if let Some(reason) = &self.skipped {
            return write!(f, "  skipped  {scalars}\n           {reason}");
        } else if !self.differences.is_empty() {
            write!(f, "  WRONG    {scalars}({} data)", self.data)?;
            return self.differences.iter().try_for_each(|difference| write!(f, "\n{difference}"));
        }
        write!(f, "  ok       {scalars}({} data)\n           {} elements", self.data, self.agreeing)?;
        if self.unjudged > 0 {
            write!(f, " ({} more are not finite or ill-conditioned)", self.unjudged)?;
        }
        write!(f, ", error {:.1e}, kernel {:.3} ms, reference {:.3} ms", self.error, self.kernel_ms, self.reference_ms)
    }
}

impl Display for Difference {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { variable, elements, wrong, tolerance, .. } = self;
        write!(f, "    {variable}: {wrong} of {elements} elements differ (relative tolerance {tolerance:.1e})")?;
        for (count, description) in
            [(self.unwritten, "never written"), (self.overwritten, "overwritten where the reference writes nothing")]
        {
            if count > 0 {
                write!(f, ", {count} {description}")?;
            }
        }
        [("first", &self.first), ("worst", &self.worst)].into_iter().try_for_each(|(label, element)| {
            let subscripts: Vec<String> = element.subscripts.iter().map(i64::to_string).collect();
            let subscript_list =
                if subscripts.is_empty() { String::new() } else { format!("({})", subscripts.join(", ")) };
            write!(
                f,
                "\n      {label}: {variable}{subscript_list} is {}, the reference gives {}",
                element.actual, element.expected
            )
        })
    }
}
