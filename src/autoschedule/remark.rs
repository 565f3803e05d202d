//! Optimization remarks: the rewrites that the scheduler attempted and rolled back.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use crate::diag::{Error, ErrorKind};

/// Why a rewrite was rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RejectionReason {
    /// The loop nest does not have the form that the rewrite requires.
    NotApplicable,
    /// The rewrite would violate a dependence.
    Illegal,
    /// The analysis could not prove that the rewrite preserves the result.
    Unproved,
    /// The rewrite exceeds a limit of the device or of the analysis.
    LimitExceeded,
}

impl RejectionReason {
    /// The reason that `error` states. `None` if it is a failure of the compiler or its environment.
    pub(super) fn classify(error: &Error) -> Option<Self> {
        match error.kind() {
            ErrorKind::Transform | ErrorKind::Unsupported | ErrorKind::Input => Some(Self::NotApplicable),
            ErrorKind::Illegal => Some(Self::Illegal),
            ErrorKind::Unproved => Some(Self::Unproved),
            ErrorKind::Limit => Some(Self::LimitExceeded),
            _ => None,
        }
    }
}

/// A rewrite that the scheduler attempted and rolled back.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Remark {
    /// The transform that was rejected. `None` if an analysis or the lowering of several steps failed.
    pub transform: Option<&'static str>,
    /// The category of `message`.
    pub reason: RejectionReason,
    /// The cause, with the loops and variables involved.
    pub message: String,
    /// The source file and line that `message` refers to.
    pub location: Option<String>,
}

/// `drop_repeats: illegal: MESSAGE (FILE:LINE)`.
impl Display for Remark {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let reason = match self.reason {
            RejectionReason::NotApplicable => "not applicable",
            RejectionReason::Illegal => "illegal",
            RejectionReason::Unproved => "not proved",
            RejectionReason::LimitExceeded => "limit exceeded",
        };
        write!(f, "{}: {reason}: {}", self.transform.unwrap_or("mapping"), self.message)?;
        self.location.iter().try_for_each(|location| write!(f, " ({location})"))
    }
}
