//! The calls into isl.
//!
//! isl accepts null for any object and then returns null or an error, so each query checks for failure once, at its
//! end. Functions consume their object arguments, except the `get`, `is`, `dim` and `matrix` ones.

use std::ffi::{c_int, c_long, c_uint, c_ulong, c_void};

// Builds and links the library. Its own wrappers leak and lack some of these functions.
use isl_rs as _;

use super::{Affine, Piece, Polyhedron};
use crate::diag::{Error, ErrorKind, Result};

type IslPointer = *mut c_void;

const CONSTANT: c_int = 0;
const PARAMETER: c_int = 1;
const INPUT: c_int = 2;
const SET: c_int = 3;
const QUOTIENT: c_int = 4;
const ON_ERROR_CONTINUE: c_int = 1;

/// The budget of a query with small coefficients, in isl operations. It typically lasts about a second.
const MAX_OPERATIONS: c_ulong = 3_000_000;
const MIN_OPERATIONS: c_ulong = 12_000;
/// Coefficients with at most this many bits, such as tile sizes, do not reduce the budget.
const SMALL_COEFFICIENT_BITS: u32 = 9;

unsafe extern "C" {
    fn isl_ctx_alloc() -> IslPointer;
    fn isl_ctx_free(ctx: IslPointer);
    fn isl_ctx_last_error(ctx: IslPointer) -> c_int;
    fn isl_ctx_reset_error(ctx: IslPointer);
    fn isl_ctx_reset_operations(ctx: IslPointer);
    fn isl_ctx_set_max_operations(ctx: IslPointer, limit: c_ulong);
    fn isl_options_set_on_error(ctx: IslPointer, policy: c_int) -> c_int;
    fn isl_val_int_from_si(ctx: IslPointer, value: c_long) -> IslPointer;
    fn isl_val_is_int(value: IslPointer) -> c_int;
    fn isl_val_cmp_si(value: IslPointer, other: c_long) -> c_int;
    fn isl_val_get_num_si(value: IslPointer) -> c_long;
    fn isl_val_free(value: IslPointer) -> IslPointer;
    fn isl_mat_alloc(ctx: IslPointer, rows: c_uint, columns: c_uint) -> IslPointer;
    fn isl_mat_set_element_si(matrix: IslPointer, row: c_int, column: c_int, value: c_int) -> IslPointer;
    fn isl_mat_set_element_val(matrix: IslPointer, row: c_int, column: c_int, value: IslPointer) -> IslPointer;
    fn isl_mat_get_element_val(matrix: IslPointer, row: c_int, column: c_int) -> IslPointer;
    fn isl_mat_rows(matrix: IslPointer) -> c_int;
    fn isl_mat_cols(matrix: IslPointer) -> c_int;
    fn isl_mat_free(matrix: IslPointer) -> IslPointer;
    fn isl_space_set_alloc(ctx: IslPointer, parameters: c_uint, dimensions: c_uint) -> IslPointer;
    fn isl_basic_set_from_constraint_matrices(
        space: IslPointer,
        equalities: IslPointer,
        inequalities: IslPointer,
        a: c_int,
        b: c_int,
        c: c_int,
        d: c_int,
    ) -> IslPointer;
    fn isl_basic_set_equalities_matrix(set: IslPointer, a: c_int, b: c_int, c: c_int, d: c_int) -> IslPointer;
    fn isl_basic_set_inequalities_matrix(set: IslPointer, a: c_int, b: c_int, c: c_int, d: c_int) -> IslPointer;
    fn isl_basic_set_sample_point(set: IslPointer) -> IslPointer;
    fn isl_basic_set_dim_max_val(set: IslPointer, position: c_int) -> IslPointer;
    fn isl_basic_set_project_out(set: IslPointer, kind: c_int, first: c_uint, count: c_uint) -> IslPointer;
    fn isl_basic_set_remove_divs(set: IslPointer) -> IslPointer;
    fn isl_basic_set_remove_redundancies(set: IslPointer) -> IslPointer;
    fn isl_basic_set_compute_divs(set: IslPointer) -> IslPointer;
    fn isl_basic_set_dim(set: IslPointer, kind: c_int) -> c_int;
    fn isl_basic_set_get_div(set: IslPointer, position: c_int) -> IslPointer;
    fn isl_basic_set_free(set: IslPointer) -> IslPointer;
    fn isl_set_from_basic_set(set: IslPointer) -> IslPointer;
    fn isl_set_coalesce(set: IslPointer) -> IslPointer;
    fn isl_set_get_basic_set_list(set: IslPointer) -> IslPointer;
    fn isl_set_free(set: IslPointer) -> IslPointer;
    fn isl_basic_set_list_size(list: IslPointer) -> c_int;
    fn isl_basic_set_list_get_at(list: IslPointer, position: c_int) -> IslPointer;
    fn isl_basic_set_list_free(list: IslPointer) -> IslPointer;
    fn isl_point_is_void(point: IslPointer) -> c_int;
    fn isl_point_get_coordinate_val(point: IslPointer, kind: c_int, position: c_int) -> IslPointer;
    fn isl_point_free(point: IslPointer) -> IslPointer;
    fn isl_aff_get_denominator_val(function: IslPointer) -> IslPointer;
    fn isl_aff_get_constant_val(function: IslPointer) -> IslPointer;
    fn isl_aff_get_coefficient_val(function: IslPointer, kind: c_int, position: c_int) -> IslPointer;
    fn isl_aff_dim(function: IslPointer, kind: c_int) -> c_int;
    fn isl_aff_free(function: IslPointer) -> IslPointer;
    fn isl_val_mul(left: IslPointer, right: IslPointer) -> IslPointer;
}

/// An isl context. Each thread has its own.
struct Context(IslPointer);

thread_local! {
    // SAFETY: the context is fresh and only this thread sees it.
    static CONTEXT: Context = unsafe {
        let context = isl_ctx_alloc();
        isl_options_set_on_error(context, ON_ERROR_CONTINUE);
        Context(context)
    };
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every query frees its objects before it returns.
        unsafe { isl_ctx_free(self.0) }
    }
}

/// Runs `query` on `polyhedron`. `query` consumes the isl set and returns `None` on failure.
fn run_query<T>(polyhedron: &Polyhedron, width: usize, query: impl Fn(IslPointer) -> Option<T>) -> Result<T> {
    let create_limit_error =
        || Error::new(ErrorKind::Limit, "the loop bounds and subscripts are too complex to analyze");
    let entries =
        |row: &Affine| (0..width).map(|index| row.coefficient(index)).chain([row.constant()]).collect::<Vec<_>>();
    let rows = |rows: &[Affine]| -> Result<Vec<Vec<c_long>>> {
        rows.iter()
            .map(|row| {
                entries(row).into_iter().map(|entry| entry.try_into().map_err(|_| create_limit_error())).collect()
            })
            .collect()
    };
    let (equalities, inequalities) = (rows(&polyhedron.equalities)?, rows(&polyhedron.inequalities)?);
    // SAFETY: the context is this thread's, every matrix entry is set, and each object is consumed once.
    let attempt = |context, budget| unsafe {
        isl_ctx_set_max_operations(context, budget);
        isl_ctx_reset_error(context);
        isl_ctx_reset_operations(context);
        let matrix = |rows: &[Vec<c_long>]| {
            let mut matrix = isl_mat_alloc(context, rows.len() as c_uint, width as c_uint + 1);
            for (row, entries) in (0..).zip(rows) {
                for (column, &entry) in (0..).zip(entries) {
                    matrix = match entry.try_into() {
                        Ok(small) => isl_mat_set_element_si(matrix, row, column, small),
                        Err(_) => isl_mat_set_element_val(matrix, row, column, isl_val_int_from_si(context, entry)),
                    };
                }
            }
            matrix
        };
        let space = isl_space_set_alloc(context, 0, width as c_uint);
        let (equalities, inequalities) = (matrix(&equalities), matrix(&inequalities));
        let set =
            isl_basic_set_from_constraint_matrices(space, equalities, inequalities, SET, PARAMETER, QUOTIENT, CONSTANT);
        let result = query(set);
        (isl_ctx_last_error(context) == 0).then_some(result)
    };
    let budget = compute_operation_budget(polyhedron);
    CONTEXT.with(|&Context(context)| attempt(context, budget)).flatten().ok_or_else(create_limit_error)
}

/// The cost of an operation grows about quadratically with the length of its integers, so large coefficients reduce
/// the budget. It depends only on `polyhedron`, so no result depends on the speed or the load of the machine.
fn compute_operation_budget(polyhedron: &Polyhedron) -> c_ulong {
    let rows = polyhedron.equalities.iter().chain(&polyhedron.inequalities);
    let magnitudes = rows.flat_map(|row| (0..row.width()).map(|index| row.coefficient(index).unsigned_abs()));
    let excess_bits: c_ulong = magnitudes
        .map(|magnitude| c_ulong::from((u128::BITS - magnitude.leading_zeros()).saturating_sub(SMALL_COEFFICIENT_BITS)))
        .sum();
    (MAX_OPERATIONS / (1 + excess_bits / 32).saturating_pow(2)).max(MIN_OPERATIONS)
}

/// Consumes an isl value. `None` unless it is an integer that fits 64 bits.
unsafe fn take_integer(value: IslPointer) -> Option<i128> {
    // SAFETY: the caller passes an owned value or null.
    unsafe {
        let fits = isl_val_is_int(value) == 1
            && isl_val_cmp_si(value, c_long::MAX) <= 0
            && isl_val_cmp_si(value, -c_long::MAX) >= 0;
        let result = fits.then(|| isl_val_get_num_si(value).into());
        isl_val_free(value);
        result
    }
}

pub fn sample(polyhedron: &Polyhedron, width: usize) -> Result<Option<Vec<i128>>> {
    // SAFETY: the set is consumed, and the point is freed after its last use.
    run_query(polyhedron, width, |set| unsafe {
        let point = isl_basic_set_sample_point(set);
        let coordinate = |index| take_integer(isl_point_get_coordinate_val(point, SET, index as c_int));
        let result = match isl_point_is_void(point) {
            0 => (0..width).map(coordinate).collect::<Option<_>>().map(Some),
            1 => Some(None),
            _ => None,
        };
        isl_point_free(point);
        result
    })
}

/// The greatest value of the last variable, whose number is given.
pub fn maximum(polyhedron: &Polyhedron, last: usize) -> Result<Option<i128>> {
    // SAFETY: the set and the value are each consumed once.
    run_query(polyhedron, last + 1, |set| unsafe { Some(take_integer(isl_basic_set_dim_max_val(set, last as c_int))) })
}

/// Projects onto the first `kept_count` variables. An inexact projection has at most one piece and no quotients.
pub fn project(polyhedron: &Polyhedron, width: usize, kept_count: usize, exact: bool) -> Result<Vec<Piece>> {
    // SAFETY: each object is consumed or freed once, after its last use.
    run_query(polyhedron, width, |set| unsafe {
        let set = isl_basic_set_project_out(set, SET, kept_count as c_uint, (width - kept_count) as c_uint);
        let union = match exact {
            true => isl_set_coalesce(isl_basic_set_compute_divs(set)),
            false => isl_set_from_basic_set(isl_basic_set_remove_redundancies(isl_basic_set_remove_divs(set))),
        };
        let list = isl_set_get_basic_set_list(union);
        let count = isl_basic_set_list_size(list);
        let pieces: Option<Vec<_>> =
            (0..count).map(|index| take_piece(isl_basic_set_list_get_at(list, index))).collect();
        isl_basic_set_list_free(list);
        isl_set_free(union);
        pieces.filter(|_| count >= 0)
    })
}

/// Consumes a basic set whose quotients are all known.
unsafe fn take_piece(set: IslPointer) -> Option<Piece> {
    // SAFETY: the caller passes an owned set or null; it is only borrowed until it is freed.
    unsafe {
        let equalities = take_rows(isl_basic_set_equalities_matrix(set, CONSTANT, PARAMETER, SET, QUOTIENT));
        let inequalities = take_rows(isl_basic_set_inequalities_matrix(set, CONSTANT, PARAMETER, SET, QUOTIENT));
        let quotients: Option<_> = (0..isl_basic_set_dim(set, QUOTIENT))
            .map(|index| take_quotient(isl_basic_set_get_div(set, index)))
            .collect();
        isl_basic_set_free(set);
        Some(Piece {
            quotients: quotients?,
            constraints: Polyhedron { equalities: equalities?, inequalities: inequalities? },
        })
    }
}

/// Consumes a matrix whose first column holds the constants.
unsafe fn take_rows(matrix: IslPointer) -> Option<Vec<Affine>> {
    // SAFETY: the caller passes an owned matrix or null; it is only borrowed until it is freed.
    unsafe {
        let entry = |row, column| take_integer(isl_mat_get_element_val(matrix, row, column));
        let row = |row| {
            Some(Affine::new(
                entry(row, 0)?,
                (1..isl_mat_cols(matrix)).map(|index| entry(row, index)).collect::<Option<_>>()?,
            ))
        };
        let result = (0..isl_mat_rows(matrix)).map(row).collect();
        isl_mat_free(matrix);
        result
    }
}

/// Consumes a rational function and returns its numerator and denominator.
unsafe fn take_quotient(function: IslPointer) -> Option<(Affine, i128)> {
    // SAFETY: the caller passes an owned function or null; it is only borrowed until it is freed.
    unsafe {
        let scaled = |value| take_integer(isl_val_mul(value, isl_aff_get_denominator_val(function)));
        let positions = [INPUT, QUOTIENT]
            .into_iter()
            .flat_map(|kind| (0..isl_aff_dim(function, kind)).map(move |index| (kind, index)));
        let coefficients: Option<_> =
            positions.map(|(kind, index)| scaled(isl_aff_get_coefficient_val(function, kind, index))).collect();
        let constant = scaled(isl_aff_get_constant_val(function));
        let denominator = take_integer(isl_aff_get_denominator_val(function));
        isl_aff_free(function);
        Some((Affine::new(constant?, coefficients?), denominator?))
    }
}
