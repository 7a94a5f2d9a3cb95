//! GIF and animated PNG, written a frame at a time.

use std::collections::hash_map::Entry;
use std::io::{self, BufWriter, Write};

use color_quant::NeuQuant;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::codec::Raster;
use super::{Depth, raster};
use crate::{Array, Format, Head, Sink, Writer};

/// A GIF's delays are hundredths of a second, and browsers take one of less than 2 for 10.
const MOST_GIF_RATE: f64 = 50.0;
/// GIF frames wait until each thread has one to encode, or they have this many pixels in all.
const MOST_WAITING_PIXELS: usize = 1 << 24;

/// The length and speed of an animation, which repeats for ever.
#[derive(Clone, Copy)]
pub struct Timing {
    pub frames: u32,
    /// Frames a second, from 0.01 to 1,000.
    pub rate: f64,
}

impl Timing {
    pub(crate) const STILL: Self = Self { frames: 1, rate: 1.0 };

    /// Says why `format` cannot be animated so, if it cannot.
    pub(crate) fn check(self, format: Format) -> Result<(), String> {
        match format {
            Format::Gif if self.rate > MOST_GIF_RATE => Err(format!(
                "a GIF plays at most {MOST_GIF_RATE} frames a second; lower --fps, or use .png"
            )),
            Format::Gif | Format::Png => Ok(()),
            _ => Err("it cannot hold an animation; use .gif or .png, or number the files, as in \
                      %04d.jpg"
                .into()),
        }
    }

    /// How long a GIF shows the frame with this index. Its rounding does not add up over the frames.
    fn hundredths(self, index: u32) -> u16 {
        let start = |index: f64| (100.0 * index / self.rate).round();
        (start(f64::from(index) + 1.0) - start(index.into())) as u16
    }

    /// The seconds that a PNG shows each frame for, as a fraction.
    fn fraction(self) -> (u16, u16) {
        let fits = |scale: &f64| scale * self.rate <= u16::MAX.into();
        let scale = [10_000.0, 1000.0, 100.0].into_iter().find(fits).unwrap_or(10.0);
        (scale as u16, (scale * self.rate).round() as u16)
    }
}

pub fn writer(
    format: Format,
    head: &Head,
    depth: Depth,
    timing: Timing,
    out: Sink,
) -> io::Result<Box<dyn Writer>> {
    let (shape, out) = (head.shape.clone(), BufWriter::new(out));
    let encoder = match format {
        Format::Gif => {
            let too_large =
                |_| io::Error::other("a side of a GIF has at most 65535 pixels; use .png");
            let [height, width] = [0, 1].map(|axis| u16::try_from(shape[axis]).map_err(too_large));
            let mut gif = gif::Encoder::new(out, width?, height?, &[]).map_err(io::Error::other)?;
            if timing.frames > 1 {
                gif.set_repeat(gif::Repeat::Infinite).map_err(io::Error::other)?;
            }
            Encoder::Gif(Gif { encoder: gif, waiting: Vec::new(), written: 0 })
        }
        _ => Encoder::Png { out: Some(out), started: None },
    };
    Ok(Box::new(Animation { shape, depth, timing, encoder }))
}

struct Animation {
    shape: Vec<usize>,
    depth: Depth,
    timing: Timing,
    encoder: Encoder,
}

enum Encoder {
    Gif(Gif),
    /// The header waits for the first frame, which gives the bits of a sample.
    Png {
        out: Option<BufWriter<Sink>>,
        started: Option<(png::Writer<BufWriter<Sink>>, u8)>,
    },
}

struct Gif {
    encoder: gif::Encoder<BufWriter<Sink>>,
    waiting: Vec<Raster>,
    written: u32,
}

impl Writer for Animation {
    fn append(&mut self, arrays: &[&Array]) -> io::Result<()> {
        let (frame, first) = (arrays[0], &self.shape);
        if frame.shape() != first {
            let shape = frame.shape();
            let why = format!("this frame has the shape {shape:?}, but the first has {first:?}");
            return Err(io::Error::other(why));
        }
        match &mut self.encoder {
            Encoder::Gif(gif) => gif.push(raster(frame, Format::Gif, self.depth)?, self.timing),
            Encoder::Png { out, started } => {
                let raster = raster(frame, Format::Png, self.depth)?;
                if let Some(out) = out.take() {
                    *started = Some((start_png(&raster, self.timing, out)?, raster.bits));
                    // Later integers are on the same scale, even if they would fit 8 bits.
                    self.depth = if raster.bits == 16 { Depth::Sixteen } else { Depth::Eight };
                }
                let (png, bits) = started.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
                if raster.bits != *bits {
                    let why = "this frame has a sample above 255, but the first had none; for 16 \
                               bits throughout, make it `u16`";
                    return Err(io::Error::other(why));
                }
                Ok(png.write_image_data(&raster.bytes)?)
            }
        }
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        match self.encoder {
            Encoder::Gif(mut gif) => {
                gif.write_waiting(self.timing)?;
                gif.encoder.into_inner().map_err(io::Error::other)?.flush()
            }
            Encoder::Png { started, .. } => Ok(started.map_or(Ok(()), |(png, _)| png.finish())?),
        }
    }
}

fn start_png<W: Write>(first: &Raster, timing: Timing, out: W) -> io::Result<png::Writer<W>> {
    let (mut encoder, (seconds, per)) = (first.png_encoder(out)?, timing.fraction());
    encoder.set_animated(timing.frames, 0)?;
    encoder.set_frame_delay(seconds, per)?;
    Ok(encoder.write_header()?)
}

impl Gif {
    fn push(&mut self, frame: Raster, timing: Timing) -> io::Result<()> {
        let most =
            (MOST_WAITING_PIXELS / (frame.width * frame.height)).min(rayon::current_num_threads());
        self.waiting.push(frame);
        if self.waiting.len() >= most { self.write_waiting(timing) } else { Ok(()) }
    }

    fn write_waiting(&mut self, timing: Timing) -> io::Result<()> {
        let frames: Vec<_> = self.waiting.par_iter().map(gif_frame).collect();
        self.waiting.clear();
        for mut frame in frames {
            frame.delay = timing.hundredths(self.written);
            self.encoder.write_lzw_pre_encoded_frame(&frame).map_err(io::Error::other)?;
            self.written += 1;
        }
        Ok(())
    }
}

/// The frame with a palette of its own, which is exact if it has room for all the colours.
fn gif_frame(raster: &Raster) -> gif::Frame<'static> {
    /// A palette that is not exact is fitted to a sample of about so many pixels.
    const SAMPLED_PIXELS: usize = 20_000;
    let colour = |pixel: &[u8]| match *pixel {
        [_, 0..128] | [_, _, _, 0..128] => None,
        [grey] | [grey, _] => Some([grey, grey, grey, 255]),
        _ => Some([pixel[0], pixel[1], pixel[2], 255]),
    };
    let pixels: Vec<_> = raster.bytes.chunks(raster.channels).map(colour).collect();
    // Clear pixels have an index to themselves, or the colours nearest to it would become holes.
    let has_clear = pixels.contains(&None);
    let room = 256 - usize::from(has_clear);

    let (mut indices, mut palette) = (FxHashMap::default(), Vec::new());
    let is_exact = pixels.iter().flatten().all(|&colour| {
        if let Entry::Vacant(entry) = indices.entry(colour) {
            entry.insert((palette.len() / 3) as u8);
            palette.extend(&colour[..3]);
        }
        indices.len() <= room
    });
    let fitted = (!is_exact).then(|| {
        let opaque: Vec<u8> = pixels.iter().flatten().flatten().copied().collect();
        let step = (opaque.len() / 4 / SAMPLED_PIXELS).clamp(1, 30);
        let fitted = NeuQuant::new(step as i32, room, &opaque);
        palette = fitted.color_map_rgb();
        fitted
    });
    let clear = (palette.len() / 3) as u8;
    palette.extend(has_clear.then_some([0; 3]).into_iter().flatten());
    let index = |pixel: &Option<[u8; 4]>| match (pixel, &fitted) {
        (None, _) => clear,
        (Some(colour), Some(fitted)) => fitted.index_of(colour) as u8,
        (Some(colour), None) => indices[colour],
    };
    let mut frame = gif::Frame {
        width: raster.width as u16,
        height: raster.height as u16,
        buffer: pixels.iter().map(index).collect(),
        palette: Some(palette),
        transparent: has_clear.then_some(clear),
        ..gif::Frame::default()
    };
    // Otherwise this frame would show through the next one's clear pixels.
    if raster.channels.is_multiple_of(2) {
        frame.dispose = gif::DisposalMethod::Background;
    }
    frame.make_lzw_pre_encoded();
    frame
}
