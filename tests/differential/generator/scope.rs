//! What a statement may read and write.

use crate::program::Type;

#[derive(Clone, Copy, PartialEq)]
pub enum Rank {
    Scalar,
    /// Has at least the elements `1:n`.
    Vector,
    /// Has at least the elements `(1:n, 1:m)`.
    Matrix,
}

#[derive(Clone)]
pub struct Operand {
    pub designator: String,
    pub data_type: Type,
    pub rank: Rank,
    pub is_writable: bool,
    /// Operands with the same class may overlap in memory.
    pub alias_class: String,
    /// The bounds are exactly `1:n` and `1:m`, so the name alone is a valid reference.
    pub has_exact_shape: bool,
    /// An element may be passed for an array, and the leading dimension is `n`.
    pub allows_sequence_association: bool,
    /// A pointer may point to it.
    pub is_target: bool,
}

impl Operand {
    pub fn new(designator: &str, data_type: Type, rank: Rank) -> Self {
        Self {
            designator: designator.to_owned(),
            data_type,
            rank,
            is_writable: true,
            alias_class: designator.to_owned(),
            has_exact_shape: false,
            allows_sequence_association: false,
            is_target: false,
        }
    }

    pub fn into_read_only(self) -> Self {
        Self { is_writable: false, ..self }
    }
}

#[derive(Clone, Default)]
pub struct Scope {
    /// The last operand is the most recently added, and is chosen more often than the others.
    pub operands: Vec<Operand>,
    /// Operands that exist only under a condition, such as `present(x)`.
    pub guarded_operands: Vec<(String, Operand)>,
    /// Valid subscripts or conforming triplets for the first dimension. The first is the most frequent.
    pub rows: Vec<String>,
    /// Valid subscripts for the second dimension.
    pub columns: Vec<String>,
    /// Integer variables with a magnitude of at most `MAX_ELEMENT_COUNT`.
    pub counters: Vec<String>,
    /// Logical expressions that are constant during a call.
    pub conditions: Vec<String>,
    /// A read-only vector with values in `1:n`.
    pub index_vector: Option<String>,
    /// A read-only vector of multiples of 1/4 in [-1, 1], including zeros.
    pub dyadic_vector: Option<Operand>,
    /// The number of constructs that may still be nested.
    pub nesting_budget: usize,
}

impl Scope {
    pub fn with_operand(&self, operand: Operand) -> Self {
        let mut scope = self.clone();
        scope.operands.push(operand);
        scope
    }

    pub fn with_rows(&self, rows: &[&str]) -> Self {
        Self { rows: rows.iter().map(|row| row.to_string()).collect(), ..self.clone() }
    }

    /// The scope inside a loop over `i`.
    pub fn enter_row_loop(&self, rows: &[&str]) -> Self {
        let mut scope = self.with_rows(rows);
        scope.counters.push("i".to_owned());
        scope
    }

    /// The scope inside a loop over `j`.
    pub fn enter_column_loop(&self, columns: &[&str]) -> Self {
        let mut scope = self.clone();
        scope.columns = columns.iter().map(|column| column.to_string()).collect();
        scope.counters.push("j".to_owned());
        scope
    }

    pub fn enter_construct(&self) -> Self {
        Self { nesting_budget: self.nesting_budget.saturating_sub(1), ..self.clone() }
    }

    /// The scope without the operands that may overlap `operand`, including itself.
    pub fn without_aliases(&self, operand: &Operand) -> Self {
        let mut scope = self.clone();
        scope.operands.retain(|other| other.alias_class != operand.alias_class);
        scope.guarded_operands.retain(|(_, other)| other.alias_class != operand.alias_class);
        scope
    }

    /// The scope in which only `element`, an element of `array`, is written, so that iterations are independent.
    pub fn restrict_writes(&self, array: &Operand, element: &str) -> Self {
        let mut scope = self.without_aliases(array);
        let guarded_operands = scope.guarded_operands.iter_mut().map(|(_, operand)| operand);
        scope.operands.iter_mut().chain(guarded_operands).for_each(|operand| operand.is_writable = false);
        scope.with_operand(Operand::new(element, array.data_type, Rank::Scalar))
    }

    /// Whether the scope has a subscript for each dimension of `operand`.
    pub fn can_reference(&self, operand: &Operand) -> bool {
        match operand.rank {
            Rank::Scalar => true,
            Rank::Vector => !self.rows.is_empty(),
            Rank::Matrix => !self.rows.is_empty() && !self.columns.is_empty(),
        }
    }
}
