//! The start of a file, from which its layout is detected. The sample is measured in lines that
//! have numbers, so that no length of comments and titles crowds the table out of it.

use std::io::Read;

use super::blocks::LONGEST_RECORD;
use super::cell::Holds;
use super::layout::DELIMITERS;
use super::{CsvError, records};

/// The most lines with numbers in a sample.
const SAMPLE_LINES: usize = 1000;
/// After so many lines of text, they are taken for the table's own rows, and not for titles.
const MOST_TITLES: usize = 100_000;

/// Whole lines from the start of `text`, which is at `offset`: at least a few, however long.
pub fn read(mut text: impl Read, offset: u64) -> Result<Vec<u8>, CsvError> {
    let mut sample = Vec::new();
    loop {
        let wanted = sample.len().max(1 << 17);
        let read = text.by_ref().take(wanted as u64).read_to_end(&mut sample);
        let is_all = read.map_err(CsvError::of_file)? < wanted;
        DELIMITERS.iter().try_for_each(|&it| records::check_width(&sample, offset, it))?;
        let last_end = memchr::memrchr2(b'\n', b'\r', &sample).filter(|_| !is_all);
        let whole_lines = &sample[..last_end.map_or(sample.len(), |end| end + 1)];
        let is_full = !is_all && sample.len() >= LONGEST_RECORD;

        let Count { numeric, texts, comments, end, short_end } = Count::of(whole_lines);
        let enough = if sample.len() < 1 << 20 { 32 } else { 3 };
        if is_full && numeric == 0 && comments > texts {
            let most = LONGEST_RECORD >> 20;
            let why = format!("it starts with over {most} MiB of comments; add --skip-rows");
            return Err(CsvError::of_file(why));
        }
        let gives_up = is_full || texts == MOST_TITLES;
        if gives_up || is_all || numeric >= enough {
            sample.truncate(if gives_up && numeric == 0 { short_end } else { end });
            return Ok(sample);
        }
    }
}

/// The lines of each kind at the start of a text, up to the limits above.
#[derive(Default)]
struct Count {
    numeric: usize,
    texts: usize,
    comments: usize,
    /// Where the lines that were counted end.
    end: usize,
    /// Where the first [`SAMPLE_LINES`] lines of text end.
    short_end: usize,
}

impl Count {
    fn of(text: &[u8]) -> Self {
        let mut count = Self::default();
        for line in text.split_inclusive(|byte| b"\r\n".contains(byte)) {
            count.end += line.len();
            if count.texts < SAMPLE_LINES {
                count.short_end = count.end;
            }
            let line = line.trim_ascii();
            let first_word = line.split(|&byte| byte == b' ').next().unwrap_or_default();
            match line {
                [] => {}
                _ if first_word.iter().all(|byte| b"#%".contains(byte)) => count.comments += 1,
                _ if has_a_number(line) => count.numeric += 1,
                _ => count.texts += 1,
            }
            if count.numeric == SAMPLE_LINES || count.texts == MOST_TITLES {
                break;
            }
        }
        count
    }
}

/// Whether some delimiter finds a number in `line`. Spaces count only if they leave no words.
fn has_a_number(line: &[u8]) -> bool {
    let is_number = |cell: &[u8]| Holds::of(cell) == Holds::Value;
    line.split(|&byte| byte != b' ' && DELIMITERS.contains(&byte)).any(|cell| {
        let mut words = cell.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
        words.next().is_some_and(is_number) && words.all(is_number)
    })
}
