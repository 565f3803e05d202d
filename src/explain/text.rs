//! An explanation for the terminal.

use std::fmt::{self, Display, Formatter};

use super::{Explanation, Measurement, Verdict};

impl Explanation {
    /// The warning for a kernel that runs on one work-item.
    pub(super) fn serial_warning(&self) -> Option<String> {
        let has_parallel_loop = self.loops.iter().any(|loop_report| loop_report.verdict != Verdict::Serial);
        let cause = if has_parallel_loop {
            "although --auto or a script might parallelize some of its loops"
        } else {
            "since no loop can be parallelized"
        };
        self.is_serial.then(|| format!("`{}` is SERIAL: it runs on one work-item, {cause}.", self.kernel))
    }
}

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} on {} ({})", self.kernel, self.device, self.target)?;
        self.serial_warning().iter().try_for_each(|warning| writeln!(f, "{warning}"))?;
        writeln!(f, "\nLoops")?;
        for loop_report in &self.loops {
            let indent = "  ".repeat(loop_report.depth + 1);
            writeln!(f, "{indent}{} ({}): {}", loop_report.iname, loop_report.place, loop_report.verdict)?;
            let became = Some(loop_report.became.join(", ")).filter(|text| !text.is_empty());
            for (label, text) in
                [("because", &loop_report.reason), ("runs as", &became), ("to change that", &loop_report.advice)]
            {
                text.iter().try_for_each(|text| writeln!(f, "{indent}  | {label}: {text}"))?;
            }
        }
        if !self.script.is_empty() {
            writeln!(f, "\nScript")?;
            self.script.lines().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        if !self.remarks.is_empty() {
            writeln!(f, "\nRemarks")?;
            self.remarks.iter().try_for_each(|remark| writeln!(f, "  {remark}"))?;
        }
        writeln!(f, "\nCounts")?;
        self.counts.iter().try_for_each(|(name, formula)| writeln!(f, "  {name:<15} {formula}"))?;
        match (&self.measurement, &self.not_measured) {
            (Some(measurement), _) => write!(f, "\nRoofline\n  {}", measurement.to_string().replace('\n', "\n  ")),
            (_, Some(reason)) => write!(f, "\nRoofline: not measured\n{reason}"),
            _ => Ok(()),
        }
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Verdict::Parallel => "parallel",
            Verdict::Reduction => "reduction",
            Verdict::Serial => "serial",
        })
    }
}

impl Display for Measurement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { median_ms, floor_ms, bound, limits, .. } = self;
        let scalars: Vec<String> = self.scalars.iter().map(|(name, value)| format!("{name}={value}")).collect();
        write!(f, "{median_ms:.4} ms{}{}", if scalars.is_empty() { "" } else { " at " }, scalars.join(" "))?;
        for (count, limit, unit) in
            [(self.flops, limits.gflops, "GFLOP/s"), (self.least_bytes, limits.gigabytes_per_second, "GB/s")]
        {
            match count {
                Some(count) => {
                    write!(f, "\n{:.1} {unit}, of {limit:.1} that the device reaches", count / median_ms / 1e6)?
                }
                None => write!(f, "\nits {unit} depend on the data")?,
            }
        }
        write!(f, "\n{:.1}% of the roofline: {bound} allows {floor_ms:.4} ms", 100.0 * floor_ms / median_ms)?;
        if floor_ms > median_ms {
            write!(f, " (a cache or tensor cores can beat that)")?;
        }
        Ok(())
    }
}
