//! Scripts with a few words changed must be refused with a place, or compile to valid bytecode.

use super::{CODE, MISTAKES, check, scripts};

/// The words, numbers and single other characters of `source`.
pub fn pieces(source: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut pieces, mut rest) = (Vec::new(), source);
    while let Some(first) = rest.chars().next() {
        let word = rest.find(|c| !is_word(c)).unwrap_or(rest.len());
        let (piece, after) = rest.split_at(word.max(first.len_utf8()));
        pieces.push(piece);
        rest = after;
    }
    pieces
}

/// `original` with a piece or two changed, mostly for others of its own.
pub fn mutant(random: &mut fastrand::Rng, original: &[&str], everything: &[&str]) -> String {
    let mut mutant = original.to_vec();
    for _ in 0..random.usize(1..3) {
        // Like for like, so that many get past the parser.
        let position = random.usize(..mutant.len());
        let kind = |piece: &str| piece.chars().next().map(char::is_alphanumeric);
        let donors = if random.u8(..4) == 0 { everything } else { original };
        let mut draws = std::iter::repeat_with(|| donors[random.usize(..donors.len())]).take(8);
        mutant[position] = draws.find(|&it| kind(it) == kind(mutant[position])).unwrap_or("");
    }
    mutant.concat()
}

#[test]
fn mutants_are_refused_or_verify() {
    let mut random = fastrand::Rng::with_seed(1);
    let originals: Vec<_> = scripts(CODE).chain(scripts(MISTAKES)).map(pieces).collect();
    let everything = originals.concat();
    let mut accepted = 0;
    for _ in 0..3_000 {
        let original = random.choice(&originals).unwrap();
        let source = mutant(&mut random, original, &everything);
        match check(&source) {
            Ok(_) => accepted += 1,
            Err(errors) => {
                assert!(!errors.is_empty(), "{source}");
                assert!(errors.iter().all(|it| source.get(it.span.clone()).is_some()), "{source}");
            }
        }
    }
    assert!(accepted > 100, "only {accepted} mutants reached the verifier");
}
