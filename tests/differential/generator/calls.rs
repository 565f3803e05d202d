//! Callees and their calls: functions, sequence association, optional arguments and column overrun.

use super::Generator;
use super::scope::{Operand, Rank, Scope};
use super::variables::Values;
use crate::program::{Callee, ProcedureKind, Statement, Type, join_lines, render_statements};

fn create_callee_scope(operands: Vec<Operand>) -> Scope {
    Scope { operands, counters: vec!["n".to_owned()], nesting_budget: 1, ..Scope::default() }
}

impl Generator<'_> {
    fn create_procedure_name(&mut self, prefix: &str) -> String {
        format!("{}_{}", self.create_name(prefix), self.seed)
    }

    /// Generates an elemental function of two arguments of `data_type`, and returns its name.
    pub fn generate_function(&mut self, data_type: Type) -> String {
        let name = self.create_procedure_name("f");
        let operands = ["u", "v"].map(|dummy| Operand::new(dummy, data_type, Rank::Scalar)).into();
        let scope = Scope { operands, ..Scope::default() };
        let first_term = self.generate_expression(&scope, data_type, 1);
        let text = format!(
            "elemental function {name}(u, v) result(w)
             {data_type}, {} :: u, v
             {data_type} :: w
             w = {}
             end function\n",
            self.random.choose(&["intent(in)", "value"]),
            self.complete_value(&scope, first_term, data_type),
        );
        self.callees.push(Callee { name: name.clone(), text, kind: ProcedureKind::Module });
        name
    }

    /// Generates a subroutine with the dummy arguments `n` and `dummies`, and returns its name.
    fn generate_subroutine(
        &mut self,
        dummies: &str,
        declarations: &str,
        is_external: bool,
        generate_body: impl FnOnce(&mut Self) -> Vec<Statement>,
    ) -> String {
        let name = self.create_procedure_name("update");
        let caller_variables = std::mem::take(&mut self.variables);
        let body = render_statements(&generate_body(self));
        let locals = join_lines(&std::mem::replace(&mut self.variables, caller_variables), |local| &local.declaration);
        let import = if is_external { format!("use module_{}\nimplicit none", self.seed) } else { String::new() };
        let text = format!(
            "subroutine {name}(n, {dummies})\n{import}\ninteger :: n, i\n{declarations}\n{locals}{body}end subroutine\n"
        );
        let kind = if is_external { ProcedureKind::External } else { ProcedureKind::Module };
        self.callees.push(Callee { name: name.clone(), text, kind });
        name
    }

    /// Passes a vector or a column of `array`, as a section or by sequence association.
    fn generate_actual_argument(&self, array: &Operand, is_assumed_shape: bool) -> String {
        let passes_element = !is_assumed_shape && array.allows_sequence_association && self.random.draw_bool(70);
        let rows = if passes_element { "1" } else { self.random.choose(&["1:n", "1:n", "n:1:-1"]) };
        format!("{}({rows}{})", array.designator, if array.rank == Rank::Matrix { ", j" } else { "" })
    }

    /// Calls a subroutine that updates `y` from `x`, and from the optional argument `z` if it has an explicit interface.
    pub fn generate_call(&mut self, scope: &Scope) -> Statement {
        let random = self.random;
        let output = self.choose_writable_array(scope, random.choose(&[Rank::Vector, Rank::Matrix]));
        let input = self
            .choose_operand(&scope.without_aliases(&output), |operand| operand.rank != Rank::Scalar)
            .expect("a vector and a matrix that do not overlap are in scope");
        let is_external = self.is_legacy_style && random.draw_bool(70);
        let shape = random.choose(if is_external { &["n", "*"] } else { &["n", "*", ":"][..] });
        let [y, x] = [("y", &output), ("x", &input)].map(|(dummy, actual)| Operand {
            has_exact_shape: shape != "*",
            ..Operand::new(dummy, actual.data_type, Rank::Vector)
        });
        let mut declarations = format!("{} :: y({shape})\n{}, intent(in) :: x({shape})\n", y.data_type, x.data_type);
        let mut actuals = [&output, &input].map(|array| self.generate_actual_argument(array, shape == ":")).join(", ");
        let mut callee_scope = create_callee_scope(vec![x.into_read_only(), y]);
        let has_optional = !self.is_legacy_style && random.draw_bool(60);
        if has_optional {
            let (_, actual) = self.declare_guarded_operand(self.choose_type());
            let z = Operand::new("z", actual.data_type, actual.rank);
            declarations +=
                &format!("{}, optional :: z{}", z.data_type, if z.rank == Rank::Vector { "(:)" } else { "" });
            actuals += &random.choose_weighted(&[(4, format!(", z={}", actual.designator)), (1, String::new())]);
            callee_scope.guarded_operands.push(("present(z)".to_owned(), z));
        }
        let dummies = if has_optional { "y, x, z" } else { "y, x" };
        let name = self.generate_subroutine(dummies, &declarations, is_external, |generator| {
            let mut body = vec![];
            if random.draw_bool(15) {
                let saved = generator.declare_static_scalar();
                body.push(generator.generate_assignment(&create_callee_scope(vec![saved.clone()])));
                callee_scope.operands.push(saved);
            }
            body.push(match has_optional && random.draw_bool(70) {
                true => generator
                    .generate_if(&callee_scope, |generator, scope| vec![generator.generate_row_statement(scope)]),
                false => generator.generate_row_statement(&callee_scope),
            });
            body
        });
        // An element of an empty array must not be passed.
        let call = format!("{}call {name}(n, {actuals})", if shape == ":" { "" } else { "if (n > 0) " });
        let has_column = output.rank == Rank::Matrix || input.rank == Rank::Matrix;
        Statement::from_text(if has_column { format!("do j = 1, m\n{call}\nend do") } else { call })
    }

    /// Passes an element of a matrix to a subroutine that runs past the end of its column.
    pub fn generate_column_overrun(&mut self, _scope: &Scope) -> Statement {
        let data_type = self.choose_type();
        let matrix = self.declare_contiguous_matrix(data_type).designator;
        let (declaration, is_external) = (format!("{data_type} :: y(*)"), self.is_legacy_style);
        let callee_scope = create_callee_scope(vec![Operand::new("y", data_type, Rank::Vector)]);
        if self.random.draw_bool(50) {
            let name = self.generate_subroutine("y", &declaration, is_external, |generator| {
                let value = generator.generate_vector_value(&callee_scope.with_rows(&["1", "n"]), data_type);
                vec![Statement::from_text(format!("y(n) = {value}"))]
            });
            let offsets = self.declare_array("offset", Type::Integer, &["m"], Values::Range("n", "n + min(n, 1)"));
            let call = format!("call {name}({}(j), {matrix}(1, j))", offsets.designator);
            return Statement::from_text(format!("do j = 1, m - 1\nif (n > 0) {call}\nend do"));
        }
        let name = self.generate_subroutine("y", &declaration, is_external, |generator| {
            vec![generator.generate_vector_loop(&callee_scope)]
        });
        Statement::from_text(self.random.choose(&[
            format!("if (n*m > 0) call {name}(n*m, {matrix})"),
            format!("if (n > 0 .and. m > 1) call {name}(n*(m - 1), {matrix}(1, 2))"),
            format!("do j = 1, m - 1\nif (n > 0) call {name}(n + 1, {matrix}(n, j))\nend do"),
        ]))
    }

    /// Calls an internal subroutine that uses the variables of the entry procedure by host association.
    pub fn generate_internal_call(&mut self, scope: &Scope) -> Statement {
        let name = self.create_procedure_name("internal");
        let body = render_statements(&self.generate_statements(&scope.enter_construct(), 1));
        let text = format!("subroutine {name}()\n{body}end subroutine\n");
        self.callees.push(Callee { name: name.clone(), text, kind: ProcedureKind::Internal });
        Statement::from_text(format!("call {name}()"))
    }
}
