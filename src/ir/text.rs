//! String arguments. A kernel takes the code of the first character, and a hidden integer for each other property
//! that it uses.

use super::Name;

pub(super) const BLANK: u8 = b' ';

/// A property of a string, which counts as padded with blanks. Positions start at 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TextProperty {
    /// The code of the character at this position.
    Code(usize),
    /// The code of the first character after this position that is not a blank, or else that of a blank.
    NextNonBlank(usize),
    /// The result of `len`.
    Length,
    /// The result of `len_trim`.
    TrimmedLength,
}

/// How a kernel uses a string beyond its first character.
#[derive(Clone, Debug, Default)]
pub struct TextUsage {
    /// The hidden arguments.
    pub properties: Vec<(Name, TextProperty)>,
    /// Values of the string for which some comparison finds it equal to a constant.
    pub constants: Vec<Name>,
}

impl TextProperty {
    pub(super) fn evaluate(self, text: &[u8]) -> usize {
        match self {
            Self::Code(position) => text.get(position - 1).map_or(BLANK, |code| *code).into(),
            Self::NextNonBlank(position) => {
                text.iter().skip(position).find(|code| **code != BLANK).map_or(BLANK, |code| *code).into()
            }
            Self::Length => text.len(),
            Self::TrimmedLength => text.iter().rposition(|code| *code != BLANK).map_or(0, |index| index + 1),
        }
    }
}
