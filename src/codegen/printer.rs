//! The state of printing one source file: its lines, names, types and required definitions.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::dialect::Dialect;
use super::names::Names;
use super::{IndexWidth, Target};
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Name, Space, Type};

const LINE_WIDTH: usize = 120;

pub struct Printer {
    pub target: Target,
    pub dialect: &'static Dialect,
    pub width: IndexWidth,
    pub names: Names,
    pub uses_fp64: bool,
    /// Inames in scope that are never negative.
    pub non_negative_inames: FxHashSet<Name>,
    /// The type and memory of each variable of the current function.
    pub memory: FxHashMap<Name, (Type, Space)>,
    /// The counter of the innermost loop that is being printed.
    pub innermost_iname: Option<Name>,
    /// The vectorizable loops of the current function.
    pub vector_loops: Vec<Name>,
    /// Whether that function has copies that a barrier must wait for.
    pub has_async_copies: bool,
    /// Only one warp executes the operations that are being printed.
    pub is_in_one_warp: bool,
    /// Arrays that are loaded with an evict-first cache hint.
    pub streams: Vec<Name>,
    /// Whether the products that are being printed may be contracted with sums.
    pub allows_contraction: bool,
    /// Whether the current function has a product that must not be contracted.
    pub has_contraction_barrier: bool,
    /// The definitions that precede the functions, by name, in the order of first use.
    definitions: IndexMap<String, String>,
    text: String,
    depth: usize,
    error: Option<Error>,
}

impl Printer {
    pub fn new(target: Target, width: IndexWidth) -> Self {
        Self {
            target,
            dialect: Dialect::of(target),
            width,
            names: Names::default(),
            uses_fp64: false,
            non_negative_inames: FxHashSet::default(),
            memory: FxHashMap::default(),
            innermost_iname: None,
            vector_loops: vec![],
            has_async_copies: false,
            is_in_one_warp: false,
            streams: vec![],
            allows_contraction: true,
            has_contraction_barrier: false,
            definitions: IndexMap::new(),
            text: String::new(),
            depth: 0,
            error: None,
        }
    }

    pub fn line(&mut self, line: impl AsRef<str>) {
        if !line.as_ref().is_empty() {
            self.text.extend(std::iter::repeat_n("    ", self.depth));
        }
        self.text.push_str(line.as_ref());
        self.text.push('\n');
    }

    /// Prints `head(items)tail`, or with other brackets, breaking long lists over several lines.
    pub fn list(&mut self, head: &str, items: &[String], tail: &str) {
        let available_width = LINE_WIDTH.saturating_sub(4 * self.depth);
        if head.len() + items.iter().map(|item| item.len() + 2).sum::<usize>() + tail.len() <= available_width {
            return self.line(format!("{head}{}{tail}", items.join(", ")));
        }
        self.line(head);
        let mut line = String::from("   ");
        for (index, item) in items.iter().enumerate() {
            if line.len() > 3 && line.len() + item.len() + 2 > available_width {
                self.line(std::mem::replace(&mut line, "   ".into()));
            }
            line += &format!(" {item}{}", if index + 1 < items.len() { "," } else { tail });
        }
        self.line(line);
    }

    pub fn indented(&mut self, body: impl FnOnce(&mut Self)) {
        self.depth += 1;
        body(self);
        self.depth -= 1;
    }

    /// Prints `head {`, the body and `}`.
    pub fn block(&mut self, head: impl AsRef<str>, body: impl FnOnce(&mut Self)) {
        self.line(format!("{} {{", head.as_ref()).trim_start());
        self.indented(body);
        self.line("}");
    }

    /// The lines that `print` prints, instead of adding them to the file.
    pub fn capture(&mut self, print: impl FnOnce(&mut Self)) -> String {
        let outer_text = std::mem::take(&mut self.text);
        print(self);
        std::mem::replace(&mut self.text, outer_text)
    }

    /// Adds lines that `capture` returned to the file.
    pub fn append_lines(&mut self, lines: &str) {
        self.text.push_str(lines);
    }

    /// Prints lines as a comment. What they use is not defined.
    pub fn commented(&mut self, print: impl FnOnce(&mut Self)) {
        let (definition_count, uses_fp64) = (self.definitions.len(), self.uses_fp64);
        let lines = self.capture(print);
        self.definitions.truncate(definition_count);
        self.uses_fp64 = uses_fp64;
        lines.lines().for_each(|line| self.line(format!("// {line}").trim_end()));
    }

    /// Adds a definition unless it is there. `text` may define what it needs in turn.
    pub fn define(&mut self, name: &str, text: impl FnOnce(&mut Self) -> String) {
        if !self.definitions.contains_key(name) {
            let text = text(self);
            self.definitions.insert(name.into(), text);
        }
    }

    /// Makes `finish` fail.
    pub fn refuse(&mut self, construct: impl std::fmt::Display) {
        let message = || format!("{construct} cannot be generated for the {} target", self.target);
        self.error = self.error.take().or_else(|| Some(Error::new(ErrorKind::Unsupported, message())));
    }

    /// Bytes of a value in a register.
    pub fn bytes(&self, ty: Type) -> usize {
        if ty == Type::Index { self.width.bytes() } else { ty.bytes() }
    }

    /// The unsigned type of the same width.
    pub fn unsigned(&self, ty: Type) -> Type {
        Type::UInt(self.bytes(ty) as u8)
    }

    pub fn type_name(&mut self, ty: Type) -> &'static str {
        self.uses_fp64 |= matches!(ty, Type::Real(8) | Type::Complex(8));
        match ty {
            Type::Index => "index_t",
            Type::Int(kind @ (1 | 2 | 4 | 8)) | Type::Logical(kind @ (1 | 2 | 4 | 8)) => {
                self.dialect.signed[kind.ilog2() as usize]
            }
            Type::UInt(kind @ (1 | 2 | 4 | 8)) => self.dialect.unsigned[kind.ilog2() as usize],
            Type::Real(4) => "float",
            Type::Real(8) => "double",
            Type::Complex(kind @ (4 | 8)) => {
                let (name, part) = (self.dialect.complex[usize::from(kind / 8)], self.type_name(Type::Real(kind)));
                if self.target == Target::C {
                    self.define(name, |_| format!("typedef struct {{ {part} x, y; }} {name};"));
                }
                name
            }
            _ => {
                self.refuse(format!("the type {ty}"));
                "void"
            }
        }
    }

    /// The type of an element of a buffer. An `Index` there always has 64 bits.
    pub fn get_element_type_name(&mut self, ty: Type) -> &'static str {
        self.type_name(if ty == Type::Index { Type::I64 } else { ty })
    }

    pub fn finish(self) -> Result<String> {
        let mut head = match self.target {
            Target::C => "#include <math.h>\n#include <stdlib.h>\n\n",
            Target::OpenCl if self.uses_fp64 => "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n\n",
            _ => "",
        }
        .to_owned();
        head += &match self.width {
            IndexWidth::Narrow => format!("typedef int index_t; // {} for sizes past 2^30\n", self.dialect.signed[3]),
            IndexWidth::Wide => format!("typedef {} index_t;\n", self.dialect.signed[3]),
        };
        self.definitions.values().for_each(|definition| head += &format!("\n{definition}\n"));
        self.error.map_or(Ok(head + &self.text), Err)
    }
}
