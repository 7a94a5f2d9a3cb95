//! A CSV file's text as lines, whichever of LF, CRLF and CR ends them.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read};

/// The offset and length of each line that has an end, or is the last and is not empty.
fn lines(text: impl Read) -> impl Iterator<Item = (u64, u64)> {
    let mut bytes = BufReader::new(text).bytes().map_while(io::Result::ok).peekable();
    let mut offset = 0;
    std::iter::from_fn(move || {
        bytes.peek()?;
        let len =
            std::iter::from_fn(|| bytes.next_if(|byte| !b"\r\n".contains(byte))).count() as u64;
        let ending = [b'\r', b'\n'].iter().filter_map(|end| bytes.next_if_eq(end)).count();
        let start = offset;
        offset += len + ending as u64;
        Some((start, len))
    })
}

/// The number, from 1, of the line that holds `offset`.
pub fn number_at(text: impl Read, offset: u64) -> usize {
    lines(text.take(offset + 1)).count().max(1)
}

/// Where the text goes on after its first `count` lines, if it does.
pub fn after_first(text: impl Read, count: usize) -> Option<u64> {
    lines(text).nth(count).map(|(offset, _)| offset)
}

/// Where the last `count` lines that are not empty start.
pub fn before_last(text: impl Read, count: usize) -> u64 {
    let mut last = VecDeque::new();
    for (offset, _) in lines(text).filter(|&(_, len)| len > 0) {
        last.push_back(offset);
        if last.len() > count {
            last.pop_front();
        }
    }
    last.front().copied().unwrap_or(0)
}
