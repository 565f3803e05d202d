//! The macro that declares a transform, and the traits that a declaration implements.

use super::argument::{Argument, ArgumentReader, Parameter};
use crate::diag::{Result, Span};
use crate::ir::{Kernel, Name};

/// The result of a rewrite.
pub(super) struct Rewritten {
    pub kernel: Kernel,
    /// The loops whose iterations were reordered. A dependence violation on one of them is attributed to this step.
    pub reordered_loops: Vec<Name>,
}

impl From<Kernel> for Rewritten {
    fn from(kernel: Kernel) -> Self {
        Self { kernel, reordered_loops: vec![] }
    }
}

impl From<(Kernel, Vec<Name>)> for Rewritten {
    fn from((kernel, reordered_loops): (Kernel, Vec<Name>)) -> Self {
        Self { kernel, reordered_loops }
    }
}

/// Implemented by `declare_transform!`.
pub(super) trait Transform {
    /// The name of the `lp` function and of the `Kernel` method.
    const NAME: &'static str;

    /// Rewrites `kernel`. `span` is the script line of the step, if it has one.
    fn rewrite(&self, kernel: Kernel, span: &Span) -> Result<Rewritten>;

    /// The arguments after the kernel, as Python source.
    fn format_arguments(&self) -> Vec<String>;
}

/// A transform whose arguments the reader `R` can convert.
pub(crate) trait ReadTransform<R: ArgumentReader>: Sized {
    fn read(reader: &mut R) -> Result<Self, R::Error>;
}

/// `value` as an argument of a script line. `None` if it can be omitted because it equals `default`.
pub(super) fn format_argument<T: Argument>(parameter: &Parameter, value: &T, default: &T) -> Option<String> {
    if parameter.is_required || parameter.is_positional {
        Some(value.to_python()).filter(|text| !text.is_empty())
    } else {
        (value != default).then(|| format!("{}={}", parameter.name, value.to_python()))
    }
}

/// The keyword arguments of a `Kernel` method. A value that cannot be parsed makes the transform fail.
pub struct Keywords<T>(Result<T>);

impl<T> Keywords<T> {
    pub(super) fn fill(step: T, set_keywords: impl Choose<T>) -> Result<T> {
        set_keywords(Self(Ok(step))).0
    }

    pub(super) fn update(self, assign: impl FnOnce(&mut T) -> Result<()>) -> Self {
        Self(self.0.and_then(|mut step| assign(&mut step).map(|()| step)))
    }
}

/// A closure that sets keyword arguments.
pub trait Choose<T>: FnOnce(Keywords<T>) -> Keywords<T> {}

impl<T, F: FnOnce(Keywords<T>) -> Keywords<T>> Choose<T> for F {}

/// Declares a transform. Its struct, its script line, its `lp` function and its `Kernel` method are derived.
///
/// - `fn` names the `lp` function and the method, and lists the fields that the method takes, with their Rust types.
///   `where field = value` sets another field for the method.
/// - An optional second `fn` names a variant of the method that takes the listed fields as [`Keywords`].
/// - `struct` lists the `lp` parameters in order. One with `= default` is optional. `#[script(...)]` calls methods
///   of [`Parameter`].
/// - `rewrite` returns the new kernel, alone or paired with the reordered loops.
macro_rules! declare_transform {
    (
        $(#[doc = $doc:expr])*
        fn $function:ident $(<$lifetime:lifetime>)? ($($input:ident: $input_type:ty),*)
            $(where $fixed:ident = $fixed_value:expr)?;
        $($(#[doc = $keyword_doc:expr])* fn $keyword_function:ident $keywords:tt;)?
        struct $name:ident {$(
            $(#[doc = $field_doc:expr])*
            $(#[script($($option:ident $(($($option_value:expr),*))?),*)])?
            $field:ident: $field_type:ty $(= $default:expr)?
        ),* $(,)?}
        rewrite($step:pat, $kernel:pat $(, $span:ident)?) => $rewrite:expr;
    ) => {
        #[doc = concat!("The arguments of [`Kernel::", stringify!($function), "`].")]
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {$(
            #[doc = concat!("The `", stringify!($field), "` argument.")]
            $(#[doc = $field_doc])*
            pub $field: $field_type,
        )*}

        const _: () = {
            use $crate::transform::argument::*;
            use $crate::transform::declaration::*;

            #[allow(clippy::derivable_impls)]
            impl Default for $name {
                fn default() -> Self {
                    Self { $($field: declare_transform!(@default $($default)?)),* }
                }
            }

            const PARAMETERS: &[Parameter] = &[$(
                Parameter::new(stringify!($field), stringify!($($default)?).is_empty())
                    $($(.$option($($($option_value),*)?))*)?
            ),*];

            // A transform without parameters uses none of the local variables.
            #[allow(unused_variables, unused_mut)]
            impl Transform for $name {
                const NAME: &'static str = stringify!($function);

                fn rewrite(&self, kernel: Kernel, span: &$crate::diag::Span) -> Result<Rewritten> {
                    let ($step, $kernel) = (self, kernel);
                    $(let $span = span;)?
                    Result::map($rewrite, Rewritten::from)
                }

                fn format_arguments(&self) -> Vec<String> {
                    let (default, mut parameters, mut arguments) = (Self::default(), PARAMETERS.iter(), vec![]);
                    $(arguments.extend(
                        parameters.next().and_then(|next| format_argument(next, &self.$field, &default.$field)),
                    );)*
                    arguments
                }
            }

            #[allow(unused_variables, unused_mut)]
            impl<R: ArgumentReader> ReadTransform<R> for $name where $(R: ReadArgument<$field_type>),* {
                fn read(reader: &mut R) -> Result<Self, R::Error> {
                    let (mut step, mut parameters) = (Self::default(), PARAMETERS.iter());
                    $(if let Some(parameter) = parameters.next() {
                        <R as ReadArgument<$field_type>>::read_into(reader, parameter, &mut step.$field)?;
                    })*
                    Ok(step)
                }
            }

            impl Kernel {
                $(#[doc = $doc])*
                #[allow(clippy::needless_update)]
                pub fn $function $(<$lifetime>)? (&self, $($input: $input_type),*) -> Result<Kernel> {
                    let step = $name {
                        $($input: FromInput::from_input($input)?,)* $($fixed: $fixed_value,)? ..$name::default()
                    };
                    self.apply(&step.into())
                }
            }

            declare_transform!(
                @keywords $name $function ($($input: $input_type),*)
                $([$($keyword_doc),*] $keyword_function $keywords)?
            );
        };
    };
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
    (@keywords $name:ident $function:ident $inputs:tt) => {};
    (
        @keywords $name:ident $function:ident ($($input:ident: $input_type:ty),*)
        [$($doc:expr),*] $keyword_function:ident ($($keyword:ident: $keyword_type:ty),* $(,)?)
    ) => {
        impl Kernel {
            #[doc = concat!("[`Kernel::", stringify!($function), "`] with keyword arguments.")]
            $(#[doc = $doc])*
            pub fn $keyword_function(&self, $($input: $input_type,)* keywords: impl Choose<$name>) -> Result<Kernel> {
                let step = $name { $($input: FromInput::from_input($input)?,)* ..$name::default() };
                self.apply(&Keywords::fill(step, keywords)?.into())
            }
        }

        impl Keywords<$name> {$(
            #[doc = concat!("Sets [`", stringify!($name), "::", stringify!($keyword), "`].")]
            pub fn $keyword(self, value: $keyword_type) -> Self {
                self.update(|step| FromInput::from_input(value).map(|value| step.$keyword = value))
            }
        )*}
    };
}

/// A documentation example in which `knl` is the product `c(i,j) = c(i,j) + a(i,k)*b(k,j)`, through a scalar `t`.
macro_rules! example {
    ($($line:literal)*) => {
        concat!(
            "\n```\n",
            "# let knl = fortile::Kernel::from_fortran(\"subroutine mm(a, b, c, n)\\n real a(n,n), b(n,n), c(n,n)\\n",
            "do j = 1, n\\n do i = 1, n\\n do k = 1, n\\n t = a(i,k)*b(k,j)\\n c(i,j) = c(i,j) + t\\n",
            "end do\\n end do\\n end do\\n end\")?;\n",
            $($line, "\n",)*
            "# Ok::<(), fortile::Error>(())\n```",
        )
    };
}

/// Defines `Step`, with one variant for each listed transform, and exports the structs.
macro_rules! register_transforms {
    ($($module:ident: $($name:ident),+;)*) => {
        $(pub use $module::{$($name),+};)*

        /// One transform with its arguments. It prints as the script line that replays it.
        ///
        /// Names match exactly, or else ignoring case.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Step {
            $($(#[doc = concat!("See [`", stringify!($name), "`].")] $name($name),)+)*
        }

        $($(impl From<$name> for Step {
            fn from(step: $name) -> Self {
                Self::$name(step)
            }
        })+)*

        const _: () = {
            use argument::ArgumentReader;
            use declaration::{ReadTransform, Rewritten, Transform};
            use $crate::diag::{Result, Span};
            use $crate::ir::Kernel;

            impl Step {
                /// The names of all transforms.
                pub(crate) const NAMES: &[&str] = &[$($($name::NAME,)+)*];

                /// The name of the `lp` function and of the `Kernel` method.
                pub fn get_name(&self) -> &'static str {
                    match self { $($(Self::$name(_) => $name::NAME,)+)* }
                }

                /// Reads the arguments of the transform `name`. `None` if `name` is not in `NAMES`.
                pub(crate) fn read<R: ArgumentReader>(name: &str, reader: &mut R) -> Option<Result<Self, R::Error>>
                where
                    $($($name: ReadTransform<R>,)+)*
                {
                    $($(if name == $name::NAME {
                        return Some($name::read(reader).map(Self::from));
                    })+)*
                    None
                }

                fn rewrite(&self, kernel: Kernel, span: &Span) -> Result<Rewritten> {
                    match self { $($(Self::$name(step) => step.rewrite(kernel, span),)+)* }
                }

                fn format_arguments(&self) -> Vec<String> {
                    match self { $($(Self::$name(step) => step.format_arguments(),)+)* }
                }
            }
        };
    };
}
