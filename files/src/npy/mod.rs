//! NumPy's `.npy` and `.npz` files.

mod header;

use std::cell::RefCell;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::mem::ManuallyDrop;

use half::f16;
use rayon::prelude::*;
use zip::write::FileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::source::Reader;
use super::{Head, Source, Writer, budget, decoding};
use crate::{Array, DType, Result, Sink, report};
use gpuvm_base::element_count;
use header::Header;

pub fn read(source: &Source) -> Result<Array> {
    let _progress = report::progress(format!("reading {}", source.name()), 1);
    read_array(&mut source.reader(), source.len()).map_err(|why| source.error(why))
}

pub struct Npz {
    source: Source,
    names: Vec<String>,
    /// Its directory is parsed once, however many arrays are read.
    archive: RefCell<ZipArchive<BufReader<Reader>>>,
}

impl Npz {
    pub fn open(source: Source) -> Result<Self> {
        let damaged =
            |why| source.error(format_args!("the archive is damaged or cut short ({why})"));
        let archive =
            decoding(|| ZipArchive::new(BufReader::new(source.reader()))).map_err(damaged)?;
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
        let _progress = report::progress(format!("reading {}", self.source.name()), 1);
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

/// Reads an `.npy` file that is `size` bytes long.
fn read_array(reader: &mut dyn Read, size: u64) -> io::Result<Array> {
    let mut reader = reader.take(size);
    let Header { stored, is_half, is_big_endian, is_fortran, mut shape } =
        Header::read(&mut reader)?;
    let needed = element_count(&shape).and_then(|count| count.checked_mul(stored.size()));
    if needed.is_none_or(|needed| needed as u64 > reader.limit()) {
        let left = reader.limit();
        let why = format!("it is cut short: {left} bytes are too few for {stored}{shape:?}");
        return Err(io::Error::other(why));
    }

    budget::check(needed.unwrap_or_default() as u64).map_err(io::Error::other)?;

    let is_transposed = is_fortran && shape.len() > 1;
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
    if is_big_endian {
        bytes.par_chunks_exact_mut(stored.size()).for_each(<[u8]>::reverse);
    }
    if let Some(halves) = array.as_slice::<u16>().filter(|_| is_half) {
        let floats: Vec<f32> = halves.iter().map(|&bits| f16::from_bits(bits).into()).collect();
        array = Array::new(&shape, &floats).map_err(io::Error::other)?;
    }
    if is_transposed { transpose(&array).map_err(io::Error::other) } else { Ok(array) }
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

pub fn writer(head: &Head, mut out: Sink) -> io::Result<Box<dyn Writer>> {
    header::write(head, &mut out)?;
    Ok(Box::new(move |arrays: &[&Array]| out.write_all(arrays[0].as_bytes())))
}

pub fn archive_writer(heads: Vec<Head>, out: Sink) -> Box<dyn Writer> {
    let zip = ManuallyDrop::new(ZipWriter::new(BufWriter::new(out)));
    Box::new(NpzWriter { unstarted: heads.into_iter(), zip })
}

struct NpzWriter {
    unstarted: std::vec::IntoIter<Head>,
    /// Dropped after a failure, it would try to finish and print the failure again.
    zip: ManuallyDrop<ZipWriter<BufWriter<Sink>>>,
}

impl Writer for NpzWriter {
    fn append(&mut self, arrays: &[&Array]) -> io::Result<()> {
        // As `numpy.savez` does it.
        let options =
            FileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        for array in arrays {
            if let Some(head) = self.unstarted.next() {
                self.zip.start_file(format!("{}.npy", head.name), options)?;
                header::write(&head, &mut *self.zip)?;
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
    use super::*;
    use crate::Format;
    use crate::testing::{extremes, message, source, written};

    fn load(bytes: &[u8]) -> Result<Array> {
        super::read(&source("a.npy", bytes))
    }

    fn read(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Result<Array> {
        let header =
            format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
        let length = (header.len() as u16).to_le_bytes();
        load(&[b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), data].concat())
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
        assert!(message(load(b"\x93NUMPY\x02\x00\xff\xff\xff\xff{")).contains("claims to be huge"));
        for (descr, fortran, shape) in
            [("'<f3'", "False", "()"), ("'<f4'", "0", "()"), ("'<f4'", "True", "(-1,)")]
        {
            assert!(message(read(descr, fortran, shape, &[0; 4])).contains("header is damaged"));
        }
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
        assert_eq!(load(&bytes).unwrap().shape(), [LONG, 0]);
        assert!(read("'<f4'", "False", &format!("({LONG}, {LONG}, {LONG}, 0)"), &[]).is_err());
    }

    #[test]
    fn every_type_survives_a_trip() {
        for array in extremes().into_iter().chain([Array::scalar(1.5)]) {
            let bytes = written(Format::Npy, &[("a", &array)]).unwrap();
            assert_eq!(load(&bytes), Ok(array));
            (0..bytes.len()).step_by(7).for_each(|end| assert!(load(&bytes[..end]).is_err()));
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
