//! The vector files and the exit status of the solver examples.

use std::path::Path;
use std::process::ExitCode;

use fortile::ir::Type;
use fortile::runtime::HostArray;
use fortile::runtime::npy::{read_npy, write_npy};
use fortile::sparse::{Report, Scalar, Stop};
use fortile::{Error, ErrorKind, Result};

/// Loads a vector, or a matrix of one row or column, of any numeric type.
pub fn load(path: &Path) -> Result<HostArray> {
    let array = read_npy(path)?;
    if array.shape().iter().filter(|extent| **extent != 1).count() > 1 {
        let message = format!("{} has shape {:?}, which is not a vector", path.display(), array.shape());
        return Err(Error::new(ErrorKind::Input, message));
    }
    Ok(array)
}

pub fn convert_elements<T: Scalar>(vector: &HostArray) -> Result<Vec<T>> {
    if matches!(vector.ty(), Type::Complex(_)) && !T::IS_COMPLEX {
        return Err(Error::new(ErrorKind::Input, "a vector is complex, but the system is real"));
    }
    Ok(vector.values().map(|value| T::narrowed(value.as_complex())).collect())
}

pub fn save_if_converged<T: Scalar>(path: &Path, solution: &[T], report: Report) -> Result<Report> {
    if report.stop == Stop::Converged {
        write_npy(path, &solution.into())?;
    }
    Ok(report)
}

pub fn report_outcome(outcome: Result<Report>) -> ExitCode {
    match outcome {
        Ok(report) if report.stop == Stop::Converged => {
            println!("{report}");
            ExitCode::SUCCESS
        }
        Ok(report) => {
            eprintln!("error: the iteration {report}; no solution was written");
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("{error}");
            error.exit_code().into()
        }
    }
}
