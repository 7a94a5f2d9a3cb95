//! How time and memory grow with ten times the work. Each kind needs a process of its own, as
//! memory that an earlier part has freed would hide what this one takes.

use std::fs;

use gpuvm::{Array, Inputs, Script};

use crate::{Bench, POPULATION, Result, median_seconds, scoring_script, with_columns};

impl Bench {
    pub fn scale_items(&self) -> Result {
        let text = "param n: i32; out y: f32[n]; out sum: f32
            parallel i in 0..n { y[i] = sin(f32(i)); sum += abs(y[i]) }";
        let script = Script::compile("items.gs", text)?;
        grow("items", 4_000_000, |items| {
            let n = Array::scalar(items as i32);
            Ok(script.run(&Inputs::new().with("n", &n), &self.options).map(drop)?)
        })
    }

    pub fn scale_formulas(&self) -> Result {
        let (script, formulas) = (scoring_script()?, self.formulas("population")?);
        let columns = self.on_device(65_536)?;
        grow("formulas", POPULATION / 2, |count| {
            let bodies = script.bodies("model", &formulas[..count])?;
            let inputs = with_columns(&columns).with_bodies("model", &bodies);
            Ok(script.run(&inputs, &self.options).map(drop)?)
        })
    }

    /// A line is a formula, and every fourth has a branch.
    pub fn scale_script(&self) -> Result {
        let (formulas, columns) = (self.formulas("population")?, self.on_device(4096)?);
        let line = |(at, formula): (usize, &String)| match at % 4 {
            0 => format!("if sum < a {{ sum -= {formula} }}\n"),
            _ => format!("sum += {formula}\n"),
        };
        grow("lines of script", 300, |count| {
            let lines: String = formulas[..count].iter().enumerate().map(line).collect();
            let script = crate::map_lines(&format!("var sum = 0.0\n{lines}y[i] = sum"))?;
            Ok(script.run(&with_columns(&columns), &self.options).map(drop)?)
        })
    }
}

/// Prints the time and the peak memory of `work` at `size` and at ten times that. The idle memory is
/// measured after a tiny run, which starts the threads and the device.
pub fn grow(what: &str, size: usize, work: impl Fn(usize) -> Result) -> Result {
    work(size / 100)?;
    // This makes the kernel forget the peak so far.
    fs::write("/proc/self/clear_refs", "5")?;
    let idle = resident_megabytes("VmRSS")?;
    let measure = |size| -> Result<_> {
        Ok((median_seconds(0..5, |_| work(size))? * 1e3, resident_megabytes("VmHWM")?))
    };
    let ((time, memory), (long_time, more_memory)) = (measure(size)?, measure(10 * size)?);
    let time = format!("{time:.1} to {long_time:.1} ms, {:.1}×", long_time / time);
    let memory =
        format!("peak memory {memory:.0} to {more_memory:.0} MB, from {idle:.0} when idle");
    println!("| From {size} to {} {what} | {time}; {memory} |", 10 * size);
    Ok(())
}

pub fn resident_megabytes(field: &str) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find(|line| line.starts_with(field)).ok_or("no such field")?;
    Ok(line.split_whitespace().nth(1).ok_or("no size")?.parse::<f64>()? * 1024e-6)
}
