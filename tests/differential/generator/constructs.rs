//! Constructs that enclose other statements, and OpenMP directives.

use super::Generator;
use super::scope::{Operand, Rank, Scope};
use super::variables::Values;
use crate::program::{Statement, Type};

impl Generator<'_> {
    /// Generates an `if` construct on data, on options, or on the existence of an operand.
    pub fn generate_if(
        &mut self,
        scope: &Scope,
        generate_body: impl Fn(&mut Self, &Scope) -> Vec<Statement>,
    ) -> Statement {
        let else_scope = scope.enter_construct();
        let (condition, then_scope) = match scope.guarded_operands.first() {
            Some((guard, operand)) if self.random.draw_bool(75) => {
                (guard.clone(), else_scope.with_operand(operand.clone()))
            }
            _ => (self.generate_condition(scope), else_scope.clone()),
        };
        let mut body = generate_body(self, &then_scope);
        if self.random.draw_bool(35) {
            body.push(Statement::from_block("else", generate_body(self, &else_scope), ""));
        }
        Statement::from_block(format!("if ({condition}) then"), body, "end if")
    }

    pub fn generate_conditional(&mut self, scope: &Scope) -> Statement {
        self.generate_if(scope, |generator, scope| generator.generate_statements(scope, 1))
    }

    /// Generates a conditional `return` and the statement that it skips.
    pub fn generate_early_return(&mut self, scope: &Scope) -> Statement {
        let header = format!("if ({}) return", self.generate_condition(scope));
        Statement::from_block(header, self.generate_statements(&scope.enter_construct(), 1), "")
    }

    /// Generates a `do while` loop over the rows whose increment depends on data.
    pub fn generate_while_loop(&mut self, scope: &Scope) -> Statement {
        let scope = Scope { nesting_budget: 1, ..scope.enter_row_loop(&["i"]) };
        let footer = format!(
            "i = i + merge(1, {}, {})\nend do",
            self.random.choose(&["1", "2", "n"]),
            self.generate_condition(&scope)
        );
        Statement::from_block("i = 1\ndo while (i <= n)", self.generate_loop_body(&scope, true), footer)
    }

    /// Names a column of a matrix, and generates a loop that uses the name in place of the matrix.
    pub fn generate_associate(&mut self, scope: &Scope) -> Statement {
        let (matrix, name) = (self.choose_writable_array(scope, Rank::Matrix), self.create_name("column"));
        let column = Operand { has_exact_shape: true, ..Operand::new(&name, matrix.data_type, Rank::Vector) };
        let body = vec![self.generate_row_statement(&scope.without_aliases(&matrix).with_operand(column))];
        let header = format!("do j = 1, m\nassociate ({name} => {}(1:n, j))", matrix.designator);
        Statement::from_block(header, body, "end associate\nend do")
    }

    pub fn generate_time_loop(&mut self, scope: &Scope) -> Statement {
        let counter = self.declare_local("time", Type::Integer, "", "");
        let mut body_scope = scope.enter_construct();
        body_scope.counters.push(counter.clone());
        let body = self.generate_statements(&body_scope, self.random.draw(1..=2));
        Statement::from_block(
            format!("do {counter} = 1, {}", self.random.choose(&["2", "min(step, 3)"])),
            body,
            "end do",
        )
    }

    /// Defines an automatic or allocatable local vector, and generates statements that may use it.
    pub fn generate_temporary_array(&mut self, scope: &Scope) -> Statement {
        let (data_type, is_allocatable) = (self.choose_type(), self.random.draw_bool(50));
        let (attributes, shape) = if is_allocatable { (", allocatable", "(:)") } else { ("", "(n)") };
        let name = self.declare_local("work", data_type, attributes, shape);
        let mut header = format!("{name} = {}", self.generate_vector_value(&scope.with_rows(&["1:n"]), data_type));
        if is_allocatable && self.random.draw_bool(50) {
            header.insert_str(0, &format!("allocate ({name}(n))\n"));
        }
        let operand = Operand { has_exact_shape: true, ..Operand::new(&name, data_type, Rank::Vector) };
        let body = self.generate_statements(&scope.enter_construct().with_operand(operand), 1);
        Statement::from_block(header, body, if is_allocatable { format!("deallocate ({name})") } else { String::new() })
    }

    /// Associates a local pointer with a vector, and generates statements that may use both.
    pub fn generate_pointer_association(&mut self, scope: &Scope) -> Statement {
        let is_target = |operand: &Operand| operand.is_target && operand.rank == Rank::Vector;
        let Some(target) = self.choose_operand(scope, is_target) else { return self.generate_temporary_array(scope) };
        let name = self.declare_local("p", target.data_type, ", pointer", "(:)");
        let header = format!("{name} => {}({})", target.designator, self.random.choose(&["1:n", "n:1:-1"]));
        let pointer = Operand { designator: name, has_exact_shape: true, allows_sequence_association: false, ..target };
        Statement::from_block(header, self.generate_statements(&scope.enter_construct().with_operand(pointer), 1), "")
    }

    pub fn generate_preprocessor_conditional(&mut self, scope: &Scope) -> Statement {
        let headers = ["#ifdef VARIANT", "#ifndef _OPENMP", "#if __GNUC__ >= 5", "#if defined(__GFORTRAN__)"];
        let mut body = self.generate_statements(&scope.enter_construct(), 1);
        body.push(Statement::from_block("#else", vec![self.generate_vector_loop(scope)], ""));
        Statement::from_block(self.random.choose(&headers), body, "#endif")
    }

    /// Generates a parallel loop or a conditionally compiled statement. Without `-fopenmp` the directives are comments.
    pub fn generate_openmp_statement(&mut self, scope: &Scope) -> Statement {
        match self.random.draw(0..=3) {
            0 => {
                let vector = self.choose_writable_array(scope, Rank::Vector).designator;
                Statement::from_text(format!("!$    {vector}(1:n) = -{vector}(1:n)"))
            }
            1 => {
                let data_type = self.choose_type();
                let total = self.declare_local("total", data_type, "", "");
                let term = self.generate_exact_term(&scope.enter_row_loop(&["i"]), data_type);
                let result = self.declare_scalar("result", data_type, Values::General).designator;
                let (clause, directive) =
                    self.random.choose(&[(format!(" reduction(+:{total})"), ""), (String::new(), "!$omp atomic")]);
                Statement::from_text(format!(
                    "{total} = 0
                     !$omp parallel do{clause}
                     do i = 1, n
                     {directive}
                     {total} = {total} + {term}
                     end do
                     {result} = {total}"
                ))
            }
            _ => {
                Statement::from_block("!$omp parallel do\ndo i = 2, n", self.generate_independent_body(scope), "end do")
            }
        }
    }

    /// Generates a construct of a procedure that every thread of a team calls. Each ends with a barrier.
    pub fn generate_orphaned_construct(&mut self, scope: &Scope) -> Statement {
        let body = self.generate_independent_body(scope);
        let (directive, end_directive) = self.random.choose_weighted(&[
            (3, ("do", "end do")),
            (1, ("single", "end single")),
            (1, ("critical", "end critical\n!$omp barrier")),
        ]);
        Statement::from_block(format!("!$omp {directive}\ndo i = 2, n"), body, format!("end do\n!$omp {end_directive}"))
    }
}
