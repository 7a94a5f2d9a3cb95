//! Converts between formulas and the arrays of trees that `interpret` takes.

use std::collections::BTreeMap;

use gpuvm_asm::program::Size;
use gpuvm_asm::program::primitives::PrimitiveSet;
use gpuvm_asm::script::trees::text::{Codec, Encoded};
use gpuvm_kernel::{Element, Scalar};

use super::bodies::refuse_texts;
use crate::sys::parallel;
use crate::{Array, DType, Error, Result};

/// The trees that one thread converts at a time.
const CHUNK: usize = 256;

/// A script's set of primitives, from [`Script::primitives`](crate::Script::primitives).
///
/// ```
/// let script = gpuvm::Script::compile("set.gs", "primitives P = [+, *, sin]")?;
/// let (set, inputs) = (script.primitives("P")?, ["x", "y"]);
/// let (code, constants) = set.encode(&["2 * x + sin(y)"], &inputs)?;
/// assert_eq!(code.as_slice(), Some(&[0, 1, 5, 3, 2, 4][..]));
/// assert_eq!(set.decode(&code, Some(&constants), &inputs)?, ["2.0 * x + sin(y)"]);
/// # Ok::<(), gpuvm::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Primitives(pub(crate) PrimitiveSet);

impl Primitives {
    /// Each primitive as the script has written it, in the order of their tokens.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.primitives.iter().map(|it| &*it.name)
    }

    /// Each primitive's number of operands.
    pub fn arities(&self) -> impl ExactSizeIterator<Item = usize> {
        self.0.primitives.iter().map(|it| it.arity as usize)
    }

    /// The types of the tokens and of the constants that the script takes.
    pub fn dtypes(&self) -> (DType, DType) {
        (DType::of(self.0.code.0), DType::of(Element::of(self.0.constants.0)))
    }

    /// The arrays `code` and `constants` for these formulas, with a row for each. A tree's literals
    /// are numbered from 0. Rows are as long as the script has fixed, or else as the longest needs,
    /// and end in zeros.
    pub fn encode(
        &self,
        texts: &[impl AsRef<str>],
        inputs: &[impl AsRef<str>],
    ) -> Result<(Array, Array)> {
        let (texts, inputs) = (strs(texts), strs(inputs));
        let codec = Codec::new(&self.0, &inputs).map_err(Error::Input)?;
        let encode = |texts: &[&str]| Vec::from_iter(texts.iter().map(|text| codec.encode(text)));
        let (mut trees, mut errors) = (Vec::new(), BTreeMap::new());
        for (index, tree) in
            parallel::compile(texts.chunks(CHUNK), encode).into_iter().flatten().enumerate()
        {
            match tree {
                Ok(tree) => trees.push(tree),
                Err(found) => _ = errors.insert(index, found),
            }
        }
        if !errors.is_empty() {
            return Err(refuse_texts(&errors, |index| format!("texts[{index}]"), &texts, &[]));
        }

        let PrimitiveSet { code: (element, length), constants: (_, width), .. } = &self.0;
        let mut lengths = [
            row_length(length, "nodes", trees.iter().map(|tree| tree.tokens.len()))?,
            row_length(width, "constants", trees.iter().map(|tree| tree.constants.len()))?,
        ];
        if length == width {
            lengths[1] = lengths[0];
        }
        let (token_type, value_type) = self.dtypes();
        let mut code = Array::zeros(token_type, &[trees.len(), lengths[0]])?;
        let mut constants = Array::zeros(value_type, &[trees.len(), lengths[1]])?;
        let most = element.narrow_range().map_or(i32::MAX, |range| range.1) as usize;
        for (row, Encoded { tokens, constants: values }) in trees.iter().enumerate() {
            if let Some(token) = tokens.iter().find(|&&token| token > most) {
                return Err(Error::Input(format!(
                    "`texts[{row}]` needs the token {token}, which is no `{element}`"
                )));
            }
            (row * lengths[0]..)
                .zip(tokens)
                .for_each(|(at, &token)| code.set_word(at, token as u64));
            (row * lengths[1]..)
                .zip(values)
                .for_each(|(at, value)| constants.set_word(at, value.bits));
        }
        Ok((code, constants))
    }

    /// A text for each row of `code`, which gives the same bits as a body, or through
    /// [`encode`](Self::encode). A tree that is too deep for one formula becomes a block.
    pub fn decode(
        &self,
        code: &Array,
        constants: Option<&Array>,
        inputs: &[impl AsRef<str>],
    ) -> Result<Vec<String>> {
        let inputs = strs(inputs);
        let codec = Codec::new(&self.0, &inputs).map_err(Error::Input)?;
        let (&[rows, length], true) =
            (code.shape(), code.dtype().element().value_type().is_integer())
        else {
            return Err(Error::Input(format!(
                "`code` must be rows of integers, but is {}",
                describe(code)
            )));
        };
        let value_type = self.dtypes().1;
        let width = match constants.map(|it| (it, it.shape())) {
            None => 0,
            Some((it, &[count, width])) if count == rows && it.dtype() == value_type => width,
            Some((it, _)) => {
                let wanted = format!("a row of `{value_type}`s for each tree");
                return Err(Error::Input(format!(
                    "`constants` must be {wanted}, but is {}",
                    describe(it)
                )));
            }
        };
        let decode = |row: usize| {
            let tokens =
                (row * length..(row + 1) * length).filter_map(|at| code.scalar_at(at).as_integer());
            let values =
                (row * width..(row + 1) * width).filter_map(|at| Some(constants?.scalar_at(at)));
            let text = codec.decode(tokens, &values.collect::<Vec<Scalar>>());
            text.map_err(|fault| Error::Input(format!("the tree in row {row} of `code` {fault}")))
        };
        let chunks = (0..rows).step_by(CHUNK).map(|first| first..rows.min(first + CHUNK));
        parallel::compile(chunks, |rows| Vec::from_iter(rows.map(decode)))
            .into_iter()
            .flatten()
            .collect()
    }
}

fn strs(texts: &[impl AsRef<str>]) -> Vec<&str> {
    texts.iter().map(AsRef::as_ref).collect()
}

fn describe(array: &Array) -> String {
    format!("`{}{:?}`", array.dtype(), array.shape())
}

/// The length of a row that was declared as `size`, given how many of `what` each tree has.
fn row_length(size: &Size, what: &str, counts: impl Iterator<Item = usize>) -> Result<usize> {
    let Some(fixed) = size.fixed() else { return Ok(counts.fold(1, usize::max)) };
    match counts.enumerate().find(|&(_, count)| count > fixed as usize) {
        Some((row, count)) => Err(Error::Input(format!(
            "`texts[{row}]` has {count} {what}, but the script takes {fixed} at most"
        ))),
        None => Ok(fixed as usize),
    }
}
