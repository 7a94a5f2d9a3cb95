//! The programs that read or draw pictures.

use gpuvm::Array;

use super::{Results, run};
use crate::ensure;
use crate::harness::{Outcome, data, root};
use crate::target::Target;

/// An `f32` array, held as `f64`s.
struct Picture {
    /// Rows, columns and perhaps channels.
    shape: Vec<usize>,
    samples: Vec<f64>,
}

impl Picture {
    fn new(shape: &[usize], sample: impl FnMut(usize) -> f32) -> Self {
        let samples = (0..shape.iter().product()).map(sample).map(f64::from).collect();
        Self { shape: shape.to_vec(), samples }
    }

    fn noise(shape: &[usize]) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        Self::new(shape, |_| random.f32())
    }

    fn to_array(&self) -> gpuvm::Result<Array> {
        Array::new(&self.shape, &self.samples.iter().map(|&s| s as f32).collect::<Vec<_>>())
    }

    /// The weighted mean of the square around each pixel of a colour picture, with edges repeated.
    fn smoothed(&self, radius: isize, weight: impl Fn(f64) -> f64) -> Vec<f64> {
        let (height, width) = (self.shape[0], self.shape[1]);
        let (mut sums, mut weights) = (vec![0.0; self.samples.len()], 0.0);
        for (dy, dx) in (-radius..=radius).flat_map(|dy| (-radius..=radius).map(move |dx| (dy, dx)))
        {
            let weight = weight((dx as f64).hypot(dy as f64));
            weights += weight;
            for (at, sum) in sums.chunks_mut(3).enumerate() {
                let y = (at / width).saturating_add_signed(dy).min(height - 1);
                let x = (at % width).saturating_add_signed(dx).min(width - 1);
                let pixel = &self.samples[3 * (y * width + x)..];
                sum[0] += weight * pixel[0];
                sum[1] += weight * pixel[1];
                sum[2] += weight * pixel[2];
            }
        }
        sums.into_iter().map(|sum| sum / weights).collect()
    }
}

pub fn mandelbrot(target: Target) -> Outcome {
    let params = [("width", 90), ("height", 60), ("limit", 100)];
    let results = run("mandelbrot.gs", target, &params.map(|(name, n)| (name, Array::scalar(n))))?;
    // The set's area is about 1.5066. Giving up on slow points adds a few percent.
    results.expect("area", &[1.5066 * 1.025], 1.5066 * 0.025)?;

    for (at, colour) in results.get("image")?.chunks(3).enumerate() {
        let (x, y) = ((at % 90) as f64 * 0.04 - 2.48, (at / 90) as f64 * 0.04 - 1.18);
        let is_black = colour == [0.0; 3];
        // Two discs lie in the set, and the set lies in a third.
        let inside = (x + 0.25).hypot(y) < 0.47 || (x + 1.0).hypot(y) < 0.22;
        ensure!(is_black || !inside, "{x} + {y}i is in the set, but has the colour {colour:?}");
        ensure!(!is_black || x.hypot(y) < 2.0, "{x} + {y}i is outside the set, but black");
    }
    Ok(())
}

pub fn blur(target: Target) -> Outcome {
    let file = std::io::Cursor::new(std::fs::read(data("kodim23.png")?)?);
    let mut reader = png::Decoder::new(file).read_info()?;
    let shape = [reader.info().height as usize, reader.info().width as usize, 3];
    let mut samples = vec![0; shape.iter().product()];
    reader.next_frame(&mut samples)?;
    let photo = Picture::new(&shape, |at| f32::from(samples[at]) / 255.0);
    let results = run("blur.gs", target, &[("photo", photo.to_array()?)])?;
    results.expect("blurred", &photo.smoothed(2, |_| 1.0), 1e-6)
}

pub fn sharpen(target: Target) -> Outcome {
    let photo = Picture::noise(&[19, 37, 3]);
    let soft = photo.smoothed(5, |distance| (-0.5 * (distance / 1.5).powi(2)).exp());
    let sharp = photo.samples.iter().zip(soft).map(|(photo, soft)| photo + 0.5 * (photo - soft));
    let inputs = [("photo", photo.to_array()?), ("amount", Array::scalar(0.5f32))];
    run("sharpen.gs", target, &inputs)?.expect("sharp", &sharp.collect::<Vec<_>>(), 1e-6)
}

pub fn heat(target: Target) -> Outcome {
    let (height, width) = (21, 35);
    let plate = Picture::noise(&[height, width]);
    let (mut heat, mut steps, mut moving) = (plate.samples.clone(), 0.0, true);
    while moving {
        let old = heat.clone();
        for at in (1..height - 1).flat_map(|y| y * width + 1..(y + 1) * width - 1) {
            heat[at] = (old[at - width] + old[at + width] + old[at - 1] + old[at + 1]) / 4.0;
        }
        moving = heat.iter().zip(old).any(|(new, old)| (new - old).abs() > 1e-3);
        steps += 1.0;
    }
    let results = run("heat.gs", target, &[("plate", plate.to_array()?)])?;
    results.expect("steps", &[steps], 0.0)?;
    results.expect("heat", &heat, 1e-5)
}

pub fn ripples(target: Target) -> Outcome {
    let size = 19;
    let (pond, still) = (Picture::noise(&[size, size]), Picture::new(&[size, size], |_| 0.0));
    let (mut height, mut speed) = (pond.samples.clone(), still.samples.clone());
    for _ in 0..4 {
        for (at, speed) in speed.iter_mut().enumerate() {
            let near =
                |(down, right)| height[(at / size + down) % size * size + (at + right) % size];
            let around: f64 = [(1, 0), (size - 1, 0), (0, 1), (0, size - 1)].map(near).iter().sum();
            *speed = 0.995 * *speed + around / 4.0 - height[at];
        }
        height.iter_mut().zip(&speed).for_each(|(height, speed)| *height += speed);
    }
    let inputs = [
        ("frame", Array::scalar(1)),
        ("size", Array::scalar(size as i32)),
        ("height", pond.to_array()?),
        ("speed", still.to_array()?),
    ];
    run("ripples.gs", target, &inputs)?.expect("height", &height, 1e-5)
}

pub fn life(target: Target) -> Outcome {
    let (height, width, mut random) = (17, 35, fastrand::Rng::with_seed(1));
    let picture = Picture::new(&[height, width], |_| random.bool().into());
    let mut board = picture.samples.clone();
    for _ in 0..20 {
        // Each cell adds itself to the nine squares that it is part of.
        let mut crowd = vec![0.0; board.len()];
        for (at, near) in (0..board.len()).flat_map(|at| (0..9).map(move |near| (at, near))) {
            let y = (at / width + height - 1 + near / 3) % height;
            crowd[y * width + (at + width - 1 + near % 3) % width] += board[at];
        }
        for (cell, crowd) in board.iter_mut().zip(crowd) {
            *cell = if crowd == 4.0 { *cell } else { (crowd == 3.0).into() };
        }
    }
    let inputs = [("picture", picture.to_array()?), ("generations", Array::scalar(20))];
    let results = run("life.gs", target, &inputs)?;
    results.expect("board", &board, 0.0)?;
    results.expect("population", &[board.iter().sum()], 0.0)
}

pub fn histogram(target: Target) -> Outcome {
    // Whole numbers from 100 to 260, so that each of the 16 bins is exactly 10 wide.
    let mut random = fastrand::Rng::with_seed(1);
    let picture = Picture::new(&[100, 131], |_| random.u16(100..=260).into());
    let mut counts = [0.0; 16];
    for &sample in &picture.samples {
        counts[((sample as usize - 100) / 10).min(15)] += 1.0;
    }
    run("histogram.gs", target, &[("picture", picture.to_array()?)])?.expect("counts", &counts, 0.0)
}

pub fn kmeans(target: Target) -> Outcome {
    const COLOURS: [[f32; 3]; 3] = [[0.1, 0.1, 0.4], [0.9, 0.3, 0.2], [0.7, 0.9, 0.9]];
    let (colour, mut random) = (|at: usize| at / 3 % 7 % 3, fastrand::Rng::with_seed(1));
    let photo = Picture::new(&[30, 41, 3], |at| COLOURS[colour(at)][at % 3] + 0.1 * random.f32());
    let mut totals = [[(0.0, 0.0); 3]; 3];
    for (at, sample) in photo.samples.iter().enumerate() {
        let (sum, count) = &mut totals[colour(at)][at % 3];
        (*sum, *count) = (*sum + sample, *count + 1.0);
    }
    let means = (0..photo.samples.len()).map(|at| totals[colour(at)][at % 3]);
    let poster: Vec<f64> = means.map(|(sum, count)| sum / count).collect();
    let inputs = [("photo", photo.to_array()?), ("k", Array::scalar(3))];
    run("kmeans.gs", target, &inputs)?.expect("poster", &poster, 1e-6)
}

/// With only the ball red, the picture must be red where a ray meets that sphere, by geometry.
pub fn scene(target: Target) -> Outcome {
    let (width, height) = (48, 24);
    let script = gpuvm::Script::load(root().join("programs/scene.gs"))?;
    let listed = std::fs::read_to_string(root().join("programs/materials.txt"))?;
    let listed: Vec<&str> = listed.lines().filter(|line| !line.starts_with('#')).collect();
    let mut flat = ["paint(vec3(0.0, 1.0, 0.0), 0)"; 5];
    flat[1] = "paint(vec3(1.0, 0.0, 0.0), 0)";
    let params = [("width", width), ("height", height), ("samples", 1), ("bounces", 1)];
    let params = params.map(|(name, value)| (name, Array::scalar(value)));
    let draw = |materials: &[&str], target: Target| -> Outcome<_> {
        let bodies = script.bodies("material", materials)?;
        let inputs: gpuvm::Inputs = params.iter().map(|(name, array)| (*name, array)).collect();
        Ok(script.run(&inputs.with_bodies("material", &bodies), &target.options()?)?)
    };

    let mut on_the_ball = 0;
    for (at, colour) in (0..).zip(Results(draw(&flat, target)?).get("image")?.chunks(3)) {
        let [x, y, width, height] = [at % width, at / width, width, height].map(f64::from);
        let ray = [(x + 0.5) / width - 0.5, (0.28 * height - y - 0.5) / width, -0.95];
        let dot = |a: [f64; 3], b: [f64; 3]| (0..3).map(|k| a[k] * b[k]).sum::<f64>();
        let to_centre = [0.0, -0.7, -7.0];
        let miss = (dot(to_centre, to_centre) - dot(to_centre, ray).powi(2) / dot(ray, ray)).sqrt();
        let is_red = colour[0] > 1.5 * colour[1];
        // The darkest shadows show only the haze.
        let is_unclear = (miss - 1.0).abs() < 0.01 || colour[0] + colour[1] < 0.1;
        ensure!(is_red == (miss < 1.0) || is_unclear, "({x}, {y}) is {colour:?}");
        on_the_ball += i32::from(is_red);
    }
    ensure!(on_the_ball > 100, "the ball covers {on_the_ball} pixels");

    let picture = draw(&listed, target)?;
    if target != Target::CPU {
        crate::values::expect_same(&picture, &draw(&listed, Target::CPU)?)?;
    }
    Results(picture).expect("image", &vec![0.5; (3 * width * height) as usize], 0.5)
}
