//! Replaces `break`, `continue`, `leave` and `return` by flags and `if`s, so that every block runs
//! to its end, and can be swept backwards from there.
//!
//! ```text
//! loop                          goes_on = test
//!     test                      loop
//! while c                       while goes_on
//!     a                             goes_on = false
//!     if d { break }                a
//!     b                             if d { broken = true } else { b }
//! end                               if not broken { goes_on = test }
//!                               end
//! ```

use std::vec::IntoIter;

use gpuvm_kernel::{Op, Scalar, Type};

use super::tree::{self, Block, Node};
use super::{Result, refuse};
use crate::optimise::body::mov;
use crate::program::{CounterRange, Function, Instr, Operand, Reg};
use crate::stack;

/// What follows an early exit is nested in an `if`. The derivative adds a few levels for each loop,
/// and must stay within the verifier's limit.
const MAX_DEPTH: usize = 256;

const YES: Operand = Operand::Const(Scalar { ty: Type::Bool, bits: 1 });
const NO: Operand = Operand::Const(Scalar::zero(Type::Bool));

/// The flag that each kind of jump sets.
#[derive(Clone, Copy)]
struct Targets {
    returned: Reg,
    left: Reg,
    broken: Reg,
    continued: Reg,
    depth: usize,
}

/// The jumps that may lead out of some code.
#[derive(Default)]
struct Exits {
    flags: Vec<Reg>,
    is_certain: bool,
    /// For an `if` of which one arm always jumps, the other arm, if that never does.
    open_arm: Option<usize>,
}

impl Exits {
    fn add(&mut self, other: &Self) {
        let new: Vec<_> = other.flags.iter().filter(|it| !self.flags.contains(it)).collect();
        self.flags.extend(new);
    }
}

struct Remover<'f> {
    function: &'f mut Function,
    results: Vec<Reg>,
}

/// Takes the code of `function`. Gives it without jumps, and the registers that hold its results.
pub fn remove(function: &mut Function) -> Result<(Block, Vec<Reg>)> {
    let line = function.code.first().map_or(1, |first| first.line);
    let code = tree::parse(std::mem::take(&mut function.code));
    let results =
        Vec::from_iter(function.results.clone().into_iter().map(|ty| function.new_register(ty)));
    let mut block = Block::from_iter(results.iter().map(|&it| set(it, Scalar::zero(it.ty), line)));
    let mut remover = Remover { function, results };
    let flag = remover.flag();
    let targets = Targets { returned: flag, left: flag, broken: flag, continued: flag, depth: 0 };
    remover.scope(code, flag, targets, line, &mut block)?;
    Ok((block, remover.results))
}

fn set(to: Reg, value: impl Into<Operand>, line: u32) -> Node {
    mov(to, value, line).into()
}

impl Remover<'_> {
    fn flag(&mut self) -> Reg {
        self.function.new_register(Type::Bool)
    }

    fn compute(&mut self, op: Op, operands: &[Operand], line: u32, out: &mut Block) -> Operand {
        let last = operands.last().and_then(|it| it.ty()).and_then(|ty| op.signature(ty));
        let result = self.function.new_register(last.expect("the types suit").result);
        out.push(Instr::new(op, [result], operands.iter().copied(), line).into());
        result.into()
    }

    /// Appends `code`, at whose end the jumps that set `flag` arrive.
    fn scope(
        &mut self,
        code: Block,
        flag: Reg,
        targets: Targets,
        line: u32,
        out: &mut Block,
    ) -> Result<Exits> {
        let (block, mut exits) = self.block(code.into_iter(), targets)?;
        if let Some(position) = exits.flags.iter().position(|&it| it == flag) {
            exits.flags.remove(position);
            exits.is_certain = false;
            out.push(set(flag, NO, line));
        }
        out.extend(block);
        Ok(exits)
    }

    fn block(&mut self, mut nodes: IntoIter<Node>, mut targets: Targets) -> Result<(Block, Exits)> {
        let mut out = Block::new();
        targets.depth += 1;
        while let Some(node) = nodes.next() {
            let line = node.instr.line;
            if targets.depth > MAX_DEPTH {
                let message = format!("blocks and early exits nest over {MAX_DEPTH} deep here");
                return refuse(line, message, "move some of them into functions");
            }
            let exits = self.node(node, targets, &mut out)?;
            if !exits.flags.is_empty() {
                let exits = self.follow(exits, nodes, targets, line, &mut out)?;
                return Ok((out, exits));
            }
        }
        Ok((out, Exits::default()))
    }

    /// Appends `rest`, to run unless one of `exits` has been taken.
    fn follow(
        &mut self,
        mut exits: Exits,
        rest: IntoIter<Node>,
        targets: Targets,
        line: u32,
        out: &mut Block,
    ) -> Result<Exits> {
        if !exits.is_certain && rest.len() > 0 {
            let (rest, later) = stack::ensure_sufficient(|| self.block(rest, targets))?;
            self.append_unless(&exits, rest, line, out);
            exits.add(&later);
            exits.is_certain = later.is_certain;
        }
        Ok(Exits { open_arm: None, ..exits })
    }

    /// As [`follow`](Self::follow), for code that has no jumps left.
    fn append_unless(&mut self, exits: &Exits, rest: Block, line: u32, out: &mut Block) {
        let flags = exits.flags.iter().map(|&flag| Operand::Reg(flag));
        if let Some((arm, branch)) = exits.open_arm.zip(out.last_mut()) {
            branch.blocks[arm].extend(rest);
        } else if let Some(any) = flags.reduce(|a, b| self.compute(Op::Or, &[a, b], line, out)) {
            out.push(Node::with_blocks(Instr::new(Op::If, [], [any], line), [Block::new(), rest]));
        } else {
            out.extend(rest);
        }
    }

    fn node(&mut self, mut node: Node, targets: Targets, out: &mut Block) -> Result<Exits> {
        let line = node.instr.line;
        let flag = match node.instr.op {
            Op::Break => targets.broken,
            Op::Continue => targets.continued,
            Op::Leave => targets.left,
            Op::Return => {
                let results = self.results.iter().zip(&node.instr.operands);
                out.extend(results.map(|(&result, &value)| set(result, value, line)));
                targets.returned
            }
            Op::Block => {
                let (code, left) = (node.blocks.remove(0), self.flag());
                let targets = Targets { left, ..targets };
                return stack::ensure_sufficient(|| self.scope(code, left, targets, line, out));
            }
            Op::If => return stack::ensure_sufficient(|| self.branch(node, targets, out)),
            Op::For | Op::While | Op::Parallel => {
                return stack::ensure_sufficient(|| self.repetition(node, targets, out));
            }
            _ => {
                out.extend((node.instr.op != Op::Try).then_some(node));
                return Ok(Exits::default());
            }
        };
        out.push(set(flag, YES, line));
        Ok(Exits { flags: vec![flag], is_certain: true, open_arm: None })
    }

    fn branch(&mut self, mut node: Node, targets: Targets, out: &mut Block) -> Result<Exits> {
        let mut arms = Vec::new();
        for arm in &mut node.blocks {
            let (block, exits) = self.block(std::mem::take(arm).into_iter(), targets)?;
            *arm = block;
            arms.push(exits);
        }
        out.push(node);
        let mut exits = Exits {
            flags: Vec::new(),
            is_certain: arms.iter().all(|arm| arm.is_certain),
            open_arm: (0..2).find(|&arm| arms[arm].flags.is_empty() && arms[1 - arm].is_certain),
        };
        arms.iter().for_each(|arm| exits.add(arm));
        Ok(exits)
    }

    fn repetition(&mut self, mut node: Node, outer: Targets, out: &mut Block) -> Result<Exits> {
        let targets = Targets { broken: self.flag(), continued: self.flag(), ..outer };
        let (line, code) = (node.instr.line, node.blocks.pop().expect("a loop has a body"));
        let mut body = Block::new();
        let mut exits = self.scope(code, targets.continued, targets, line, &mut body)?;
        if node.instr.op != Op::While && exits.flags.is_empty() {
            out.push(Node::with_blocks(node.instr, [body]));
            return Ok(exits);
        }

        let goes_on = self.flag();
        out.extend([goes_on, targets.broken].map(|flag| set(flag, NO, line)));
        let mut start = vec![set(goes_on, NO, line)];
        let next = match node.blocks.pop() {
            Some(mut test) => {
                test.push(set(goes_on, node.instr.operands[0], line));
                let (test, exits) = self.block(test.into_iter(), targets)?;
                // Only assembly can do that. The body would lack the test's registers.
                if !exits.flags.is_empty() {
                    let message = "a loop that is left from its test cannot be differentiated";
                    return refuse(line, message, "leave it from its body");
                }
                out.extend(test.iter().cloned());
                test
            }
            None => self.count(&node.instr, goes_on, out, &mut start),
        };
        self.append_unless(&exits, next, line, &mut body);
        exits.flags.retain(|&flag| flag != targets.broken);
        start.extend(body);
        let head = Instr::new(Op::While, [], [goes_on.into()], line);
        out.push(Node::with_blocks(head, [Block::new(), start]));
        Ok(Exits { flags: exits.flags, ..Exits::default() })
    }

    /// Counts for a `for` that may end early: before it, at the `start` of each iteration, and in
    /// the code that this gives, at the end of each.
    fn count(&mut self, head: &Instr, goes_on: Reg, out: &mut Block, start: &mut Block) -> Block {
        let (counter, line) = (head.results[0], head.line);
        let is_inclusive = CounterRange::of(&head.operands).is_inclusive;
        let [next, end] =
            [0, 1].map(|at| self.compute(Op::Mov, &head.operands[at..=at], line, out));
        let test = if is_inclusive { Op::Le } else { Op::Lt };
        out.push(Instr::new(test, [goes_on], [next, end], line).into());
        start.push(set(counter, next, line));
        let one = Scalar::from_integer(counter.ty, 1).into();
        let compared = if is_inclusive { counter.into() } else { next };
        vec![
            Instr::new(Op::Add, next.reg(), [next, one], line).into(),
            Instr::new(Op::Lt, [goes_on], [compared, end], line).into(),
        ]
    }
}
