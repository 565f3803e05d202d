//! Declares variables, in each of the ways in which a procedure can receive them.

use super::scope::{Operand, Rank, Scope};
use super::{Generator, MAX_NESTING_DEPTH};
use crate::program::{Precision, Storage, Type, Variable};

/// The values with which the driver fills a variable, and how the variable is compared.
#[derive(Clone, Copy)]
pub enum Values<'a> {
    /// Within `MAX_REAL` or `MAX_INTEGER`, with all bits of the significand in use.
    General,
    /// Multiples of 1/4 in [-1, 1], whose sums and products are exact.
    Dyadic,
    /// Integers between two Fortran expressions.
    Range(&'a str, &'a str),
    /// Compared with a relative tolerance in machine epsilons, which is a Fortran expression.
    Approximate(&'a str),
}

#[derive(Clone, Copy, PartialEq)]
enum ArrayForm {
    ExplicitShape,
    ZeroBased,
    AssumedSize,
    AssumedShape,
    Pointer(Storage),
    Allocatable(Storage),
}

fn get_designator(name: &str, storage: Storage) -> String {
    if storage == Storage::Component { format!("record%{name}") } else { name.to_owned() }
}

/// A dummy argument whose actual argument is the driver's array `NAME_data`, which has `extents`.
fn create_variable(name: &str, data_type: Type, extents: &str, values: Values) -> Variable {
    let (data, identifier) = (format!("{name}_data"), data_type.get_identifier());
    let fill_arguments = match (values, data_type) {
        (Values::Range(low, high), _) => format!("{low}, {high}, 1"),
        (_, Type::Integer) => "-99, 99, 1".to_owned(),
        (Values::Dyadic, _) => "-4, 4, 4".to_owned(),
        _ => "-1900000, 1900000, 1000003".to_owned(),
    };
    let tolerance = if let Values::Approximate(tolerance) = values { tolerance } else { "0" };
    Variable {
        name: name.to_owned(),
        storage: Storage::Dummy,
        driver_declarations: format!("{data_type}, target :: {data}({extents})\n"),
        setup: format!("call fill_{identifier}({data}, size({data}), {fill_arguments})\n"),
        output: format!("call record_{identifier}('{name}', step, {data}, size({data}), {tolerance})\n"),
        actual_argument: data,
        ..Variable::default()
    }
}

/// Declares `variable` as a pointer or an allocatable array, and returns its designator.
fn set_deferred_shape(variable: &mut Variable, type_and_attribute: &str, shape: &str, storage: Storage) -> String {
    variable.declaration = format!("{type_and_attribute} :: {}({shape})\n", variable.name);
    variable.storage = storage;
    variable.needs_explicit_interface = true;
    variable.actual_argument = variable.name.clone();
    if storage == Storage::Dummy {
        variable.driver_declarations += &variable.declaration;
    }
    get_designator(&variable.name, storage)
}

impl Generator<'_> {
    pub fn choose_real_type(&self) -> Type {
        Type::Real(if self.random.draw_bool(80) { self.precision } else { self.random.choose(&Precision::ALL) })
    }

    pub fn choose_type(&self) -> Type {
        self.random.choose_weighted(&[
            (7, self.choose_real_type()),
            (2, Type::Integer),
            (1, Type::Complex(self.precision)),
        ])
    }

    fn choose_storage(&self) -> Storage {
        self.random.choose_weighted(&[(3, Storage::Dummy), (1, Storage::Module), (1, Storage::Component)])
    }

    /// A condition of the driver that holds in some steps.
    fn generate_step_condition(&self) -> String {
        format!("mod(step + {}, 3) /= 0", self.random.draw(0..=2))
    }

    /// Declares a local variable. `attributes` starts with a comma, and `suffix` is a shape or an initializer.
    pub fn declare_local(&mut self, prefix: &str, data_type: Type, attributes: &str, suffix: &str) -> String {
        let name = self.create_name(prefix);
        let declaration = format!("{data_type}{attributes} :: {name}{suffix}");
        self.variables.push(Variable { name: name.clone(), declaration, ..Variable::default() });
        name
    }

    /// Declares a scalar that the driver sets and records.
    pub fn declare_scalar(&mut self, prefix: &str, data_type: Type, values: Values) -> Operand {
        let name = self.create_name(prefix);
        let storage = if self.random.draw_bool(15) { Storage::Common } else { self.choose_storage() };
        let designator = get_designator(&name, storage);
        let mut variable = create_variable(&name, data_type, "1", values);
        variable.storage = storage;
        variable.declaration = format!("{data_type} :: {name}");
        variable.actual_argument += "(1)";
        if storage == Storage::Module && self.random.draw_bool(50) {
            variable.declaration += " = 1";
        } else if storage != Storage::Dummy {
            variable.setup += &format!("{designator} = {name}_data(1)");
        }
        if storage != Storage::Dummy {
            variable.output.insert_str(0, &format!("{name}_data(1) = {designator}\n"));
        }
        self.variables.push(variable);
        Operand::new(&designator, data_type, Rank::Scalar)
    }

    /// Declares an array that the driver sets and records. It has at least the elements from 1 to each of `extents`.
    pub fn declare_array(&mut self, prefix: &str, data_type: Type, extents: &[&str], values: Values) -> Operand {
        let modern_weight = usize::from(!self.is_legacy_style);
        let form = self.random.choose_weighted(&[
            (6, ArrayForm::ExplicitShape),
            (1, ArrayForm::ZeroBased),
            (1, ArrayForm::AssumedSize),
            (4 * modern_weight, ArrayForm::AssumedShape),
            (modern_weight, ArrayForm::Pointer(self.choose_storage())),
            (2 * modern_weight, ArrayForm::Allocatable(self.choose_storage())),
        ]);
        self.declare_array_as(form, prefix, data_type, extents, values)
    }

    /// Declares a matrix whose elements may be passed for arrays.
    pub fn declare_contiguous_matrix(&mut self, data_type: Type) -> Operand {
        let form = self.random.choose(&[ArrayForm::ExplicitShape, ArrayForm::ExplicitShape, ArrayForm::AssumedSize]);
        self.declare_array_as(form, "a", data_type, &["n", "m"], Values::General)
    }

    fn declare_array_as(
        &mut self,
        form: ArrayForm,
        prefix: &str,
        data_type: Type,
        extents: &[&str],
        values: Values,
    ) -> Operand {
        use ArrayForm::*;
        let name = self.create_name(prefix);
        let (rows, columns) = (extents[0], extents.get(1).map(|extent| format!(", {extent}")).unwrap_or_default());
        let (rank, deferred_shape) = if extents.len() == 1 { (Rank::Vector, ":") } else { (Rank::Matrix, ":, :") };
        let (data_rows, row_triplet) = match (form, self.random.draw(0..=5)) {
            (ZeroBased, _) => (format!("{rows} + 1"), ":".to_owned()),
            (AssumedShape | Pointer(_), 0) => (format!("2*{rows}"), "::2".to_owned()),
            (AssumedShape | Pointer(_), 1) => (rows.to_owned(), format!("{rows}:1:-1")),
            (AssumedShape | Pointer(_), 2) => (format!("{rows} + 2"), format!("2:{rows} + 1")),
            _ => (rows.to_owned(), ":".to_owned()),
        };
        let mut variable = create_variable(&name, data_type, &format!("{data_rows}{columns}"), values);
        let data = variable.actual_argument.clone();
        let section = format!("{data}({row_triplet}{})", &deferred_shape[1..]);
        let is_target = !matches!(form, Allocatable(_)) && !self.is_legacy_style && self.random.draw_bool(30);
        let declare =
            |shape: &str| format!("{data_type}{} :: {name}({shape})", if is_target { ", target" } else { "" });
        variable.keepable_array = self.random.draw_bool(70).then(|| (data_type, data.clone()));
        variable.needs_explicit_interface = is_target || form == AssumedShape;
        let mut designator = name.clone();
        match form {
            ExplicitShape => variable.declaration = declare(&extents.join(", ")),
            ZeroBased => variable.declaration = declare(&format!("0:{rows}{columns}")),
            AssumedSize if rank == Rank::Vector => variable.declaration = declare("*"),
            AssumedSize => variable.declaration = declare(&format!("{rows}, *")),
            AssumedShape => (variable.declaration, variable.actual_argument) = (declare(deferred_shape), section),
            Pointer(storage) => {
                designator =
                    set_deferred_shape(&mut variable, &format!("{data_type}, pointer"), deferred_shape, storage);
                variable.setup += &format!("{designator} => {section}");
            }
            Allocatable(storage) => {
                let attributes = format!("{data_type}, allocatable");
                designator = set_deferred_shape(&mut variable, &attributes, deferred_shape, storage);
                variable.setup += &format!("{designator} = {data}");
                variable.output.insert_str(0, &format!("{data} = {designator}\n"));
                variable.keepable_array = None;
            }
        }
        self.variables.push(variable);
        Operand {
            has_exact_shape: !matches!(form, ZeroBased | AssumedSize),
            allows_sequence_association: matches!(form, ExplicitShape | AssumedSize | Allocatable(_)),
            is_target,
            ..Operand::new(&designator, data_type, rank)
        }
    }

    /// Declares two vectors and a scalar that overlap in some steps, as F2018 15.5.2.13 allows for pointers and targets.
    fn declare_aliased_operands(&mut self) -> Vec<Operand> {
        let (pool, data_type) = (self.create_name("pool"), self.choose_real_type());
        let pool_variable = create_variable(&pool, data_type, "4*n + 8", Values::General);
        self.variables.push(Variable { storage: Storage::Driver, ..pool_variable });
        let mut operands = vec![];
        for rank in [Rank::Scalar, Rank::Vector, Rank::Vector] {
            let name = self.create_name("alias");
            // Each vector has its own half of the pool, except in the steps in which it starts in the first half.
            let offset = if operands.len() == 2 { "2*n + 4" } else { "1" };
            let start = format!("merge({offset}, {}, {})", self.random.draw(1..=3), self.generate_step_condition());
            let stride = self.random.draw(1..=2);
            let mut variable = Variable { name: name.clone(), storage: Storage::Dummy, ..Variable::default() };
            variable.needs_explicit_interface = true;
            let section = format!("{pool}_data({start} : {start} + {stride}*n - 1 : {stride})");
            let mut designator = name.clone();
            if rank == Rank::Scalar {
                variable.declaration = format!("{data_type}, target :: {name}");
                variable.actual_argument =
                    format!("{pool}_data(merge(4*n + 8, 3, {}))", self.generate_step_condition());
            } else if self.random.draw_bool(30) {
                variable.declaration = format!("{data_type}, target :: {name}(:)");
                variable.actual_argument = section;
            } else {
                designator =
                    set_deferred_shape(&mut variable, &format!("{data_type}, pointer"), ":", self.choose_storage());
                variable.setup = format!("{designator} => {section}");
            }
            self.variables.push(variable);
            let operand = Operand::new(&designator, data_type, rank);
            operands.push(Operand { alias_class: pool.clone(), has_exact_shape: true, is_target: true, ..operand });
        }
        operands
    }

    /// Declares an allocatable vector that is unallocated in some steps, and otherwise has `bounds` in the driver.
    pub fn declare_allocatable(&mut self, data_type: Type, bounds: &str) -> Operand {
        let (name, identifier) = (self.create_name("buffer"), data_type.get_identifier());
        let mut variable = Variable { name: name.clone(), ..Variable::default() };
        let array = set_deferred_shape(&mut variable, &format!("{data_type}, allocatable"), ":", self.choose_storage());
        let fill_arguments = if data_type == Type::Integer { "-99, 99, 1" } else { "-1900, 1900, 1003" };
        variable.setup = format!(
            "if (allocated({array})) deallocate ({array})
             if ({}) then
             allocate ({array}({bounds}))
             call fill_{identifier}({array}, size({array}), {fill_arguments})
             end if",
            self.generate_step_condition()
        );
        variable.output = format!(
            "if (allocated({array})) then
             print *, step, '{name}', lbound({array}), ubound({array})
             call record_{identifier}('{name}', step, {array}, size({array}), 0)
             end if"
        );
        self.variables.push(variable);
        Operand { has_exact_shape: true, ..Operand::new(&array, data_type, Rank::Vector) }
    }

    /// Declares an operand that exists only in some steps, and returns it with the condition that it exists.
    pub fn declare_guarded_operand(&mut self, data_type: Type) -> (String, Operand) {
        if self.random.draw_bool(50) {
            let operand = self.declare_allocatable(data_type, "n");
            return (format!("allocated({})", operand.designator), operand);
        }
        let name = self.create_name("option");
        let mut variable = create_variable(&name, data_type, "n + 1", Values::General);
        let (rank, shape, target) = self.random.choose(&[(Rank::Scalar, "", "(1)"), (Rank::Vector, "(:)", "(1:n)")]);
        // A disassociated pointer as the actual argument makes an optional dummy argument absent.
        variable.driver_declarations += &format!("{data_type}, pointer :: {name}{shape}");
        variable.setup +=
            &format!("nullify ({name})\nif ({}) {name} => {name}_data{target}", self.generate_step_condition());
        let is_pointer = rank == Rank::Vector && self.random.draw_bool(25);
        let (attribute, inquiry) = if is_pointer { ("pointer", "associated") } else { ("optional", "present") };
        variable.declaration = format!("{data_type}, {attribute} :: {name}{shape}");
        variable.actual_argument = name.clone();
        variable.needs_explicit_interface = true;
        self.variables.push(variable);
        (format!("{inquiry}({name})"), Operand { has_exact_shape: true, ..Operand::new(&name, data_type, rank) })
    }

    /// Declares a character argument, and returns a condition on it.
    fn declare_character_option(&mut self) -> String {
        let name = self.create_name("mode");
        let mut texts = ["'x'", "'xy'", "'y'", "'X'", "'yx'"];
        self.random.shuffle(&mut texts);
        let length = self.random.choose(&["*", "*", "1"]);
        self.variables.push(Variable {
            name: name.clone(),
            storage: Storage::Dummy,
            declaration: format!("character({length}), intent(in) :: {name}"),
            driver_declarations: format!(
                "character(2), parameter :: {name}(5) = [character(2) :: {}]",
                texts.join(", ")
            ),
            actual_argument: format!("trim({name}(step))"),
            ..Variable::default()
        });
        let tests = [" == 'x'", " /= 'y'", " /= 'xy'", "(1:1) == 'x'", " > 'x'"];
        format!("{name}{}", self.random.choose(&tests))
    }

    /// Declares a local scalar that keeps its value between calls, or that a flag initializes.
    pub fn declare_static_scalar(&mut self) -> Operand {
        let data_type = self.choose_type();
        let name = if self.options.initializes_locals() {
            self.declare_local("unset", data_type, "", "")
        } else {
            self.declare_local("saved", data_type, self.random.choose(&["", ", save"]), " = 1")
        };
        Operand::new(&name, data_type, Rank::Scalar)
    }

    /// Declares a local scalar that keeps its value between calls only because of `-fno-automatic`.
    fn declare_implicitly_saved_scalar(&mut self) -> Operand {
        let (name, data_type) = (self.create_name("static"), self.choose_real_type());
        self.variables.push(Variable {
            name: name.clone(),
            declaration: format!("{data_type} :: {name}"),
            prologue: format!("if (step == 1) {name} = 1\n{name} = ({name} - 1)/3"),
            ..Variable::default()
        });
        Operand::new(&name, data_type, Rank::Scalar)
    }

    /// The scope has at least one writable real vector and matrix.
    pub fn declare_entry_scope(&mut self) -> Scope {
        let random = self.random;
        let mut scope =
            Scope { counters: vec!["n".into(), "step".into()], nesting_budget: MAX_NESTING_DEPTH, ..Scope::default() };
        scope.conditions = vec![format!("step /= {}", random.draw(1..=5)), format!("n > {}", random.draw(1..=40))];
        if random.draw_bool(30) {
            scope.conditions = vec![self.declare_character_option()];
        }
        for data_type in [self.choose_real_type(), self.choose_type()] {
            scope.operands.push(self.declare_scalar("s", data_type, Values::General));
            scope.operands.push(self.declare_array("a", data_type, &["n", "m"], Values::General));
            scope.operands.push(self.declare_array("x", data_type, &["n"], Values::General));
        }
        scope.operands.push(self.declare_array("x", self.choose_real_type(), &["n"], Values::General));
        if random.draw_bool(if self.options.initializes_locals() { 70 } else { 15 }) {
            scope.operands.push(self.declare_static_scalar());
        }
        if self.options.has_flag("-fno-automatic") && random.draw_bool(50) {
            scope.operands.push(self.declare_implicitly_saved_scalar());
        }
        if !self.is_legacy_style && random.draw_bool(35) {
            scope.operands.truncate(3);
            scope.operands.extend(self.declare_aliased_operands());
        }
        if !self.is_legacy_style && random.draw_bool(40) {
            scope.guarded_operands.push(self.declare_guarded_operand(self.choose_type()));
        }
        scope.index_vector =
            Some(self.declare_array("index", Type::Integer, &["n"], Values::Range("1", "n")).designator);
        scope.dyadic_vector = Some(self.declare_array("q", self.choose_real_type(), &["n"], Values::Dyadic));
        scope
    }
}
