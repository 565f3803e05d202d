//! Statements that only the host can execute. A new kind of host statement is one more arm here.

use super::Generator;
use super::scope::Scope;
use crate::program::{Statement, Storage, Type, Variable};

impl Generator<'_> {
    /// Declares a character argument that the driver prints after the call.
    fn declare_character_result(&mut self) -> String {
        let name = self.create_name("label");
        self.variables.push(Variable {
            name: name.clone(),
            storage: Storage::Dummy,
            declaration: format!("character(*) :: {name}"),
            actual_argument: name.clone(),
            driver_declarations: format!("character(12) :: {name}"),
            setup: format!("{name} = 'initial'"),
            output: format!("print *, step, {name}"),
            ..Variable::default()
        });
        name
    }

    /// Generates a statement that reads or writes the variables of `scope`. Only integers are printed, because the sign
    /// of a zero may differ.
    pub fn generate_host_statement(&mut self, scope: &Scope) -> Statement {
        let element_scope = scope.with_rows(&["n", "1", "(n + 1)/2"]);
        let value = self.generate_vector_value(&element_scope, Type::Integer);
        Statement::from_text(match self.random.draw(0..=4) {
            0 => "print *, 'step', step".to_owned(),
            1 => format!("if (n > 0) print *, {value}"),
            2 => format!("if (n > 0 .and. step == {}) write (*, '(i6)') {value}", self.random.draw(1..=5)),
            3 => format!("if (n > 0) write ({}, '(i6)') {value}", self.declare_character_result()),
            _ => format!("{} = 'done'", self.declare_character_result()),
        })
    }
}
