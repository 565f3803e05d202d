//! An explanation as one page that needs no other file.

use std::sync::Arc;

use indexmap::IndexMap;

use super::{Explanation, LoopReport, Measurement};
use crate::diag::SourceFile;

/// Lines of source shown before the first loop of a file and after its last.
const CONTEXT_LINE_COUNT: usize = 60;

fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

impl Explanation {
    pub fn html(&self) -> String {
        let files = self.loops.iter().filter_map(|loop_report| loop_report.span.file());
        let files: IndexMap<&str, &Arc<SourceFile>> = files.map(|file| (file.name(), file)).collect();
        let anchor = |loop_report: &LoopReport| {
            Some((files.get_index_of(loop_report.span.file()?.name())?, loop_report.span.line()?))
        };
        let section =
            |title: &str, body: String| if body.is_empty() { body } else { format!("<h2>{title}</h2>\n{body}\n") };
        let listing =
            |text: &str| if text.is_empty() { String::new() } else { format!("<pre>{}</pre>", escape_html(text)) };

        let rows: String = self
            .loops
            .iter()
            .map(|loop_report| render_row(loop_report, anchor(loop_report).unwrap_or_default()))
            .collect();
        let counts = self
            .counts
            .iter()
            .map(|(name, formula)| format!("<tr><th>{name}<td><code>{}</code>\n", escape_html(formula)));
        let roofline = match &self.measurement {
            Some(measured) => format!(
                "<p class=figures>{}</p>\n{}",
                escape_html(&measured.to_string()),
                render_plot(measured, &self.kernel).unwrap_or_default()
            ),
            None => listing(self.not_measured.as_deref().unwrap_or_default()),
        };
        let sources = files.values().enumerate().map(|(number, file)| {
            let loops = self.loops.iter().filter_map(|loop_report| {
                Some((anchor(loop_report).filter(|coordinate| coordinate.0 == number)?.1, loop_report))
            });
            render_source(number, file, &loops.collect::<Vec<_>>())
        });
        let (name, device) = (escape_html(&self.kernel), escape_html(&format!("{} ({})", self.device, self.target)));
        [
            "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n<meta name=viewport content=\"width=device-width\">\n".into(),
            format!("<title>{name}: fortile explain</title>\n<style>\n{}</style>\n", include_str!("page.css")),
            format!("<h1>{name}</h1>\n<p class=soft>on {device}</p>\n"),
            self.serial_warning().map(|warning| format!("<p class=warning>{}</p>\n", escape_html(&warning))).unwrap_or_default(),
            section("Loops", format!("<table>\n<tr><th>loop<th>line<th>verdict<th>how it runs\n{rows}</table>")),
            section("Roofline", roofline),
            section("Counts", format!("<table>\n{}</table>", counts.collect::<String>())),
            section("Source", sources.collect()),
            section("Script", listing(&self.script)),
            section("Remarks", listing(&self.remarks.iter().map(|remark| format!("{remark}\n")).collect::<String>())),
            section("Generated code", listing(&self.code)),
        ]
        .concat()
    }
}

fn render_row(loop_report: &LoopReport, (file, line): (usize, usize)) -> String {
    let LoopReport { depth, verdict, .. } = loop_report;
    let remarks = [("Serial because", &loop_report.reason), ("To change that:", &loop_report.advice)];
    let remarks = remarks
        .iter()
        .filter_map(|(label, text)| Some(format!("<p class=soft>{label} {}</p>", escape_html(text.as_ref()?))));
    format!(
        "<tr><td style=\"padding-left:{depth}em\"><code>{}</code><td><a href=\"#f{file}-{line}\">{line}</a>\
         <td class={verdict}>{verdict}<td><p>{}</p>{}\n",
        escape_html(&loop_report.iname),
        escape_html(&loop_report.became.join(", ")),
        remarks.collect::<String>()
    )
}

/// The part of a file around its loops, each marked with its verdict.
fn render_source(number: usize, file: &SourceFile, loops: &[(usize, &LoopReport)]) -> String {
    let coordinate = || loops.iter().map(|(line, _)| *line);
    let shown = coordinate().min().unwrap_or(0).saturating_sub(CONTEXT_LINE_COUNT)
        ..=coordinate().max().unwrap_or(0) + CONTEXT_LINE_COUNT;
    let lines = (1..).zip(file.text().lines()).filter(|(line, _)| shown.contains(line)).map(|(line, text)| {
        let here = loops.iter().filter(|(coordinate, _)| *coordinate == line);
        let marks: String = here
            .map(|(_, loop_report)| {
                format!("  <b class={0}>◂ {1}: {0}</b>", loop_report.verdict, escape_html(&loop_report.iname))
            })
            .collect();
        format!("<span id=f{number}-{line}><span class=number>{line}</span>{}{marks}</span>\n", escape_html(text))
    });
    format!("<p class=soft>{}</p>\n<pre>{}</pre>\n", escape_html(file.name()), lines.collect::<String>())
}

/// GFLOP/s against operations for each byte, on logarithmic axes. `None` for a kernel without both counts.
fn render_plot(measured: &Measurement, name: &str) -> Option<String> {
    const LEFT: f64 = 64.0;
    const RIGHT: f64 = 610.0;
    const TOP: f64 = 14.0;
    const BOTTOM: f64 = 300.0;
    let (flops, bytes) =
        measured.flops.zip(measured.least_bytes).filter(|(flops, bytes)| *flops > 0.0 && *bytes > 0.0)?;
    let (peak, bandwidth) = (measured.limits.gflops, measured.limits.gigabytes_per_second);
    let (intensity, rate, ridge) = (flops / bytes, flops / measured.median_ms / 1e6, peak / bandwidth);
    let decades = |low: f64, high: f64| (low.log10().floor() as i32, high.log10().ceil() as i32);
    let x_decades = decades(intensity.min(ridge) / 3.0, intensity.max(ridge) * 3.0);
    let (first, last) = (10f64.powi(x_decades.0), 10f64.powi(x_decades.1));
    let y_decades = decades((rate / 2.0).min(bandwidth * first), peak.max(rate) * 2.0);
    let to_fraction = |value: f64, (low, high): (i32, i32)| (value.log10() - f64::from(low)) / f64::from(high - low);
    let x = |value| (LEFT + (RIGHT - LEFT) * to_fraction(value, x_decades)).round();
    let y = |value| (BOTTOM - (BOTTOM - TOP) * to_fraction(value, y_decades)).round();
    let text =
        |x: f64, y: f64, anchor: &str, text: &str| format!("<text x={x} y={y} text-anchor={anchor}>{text}</text>");
    let tick = |power: i32| format!("{:.*}", (-power).max(0) as usize, 10f64.powi(power));

    let mut parts = vec![];
    for power in x_decades.0..=x_decades.1 {
        let coordinate = x(10f64.powi(power));
        parts.push(format!(
            "<path class=grid d=\"M{coordinate} {TOP}V{BOTTOM}\"/>{}",
            text(coordinate, BOTTOM + 16.0, "middle", &tick(power))
        ));
    }
    for power in y_decades.0..=y_decades.1 {
        let coordinate = y(10f64.powi(power));
        parts.push(format!(
            "<path class=grid d=\"M{LEFT} {coordinate}H{RIGHT}\"/>{}",
            text(LEFT - 6.0, coordinate + 4.0, "end", &tick(power))
        ));
    }
    let (anchor, gap) = if x(intensity) > (LEFT + RIGHT) / 2.0 { ("end", -8.0) } else { ("start", 8.0) };
    parts.extend([
        format!("<path class=roof d=\"M{LEFT} {}L{} {}H{}\"/>", y(bandwidth * first), x(ridge), y(peak), x(last)),
        text(RIGHT - 4.0, y(peak) - 6.0, "end", &format!("{peak:.0} GFLOP/s, {bandwidth:.0} GB/s")),
        format!("<g class=kernel><circle cx={} cy={} r=5 />", x(intensity), y(rate)),
        text(x(intensity) + gap, y(rate) + 17.0, anchor, &escape_html(name)) + "</g>",
        text((LEFT + RIGHT) / 2.0, BOTTOM + 36.0, "middle", "operations for each byte"),
        format!("<g transform=\"rotate(-90)\">{}</g>", text(-(TOP + BOTTOM) / 2.0, 12.0, "middle", "GFLOP/s")),
    ]);
    Some(format!("<svg viewBox=\"0 0 640 345\" role=img aria-label=\"Roofline plot\">\n{}\n</svg>", parts.join("\n")))
}
