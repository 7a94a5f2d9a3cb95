//! The start of an `.npy` file: a magic string, a version, a length, and a Python dictionary such as
//! `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.

use std::io::{self, Read, Write};

use crate::DType::{self, *};
use crate::Head;
use gpuvm_base::byte_count;

const MAGIC: &[u8] = b"\x93NUMPY";
const TYPES: [DType; 11] = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64];

pub struct Header {
    /// The type that holds an element's bits: `u16` for a half-precision float.
    pub stored: DType,
    pub is_half: bool,
    pub is_big_endian: bool,
    pub is_fortran: bool,
    pub shape: Vec<usize>,
}

impl Header {
    pub fn read(reader: impl Read) -> io::Result<Self> {
        let damaged =
            |why: &str| io::Error::other(format!("its header is damaged or cut short ({why})"));
        let text = dictionary(reader).map_err(|why| damaged(&why.to_string()))?;
        let value = |key| text.split_once(&format!("'{key}':")).map_or("", |(_, rest)| rest);
        let between = |key, open, close| Some(value(key).strip_prefix(open)?.split_once(close)?.0);
        if value("descr").starts_with('[') {
            return Err(io::Error::other("it is a record array; save its fields with numpy.savez"));
        }
        let descr = between("descr", '\'', '\'').ok_or_else(|| damaged("it has no type"))?;
        let is_fortran = match value("fortran_order").split([',', '}']).next() {
            Some(order @ ("True" | "False")) => order == "True",
            _ => return Err(damaged("it has no order")),
        };
        // Python 2 writes `(2L,)`.
        let size = |size: &str| size.trim_end_matches(['L', 'l']).parse().ok();
        let sizes = between("shape", '(', ')').or_else(|| between("shape", '[', ']'));
        let shape = sizes.and_then(|sizes| sizes.split_terminator(',').map(size).collect());
        let shape: Vec<usize> = shape.ok_or_else(|| damaged("it has no shape"))?;

        let ty = descr.trim_start_matches(['<', '>', '=', '|']);
        let (is_half, is_big_endian) = (ty == "f2", descr.starts_with('>'));
        if let Some(stored) =
            TYPES.into_iter().find(|&it| code(it) == ty).or(is_half.then_some(U16))
        {
            check_sizes(stored, &shape)?;
            return Ok(Self { stored, is_half, is_big_endian, is_fortran, shape });
        }
        let contents = match ty.as_bytes() {
            b"f12" | b"f16" => "long doubles, whose layout differs between machines",
            [b'c', ..] => "complex numbers",
            [b'm' | b'M', ..] => "dates or times",
            [b'O', ..] => "Python objects",
            [b'U' | b'S' | b'a' | b'V', ..] => "text or bytes",
            _ => return Err(damaged("its type is unknown")),
        };
        Err(io::Error::other(format!("it holds {contents} ({descr}); convert it with astype")))
    }
}

/// The dictionary's text without spaces, and with all its strings in plain single quotes.
fn dictionary(mut reader: impl Read) -> io::Result<String> {
    /// NumPy itself stops at 10,000 bytes.
    const LONGEST: u32 = 1 << 16;
    let (mut start, mut length) = ([0; 8], [0; 4]);
    reader.read_exact(&mut start)?;
    match start.strip_prefix(MAGIC) {
        Some([1, 0]) => reader.read_exact(&mut length[..2])?,
        Some([2 | 3, 0]) => reader.read_exact(&mut length)?,
        _ => return Err(io::Error::other("it is of no known version")),
    }
    let length = Some(u32::from_le_bytes(length)).filter(|&length| length <= LONGEST);
    let mut text =
        vec![0; length.ok_or_else(|| io::Error::other("it claims to be huge"))? as usize];
    reader.read_exact(&mut text)?;
    text.retain(|byte| !byte.is_ascii_whitespace());
    // A wrong length would otherwise shift every element.
    if !matches!(text[..], [b'{', .., b'}']) {
        return Err(io::Error::other("it is no dictionary"));
    }
    Ok(String::from_utf8_lossy(&text).replace('"', "'").replace(":u'", ":'"))
}

/// NumPy's name for a type, such as `f4`.
fn code(dtype: DType) -> String {
    format!("{}{}", &dtype.to_string()[..1], dtype.size())
}

/// An empty array may have any other sizes, but NumPy multiplies those all the same.
fn check_sizes(dtype: DType, shape: &[usize]) -> io::Result<()> {
    let others: Vec<usize> = shape.iter().copied().filter(|&size| size > 0).collect();
    if others.len() < shape.len() && byte_count(dtype, &others).is_none() {
        let why = format!("{dtype}{shape:?} is empty, but its sizes are too large for NumPy");
        return Err(io::Error::other(why));
    }
    Ok(())
}

pub fn write(Head { dtype, shape, .. }: &Head, out: &mut impl Write) -> io::Result<()> {
    check_sizes(*dtype, shape)?;
    let (ty, sizes) =
        (code(*dtype), String::from_iter(shape.iter().map(|size| format!("{size}, "))));
    let text = format!("{{'descr': '<{ty}', 'fortran_order': False, 'shape': ({sizes}), }}");
    // The elements start at a multiple of 64 bytes, after ten bytes, the text and a line end.
    let width = (text.len() + 11).next_multiple_of(64) - 11;
    let length = u16::try_from(width + 1).map_err(io::Error::other)?.to_le_bytes();
    out.write_all(&[MAGIC, &[1, 0], &length, format!("{text:width$}\n").as_bytes()].concat())
}
