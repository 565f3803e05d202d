//! Reads the instruction text of `make_kernel`.

use indexmap::IndexSet;

use super::syntax::{Parser, Syntax, parse_error};
use super::type_named;
use crate::diag::{Result, SourceFile, Span};
use crate::ir::{Name, Type, UnaryOp, parse_identifier};
use crate::transform::parse_names;

#[derive(Clone, Default)]
pub struct Instruction {
    pub id: Option<Name>,
    /// Target and value. A barrier or a `nop` has none.
    pub assignment: Option<[Syntax; 2]>,
    /// All earlier instructions run before all later ones.
    pub is_barrier: bool,
    /// `<>` or `<type>` stands before the target.
    pub declaration: Option<Option<Type>>,
    pub conditions: Vec<Syntax>,
    /// Those that a `for` block or the option `inames` gives.
    pub inames: IndexSet<Name>,
    /// Patterns of the ids that run first.
    pub after: Vec<Name>,
    pub tags: Vec<Name>,
    pub span: Span,
}

pub struct RuleText {
    pub name: Name,
    pub parameters: Vec<Name>,
    pub body: Syntax,
    pub span: Span,
}

#[derive(Default)]
pub struct Listing {
    pub instructions: Vec<Instruction>,
    pub rules: Vec<RuleText>,
    /// The attributes that each open block passes to its instructions, and for an `if` its latest condition.
    blocks: Vec<(Instruction, Option<Syntax>)>,
}

fn expression(text: &str) -> Result<Syntax> {
    Parser::whole(text, Parser::expression)
}

impl Listing {
    pub fn read(text: &str) -> Result<Self> {
        let file = SourceFile::new("<instructions>", text);
        let (mut listing, mut pending, mut open, mut span) = (Self::default(), String::new(), 0, Span::default());
        for (line, number) in text.lines().zip(1..) {
            let code = line.split('#').next().unwrap_or_default().trim();
            if pending.is_empty() {
                span = Span::from_line(&file, number);
            }
            pending.extend([code.trim_end_matches('\\'), " "]);
            open += code.matches(['(', '[', '{']).count() as isize - code.matches([')', ']', '}']).count() as isize;
            if open <= 0 && !code.ends_with('\\') {
                listing.line(std::mem::take(&mut pending).trim(), &span).map_err(|error| error.at(&span))?;
            }
        }
        match listing.blocks.last() {
            Some((block, _)) => Err(parse_error(block.span.text(), "the block has no `end`").at(&block.span)),
            None if pending.is_empty() => Ok(listing),
            None => Err(parse_error(&pending, "a bracket is left open").at(&span)),
        }
    }

    fn line(&mut self, line: &str, span: &Span) -> Result<()> {
        let inherited = self.blocks.last().map(|(block, _)| block.clone()).unwrap_or_default();
        let mut item = Instruction { span: span.clone(), ..inherited };
        let (word, rest) = line.split_at(line.find([' ', '\t', '(']).unwrap_or(line.len()));
        match word {
            "" if line.is_empty() => {}
            "for" => {
                item.inames.extend(parse_names(rest));
                self.blocks.push((item, None));
            }
            "with" => self.blocks.push((item.with_options(rest.trim())?, None)),
            "end" => _ = self.blocks.pop().ok_or_else(|| parse_error(line, "no block is open"))?,
            "if" | "elif" | "else" => {
                if word != "if" {
                    let Some((_, Some(earlier))) = self.blocks.pop() else {
                        return Err(parse_error(line, "no `if` is open"));
                    };
                    item.conditions.pop();
                    item.conditions.push(Syntax::Unary(UnaryOp::Not, earlier.into()));
                }
                let condition = (word != "else").then(|| expression(rest)).transpose()?;
                item.conditions.extend(condition.clone());
                self.blocks.push((item, condition));
            }
            _ if let Some((head, body)) = line.split_once(":=") => self.rules.push(rule(head, body, span)?),
            _ => {
                let (code, options) = line.split_at(line.find('{').unwrap_or(line.len()));
                self.instructions.push(item.with_code(code.trim())?.with_options(options)?);
            }
        }
        Ok(())
    }
}

fn rule(head: &str, body: &str, span: &Span) -> Result<RuleText> {
    let (name, parameters) = head.trim().trim_end_matches(')').split_once('(').unwrap_or((head, ""));
    let parameters = parse_names(parameters).iter().map(|name| parse_identifier(name)).collect::<Result<_>>()?;
    Ok(RuleText { name: parse_identifier(name.trim())?, parameters, body: expression(body)?, span: span.clone() })
}

impl Instruction {
    fn with_code(mut self, mut code: &str) -> Result<Self> {
        if let Some(kind @ ("gbarrier" | "lbarrier" | "nop")) = code.strip_prefix("...").map(str::trim) {
            return Ok(Self { is_barrier: kind != "nop", ..self });
        }
        if let Some((ty, rest)) = code.strip_prefix('<').and_then(|rest| rest.split_once('>')) {
            let named = |name| type_named(name).ok_or_else(|| parse_error(code, format!("`{name}` is not a type")));
            self.declaration = Some(Some(ty.trim()).filter(|name| !name.is_empty()).map(named).transpose()?);
            code = rest;
        }
        let assignment = Parser::whole(code, |parser| {
            let target = parser.operand()?;
            parser.expect("=")?;
            Ok([target, parser.expression()?])
        })?;
        if !matches!(assignment[0], Syntax::Name(_) | Syntax::Subscript(..)) {
            return Err(parse_error(code, "the left side must be a variable or an element of one"));
        }
        Ok(Self { assignment: Some(assignment), ..self })
    }

    /// Reads `{id=a, dep=b:c}`.
    fn with_options(mut self, options: &str) -> Result<Self> {
        for option in parse_names(options.trim_matches(['{', '}'])) {
            let (key, value) = option.split_once('=').unwrap_or((&option, ""));
            let values = parse_names(&value.trim().trim_start_matches(['+', '*']).replace(':', ","));
            match key.trim() {
                "id" => self.id = Some(parse_identifier(value.trim())?),
                "dep" => self.after.extend(values),
                "inames" => self.inames.extend(values),
                "tags" => self.tags.extend(values),
                "if" => self.conditions.extend(values.iter().map(|text| expression(text)).collect::<Result<Vec<_>>>()?),
                "id_prefix" | "priority" | "nosync" | "mem_kind" | "init" | "atomic" => {}
                "dup" => {
                    return Err(parse_error(options, "in place of `dup`, give the second loop an iname of its own"));
                }
                other => return Err(parse_error(options, format!("`{other}` is not a known option"))),
            }
        }
        Ok(self)
    }

    pub fn target(&self) -> Option<&Name> {
        self.assignment.as_ref()?[0].name()
    }

    /// Everything that it evaluates.
    pub fn operands(&self) -> impl Iterator<Item = &Syntax> {
        let evaluated = self.assignment.iter().flat_map(|[target, value]| target.operands().iter().chain([value]));
        evaluated.chain(&self.conditions)
    }
}
