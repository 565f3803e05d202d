//! Random Fortran loop programs. They compute in integers, so a reordered sum is still exact.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

/// Every subscript that the generator writes stays within these bounds.
const DECLARATIONS: &str = "subroutine f(n, m, a, b, c, x, y, z, at, s)
integer n, m, at(0:n + m + 1)
integer(8), dimension(0:n + m + 1, 0:n + m + 1) :: a, b, c, v, p
integer(8), dimension(0:n + m + 1) :: x, y, z, w
integer(8) s, t, u
";

/// The lines of the body. Deleting an assignment leaves a valid program.
pub fn body(rng: &mut ChaCha8Rng) -> Vec<String> {
    // Most programs must be regular, or few scripts would be legal.
    let irregular_probability = *[0.0, 0.1, 0.25, 0.5].choose(rng).unwrap();
    let mut writer = Writer { rng, irregular_probability, lines: vec![], loops: vec![], defined: vec![] };
    for _ in 0..*[1, 1, 2, 2, 3].choose(writer.rng).unwrap() {
        if writer.rng.random_bool(0.1) { writer.emit_time_loop() } else { writer.emit_nest() }
    }
    writer.lines
}

pub fn source(body: &[String]) -> String {
    format!("{DECLARATIONS}{}\nend\n", body.join("\n"))
}

struct Writer<'a> {
    rng: &'a mut ChaCha8Rng,
    irregular_probability: f64,
    lines: Vec<String>,
    loops: Vec<&'static str>,
    /// The locals that are defined at the current line.
    defined: Vec<&'static str>,
}

impl Writer<'_> {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(self.rng).unwrap().clone()
    }

    fn sample_irregular(&mut self) -> bool {
        self.rng.random_bool(self.irregular_probability)
    }

    fn pick_counter(&mut self) -> &'static str {
        self.loops.choose(self.rng).copied().unwrap_or("1")
    }

    fn emit_line(&mut self, text: String) {
        self.lines.push(format!("{}{text}", "  ".repeat(self.loops.len())));
    }

    fn emit_nest(&mut self) {
        let (name, outer, size) = (["i", "j", "k"][self.loops.len()], self.pick_counter(), self.pick(&["n", "n", "m"]));
        let bounds = match if self.sample_irregular() { self.rng.random_range(0..7) } else { 7 } {
            0 => format!("{outer}, {size}"),
            1 => format!("1, {outer} - 1"),
            2 => format!("{size}, 1, -1"),
            3 => format!("1, {size}, 2"),
            4 => format!("1, at({outer})"),
            5 => format!("2, {size} - 1"),
            6 => format!("1, min({size}, 3)"),
            _ => format!("1, {size}"),
        };
        self.emit_line(format!("do {name} = {bounds}"));
        self.loops.push(name);
        self.emit_block();
        self.loops.pop();
        self.emit_line("end do".into());
    }

    fn emit_block(&mut self) {
        let defined = self.defined.len();
        for _ in 0..self.pick(&[1, 1, 1, 2, 2, 3]) {
            match self.rng.random_range(0..20) {
                _ if self.lines.len() > 14 => self.emit_assignment(),
                0..9 if self.loops.len() < 3 && self.rng.random_ratio(2, 1 + self.loops.len() as u32) => {
                    self.emit_nest()
                }
                9 | 10 => self.emit_guard(),
                11..14 => self.emit_temporary(),
                15 => self.emit_recurrence(),
                14 if self.loops.len() == 1 => self.emit_scratch_array(),
                _ => self.emit_assignment(),
            }
        }
        self.defined.truncate(defined);
    }

    fn emit_guard(&mut self) {
        let (first, second, data) = (self.pick_counter(), self.pick_counter(), self.generate_operand());
        let condition = self.pick(&[
            format!("{first} < {second} + 1"),
            format!("{first} > 2"),
            format!("mod({first}, 2) == 0"),
            format!("{first} == m"),
            format!("{data} > 0"),
        ]);
        self.emit_line(format!("if ({condition}) then"));
        self.emit_block();
        if self.rng.random_bool(0.3) {
            self.emit_line("else".into());
            self.emit_assignment();
        }
        self.emit_line("end if".into());
    }

    fn emit_temporary(&mut self) {
        let (name, value) = (self.pick(&["t", "u"]), self.generate_value());
        self.emit_line(format!("{name} = {value}"));
        self.defined.push(name);
        if self.loops.len() < 3 && self.rng.random() {
            self.emit_nest();
        }
        let target = self.generate_element(true);
        self.emit_line(format!("{target} = {name} + 1"));
    }

    /// Emits a prefix sum or an argmax reduction.
    fn emit_recurrence(&mut self) {
        let (counter, value, target) =
            (self.loops[self.loops.len() - 1], self.generate_operand(), self.generate_element(true));
        let comparison = self.pick(&[">", ">=", "<"]);
        let lines = self.pick(&[
            vec![format!("s = s + {value}"), format!("{target} = s")],
            vec![format!("{target} = s"), format!("s = max(s, {value})")],
            vec![format!("x({counter}) = x({counter} - 1) + {value}")],
            vec![
                format!("if ({value} / 300 {comparison} s) then"),
                format!("s = {value} / 300"),
                format!("y(0) = {counter}"),
                "end if".into(),
            ],
        ]);
        lines.into_iter().for_each(|line| self.emit_line(line));
    }

    /// Emits a time loop that fills a scratch array and copies it back, with other statements around the copy.
    fn emit_time_loop(&mut self) {
        let (scratch, range) = (self.pick(&["w", "y"]), self.pick(&["1, n", "1, n", "2, m"]));
        let copied = if self.sample_irregular() { self.pick(&["1, n - 1", "0, n"]) } else { range };
        self.emit_line("do k = 1, m".into());
        self.loops.push("k");
        let fill = format!("{scratch}(i) = x(i - 1) - 2 * x(i + 1) + {}", self.pick(&["z(i)", "k", "x(0)"]));
        for (bounds, statement) in [(range, fill), (copied, format!("x(i) = {scratch}(i)"))] {
            [format!("do i = {bounds}"), statement, "end do".into()].into_iter().for_each(|line| self.emit_line(line));
            match self.rng.random_range(0..6) {
                0 => self.emit_assignment(),
                1 => self.emit_line("x(0) = x(n) + 1".into()),
                2 => self.emit_line("s = s + x(1)".into()),
                _ => {}
            }
        }
        self.loops.pop();
        self.emit_line("end do".into());
        if range != copied && scratch == "w" {
            self.lines.insert(0, "w = 1".into());
        }
    }

    fn emit_scratch_array(&mut self) {
        self.lines.push("  do j = 0, n + m + 1".into());
        let source = self.pick(&["a(j, i)", "c(i, j)", "z(j) + i"]);
        self.lines.extend([format!("    w(j) = {source}"), "  end do".into()]);
        self.defined.push("w");
        self.emit_nest();
    }

    fn emit_assignment(&mut self) {
        let scalars: Vec<_> = self.defined.iter().copied().filter(|name| *name != "w").collect();
        let target = match scalars.choose(self.rng) {
            Some(local) if self.rng.random_bool(0.4) => local.to_string(),
            _ if self.rng.random_bool(0.08) => "s".into(),
            _ => self.generate_element(true),
        };
        let value = self.generate_value();
        let value = self.pick(&[
            format!("{target} + {value}"),
            format!("{target} + {value}"),
            format!("max({target}, {value})"),
            format!("2 * {target} - {value}"),
            value.clone(),
            value,
        ]);
        self.emit_line(format!("{target} = {value}"));
    }

    fn generate_value(&mut self) -> String {
        let (first, second) = (self.generate_operand(), self.generate_operand());
        self.pick(&[
            format!("{first} + 3 * {second}"),
            format!("{first} * {second}"),
            format!("ieor({first}, {second})"),
            first,
        ])
    }

    fn generate_operand(&mut self) -> String {
        match self.defined.choose(self.rng).copied().filter(|_| self.rng.random()) {
            Some("w") => format!("w({})", self.generate_subscript("j")),
            Some(local) => local.into(),
            None if self.rng.random_bool(0.1) => format!("int({}, 8)", self.pick_counter()),
            None if self.sample_irregular() && self.rng.random_bool(0.1) => "s".into(),
            None => self.generate_element(false),
        }
    }

    /// `c` and `z` are only read.
    fn generate_element(&mut self, is_target: bool) -> String {
        let first = if is_target { "i" } else { self.pick_counter() };
        let second = if is_target && self.loops.len() > 1 { "j" } else { self.pick_counter() };
        let (first, second) = (self.generate_subscript(first), self.generate_subscript(second));
        let choice = self.rng.random_range(0..if is_target { 2 } else { 4 }).min(2);
        match self.rng.random_bool(if self.loops.len() > 1 { 0.75 } else { 0.2 }) {
            true if self.sample_irregular() => format!("{}({second}, {first})", ["a", "b", "c"][choice]),
            true => format!("{}({first}, {second})", ["a", "b", "c"][choice]),
            false => format!("{}({first})", ["x", "y", "z"][choice]),
        }
    }

    fn generate_subscript(&mut self, counter: &'static str) -> String {
        let counter = if self.loops.contains(&counter) { counter } else { self.pick_counter() };
        match if self.sample_irregular() { self.rng.random_range(0..9) } else { 9 } {
            0 | 1 => format!("{counter} - 1"),
            2 | 3 => format!("{counter} + 1"),
            4 => format!("n + m + 1 - {counter}"),
            5 => format!("at({counter})"),
            6 => format!("{counter} / 2"),
            7 => self.pick(&["1", "n"]).into(),
            8 => self.pick_counter().into(),
            _ => counter.into(),
        }
    }
}
