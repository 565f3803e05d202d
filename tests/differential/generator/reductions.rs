//! Reductions, scans and searches, and loops that resemble them but must keep their order.

use super::Generator;
use super::scope::{Operand, Rank, Scope};
use super::variables::Values;
use crate::program::{Statement, Type};

/// Reordering a sum of positive terms, or a product, changes it by less than one epsilon for each operation.
const REORDERING_TOLERANCE: Values = Values::Approximate("32 + 2*n");

impl Generator<'_> {
    fn generate_dyadic_reference(&mut self, scope: &Scope, data_type: Type) -> String {
        let extents: &[&str] = if scope.columns.is_empty() || self.random.draw_bool(30) { &["n"] } else { &["n", "m"] };
        let array = self.declare_array("q", data_type, extents, Values::Dyadic);
        self.generate_reference(scope, &array)
    }

    /// Generates a term with so few significant bits that every partial sum is exact in single precision.
    pub fn generate_exact_term(&mut self, scope: &Scope, data_type: Type) -> String {
        match (data_type, self.random.draw(0..=2)) {
            (Type::Integer, _) => format!("({})", self.generate_vector_value(scope, data_type)),
            (Type::Real(_), 0) => format!("anint({})", self.generate_vector_value(scope, data_type)),
            (Type::Real(_), 1) => [(); 2].map(|()| self.generate_dyadic_reference(scope, data_type)).join("*"),
            _ => self.generate_dyadic_reference(scope, data_type),
        }
    }

    /// Generates a sum into a scalar, into rows, columns or bins, or a running sum.
    pub fn generate_exact_reduction(&mut self, scope: &Scope) -> Statement {
        let (random, data_type) = (self.random, self.choose_type());
        let is_nested = random.draw_bool(50);
        let outer_scope = if is_nested { scope.enter_column_loop(&["j"]) } else { scope.clone() };
        let (mut header, body_scope) = self.generate_row_loop(&outer_scope);
        let (term, bin) =
            (self.generate_exact_term(&body_scope, data_type), self.generate_value(&body_scope, Type::Integer));
        let total = self.declare_scalar("total", data_type, Values::Dyadic).designator;
        let mut declare_vector = |extent| self.declare_array("sums", data_type, &[extent], Values::Dyadic).designator;
        let (target, store) = match random.draw(0..=5) {
            0 | 1 if is_nested => (format!("{}(i)", declare_vector("n")), String::new()),
            2 | 3 if is_nested => (format!("{}(j)", declare_vector("m")), String::new()),
            0 | 1 => (total.clone(), format!("{}(i) = {total}", declare_vector("n"))),
            4 => (format!("{}(1 + modulo({bin}, 7))", declare_vector("7")), String::new()),
            _ => (total.clone(), String::new()),
        };
        let guard = if random.draw_bool(25) {
            format!("if ({}) ", self.generate_condition(&body_scope))
        } else {
            String::new()
        };
        let update = format!("{guard}{target} = {target} {} {term}\n{store}", random.choose(&["+", "+", "-"]));
        let mut body = vec![Statement::from_text(update)];
        if random.draw_bool(30) {
            body.insert(random.draw(0..=1), self.generate_assignment(&body_scope));
        }
        if is_nested {
            header.insert_str(0, "do j = 1, m\n");
        }
        if target == total && random.draw_bool(60) {
            header.insert_str(0, &format!("{total} = 0\n"));
        }
        Statement::from_block(header, body, "end do\n".repeat(1 + usize::from(is_nested)))
    }

    /// Computes the mean of a vector or of each column, and generates a loop that may use it.
    pub fn generate_mean_and_use(&mut self, scope: &Scope) -> Statement {
        let (data_type, is_nested) = (self.choose_type(), self.random.draw_bool(60));
        let scope = if is_nested { scope.enter_column_loop(&["j"]) } else { scope.clone() };
        let term = self.generate_exact_term(&scope.enter_row_loop(&["i"]), data_type);
        let mean = self.declare_local("mean", data_type, "", "");
        let (loop_header, footer) = if is_nested { ("do j = 1, m", "end do") } else { ("", "") };
        let header = format!(
            "{loop_header}
             {mean} = 0
             do i = 1, n
             {mean} = {mean} + {term}
             end do
             {mean} = {mean}/(n + 1)"
        );
        let scope = scope.with_operand(Operand::new(&mean, data_type, Rank::Scalar));
        Statement::from_block(header, vec![self.generate_row_statement(&scope)], footer)
    }

    pub fn generate_intrinsic_reduction(&mut self, scope: &Scope) -> Statement {
        let data_type = if self.random.draw_bool(25) { Type::Integer } else { self.choose_real_type() };
        let scope = scope.with_rows(&[self.random.choose(&["1:n", "1:n", "2:n:2"])]);
        let (term, value) =
            (self.generate_exact_term(&scope, data_type), self.generate_vector_value(&scope, data_type));
        let reduction = match self.random.draw(0..=6) {
            0 => format!("sum({term})"),
            1 => format!("sum({term}, mask={value} > 0)"),
            2 => format!("dot_product({term}, {})", self.generate_dyadic_reference(&scope, data_type)),
            3 => format!("count({value} > 0)"),
            4 => format!("merge(1, 0, {}({value} > 1))", self.random.choose(&["any", "all"])),
            5 => format!("{}({value}, dim=1)", self.random.choose(&["minloc", "maxloc"])),
            _ => format!("{}({value})", self.random.choose(&["minval", "maxval"])),
        };
        Statement::from_text(format!(
            "{} = {reduction}",
            self.declare_scalar("total", data_type, Values::General).designator
        ))
    }

    /// Generates a search for an extremum and its index. Exact terms give many ties.
    pub fn generate_search(&mut self, scope: &Scope) -> Statement {
        let data_type = self.choose_real_type();
        let (header, scope) = self.generate_row_loop(scope);
        let value = match self.random.draw_bool(50) {
            true => self.generate_exact_term(&scope, data_type),
            false => self.generate_vector_value(&scope, data_type).to_string(),
        };
        let best = self.declare_scalar("best", data_type, Values::General).designator;
        let index = self.declare_scalar("location", Type::Integer, Values::General).designator;
        let update = match self.random.choose(&[">", ">=", "<", "max", "min"]) {
            intrinsic @ ("max" | "min") => format!("{best} = {intrinsic}({best}, {value})"),
            operator => format!("if ({value} {operator} {best}) then\n{best} = {value}\n{index} = i\nend if"),
        };
        Statement::from_text(format!("{header}\n{update}\nend do"))
    }

    pub fn generate_matrix_product(&mut self, _scope: &Scope) -> Statement {
        let data_type = self.choose_type();
        let [c, a, b] = [("c", "n"), ("q", "n"), ("q", "m")]
            .map(|(prefix, rows)| self.declare_array(prefix, data_type, &[rows, "m"], Values::Dyadic).designator);
        if self.random.draw_bool(25) {
            return Statement::from_text(format!("{c}(1:n, 1:m) = matmul({a}(1:n, 1:m), {b}(1:m, 1:m))"));
        }
        let mut loops = ["do i = 1, n", "do j = 1, m", "do k = 1, m"];
        self.random.shuffle(&mut loops);
        let (factor, subscripts) = (self.random.choose(&["", "2*"]), self.random.choose(&["k, j", "j, k"]));
        let update = format!("{c}(i, j) = {c}(i, j) + {factor}{a}(i, k)*{b}({subscripts})");
        Statement::from_text(format!("{}\n{update}\n{}", loops.join("\n"), "end do\n".repeat(3)))
    }

    /// Generates a sum of positive terms or a product of factors near 1, optionally with all partial results.
    pub fn generate_approximate_reduction(&mut self, scope: &Scope) -> Statement {
        let (data_type, scope) = (self.choose_real_type(), scope.enter_row_loop(&["i"]));
        let value = self.generate_vector_value(&scope, data_type);
        let operation = self.random.choose(&[
            format!("+ abs({value})"),
            format!("+ ({value})**2"),
            format!("* (1 + ({value})/(4*n))"),
        ]);
        let total = self.declare_scalar("total", data_type, REORDERING_TOLERANCE).designator;
        let partial = self.declare_array("partial", data_type, &["n"], REORDERING_TOLERANCE).designator;
        Statement::from_text(match self.random.draw(0..=3) {
            0 => {
                format!("if (n > 0) {partial}(1) = 1\ndo i = 2, n\n{partial}(i) = {partial}(i - 1) {operation}\nend do")
            }
            1 => format!("{total} = 1\ndo i = 1, n\n{total} = {total} {operation}\n{partial}(i) = {total}\nend do"),
            _ => format!("{total} = 1\ndo i = 1, n\n{total} = {total} {operation}\nend do"),
        })
    }

    /// Generates a sum whose result depends on the rounding of each sequential partial sum.
    pub fn generate_order_dependent_sum(&mut self, scope: &Scope) -> Statement {
        let (data_type, scope) = (self.choose_real_type(), scope.enter_row_loop(&["i"]));
        let [term, total, previous, error] =
            ["term", "total", "previous", "error"].map(|prefix| self.declare_local(prefix, data_type, "", ""));
        let shift = format!("(1/epsilon({total}))");
        let (values, initial_value, update, result) = match self.random.draw(0..=2) {
            0 => {
                let update = format!(
                    "{term} = {term} - {error}
                     {previous} = {total}
                     {total} = {total} + {term}
                     {error} = ({total} - {previous}) - {term}"
                );
                (Values::General, "0", update, total.clone())
            }
            1 => {
                // The sum of the rounding errors is a reduction of its own, which may be reordered.
                let update = format!(
                    "{previous} = {total}
                     {total} = {total} + {term}
                     {error} = {error} + (({previous} - {total}) + {term})"
                );
                (REORDERING_TOLERANCE, &*shift, update, format!("({total} - {shift}) + {error}"))
            }
            _ => {
                (Values::General, "0.25", format!("{total} = (({total} + {term}) + {shift}) - {shift}"), total.clone())
            }
        };
        let value = self.generate_vector_value(&scope, data_type);
        let target = self.declare_scalar("result", data_type, values).designator;
        Statement::from_text(format!(
            "{total} = {initial_value}
             {error} = 0
             do i = 1, n
             {term} = abs({value})
             {update}
             end do
             {target} = {result}"
        ))
    }

    /// Generates an exact product whose sequential partial results are finite, although the factors alone overflow.
    pub fn generate_extreme_product(&mut self, scope: &Scope) -> Statement {
        let (data_type, scope) = (self.choose_real_type(), scope.enter_row_loop(&["i"]));
        let total = self.declare_scalar("product", data_type, Values::General).designator;
        let partial = self.declare_array("partial", data_type, &["n"], Values::General).designator;
        let (initial_value, factor) = match self.random.draw_bool(50) {
            true => ("0".to_owned(), format!("(4 + ({}))", self.generate_vector_value(&scope, data_type))),
            false => (format!("tiny({total})"), format!("merge(4, 1, 4*i <= 3*maxexponent({total}))")),
        };
        let store = if self.random.draw_bool(50) { format!("{partial}(i) = {total}") } else { String::new() };
        Statement::from_text(format!(
            "{total} = {initial_value}\ndo i = 1, n\n{total} = {total}*{factor}\n{store}\nend do"
        ))
    }
}
