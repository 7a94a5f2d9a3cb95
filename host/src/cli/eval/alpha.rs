//! An image's alpha channel, which a formula that makes an image passes by.
//!
//! `1 - photo` means the negative. Taken over the alpha channel too, it would hide the picture.

use gpuvm_files::arrays::convert;
use gpuvm_files::{Array, Picture};

use crate::{DType, Result};

/// The alpha channel that the input images share, from 0 to 1.
#[derive(Default)]
pub struct Alpha(Option<(String, Array)>);

impl Alpha {
    /// The colours of `picture`, whose alpha is kept for the result.
    pub fn split(&mut self, picture: &Picture) -> Result<Array> {
        if let Some(alpha) = picture.alpha()? {
            match &self.0 {
                Some(_) if is_opaque(&alpha) => {}
                Some((other, kept)) if !is_opaque(kept) && *kept != alpha => {
                    return Err(mistake!(
                        "{other} and {} differ in transparency, and the result can have only one; \
                         a script can blend them, as `vec4[h, w]`",
                        picture.name(),
                    ));
                }
                _ => self.0 = Some((picture.name().into(), alpha)),
            }
        }
        let colours: &[_] =
            if picture.channels() < 3 { &[None; 2] } else { &[None, None, Some(3)] };
        Ok(picture.to_array(DType::F32, colours)?)
    }

    /// `result` with the alpha as its last channel. An opaque one is left off where it does not fit.
    pub fn restore(self, result: Array, can_have_alpha: bool) -> Result<Array> {
        let Some((name, alpha)) = self.0 else { return Ok(result) };
        let fits = match *result.shape() {
            [height, width] | [height, width, 1 | 3] => [height, width] == alpha.shape(),
            _ => false,
        };
        let is_level = matches!(result.dtype(), DType::F32 | DType::F64 | DType::Bool);
        if is_opaque(&alpha) && !(fits && is_level && can_have_alpha) {
            return Ok(result);
        }
        if !fits || !is_level {
            return Err(mistake!(
                "{name} has transparency, which a result of {}{:?} cannot keep; a script can say \
                 what becomes of it, as `vec4[h, w]`",
                result.dtype(),
                result.shape(),
            ));
        }
        let colours = convert(result, DType::F32, |_, _| unreachable!("f32 takes any number"))?;
        append_channel(&colours, &alpha)
    }
}

fn is_opaque(alpha: &Array) -> bool {
    alpha.as_slice().unwrap_or_default().iter().all(|&level: &f32| level == 1.0)
}

fn append_channel(colours: &Array, alpha: &Array) -> Result<Array> {
    let count = colours.shape().get(2).copied().unwrap_or(1);
    let pixels = colours.as_slice::<f32>().unwrap_or_default().chunks(count);
    let levels = alpha.as_slice::<f32>().unwrap_or_default();
    let all = pixels.zip(levels).flat_map(|(pixel, level)| pixel.iter().chain([level]));
    Ok(Array::new(&[alpha.shape(), &[count + 1]].concat(), &all.copied().collect::<Vec<_>>())?)
}
