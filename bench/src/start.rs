//! How long a process waits for its first result, and a long script for its first image.

use std::time::Instant;

use gpuvm::{Array, DType, DeviceArray, Inputs, Script};

use crate::{Bench, Result, median_seconds};

impl Bench {
    /// Prints the seconds that it takes to open the GPU, and then those to a first sum of `ty`s.
    pub fn start(&self, ty: &str) -> Result {
        let start = Instant::now();
        DeviceArray::zeros(0, DType::F32, &[1])?;
        let opened = start.elapsed();
        let text = format!("out y: {ty}; parallel i in 0..1000 {{ y += {ty}(i) }}");
        let outputs = Script::compile("start.gs", &text)?.run(&Inputs::new(), &self.options)?;
        let finished = start.elapsed() - opened;

        let right = [Array::scalar(499_500f32), Array::scalar(499_500f64)];
        let sum = outputs.get("y").ok_or("no result")?.as_bytes();
        if right.iter().all(|right| right.as_bytes() != sum) {
            return Err("the first sum is wrong".into());
        }
        println!("{} {}", opened.as_secs_f64(), finished.as_secs_f64());
        Ok(())
    }

    pub fn first_image(&self) -> Result {
        let text = std::fs::read_to_string(self.folder.join("prospero.gs"))?;
        let axis: Vec<f32> = (0..1024).map(|at| (f64::from(at) / 511.5 - 1.0) as f32).collect();
        let axis = Array::new(&[axis.len()], &axis)?;
        let draw = || {
            Script::compile("prospero.gs", &text)?
                .run(&Inputs::new().with("axis", &axis), &self.options)
        };
        self.save("prospero", draw()?.get("y"))?;
        let seconds = median_seconds(0..9, |_| Ok(draw().map(drop)?))?;
        println!("| Prospero, from source to its image on the host | {:.1} ms |", seconds * 1e3);
        Ok(())
    }
}
