//! Reduces a failing program by removing statements.

use crate::program::{Program, Statement};

/// Removes the statement with the preorder number `index`. Returns false if there are not that many.
fn remove_statement(statements: &mut Vec<Statement>, index: &mut usize) -> bool {
    for position in 0..statements.len() {
        if *index == 0 {
            statements.remove(position);
            return true;
        }
        *index -= 1;
        if remove_statement(&mut statements[position].body, index) {
            return true;
        }
    }
    false
}

/// Removes each statement without which `is_failing` still holds.
pub fn reduce_program(mut program: Program, is_failing: impl Fn(&Program) -> bool) -> Program {
    let mut index = 0;
    loop {
        let mut candidate = program.clone();
        if !remove_statement(&mut candidate.body, &mut { index }) {
            return program;
        }
        candidate = candidate.remove_unused();
        match is_failing(&candidate) {
            true => program = candidate,
            false => index += 1,
        }
    }
}
