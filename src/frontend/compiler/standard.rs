//! The one effect of a strict `-std` flag on a program that conforms to it: fewer names are intrinsic.

use rustc_hash::FxHashMap;

use crate::diag::{Error, ErrorKind, Result};
use crate::frontend::ast::{Unit, UnitId};
use crate::ir::{Dialect, Name};

/// gfortran's intrinsic procedures that Fortran 95 lacks, as far as programs define their own under these names.
const LATER_INTRINSICS: &str = "abort access acosd acosh alarm algama and asind asinh atan2d atand atanh backtrace \
    besj0 besj1 besjn besy0 besy1 besyn bessel_j0 bessel_j1 bessel_jn bessel_y0 bessel_y1 bessel_yn bge bgt ble blt \
    cdabs cdcos cdexp cdlog cdsin cdsqrt chdir chmod complex cosd cotan cotand ctime dacosh dasinh datanh dcmplx dconjg \
    derf derfc dfloat dgamma dimag dlgama dreal dshiftl dshiftr dtime erf erfc erfc_scaled etime exit fdate fget fgetc \
    findloc flush fnum fput fputc free fseek fstat ftell gamma gerror getarg getcwd getenv getgid getlog getpid getuid \
    gmtime hostnm hypot iall iany iargc idate ierrno imag imagpart int2 int8 iparity irand isatty isnan itime kill leadz \
    lgamma link lnblnk loc log_gamma long lshift lstat ltime malloc maskl maskr mclock merge_bits norm2 or parity perror \
    popcnt poppar ran rand rank realpart rename rshift secnds second shifta shiftl shiftr short signal sind sizeof sleep \
    srand stat storage_size symlnk system tand time time8 trailz ttynam umask unlink xor zabs zcos zexp zlog zsin zsqrt";

/// Libraries and the reference are compiled with `-std=legacy`. Rejects a call that may name an external procedure
/// under the user's standard, and an intrinsic under that one.
pub fn check_intrinsic_names(units: &[Unit], globals: &FxHashMap<Name, UnitId>, dialect: &Dialect) -> Result<()> {
    let Some(standard) = &dialect.strict_standard else { return Ok(()) };
    for name in LATER_INTRINSICS.split(' ') {
        let Some(definition) = globals.get(name).map(|id| &units[*id]).filter(|unit| unit.is_procedure()) else {
            continue;
        };
        let is_declared = |unit: &Unit| {
            let symbol = unit.scope.symbols.get(name);
            unit.scope.procedures.contains_key(name)
                || symbol.is_some_and(|symbol| symbol.external || !symbol.dimensions.is_empty())
        };
        let is_ambiguous = |unit: &&Unit| {
            let mut scopes = std::iter::successors(Some(*unit), |unit| Some(&units[unit.host?]));
            unit.referenced_names.get(name) == Some(&true) && *unit.name != *name && !scopes.any(is_declared)
        };
        if let Some(caller) = units.iter().find(is_ambiguous) {
            let message = format!(
                "the compiler flag `-std={standard}` is not implemented for a call of `{name}`, which is also an intrinsic"
            );
            let error = Error::new(ErrorKind::Input, message).at(&caller.span).label(&definition.span, "defined here");
            return Err(error.note(format!("declare `{name}` external")));
        }
    }
    Ok(())
}
