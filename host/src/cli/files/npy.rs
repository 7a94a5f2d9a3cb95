//! NumPy's `.npy` and `.npz` files. `npyz` handles the headers; the elements move in bulk.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::mem::ManuallyDrop;

use npyz::half::f16;
use npyz::zip::write::FileOptions;
use npyz::zip::{CompressionMethod, ZipArchive, ZipWriter};
use npyz::{Endianness, NpyHeader, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};
use rayon::prelude::*;

use super::{Head, Source, Writer, budget, decoding};
use crate::array::{byte_count, element_count};
use crate::cli::terminal::{Outlet, Progress};
use crate::{Array, DType, Result};

/// Each type with NumPy's letter for its kind.
const KINDS: [(DType, &str); 11] = {
    use DType::*;
    [
        (Bool, "b"),
        (I8, "i"),
        (I16, "i"),
        (I32, "i"),
        (I64, "i"),
        (U8, "u"),
        (U16, "u"),
        (U32, "u"),
        (U64, "u"),
        (F32, "f"),
        (F64, "f"),
    ]
};

pub struct Npy(pub(super) Source);

impl Npy {
    pub fn read(&self) -> Result<Array> {
        let _progress = Progress::start(format!("reading {}", self.0.name()), 1);
        read_array(self.0.reader()?, self.0.len()).map_err(|why| self.0.error(why))
    }
}

pub struct Npz {
    source: Source,
    names: Vec<String>,
    /// Its directory is parsed once, however many arrays are read.
    archive: RefCell<ZipArchive<BufReader<File>>>,
}

impl Npz {
    pub fn open(source: Source) -> Result<Self> {
        let archive = unzip(&source)?;
        let mut names: Vec<String> = archive
            .file_names()
            .filter_map(|name| Some(name.strip_suffix(".npy")?.to_owned()))
            .collect();
        if names.is_empty() {
            return Err(
                source.error("this archive holds no NumPy arrays; save a spreadsheet as .csv")
            );
        }
        names.sort();
        Ok(Self { source, names, archive: archive.into() })
    }

    /// How many files it holds, arrays or not.
    pub fn entries(&self) -> usize {
        self.archive.borrow().len()
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn read(&self, index: usize) -> Result<Array> {
        let _progress = Progress::start(format!("reading {}", self.source.name()), 1);
        let name = &self.names[index];
        let mut archive = self.archive.borrow_mut();
        let mut read = || {
            let mut entry = archive.by_name(&format!("{name}.npy"))?;
            let size = entry.size();
            let array = read_array(&mut entry, size)?;
            // The checksum is compared at the entry's end.
            if entry.read(&mut [0])? > 0 {
                return Err(io::Error::other("it has bytes left over after its elements"));
            }
            io::Result::Ok(array)
        };
        read().map_err(|why| self.source.error(format_args!("`{name}`: {why}")))
    }
}

fn unzip(source: &Source) -> Result<ZipArchive<BufReader<File>>> {
    let reader = BufReader::new(source.reader()?.try_clone().map_err(|error| source.error(error))?);
    decoding(|| ZipArchive::new(reader))
        .map_err(|why| source.error(format_args!("the archive is damaged or cut short ({why})")))
}

/// Reads an `.npy` file that is `size` bytes long.
fn read_array(reader: impl Read, size: u64) -> io::Result<Array> {
    let mut reader = reader.take(size);
    let header = read_header(&mut reader)?;
    let (stored, ty) = stored_type(&header)?;
    let mut shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let needed = element_count(&shape).and_then(|count| count.checked_mul(stored.size()));
    if needed.is_none_or(|needed| needed as u64 > reader.limit()) {
        let left = reader.limit();
        let why = format!("it is cut short: {left} bytes are too few for {stored}{shape:?}");
        return Err(io::Error::other(why));
    }

    budget::check(needed.unwrap_or_default() as u64).map_err(io::Error::other)?;

    let is_transposed = header.order() == Order::Fortran && shape.len() > 1;
    if is_transposed {
        shape.reverse();
    }
    let mut array = Array::zeros(stored, &shape).map_err(io::Error::other)?;
    let bytes = array.bytes_mut();
    let filled = reader.read_exact(bytes);
    if stored == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    filled?;
    if ![Endianness::of_machine(), Endianness::Irrelevant].contains(&ty.endianness()) {
        bytes.par_chunks_exact_mut(stored.size()).for_each(<[u8]>::reverse);
    }
    if let (TypeChar::Float, Some(halves)) = (ty.type_char(), array.as_slice::<u16>()) {
        let floats: Vec<f32> = halves.iter().map(|&bits| f16::from_bits(bits).into()).collect();
        array = Array::new(&shape, &floats).map_err(io::Error::other)?;
    }
    if is_transposed { transpose(&array).map_err(io::Error::other) } else { Ok(array) }
}

fn read_header(mut reader: impl Read) -> io::Result<NpyHeader> {
    /// NumPy itself stops at 10,000 bytes.
    const LONGEST: u32 = 1 << 16;
    let damaged = |why| io::Error::other(format!("its header is damaged or cut short ({why})"));
    let mut bytes = Vec::new();
    let mut read = |count: u32| {
        let start = bytes.len();
        bytes.resize(start + count as usize, 0);
        reader.read_exact(&mut bytes[start..]).map_err(|error| damaged(error.to_string()))?;
        io::Result::Ok(bytes[start..].to_vec())
    };
    // From version 2 the header's length has four bytes.
    let version = read(8)?[6];
    let length = read(if version < 2 { 2 } else { 4 })?;
    let length = length.iter().rev().fold(0, |length, &byte| length << 8 | u32::from(byte));
    if length > LONGEST {
        return Err(damaged("it claims to be huge".into()));
    }
    read(length)?;
    let text = bytes.len() - length as usize;
    modernise(&mut bytes[text..]);
    decoding(|| NpyHeader::from_reader(&bytes[..]))
        .map_err(|why| damaged(why.lines().next().unwrap_or_default().into()))
}

/// Respells in place what NumPy reads and `npyz` does not: Python 2's `2L` and `u'…'`, and the byte
/// orders `=` and `|`, which both mean this machine's.
fn modernise(header: &mut [u8]) {
    let native = Endianness::of_machine().to_str().as_bytes()[0];
    for at in 1..header.len().saturating_sub(1) {
        header[at] = match header[at - 1..=at + 1] {
            [b'0'..=b'9', b'L' | b'l', _] | [b' ' | b'{', b'u', b'\'' | b'"'] => b' ',
            [b'\'' | b'"', b'=' | b'|', _] => native,
            _ => header[at],
        };
    }
}

/// The type that holds an element's bits: `u16` for a half-precision float.
fn stored_type(header: &NpyHeader) -> io::Result<(DType, TypeStr)> {
    let npyz::DType::Plain(ty) = header.dtype() else {
        return Err(io::Error::other("it is a record array; save its fields with numpy.savez"));
    };
    let (kind, size) = (ty.type_char().to_str(), ty.size_field());
    let known = KINDS.iter().find(|(dtype, letter)| *letter == kind && dtype.size() as u64 == size);
    let contents = match (known, kind) {
        (Some(&(dtype, _)), _) => return Ok((dtype, ty)),
        (None, "f") if size == 2 => return Ok((DType::U16, ty)),
        (None, "f") => "long doubles, whose layout differs between machines",
        (None, "c") => "complex numbers",
        (None, "m" | "M") => "dates or times",
        (None, "O") => "Python objects",
        (None, _) => "text or bytes",
    };
    Err(io::Error::other(format!("it holds {contents} ({ty}); convert it with astype")))
}

/// `array` with the order of its axes reversed. It has at least two.
fn transpose(array: &Array) -> Result<Array> {
    fn gather<const SIZE: usize>(from: &[u8], to: &mut [u8], shape: &[usize]) {
        let (from, to) = (from.as_chunks::<SIZE>().0, to.as_chunks_mut::<SIZE>().0);
        let Some((&width, outer)) = shape.split_last().filter(|_| !to.is_empty()) else { return };
        let stride = from.len() / width;
        to.par_chunks_mut(width).enumerate().for_each(|(mut row, cells)| {
            let mut start = 0;
            for size in outer.iter().rev() {
                (start, row) = (start * size + row % size, row / size);
            }
            cells
                .iter_mut()
                .zip(from[start..].iter().step_by(stride))
                .for_each(|(to, from)| *to = *from);
        });
    }

    let shape: Vec<usize> = array.shape().iter().rev().copied().collect();
    let mut transposed = Array::zeros(array.dtype(), &shape)?;
    let gather = match array.dtype().size() {
        1 => gather::<1>,
        2 => gather::<2>,
        4 => gather::<4>,
        _ => gather::<8>,
    };
    gather(array.as_bytes(), transposed.bytes_mut(), &shape);
    Ok(transposed)
}

fn write_header(head: &Head, out: &mut impl Write) -> io::Result<()> {
    let (order, size) = (Endianness::of_machine().to_str(), head.dtype.size());
    let kind = KINDS.iter().find(|(dtype, _)| *dtype == head.dtype).map_or("", |(_, kind)| kind);
    let ty = format!("{order}{kind}{size}").parse().map_err(io::Error::other)?;
    // An empty array may have any other sizes, but NumPy multiplies those all the same.
    let others: Vec<usize> = head.shape.iter().copied().filter(|&size| size > 0).collect();
    if byte_count(head.dtype, &others).is_none() {
        let (dtype, shape) = (head.dtype, &head.shape);
        let why = format!("{dtype}{shape:?} is empty, but its sizes are too large for NumPy");
        return Err(io::Error::other(why));
    }
    let shape: Vec<u64> = head.shape.iter().map(|&size| size as u64).collect();
    let options = WriteOptions::new_header_only().dtype(npyz::DType::Plain(ty)).shape(&shape);
    options.writer(out).write_header_only().map(drop)
}

pub fn writer(head: &Head, out: Outlet) -> io::Result<Box<dyn Writer>> {
    let mut out = BufWriter::new(out);
    write_header(head, &mut out)?;
    Ok(Box::new(NpyWriter(out)))
}

struct NpyWriter(BufWriter<Outlet>);

impl Writer for NpyWriter {
    fn append(&mut self, arrays: &[&Array]) -> io::Result<()> {
        self.0.write_all(arrays[0].as_bytes())
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn archive_writer(heads: Vec<Head>, out: Outlet) -> Box<dyn Writer> {
    let zip = ManuallyDrop::new(ZipWriter::new(BufWriter::new(out)));
    Box::new(NpzWriter { unstarted: heads.into_iter(), zip })
}

struct NpzWriter {
    unstarted: std::vec::IntoIter<Head>,
    /// Dropped after a failure, it would try to finish and print the failure again.
    zip: ManuallyDrop<ZipWriter<BufWriter<Outlet>>>,
}

impl Writer for NpzWriter {
    fn append(&mut self, arrays: &[&Array]) -> io::Result<()> {
        // As `numpy.savez` does it.
        let options =
            FileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        for array in arrays {
            if let Some(head) = self.unstarted.next() {
                self.zip.start_file(format!("{}.npy", head.name), options)?;
                write_header(&head, &mut *self.zip)?;
            }
            self.zip.write_all(array.as_bytes())?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.zip.finish()?.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Format;
    use super::super::testing::{extremes, message, source, written};
    use super::*;

    fn read(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Result<Array> {
        let header =
            format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
        let length = (header.len() as u16).to_le_bytes();
        Npy(source("a.npy", &[b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), data].concat()))
            .read()
    }

    #[test]
    fn byte_orders_halves_and_bools() {
        assert_eq!(
            read("'>i2'", "False", "(2,)", &[1, 2, 255, 254]),
            Array::new(&[2], &[258i16, -2])
        );
        assert_eq!(read("'>f2'", "False", "()", &[0xc1, 0x00]), Ok(Array::scalar(-2.5f32)));
        assert_eq!(read("'|b1'", "False", "(2,)", &[0, 7]), Array::new(&[2], &[false, true]));
    }

    #[test]
    fn older_and_rarer_headers() {
        let data = [1.5f64.to_ne_bytes(), 2.5f64.to_ne_bytes()].concat();
        for (descr, shape) in [("'=f8'", "(2,)"), ("'|f8'", "(2L,)"), ("u'=f8'", "(2L,)")] {
            assert_eq!(
                read(descr, "False", shape, &data),
                Array::new(&[2], &[1.5, 2.5]),
                "{descr}"
            );
        }
    }

    #[test]
    fn fortran_order() {
        // numpy.arange(12).reshape(2, 3, 2).tobytes("F")
        let stored = [0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11];
        let expected = Array::new(&[2, 3, 2], &(0..12).collect::<Vec<u8>>());
        assert_eq!(read("'|u1'", "True", "(2, 3, 2)", &stored), expected);
        assert_eq!(read("'|u1'", "True", "(3, 0)", &[]), Array::zeros(DType::U8, &[3, 0]));
    }

    #[test]
    fn lies_and_strange_types_are_refused() {
        assert_eq!(
            message(read("'<f8'", "False", "(1000000000000,)", &[0; 8])),
            "a.npy: it is cut short: 8 bytes are too few for f64[1000000000000]"
        );
        assert!(read("'<f8'", "False", "(4294967296, 4294967296)", &[]).is_err());
        assert!(message(read("'<c8'", "False", "(1,)", &[0; 8])).contains("complex numbers"));
        assert!(message(read("[('a', '<f4')]", "False", "(1,)", &[0; 4])).contains("record array"));
        let huge_header = Npy(source("a.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{"));
        assert!(message(huge_header.read()).contains("claims to be huge"));
    }

    #[test]
    fn an_empty_array_is_written_only_if_numpy_could_load_it() {
        let write =
            |shape| written(Format::Npy, &[("a", &Array::zeros(DType::F32, shape).unwrap())]);
        const LONG: usize = 2_000_000_000;
        for shape in [&[LONG, LONG, LONG, 0][..], &[0, LONG, LONG]] {
            assert!(write(shape).unwrap_err().contains("too large for NumPy"));
        }
        let bytes = write(&[LONG, 0]).unwrap();
        assert_eq!(Npy(source("a.npy", &bytes)).read().unwrap().shape(), [LONG, 0]);
        assert!(read("'<f4'", "False", &format!("({LONG}, {LONG}, {LONG}, 0)"), &[]).is_err());
    }

    #[test]
    fn every_type_survives_a_trip() {
        for array in extremes().into_iter().chain([Array::scalar(1.5)]) {
            let bytes = written(Format::Npy, &[("a", &array)]).unwrap();
            assert_eq!(Npy(source("a.npy", &bytes)).read(), Ok(array));
            (0..bytes.len())
                .step_by(7)
                .for_each(|end| assert!(Npy(source("a", &bytes[..end])).read().is_err()));
        }
    }

    #[test]
    fn an_archive_is_checked() {
        let (a, b) = (Array::scalar(0x1234_5678), Array::new(&[1, 2], &[0.5, 2.0]).unwrap());
        let mut bytes = written(Format::Npz, &[("b é", &b), ("a", &a)]).unwrap();
        let archive = Npz::open(source("a.npz", &bytes)).unwrap();
        assert_eq!(archive.names(), ["a", "b é"]);
        assert_eq!([archive.read(0), archive.read(1)], [Ok(a.clone()), Ok(b)]);

        let value = bytes.windows(4).position(|window| window == a.as_bytes()).unwrap();
        bytes[value] ^= 1;
        assert!(message(Npz::open(source("a.npz", &bytes)).unwrap().read(0)).contains("checksum"));
        assert!(message(Npz::open(source("a.npz", &bytes[..value]))).contains("cut short"));
    }
}
