//! Results on standard output: abridged for people, or in full as JSON.

use std::io::{self, Write};
use std::iter::zip;

use crate::arrays::{element, rows_and_width};
use crate::{Array, Head, Writer};
use gpuvm_base::element_count;

/// An array of more elements than this is abridged.
const MOST_SHOWN: usize = 100;
/// The entries kept at each end of an abridged axis.
const EDGE: usize = 3;
const LINE_WIDTH: usize = 100;
const MOST_EMPTY_LISTS: usize = 1 << 24;

pub fn writer(heads: Vec<Head>, json: bool, out: Box<dyn Write>) -> io::Result<Box<dyn Writer>> {
    if !json {
        let shown = heads.iter().map(|_| Vec::new()).collect();
        return Ok(Box::new(Text { heads, out, shown, done: 0 }));
    }
    heads.iter().try_for_each(check_empty_lists)?;
    Ok(Box::new(Json { heads, out, done: 0 }))
}

/// An array with no elements takes no memory, so nothing else bounds its text.
fn check_empty_lists(Head { name, dtype, shape }: &Head) -> io::Result<()> {
    let outer = shape.iter().position(|&size| size == 0).map_or(&[][..], |axis| &shape[..axis]);
    if element_count(outer).is_some_and(|lists| lists <= MOST_EMPTY_LISTS) {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "`{name}` is {dtype}{shape:?}, which is over {MOST_EMPTY_LISTS} empty lists in JSON; \
         use -o {name}=FILE.npy"
    )))
}

/// The rows in each of `arrays`, if they are chunks of a result.
fn rows_in(arrays: &[&Array]) -> usize {
    arrays.first().map_or(0, |array| rows_and_width(array.shape()).0)
}

struct Text {
    heads: Vec<Head>,
    out: Box<dyn Write>,
    /// Those of each result's rows so far that will be shown.
    shown: Vec<Vec<Tree>>,
    done: usize,
}

impl Writer for Text {
    fn append(&mut self, arrays: &[&Array]) -> io::Result<()> {
        for ((head, shown), array) in zip(zip(&self.heads, &mut self.shown), arrays) {
            let rows = if head.shape.contains(&0) { 0 } else { rows_and_width(array.shape()).0 };
            let own = indices(head, 0).filter_map(|row| row.checked_sub(self.done));
            shown
                .extend(own.take_while(|&row| row < rows).map(|row| Tree::of(head, array, 1, row)));
        }
        self.done += rows_in(arrays);
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        for (head, rows) in zip(&self.heads, self.shown) {
            writeln!(self.out, "{}", describe(head, rows))?;
        }
        self.out.flush()
    }
}

/// The indices that are shown along `axis`. A scalar has one row.
fn indices(Head { shape, .. }: &Head, axis: usize) -> impl Iterator<Item = usize> {
    let size = shape.get(axis).copied().unwrap_or(1);
    let is_abridged =
        element_count(shape).is_none_or(|count| count > MOST_SHOWN) && size > 2 * EDGE;
    let gap = if is_abridged { EDGE..size - EDGE } else { 0..0 };
    (0..gap.start).chain(gap.end..size)
}

fn describe(Head { name, dtype, shape }: &Head, rows: Vec<Tree>) -> String {
    let title = format!("{name}: {dtype}{shape:?} =");
    let tree = match (shape.first(), rows.first()) {
        (_, None) => return format!("{title} []"),
        (None, Some(scalar)) => return format!("{name} = {}", scalar.lay_out(0, 0)),
        (Some(&size), _) => Tree::list(rows, size),
    };
    let one_line = format!("{title} {}", tree.lay_out(0, 0));
    if shape.len() == 1 && one_line.len() <= LINE_WIDTH && !one_line.contains('\n') {
        return one_line;
    }
    format!("{title}\n{}", tree.lay_out(tree.widest(), 1))
}

/// The part of an array that is shown.
enum Tree {
    Value(String),
    Gap,
    List(Vec<Tree>),
}

impl Tree {
    fn of(head: &Head, array: &Array, axis: usize, position: usize) -> Self {
        let Some(&size) = head.shape.get(axis) else {
            return Self::Value(element(array, position).to_string());
        };
        let entry = |index| Self::of(head, array, axis + 1, position * size + index);
        Self::list(indices(head, axis).map(entry).collect(), size)
    }

    fn list(mut shown: Vec<Self>, size: usize) -> Self {
        if shown.len() < size {
            shown.insert(EDGE, Self::Gap);
        }
        Self::List(shown)
    }

    fn widest(&self) -> usize {
        match self {
            Self::Value(text) => text.len(),
            Self::Gap => 0,
            Self::List(entries) => entries.iter().map(Self::widest).max().unwrap_or(0),
        }
    }

    /// As NumPy does it: values padded to `width`, and each innermost list on lines of its own.
    fn lay_out(&self, width: usize, indent: usize) -> String {
        let entries = match self {
            Self::Value(text) => return format!("{text:>width$}"),
            Self::Gap => return "...".into(),
            Self::List(entries) => entries,
        };
        let per_line = match entries[0] {
            Self::List(_) => 1,
            _ => (LINE_WIDTH.saturating_sub(indent) / (width + 2)).max(1),
        };
        let entries: Vec<String> =
            entries.iter().map(|entry| entry.lay_out(width, indent + 1)).collect();
        let lines: Vec<String> = entries.chunks(per_line).map(|line| line.join(", ")).collect();
        format!("[{}]", lines.join(&format!(",\n{:indent$}", "")))
    }
}

/// Written as the rows arrive, since a result may be larger than memory.
struct Json {
    heads: Vec<Head>,
    out: Box<dyn Write>,
    done: usize,
}

impl Writer for Json {
    fn append(&mut self, arrays: &[&Array]) -> io::Result<()> {
        let Self { heads, out, done } = self;
        for (index, (Head { name, shape, .. }, array)) in zip(&*heads, arrays).enumerate() {
            let rows = rows_and_width(array.shape()).0;
            if *done == 0 {
                let before = if index == 0 { "{" } else { "," };
                let opener = if shape.is_empty() { "" } else { "[" };
                write!(out, "{before}{}:{opener}", serde_json::Value::from(&**name))?;
            }
            for row in 0..rows {
                out.write_all(if *done + row == 0 { b"" } else { b"," })?;
                write_json(out, array, shape.get(1..).unwrap_or_default(), row)?;
            }
            if shape.first() == Some(&(*done + rows)) {
                out.write_all(b"]")?;
            }
        }
        *done += rows_in(arrays);
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.out.write_all(if self.heads.is_empty() { b"{}\n" } else { b"}\n" })?;
        self.out.flush()
    }
}

/// Writes the `position`th of the parts of `array` that have `shape`.
fn write_json(
    out: &mut dyn Write,
    array: &Array,
    shape: &[usize],
    position: usize,
) -> io::Result<()> {
    let Some((&size, inner)) = shape.split_first() else {
        let value = element(array, position);
        return if value.to_f64().is_finite() {
            write!(out, "{value}")
        } else {
            write!(out, "\"{value}\"")
        };
    };
    out.write_all(b"[")?;
    for index in 0..size {
        out.write_all(if index == 0 { b"" } else { b"," })?;
        write_json(out, array, inner, position * size + index)?;
    }
    out.write_all(b"]")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(json: bool, heads: Vec<Head>, chunks: &[&[&Array]]) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = writer(heads, json, Box::new(file.reopen().unwrap())).unwrap();
        chunks.iter().for_each(|chunk| writer.append(chunk).unwrap());
        writer.finish().unwrap();
        std::fs::read_to_string(file).unwrap()
    }

    fn whole(json: bool, results: &[(&str, &Array)]) -> String {
        let heads = results.iter().map(|(name, array)| Head::of(name, array)).collect();
        shown(json, heads, &[&results.iter().map(|(_, array)| *array).collect::<Vec<_>>()])
    }

    fn count(shape: &[usize]) -> Array {
        Array::new(shape, &(0..shape.iter().product::<usize>() as i32).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn text_is_aligned_and_abridged() {
        let results = [
            ("t", &Array::scalar(0.1f32)),
            ("v", &count(&[200])),
            ("m", &count(&[7, 20])),
            ("e", &count(&[2, 0])),
        ];
        let expected = "\
t = 0.1
v: i32[200] = [0, 1, 2, ..., 197, 198, 199]
m: i32[7, 20] =
[[  0,   1,   2, ...,  17,  18,  19],
 [ 20,  21,  22, ...,  37,  38,  39],
 [ 40,  41,  42, ...,  57,  58,  59],
 ...,
 [ 80,  81,  82, ...,  97,  98,  99],
 [100, 101, 102, ..., 117, 118, 119],
 [120, 121, 122, ..., 137, 138, 139]]
e: i32[2, 0] = []
";
        assert_eq!(whole(false, &results), expected);
    }

    #[test]
    fn json_is_complete() {
        let odd = Array::new(&[4], &[f64::NAN, f64::NEG_INFINITY, -0.0, 1e300]).unwrap();
        let results = [
            ("a\"", &odd),
            ("b", &Array::scalar(u64::MAX)),
            ("c", &count(&[2, 2])),
            ("d", &count(&[2, 0])),
        ];
        let expected = concat!(
            r#"{"a\"":["nan","-inf",-0.0,1e300],"b":18446744073709551615,"#,
            r#""c":[[0,1],[2,3]],"d":[[],[]]}"#
        );
        assert_eq!(whole(true, &results).trim_end(), expected);
        assert_eq!(whole(true, &[]), "{}\n");
    }

    #[test]
    fn empty_lists_are_bounded() {
        let is_written = |shape: &[usize]| {
            let head = Head { name: "y".into(), dtype: crate::DType::F32, shape: shape.into() };
            writer(vec![head], true, Box::new(io::sink())).is_ok()
        };
        assert!(is_written(&[4096, 4096, 0, 1 << 30]) && is_written(&[0, 1 << 30, 1 << 30]));
        assert!(!is_written(&[4096, 4097, 0]) && !is_written(&[1 << 30, 1 << 30, 1 << 30, 0]));
    }

    #[test]
    fn chunks_show_as_the_whole_does() {
        for (json, rows) in [(false, 9), (false, 300), (true, 9)] {
            let all = count(&[rows, 2]);
            let values = all.as_slice::<i32>().unwrap();
            let parts = [0..2, 2..rows - 1, rows - 1..rows].map(|rows| {
                Array::new(&[rows.len(), 2], &values[2 * rows.start..2 * rows.end]).unwrap()
            });
            let chunks = parts.each_ref().map(|part| [part]);
            let chunked =
                shown(json, vec![Head::of("r", &all)], &chunks.each_ref().map(|chunk| &chunk[..]));
            assert_eq!(chunked, whole(json, &[("r", &all)]));
        }
    }
}
