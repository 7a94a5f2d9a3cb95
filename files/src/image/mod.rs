//! PNG, JPEG and GIF files.

pub mod animation;
mod codec;

use std::cell::OnceCell;
use std::io::{self, BufWriter, Write};
use std::iter::zip;

use rayon::prelude::*;

use super::{Format, Source, Writer, budget, decoding};
use crate::arrays::{convert, indices};
use crate::{Array, DType, Error, Result, Sink, report};
use codec::Raster;
use gpuvm_base::number::Numeric;

/// The bits in each sample of an image. Results are written with as many as the inputs had.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    #[default]
    Eight,
    /// 16 bits that were read as levels from 0 to 1. An integer result is then on a scale that the
    /// user chose, so only a float result keeps the depth.
    SixteenAsFloats,
    Sixteen,
}

/// An image file, which is decoded when it is first needed.
pub struct Image {
    source: Source,
    picture: OnceCell<Result<Picture>>,
}

impl Image {
    pub fn new(source: Source) -> Self {
        Self { source, picture: OnceCell::new() }
    }

    pub fn picture(&self) -> Result<&Picture> {
        self.picture.get_or_init(|| Picture::read(&self.source)).as_ref().map_err(Error::clone)
    }
}

/// A decoded image.
pub struct Picture {
    name: String,
    raster: Raster,
}

impl Picture {
    fn read(source: &Source) -> Result<Self> {
        let _progress = report::progress(format!("reading {}", source.name()), 1);
        let bytes = source.bytes()?;
        let raster = decoding(|| Raster::decode(&bytes)).map_err(|why| {
            source.error(format_args!("the image cannot be read: {}", why.trim_end()))
        })?;
        Ok(Self { name: source.name().to_owned(), raster })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its depth when it is read as `dtype`.
    pub fn depth(&self, dtype: DType) -> Depth {
        match dtype {
            _ if self.raster.bits <= 8 => Depth::Eight,
            DType::F32 | DType::F64 | DType::Bool => Depth::SixteenAsFloats,
            _ => Depth::Sixteen,
        }
    }

    /// Its alpha channel from 0 to 1, if it has one.
    pub fn alpha(&self) -> Result<Option<Array>> {
        if !self.has_alpha() {
            return Ok(None);
        }
        let pairs = self.to_array(DType::F32, &[None, None, Some(2)])?;
        let levels = pairs.as_slice::<f32>().unwrap_or_default().iter().skip(1).step_by(2);
        Array::new(&pairs.shape()[..2], &levels.copied().collect::<Vec<_>>()).map(Some)
    }

    /// Whether an array that is declared so keeps all its channels and levels.
    pub fn fits_in(&self, dtype: DType, shape: &[Option<usize>]) -> bool {
        let channels = shape.get(2).map_or(1, |it| it.unwrap_or(self.channels()));
        let keeps_alpha = channels.is_multiple_of(2) || !self.has_alpha();
        channels >= self.channels()
            && keeps_alpha
            && (dtype != DType::Bool || self.raster.bits == 1)
    }

    pub fn channels(&self) -> usize {
        self.raster.channels
    }

    fn has_alpha(&self) -> bool {
        self.channels().is_multiple_of(2)
    }

    /// The upright image with the axes of `shape`: in 0..1 for a float `dtype`, and else its samples, in a
    /// type that the caller converts.
    pub fn to_array(&self, dtype: DType, shape: &[Option<usize>]) -> Result<Array> {
        let mut size = self.raster.upright_size().to_vec();
        match *shape {
            [_, _] => {}
            [_, _, None] => size.push(self.channels()),
            [_, _, Some(channels @ 1..=4)] => size.push(channels),
            _ => return Err(mistake!("{}: an image binds to {IMAGE_SHAPES}", self.name)),
        }
        let bytes = size.iter().product::<usize>() * dtype.size();
        budget::check(bytes as u64).map_err(|why| mistake!("{}: {why}", self.name))?;
        let white = f64::from((1 << self.raster.bits) - 1);
        match dtype {
            DType::F32 => self.map(&size, |level| level as f32),
            DType::F64 => self.map(&size, |level| level),
            DType::Bool => self.map(&size, |level| level >= 0.5),
            _ => self.map(&size, |level| (level * white).round() as u16),
        }
    }

    /// An array of what `store` makes of each level in 0..1.
    fn map<T: Numeric + Send>(
        &self,
        shape: &[usize],
        store: impl Fn(f64) -> T + Sync,
    ) -> Result<Array> {
        let mut array = Array::zeros(T::DTYPE, shape)?;
        let (wanted, channels) = (shape.get(2).copied().unwrap_or(1), self.channels());
        let (bytes, white) =
            (&self.raster.bytes, if self.raster.bits > 8 { 65535.0 } else { 255.0 });
        let sample = |index: usize| match white {
            255.0 => f64::from(bytes[index]),
            _ => f64::from(u16::from_be_bytes([bytes[2 * index], bytes[2 * index + 1]])),
        };
        let fill = |pixel: &mut [T], position: usize| {
            let channel = |channel| sample(position * channels + channel);
            let [r, g, b] = if channels < 3 { [channel(0); 3] } else { [0, 1, 2].map(channel) };
            let alpha = if self.has_alpha() { channel(channels - 1) } else { white };
            // Rec. 601, in whole numbers so that grey stays exactly itself.
            let luma = || (299.0 * r + 587.0 * g + 114.0 * b) / 1000.0;
            let samples = if wanted < 3 { [luma(), alpha, 0.0, 0.0] } else { [r, g, b, alpha] };
            zip(pixel, samples).for_each(|(value, sample)| *value = store(sample / white));
        };
        let values = array.as_mut_slice().unwrap_or_default();
        values.par_chunks_mut((shape[1] * wanted).max(1)).enumerate().for_each(|(y, row)| {
            let pixels = row.chunks_mut(wanted).enumerate();
            pixels.for_each(|(x, pixel)| fill(pixel, self.raster.position(y, x)));
        });
        Ok(array)
    }
}

const IMAGE_SHAPES: &str = "T[h, w], vecN[h, w], or T[h, w, c] with c from 1 to 4";

/// Says why `format` cannot hold an array of `shape`, if it cannot.
pub fn check(format: Format, shape: &[Option<usize>]) -> Result<(), String> {
    match shape {
        [Some(0), _, ..] | [_, Some(0), ..] => Err("it is empty".into()),
        [_, _, Some(2 | 4)] if format == Format::Jpeg => Err("JPEG has no alpha; use .png".into()),
        [_, _] | [_, _, None | Some(1..=4)] => Ok(()),
        _ => Err(format!("that takes {IMAGE_SHAPES}")),
    }
}

/// It takes its array whole.
pub fn writer(format: Format, depth: Depth, out: Sink) -> Box<dyn Writer> {
    let mut out = BufWriter::new(out);
    Box::new(move |arrays: &[&Array]| {
        let raster = raster(arrays[0], format, depth)?;
        let written = match format {
            Format::Jpeg => raster.write_jpeg(&mut out),
            _ => raster.write_png(&mut out),
        };
        written.map_err(io::Error::other)?;
        out.flush()
    })
}

fn raster(array: &Array, format: Format, depth: Depth) -> io::Result<Raster> {
    let samples = samples(array, format, depth).map_err(io::Error::other)?;
    let (bits, bytes) = match samples.as_slice::<u16>() {
        Some(samples) => (16, samples.iter().flat_map(|it| it.to_be_bytes()).collect()),
        None => (8, samples.as_bytes().into()),
    };
    let [height, width, channels] = [0, 1, 2].map(|at| *samples.shape().get(at).unwrap_or(&1));
    Ok(Raster { height, width, channels, bits, bytes, orientation: 1 })
}

/// `array` as `u8`s, or as `u16`s if its values or `depth` need them and `format` has them.
fn samples(array: &Array, format: Format, depth: Depth) -> Result<Array> {
    let is_deep = depth > Depth::Eight && format == Format::Png;
    let exactly = |dtype, most| {
        convert(array.clone(), dtype, |position, value| {
            let place = indices(array.shape(), position);
            mistake!("the {value} at {place} is not a sample from 0 to {most}")
        })
    };
    match (array.dtype(), format) {
        (DType::F32, _) => levels::<f32>(array, is_deep),
        (DType::F64, _) => levels::<f64>(array, is_deep),
        (DType::Bool, _) => levels::<bool>(array, false),
        (_, Format::Jpeg | Format::Gif) => exactly(DType::U8, 255),
        (DType::U8 | DType::U16, _) => Ok(array.clone()),
        _ if depth == Depth::Sixteen => exactly(DType::U16, 65535),
        _ => exactly(DType::U8, 255).or_else(|_| exactly(DType::U16, 65535)),
    }
}

/// The samples for levels from 0 to 1.
fn levels<T: Numeric>(array: &Array, is_deep: bool) -> Result<Array> {
    let levels = array.as_slice::<T>().unwrap_or_default().iter().map(|it| it.number().to_f64());
    let channels = array.shape().get(2).copied().unwrap_or(1);
    let is_colour = |at: usize| channels % 2 == 1 || at % channels != channels - 1;
    check_scale(
        levels.clone().enumerate().filter(|&(at, _)| is_colour(at)).map(|(_, level)| level),
    )?;
    // The casts saturate, and take NaN to 0.
    if is_deep {
        Array::new(array.shape(), &levels.map(|it| (it * 65535.0 + 0.5) as u16).collect::<Vec<_>>())
    } else {
        Array::new(array.shape(), &levels.map(|it| (it * 255.0 + 0.5) as u8).collect::<Vec<_>>())
    }
}

/// Refuses levels that clamping would mostly destroy. Highlights, a photograph made brighter and
/// the overshoot of a filter all pass.
fn check_scale(levels: impl Iterator<Item = f64>) -> Result<()> {
    let (mut all, mut lit, mut far_above, mut below, mut far_below) = (0u64, 0, 0, 0, 0);
    let (mut least, mut most) = (f64::INFINITY, f64::NEG_INFINITY);
    for level in levels.filter(|level| level.is_finite()) {
        all += 1;
        lit += u64::from(level != 0.0);
        far_above += u64::from(level > 2.0);
        below += u64::from(level < -0.01);
        far_below += u64::from(level < -0.1);
        (least, most) = (least.min(level), most.max(level));
    }
    // Black is 0 on every scale, so it says nothing, unless all but a few pixels are black.
    let is_too_bright = most > 4.0 && 2 * far_above > lit && 20 * far_above > all;
    let is_negative = 2 * below > all || 5 * far_below > 2 * all;
    if !is_too_bright && !is_negative {
        return Ok(());
    }
    Err(mistake!(
        "an image's floats run from 0 to 1, but these run from {least} to {most}; scale them, as \
         in `x / 255`, or if the rest is meant to be cut off, write `clamp(x, 0, 1)`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{message, source, written};

    const GREY: [Option<usize>; 2] = [None, None];

    fn open(bytes: &[u8]) -> Result<Picture> {
        Picture::read(&source("a.png", bytes))
    }

    fn trip<T: Numeric>(shape: &[usize], values: &[T]) -> Picture {
        open(&written(Format::Png, &[("a", &Array::new(shape, values).unwrap())]).unwrap()).unwrap()
    }

    fn with_channels(count: usize) -> [Option<usize>; 3] {
        [None, None, Some(count)]
    }

    #[test]
    fn floats_are_clamped_and_rounded() {
        let image = trip(&[1, 5], &[-1f32, f32::NAN, 0.5, 0.499, f32::INFINITY]);
        assert_eq!(
            image.to_array(DType::U8, &GREY),
            Array::new(&[1, 5], &[0u16, 0, 128, 127, 255])
        );
    }

    #[test]
    fn floats_on_another_scale_are_refused() {
        let write = |levels: &[f32]| {
            written(Format::Png, &[("a", &Array::new(&[1, levels.len()], levels).unwrap())])
        };
        let one_star = [&[0.0; 99][..], &[900.0]].concat();
        for levels in [&[0.1, 0.5, 0.9, 4000.0][..], &[1.2, 1.9, 0.4], &[-0.2, 0.5, 1.1], &one_star]
        {
            assert!(write(levels).is_ok(), "{levels:?}");
        }
        for levels in [
            &[0.0, 50.0, 128.0, 255.0][..],
            &[0.0, 0.0, 0.0, 65535.0],
            &[-0.5, -0.05, 0.2],
            &[-1.0, 1.0],
        ] {
            assert!(write(levels).unwrap_err().contains("run from 0 to 1"), "{levels:?}");
        }
    }

    #[test]
    fn integers_keep_their_values_or_are_refused() {
        let image = trip(&[1, 2], &[7, 300]);
        assert_eq!(image.to_array(DType::I32, &GREY), Array::new(&[1, 2], &[7u16, 300]));
        assert_eq!(
            image.to_array(DType::F64, &GREY),
            Array::new(&[1, 2], &[7.0 / 65535.0, 300.0 / 65535.0])
        );
        let negative = Array::new(&[1, 2], &[7, -1]).unwrap();
        let error = written(Format::Png, &[("a", &negative)]).unwrap_err();
        assert_eq!(error, "the -1 at [0, 1] is not a sample from 0 to 65535");
    }

    #[test]
    fn channels_adapt() {
        let (grey, red) = (trip(&[1, 1], &[51u8]), trip(&[1, 1, 4], &[255u8, 0, 0, 51]));
        assert_eq!(
            grey.to_array(DType::F32, &with_channels(4)),
            Array::new(&[1, 1, 4], &[0.2f32, 0.2, 0.2, 1.0])
        );
        assert_eq!(
            red.to_array(DType::F32, &with_channels(3)),
            Array::new(&[1, 1, 3], &[1f32, 0.0, 0.0])
        );
        assert_eq!(
            red.to_array(DType::F32, &with_channels(2)),
            Array::new(&[1, 1, 2], &[0.299f32, 0.2])
        );
        assert!(message(red.to_array(DType::F32, &[None])).contains("an image binds to"));
    }

    #[test]
    fn jpeg_orientation_is_applied() {
        // Six flat blocks of 8 by 8 pixels, which JPEG keeps well.
        let blocks: Vec<u8> =
            (0..16 * 24u32).map(|at| (at / 192 * 3 + at % 24 / 8) as u8 * 50).collect();
        let plain =
            written(Format::Jpeg, &[("a", &Array::new(&[16, 24], &blocks).unwrap())]).unwrap();
        let upright = [
            "012/345", "210/543", "543/210", "345/012", "03/14/25", "30/41/52", "52/41/30",
            "25/14/03",
        ];
        for (orientation, expected) in zip(1.., upright) {
            let exif = b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0";
            let file = [&plain[..2], exif, &[orientation], &[0; 6], &plain[2..]].concat();
            let turned = open(&file).unwrap().to_array(DType::U8, &GREY).unwrap();
            let block = |level: &u16| ((level + 25) / 50).to_string();
            let rows = turned.as_slice().unwrap().chunks(turned.shape()[1]).step_by(8);
            let rows: Vec<String> =
                rows.map(|row| row.iter().step_by(8).map(block).collect()).collect();
            assert_eq!(rows.join("/"), expected);
        }
    }

    #[test]
    fn truncated_files_are_refused() {
        let noise: Vec<u8> = (0..1024u32).map(|index| (index * index % 251) as u8).collect();
        for format in [Format::Png, Format::Jpeg] {
            let bytes = written(format, &[("a", &Array::new(&[32, 32], &noise).unwrap())]).unwrap();
            for end in [4, 30, bytes.len() / 2, bytes.len() - 40] {
                assert!(
                    message(open(&bytes[..end])).contains("cannot be read"),
                    "{format:?} {end}"
                );
            }
        }
    }
}
