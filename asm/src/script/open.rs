//! Numbers whose type comes from their context: `2`, `i / n`, `1 << k`, `if c { 0.5 } else { 1 }`.
//!
//! Such a value is a small tree. Its typed leaves, `i` and `n`, are computed at once. Each
//! operation keeps a place in the code, and is emitted there when a user *settles* the type.

use gpuvm_kernel::{Op, Scalar, Type};
use smallvec::SmallVec;

use super::Result;
use super::arithmetic::Rule;
use super::bodies::Precision;
use super::choice::Fork;
use super::code::Mark;
use super::compiler::Compiler;
use super::constant::Constant;
use super::syntax::SourceRange;
use super::types::Ty;
use super::value::{Form, Operands, Value};
use crate::program::Operand;

#[derive(Clone, Copy)]
pub struct OpenId(u32);

pub struct Open {
    /// The type that it takes with no context. It also tells integers from floats.
    pub default: Type,
    pub precision: Precision,
    pub node: Node,
}

#[derive(Clone)]
pub enum Node {
    Constant(Constant),
    Apply(Application),
    Choice(Fork, [Value; 2]),
}

#[derive(Clone)]
pub struct Application {
    pub rule: Rule,
    pub args: SmallVec<[Value; 2]>,
    pub at: Mark,
    pub line: u32,
}

impl Open {
    pub fn constant(&self) -> Option<&Constant> {
        if let Node::Constant(constant) = &self.node { Some(constant) } else { None }
    }

    pub fn can_be(&self, ty: Type) -> bool {
        ty.is_float() || (ty.is_integer() && self.default.is_integer())
    }

    /// The type to settle on inside a cast to `ty`.
    pub fn type_under_cast(&self, ty: Type) -> Type {
        match self.constant() {
            // `u32(-1)` wraps, like any cast.
            Some(constant) if self.default.is_integer() && constant.get(ty).is_none() => {
                constant.widest().unwrap_or(ty)
            }
            // `i64(1e15)` keeps all its digits.
            Some(_) if self.default.is_float() && ty.is_wide() => Type::F64,
            _ if self.can_be(ty) => ty,
            _ => self.default,
        }
    }

    /// The type to compute in, for a result that becomes a `ty`.
    fn working_type(&self, ty: Type) -> Type {
        match self.node {
            _ if self.default.is_float() || ty.is_integer() => ty,
            _ if self.precision == Precision::Float => ty,
            _ if self.precision == Precision::Double => Type::F64,
            Node::Apply(Application { rule: Rule::Select(_), .. }) => ty,
            // Integer arithmetic stays exact, with the room that the float suggests.
            Node::Apply(Application { rule: Rule::Op(Op::Pow), .. }) => Type::I64,
            _ if ty.is_wide() => Type::I64,
            _ => self.default,
        }
    }
}

impl Compiler<'_> {
    pub fn open(&self, id: OpenId) -> &Open {
        &self.opens[id.0 as usize]
    }

    pub fn new_open(&mut self, default: Type, node: Node, site: SourceRange) -> Value {
        self.opens.push(Open { default, precision: self.precision_of(&node), node });
        Value { form: Form::Open(OpenId(self.opens.len() as u32 - 1)), site }
    }

    pub fn integer_literal(&mut self, value: i128, site: SourceRange) -> Value {
        self.new_open(self.defaults.integer, Node::Constant(Constant::integer(value)), site)
    }

    pub fn float_literal(&mut self, single: f32, double: f64, site: SourceRange) -> Value {
        let single = if self.is_float_formula() { double as f32 } else { single };
        self.new_open(self.defaults.float, Node::Constant(Constant::float(single, double)), site)
    }

    /// Whether `value` has code that is yet to be emitted.
    pub fn is_pending(&self, value: Value) -> bool {
        matches!(value.form, Form::Open(id) if self.open(id).constant().is_none())
    }

    /// `rule` applied to `args`, in a type that is yet to be chosen.
    pub fn defer(&mut self, rule: Rule, args: &[Value], default: Type, site: SourceRange) -> Value {
        let constant = |arg: &Value| match arg.form {
            Form::Open(id) => self.open(id).constant().copied(),
            Form::Scalar(Operand::Const(value)) => value.as_integer().map(Constant::integer),
            _ => None,
        };
        let constants: Option<SmallVec<[Constant; 3]>> = args.iter().map(constant).collect();
        let constants = constants.filter(|_| !matches!(rule, Rule::Select(Operand::Reg(_))));
        let node = match constants.and_then(|args| self.fold(rule, &args, default.is_float())) {
            Some(constant) => Node::Constant(constant),
            None => {
                let (at, line) = (self.code.mark(), site.line);
                Node::Apply(Application { rule, args: args.into(), at, line })
            }
        };
        self.new_open(default, node, site)
    }

    /// Emits an open value as a `ty`, which it [can be](Open::can_be).
    pub fn settle(&mut self, id: OpenId, ty: Type, site: SourceRange) -> Result<Operand> {
        // A long sum leans left, so its first operands are walked by a loop.
        let mut spine = SmallVec::<[(OpenId, Type); 4]>::new();
        let (mut first, mut wanted) = (Value { form: Form::Open(id), site }, ty);
        while let Form::Open(id) = first.form
            && let Node::Apply(application) = &self.open(id).node
        {
            spine.push((id, wanted));
            (first, wanted) = (application.args[0], self.open(id).working_type(wanted));
        }
        let mut result = match first.form {
            Form::Open(id) => self.settle_leaf(id, wanted, first.site)?,
            _ => self.settled(first)?[0],
        };
        for (id, wanted) in spine.into_iter().rev() {
            result = self.settle_application(id, result, wanted)?;
        }
        Ok(result)
    }

    fn settle_application(&mut self, id: OpenId, first: Operand, ty: Type) -> Result<Operand> {
        let Node::Apply(Application { rule, args, at, line }) = self.open(id).node.clone() else {
            unreachable!("only applications are on the spine");
        };
        let working = self.open(id).working_type(ty);
        let mut operands = Operands::from_slice(&[first]);
        for &arg in &args[1..] {
            operands.push(self.operand_for(arg, working)?);
        }
        Ok(self.at(at, |this| {
            this.code.line = line;
            let result = this.expand_open(rule, working, &operands);
            this.code.convert(result, ty)
        }))
    }

    fn settle_leaf(&mut self, id: OpenId, ty: Type, site: SourceRange) -> Result<Operand> {
        match self.open(id).node {
            Node::Constant(constant) => match constant.get(ty) {
                Some(value) => {
                    self.lint_range(&constant, value, site);
                    Ok(value.into())
                }
                None => self.does_not_fit(&constant, ty, site),
            },
            Node::Choice(fork, arms) => Ok(self.merge(fork, arms, Ty::Scalar(ty))?[0]),
            Node::Apply(_) => unreachable!("applications are on the spine"),
        }
    }

    /// A scalar for an operation at `ty`: settled if it is open, and else as it is.
    pub fn operand_for(&mut self, value: Value, ty: Type) -> Result<Operand> {
        match value.form {
            Form::Scalar(operand) => Ok(operand),
            _ => self.coerce_scalar(value, ty),
        }
    }

    fn does_not_fit<T>(&mut self, constant: &Constant, ty: Type, site: SourceRange) -> Result<T> {
        let text = self.quote(site);
        let fits = |ty| constant.get(ty).is_some();
        let help = match constant.get(Type::I64).and_then(Scalar::as_integer) {
            Some(..0) if !ty.is_signed() => format!("to wrap it, cast it: `{ty}({text})`"),
            _ if fits(Type::U32) => {
                format!("give it a type that it fits: `u32({text})` or `i64({text})`")
            }
            _ => format!(
                "give it a type that it fits: `{}({text})`",
                constant.widest().unwrap_or(Type::F64)
            ),
        };
        self.fail_with(site, format!("`{text}` does not fit `{ty}`"), help)
    }
}
