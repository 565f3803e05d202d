//! Assignments, loops over rows and columns, and array syntax.

use super::Generator;
use super::scope::{Operand, Rank, Scope};
use super::variables::Values;
use crate::program::{Statement, Type};

impl Generator<'_> {
    pub fn choose_writable_array(&self, scope: &Scope, rank: Rank) -> Operand {
        self.choose_operand(scope, |operand| operand.is_writable && operand.rank == rank)
            .expect("a writable array of each rank is in scope")
    }

    /// Chooses the target of an assignment, mostly one with a dimension for each enclosing loop.
    fn choose_target(&self, scope: &Scope) -> Operand {
        let rank = if scope.columns.is_empty() { Rank::Vector } else { Rank::Matrix };
        let is_assignable = |operand: &Operand| operand.is_writable && scope.can_reference(operand);
        let preferred = self.choose_operand(scope, |operand| is_assignable(operand) && operand.rank == rank);
        let target =
            preferred.filter(|_| self.random.draw_bool(88)).or_else(|| self.choose_operand(scope, is_assignable));
        target.expect("a writable operand is in scope")
    }

    pub fn generate_assignment(&mut self, scope: &Scope) -> Statement {
        let target = self.choose_target(scope);
        let value_type =
            if matches!(target.data_type, Type::Real(_)) { self.choose_real_type() } else { target.data_type };
        let value = self.generate_value(scope, value_type);
        Statement::from_text(format!("{} = {value}", self.generate_reference(scope, &target)))
    }

    /// Generates an operation that raises a floating-point exception without its guard. Returns the guard and the value.
    fn generate_partial_operation(&mut self, scope: &Scope, vector: &Operand) -> (String, String) {
        let (element, data_type) = (self.generate_reference(scope, vector), vector.data_type);
        let (test, divisor) = self.random.choose(&[("/= 0", element.clone()), ("> 0", format!("sqrt({element})"))]);
        let quotient = self.generate_expression(scope, data_type, 0).divide(&divisor, 0.25);
        (format!("{element} {test}"), self.complete_value(scope, quotient, data_type).to_string())
    }

    /// Generates a statement of a loop body. It has no temporaries or jumps if `is_independent` is set.
    fn generate_body_statement(&mut self, scope: &Scope, is_independent: bool) -> Statement {
        let inner_scope = scope.enter_construct();
        let guarded_division_limit = if self.options.has_flag("-ffpe-trap=invalid,zero,overflow") { 19 } else { 13 };
        match self.random.draw(0..=29) {
            _ if scope.nesting_budget == 0 => self.generate_assignment(scope),
            0..=6 => self.generate_if(scope, |generator, scope| generator.generate_loop_body(scope, is_independent)),
            7..=10 if !is_independent => {
                let data_type = self.choose_type();
                let name = self.declare_local("t", data_type, "", "");
                let header = format!("{name} = {}", self.generate_value(scope, data_type));
                let inner_scope = inner_scope.with_operand(Operand::new(&name, data_type, Rank::Scalar));
                Statement::from_block(header, self.generate_loop_body(&inner_scope, false), "")
            }
            11 if !is_independent => {
                let header =
                    format!("if ({}) {}", self.generate_condition(scope), self.random.choose(&["cycle", "exit"]));
                Statement::from_block(header, vec![self.generate_assignment(scope)], "")
            }
            12 => {
                let header = format!("select case (mod({}, 4))", self.generate_expression(scope, Type::Integer, 1));
                let cases = ["case (:0)", "case (1, 3)"]
                    .map(|case| Statement::from_block(case, vec![self.generate_assignment(scope)], ""));
                Statement::from_block(header, cases.into(), "end select")
            }
            choice
                if choice <= guarded_division_limit
                    && let Some(vector) = &scope.dyadic_vector =>
            {
                let (guard, value) = self.generate_partial_operation(scope, vector);
                let target = self.generate_reference(scope, &self.choose_target(scope));
                Statement::from_text(format!("if ({guard}) {target} = {value}"))
            }
            _ => self.generate_assignment(scope),
        }
    }

    pub fn generate_loop_body(&mut self, scope: &Scope, is_independent: bool) -> Vec<Statement> {
        (0..self.random.choose(&[1, 1, 2])).map(|_| self.generate_body_statement(scope, is_independent)).collect()
    }

    /// Returns the header of a loop over `i`, and the scope of its body.
    pub fn generate_row_loop(&self, scope: &Scope) -> (String, Scope) {
        let vector = self.choose_operand(scope, |operand| operand.rank == Rank::Vector && operand.has_exact_shape);
        let size = vector.map_or("n".to_owned(), |vector| format!("size({})", vector.designator));
        let indirect_row = scope.index_vector.as_ref().map_or("i".to_owned(), |vector| format!("{vector}(i)"));
        let (bounds, rows): (&str, &[&str]) = match self.random.draw(0..=15) {
            0..=4 => ("1, n", &["i"]),
            5 | 6 => (&format!("1, {size}"), &["i"]),
            7 | 8 => ("2, n - 1", &["i", "i - 1", "i + 1"]),
            9 => ("2, n", &["i", "i - 1"]),
            10 => ("n - 1, 1, -1", &["i", "i + 1"]),
            11 => ("2, n, 2", &["i", "i - 1"]),
            12 => ("1, n", &["i", self.random.choose(&["n + 1 - i", "1", "max(i - 2, 1)", "mod(i, n) + 1"])]),
            13 => ("1, n", &["i", &indirect_row]),
            _ if scope.columns.is_empty() => ("1, n/2", &["i", "2*i"]),
            _ => (self.random.choose(&["j, n", "1, min(j, n)"]), &["i"]),
        };
        let body_scope = Scope { nesting_budget: 1, ..scope.enter_row_loop(rows) };
        (format!("do i = {bounds}"), body_scope)
    }

    pub fn generate_vector_loop(&mut self, scope: &Scope) -> Statement {
        let (header, body_scope) = self.generate_row_loop(scope);
        Statement::from_block(header, self.generate_loop_body(&body_scope, false), "end do")
    }

    /// Generates a loop over the rows, or an array assignment.
    pub fn generate_row_statement(&mut self, scope: &Scope) -> Statement {
        if self.random.draw_bool(80) { self.generate_vector_loop(scope) } else { self.generate_array_assignment(scope) }
    }

    pub fn generate_matrix_loop(&mut self, scope: &Scope) -> Statement {
        let (header, columns): (&str, &[&str]) = self.random.choose_weighted(&[
            (3, ("do j = 1, m", &["j"][..])),
            (1, ("do j = 2, m", &["j", "j - 1"])),
            (1, ("do j = m - 1, 2, -1", &["j", "j + 1", "j - 1"])),
        ]);
        if self.random.draw_bool(25) {
            let (row_header, row_scope) = self.generate_row_loop(scope);
            let body = self.generate_loop_body(&row_scope.enter_column_loop(columns), false);
            return Statement::from_block(format!("{row_header}\n{header}"), body, "end do\nend do");
        }
        let column_scope = scope.enter_column_loop(columns);
        let body = (0..self.random.choose(&[1, 1, 1, 2])).map(|_| self.generate_row_statement(&column_scope)).collect();
        Statement::from_block(header, body, "end do")
    }

    /// Generates the body of a loop `do i = 2, n` whose iterations are independent.
    pub fn generate_independent_body(&mut self, scope: &Scope) -> Vec<Statement> {
        let target = self.choose_writable_array(scope, Rank::Vector);
        let scope = scope.restrict_writes(&target, &format!("{}(i)", target.designator));
        self.generate_loop_body(&Scope { nesting_budget: 1, ..scope.enter_row_loop(&["i", "i - 1"]) }, true)
    }

    pub fn generate_independent_loop(&mut self, scope: &Scope) -> Statement {
        let header = self.random.choose(&["do concurrent (i = 2:n)", "do i = 2, n"]);
        Statement::from_block(header, self.generate_independent_body(scope), "end do")
    }

    /// The rows of `scope` are triplets.
    fn generate_section_assignment(&mut self, scope: &Scope) -> Statement {
        let has_matrix_target = !scope.columns.is_empty() && self.random.draw_bool(80);
        let target = self.choose_writable_array(scope, if has_matrix_target { Rank::Matrix } else { Rank::Vector });
        let reference = self.generate_reference(scope, &target);
        let value = self.generate_value(scope, target.data_type);
        Statement::from_text(match &scope.dyadic_vector {
            Some(vector) if self.random.draw_bool(25) => {
                let (mask, quotient) = self.generate_partial_operation(scope, vector);
                format!("where ({mask})\n{reference} = {quotient}\nelsewhere\n{reference} = {value}\nend where")
            }
            _ => format!("{reference} = {value}"),
        })
    }

    pub fn generate_array_assignment(&mut self, scope: &Scope) -> Statement {
        let rows: &[&str] = match self.random.draw(0..=6) {
            0..=2 => &["1:n"],
            3 => &["2:n", "1:n - 1"],
            4 => &["1:n", "n:1:-1"],
            5 => &["1:n/2", "2:n:2"],
            _ => {
                let (scope, target) =
                    (scope.enter_row_loop(&["i", "i - 1"]), self.choose_writable_array(scope, Rank::Vector));
                let value = self.generate_value(&scope, target.data_type);
                return Statement::from_text(format!("forall (i = 2:n) {}(i) = {value}", target.designator));
            }
        };
        self.generate_section_assignment(&scope.with_rows(rows))
    }

    /// Assigns to a section of a matrix that has both dimensions.
    pub fn generate_matrix_assignment(&mut self, scope: &Scope) -> Statement {
        let mut scope = scope.with_rows(self.random.choose(&[&["1:n"][..], &["2:n", "1:n - 1"]]));
        scope.columns = self
            .random
            .choose(&[&["1:m"][..], &["1:m - 1", "2:m"]])
            .iter()
            .map(|triplet| triplet.to_string())
            .collect();
        scope.operands.retain(|operand| operand.rank != Rank::Vector);
        let target = self.choose_writable_array(&scope, Rank::Matrix);
        let value = self.generate_value(&scope, target.data_type);
        Statement::from_text(format!("{} = {value}", self.generate_reference(&scope, &target)))
    }

    /// Updates sections whose bounds are data. They may be empty, and may overlap.
    pub fn generate_segment_loop(&mut self, scope: &Scope) -> Statement {
        let first = self.declare_array("first", Type::Integer, &["m"], Values::Range("1", "n/2 + 1")).designator;
        let last = self.declare_array("last", Type::Integer, &["m"], Values::Range("n/3", "n")).designator;
        let scope = scope.enter_column_loop(&["j"]).with_rows(&[&format!("{first}(j):{last}(j)")]);
        Statement::from_block("do j = 1, m", vec![self.generate_section_assignment(&scope)], "end do")
    }

    /// Assigns to an allocatable array that is unallocated, has the right shape, or has another one.
    pub fn generate_reallocation(&mut self, scope: &Scope) -> Statement {
        let data_type = self.choose_type();
        let bounds = self.random.choose(&["n", "n", "0:n - 1", "n + mod(step, 2)"]);
        let target = self.declare_allocatable(data_type, bounds).designator;
        // gfortran 12 deallocates the target when the triplet is `2:0`.
        let scope = scope.with_rows(&[self.random.choose(&["1:n", "1:n", "2:max(n, 1)"])]);
        Statement::from_text(format!("{target} = {}", self.generate_vector_value(&scope, data_type)))
    }

    /// Stores positive, well-conditioned results of mathematical functions and of operations that may be fused.
    pub fn generate_approximate_loop(&mut self, scope: &Scope) -> Statement {
        let (data_type, scope) = (Type::Real(self.precision), scope.enter_row_loop(&["i"]));
        let target = self.declare_array("w", data_type, &["n"], Values::Approximate("32")).designator;
        let is_complex = self.random.draw_bool(25);
        let operand_type = if is_complex { Type::Complex(self.precision) } else { data_type };
        let [x, y] = [(); 2].map(|()| self.generate_value(&scope, operand_type));
        let value = match is_complex {
            true => self.random.choose(&[
                format!("16 + aimag(({x})*({y}))"),
                format!("4 + real(({x})/(5 + ({y})))"),
                format!("1 + abs({x}) + abs(exp({y}))"),
            ]),
            false => self.random.choose(&[
                format!("({x})*({y}) + 8"),
                format!("exp({x}) + log(4 + ({y}))"),
                format!("4 + sin({x}) + cos({y})"),
                format!("4 + tanh({x}) + atan({y})"),
                format!("(1 + abs({x}))**({y})"),
                format!("16 + ({x})**3 + hypot({x}, {y})"),
            ]),
        };
        Statement::from_text(format!("do i = 1, n\n{target}(i) = {value}\nend do"))
    }
}
