//! A vector loop for each operation of the instruction table.

use gpuvm_kernel::isa::{Operation, Visitor};
use gpuvm_kernel::{Bits, Op, Type};

use super::column::{CHUNK, TileColumn, TileView, any, each};

/// Applies an operation to three columns, of which it may ignore the last, and fills a fourth.
pub type Apply = fn(TileView, &[TileColumn; 3], TileColumn);
/// Does at least one level of a pairwise reduction of a column. The results fill the start of a
/// second, which may be the same.
pub type Halve = fn(TileView, TileColumn, TileColumn, u32);

type Word<T> = <T as Bits>::Word;

pub fn apply_for(op: Op, ty: Type) -> Apply {
    struct Monomorphise;
    impl Visitor for Monomorphise {
        type Output = Apply;
        fn visit<O: Operation>(self) -> Apply {
            apply::<O>
        }
    }
    op.visit(ty, Monomorphise).expect("the verifier checks types")
}

pub fn halve_for(with: Op, ty: Type) -> Halve {
    struct Monomorphise;
    impl Visitor for Monomorphise {
        type Output = Option<Halve>;
        fn visit<O: Operation>(self) -> Option<Halve> {
            if const { O::OP.can_reduce() } { Some(halve::<O>) } else { None }
        }
    }
    with.visit(ty, Monomorphise).flatten().expect("the verifier checks combiners")
}

#[inline(always)]
fn recast<A: Bits, B: Bits>(value: A) -> B {
    B::from_word(value.to_word())
}

vectorised! {
    fn apply<O: Operation>(mut tile: TileView, operands: &[TileColumn; 3], result: TileColumn) {
        let [a, b, c] = *operands;
        for chunk in 0..tile.chunks {
            let a = tile.get::<Word<O::A>>(a, chunk);
            let b = tile.get::<Word<O::B>>(b, chunk);
            let c = tile.get::<Word<O::C>>(c, chunk);
            let mut words: [Word<O::Output>; CHUNK] = each(
                #[inline(always)]
                |i| recast(O::common(recast(a[i]), recast(b[i]), recast(c[i]))),
            );
            if any(|i| O::is_rare(recast(a[i]), recast(b[i]), recast(c[i]))) {
                words = apply_slowly::<O>(a, b, c);
            }
            tile.set(result, chunk, words);
        }
    }

    pub fn fill(mut tile: TileView, column: TileColumn, word: u64) {
        for chunk in 0..tile.chunks {
            tile.set_words(column, chunk, [word; CHUNK]);
        }
    }

    // A column holds at least two chunks, and whatever lies past the live values is ignored.
    fn halve<O: Operation>(mut tile: TileView, mut from: TileColumn, to: TileColumn, levels: u32) {
        let combine = |a: Word<O::A>, b: Word<O::A>| -> Word<O::A> {
            recast(O::apply(recast(a), recast(b), recast(a)))
        };
        let is_ordered = const { matches!(O::OP, Op::Add | Op::Mul) && O::A::TYPE.unwrap().is_float() };
        for level in 1..=levels {
            let chunks = 0..(tile.chunks >> level).max(1);
            let pair = |tile: &TileView, chunk: usize| {
                [0, 1].map(|half| tile.get::<Word<O::A>>(from, 2 * chunk + half))
            };
            // Where order cannot change the result, whole chunks of one total need no shuffles.
            if !is_ordered && levels - level >= CHUNK.ilog2() {
                for chunk in chunks {
                    let [a, b] = pair(&tile, chunk);
                    tile.set(to, chunk, each(|i| combine(a[i], b[i])));
                }
            } else {
                for chunk in chunks {
                    let pair = pair(&tile, chunk);
                    let word = |index: usize| pair[index / CHUNK][index % CHUNK];
                    tile.set(to, chunk, each(|i| combine(word(2 * i), word(2 * i + 1))));
                }
            }
            from = to;
        }
    }
}

#[cold]
fn apply_slowly<O: Operation>(
    a: [Word<O::A>; CHUNK],
    b: [Word<O::B>; CHUNK],
    c: [Word<O::C>; CHUNK],
) -> [Word<O::Output>; CHUNK] {
    std::array::from_fn(|i| recast(O::apply(recast(a[i]), recast(b[i]), recast(c[i]))))
}
