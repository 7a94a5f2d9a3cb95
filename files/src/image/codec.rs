//! PNG and JPEG, to and from rows of samples.

use std::error::Error;
use std::io::{self, Cursor, Write};

use jpeg_encoder::{ImageBuffer, JpegColorType, rgb_to_ycbcr};
use png::{BitDepth, ColorType};
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::budget;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const JPEG_QUALITY: u8 = 92;

/// An image as its file stores it, which may be on its side.
pub struct Raster {
    pub height: usize,
    pub width: usize,
    /// Grey or red, green and blue, and then alpha if the number is even.
    pub channels: usize,
    /// The bits of a sample in the file. In `bytes`, fewer than 8 are scaled up to 8, and 16 are
    /// big-endian.
    pub bits: u8,
    pub bytes: Vec<u8>,
    /// EXIF's number for how to turn it upright, from 1 to 8.
    pub orientation: u32,
}

impl Raster {
    pub fn decode(file: &[u8]) -> Result<Self> {
        if file.starts_with(&[0xff, 0xd8]) { decode_jpeg(file) } else { decode_png(file) }
    }

    /// A black image, unless `file` is too short to hold it or it does not fit in memory.
    fn blank(file: &[u8], shape: [usize; 3], bits: u8, exif: Option<&[u8]>) -> Result<Self> {
        /// Eight one-bit pixels a byte, at deflate's best ratio. JPEG comes nowhere near.
        const MOST_PIXELS_PER_BYTE: usize = 8 * 1032;
        let ([height, width, channels], len) = (shape, file.len());
        if height * width > len * MOST_PIXELS_PER_BYTE {
            return Err(format!("{len} bytes are too few for {width} by {height} pixels").into());
        }
        let bytes = height * width * channels * usize::from(bits).div_ceil(8);
        budget::check(bytes as u64)?;
        let orientation = exif.and_then(orientation).unwrap_or(1);
        Ok(Self { height, width, channels, bits, bytes: vec![0; bytes], orientation })
    }

    /// The height and the width when it is upright.
    pub fn upright_size(&self) -> [usize; 2] {
        if self.orientation < 5 { [self.height, self.width] } else { [self.width, self.height] }
    }

    /// Which of the stored pixels is at this place when the image is upright.
    #[inline]
    pub fn position(&self, y: usize, x: usize) -> usize {
        let (y, x) = if self.orientation < 5 { (y, x) } else { (x, y) };
        let y = if matches!(self.orientation, 3 | 4 | 6 | 7) { self.height - 1 - y } else { y };
        let x = if matches!(self.orientation, 2 | 3 | 7 | 8) { self.width - 1 - x } else { x };
        y * self.width + x
    }

    /// For images of its size and kind.
    pub fn png_encoder<W: Write>(&self, out: W) -> io::Result<png::Encoder<'static, W>> {
        use ColorType::*;
        let [width, height] =
            [self.width, self.height].map(|it| it.try_into().map_err(io::Error::other));
        let mut encoder = png::Encoder::new(out, width?, height?);
        encoder.set_color([Grayscale, GrayscaleAlpha, Rgb, Rgba][self.channels - 1]);
        encoder.set_depth(if self.bits == 16 { BitDepth::Sixteen } else { BitDepth::Eight });
        encoder.set_compression(png::Compression::Fast);
        encoder.set_filter(png::Filter::Adaptive);
        Ok(encoder)
    }

    pub fn write_png(&self, out: &mut dyn Write) -> Result<()> {
        let mut writer = self.png_encoder(out)?.write_header()?;
        writer.write_image_data(&self.bytes)?;
        Ok(writer.finish()?)
    }

    /// It must have 8 bits and no alpha.
    pub fn write_jpeg(&self, out: &mut dyn Write) -> Result<()> {
        if self.width.max(self.height) > u16::MAX.into() {
            return Err("a side of a JPEG image has at most 65535 pixels; use .png".into());
        }
        Ok(jpeg_encoder::Encoder::new(out, JPEG_QUALITY).encode_image(self)?)
    }
}

// The encoder's own buffers would have it compiled once for each of nine kinds of pixel.
impl ImageBuffer for &Raster {
    fn get_jpeg_color_type(&self) -> JpegColorType {
        if self.channels == 1 { JpegColorType::Luma } else { JpegColorType::Ycbcr }
    }

    fn width(&self) -> u16 {
        self.width as u16
    }

    fn height(&self) -> u16 {
        self.height as u16
    }

    fn fill_buffers(&self, y: u16, [luma, blue, red, _]: &mut [Vec<u8>; 4]) {
        let len = self.width * self.channels;
        let row = &self.bytes[usize::from(y) * len..][..len];
        if self.channels == 1 {
            return luma.extend(row);
        }
        let pixels = row.as_chunks().0.iter().map(|&[r, g, b]| rgb_to_ycbcr(r, g, b));
        luma.extend(pixels.clone().map(|it| it.0));
        blue.extend(pixels.clone().map(|it| it.1));
        red.extend(pixels.map(|it| it.2));
    }
}

fn decode_png(file: &[u8]) -> Result<Raster> {
    let limits = png::Limits { bytes: usize::MAX };
    let mut decoder = png::Decoder::new_with_limits(Cursor::new(file), limits);
    decoder.set_transformations(png::Transformations::EXPAND);
    let mut reader = decoder.read_info()?;
    let (info, channels) = (reader.info(), reader.output_color_type().0.samples());
    let bits = if info.color_type == ColorType::Indexed { 8 } else { info.bit_depth as u8 };
    let shape = [info.height as usize, info.width as usize, channels];
    let mut raster = Raster::blank(file, shape, bits, info.exif_metadata.as_deref())?;
    reader.next_frame(&mut raster.bytes)?;
    Ok(raster)
}

fn decode_jpeg(file: &[u8]) -> Result<Raster> {
    if !jpeg_is_complete(file) {
        return Err("it is cut short".into());
    }
    let options = DecoderOptions::default().set_strict_mode(false);
    let options = options.set_max_width(usize::MAX).set_max_height(usize::MAX);
    let decoder = |options| zune_jpeg::JpegDecoder::new_with_options(ZCursor::new(file), options);
    let mut headers = decoder(options);
    headers.decode_headers()?;
    let (width, height) = headers.dimensions().ok_or("it has no size")?;
    let colours = match headers.input_colorspace() {
        Some(own @ (ColorSpace::Luma | ColorSpace::LumaA | ColorSpace::RGBA)) => own,
        _ => ColorSpace::RGB,
    };
    let shape = [height, width, colours.num_components()];
    let mut raster = Raster::blank(file, shape, 8, headers.exif().map(Vec::as_slice))?;
    decoder(options.jpeg_set_out_colorspace(colours)).decode_into(&mut raster.bytes)?;
    Ok(raster)
}

/// Whether an end marker follows the first scan. The decoder would fill what is missing with grey.
fn jpeg_is_complete(file: &[u8]) -> bool {
    let mut rest = &file[2..];
    // A segment before the scan may hold a thumbnail, which has an end marker of its own.
    while let [0xff, 0xc0..=0xd9 | 0xdb..=0xfe, high, low, ..] = *rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    memchr::memmem::find(rest, &[0xff, 0xd9]).is_some()
}

fn orientation(exif: &[u8]) -> Option<u32> {
    // Cameras and editors often leave faults in other fields.
    let fields = exif::Reader::new().continue_on_error(true).read_raw(exif.into());
    let fields = fields.or_else(|error| error.distill_partial_result(drop)).ok()?;
    let field = fields.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?;
    field.value.get_uint(0).filter(|number| (1..=8).contains(number))
}
