//! The programs that compute numbers.

use gpuvm::Array;

use super::run;
use crate::harness::Outcome;
use crate::target::Target;

/// The reference takes the script's own first state on by velocity Verlet, in finer steps.
pub fn nbody(target: Target) -> Outcome {
    const N: usize = 40;
    let after = |steps: i32| {
        run("nbody.gs", target, &[("n", Array::scalar(N as i32)), ("steps", Array::scalar(steps))])
    };
    let start = after(0)?;
    let (mut position, mut velocity) = (start.get("position")?, start.get("velocity")?);
    let dt = 0.005;
    let half_kick = |velocity: &mut [f64], position: &[f64]| {
        for (i, j) in (0..N).flat_map(|i| (0..N).map(move |j| (i, j))) {
            let [x, y, z] = [0, 1, 2].map(|axis| position[3 * j + axis] - position[3 * i + axis]);
            let scale = dt / 2.0 / N as f64 * (x * x + y * y + z * z + 0.01).powf(-1.5);
            velocity[3 * i..].iter_mut().zip([x, y, z]).for_each(|(v, apart)| *v += scale * apart);
        }
    };
    for _ in 0..40 {
        half_kick(&mut velocity, &position);
        position.iter_mut().zip(&velocity).for_each(|(x, v)| *x += v * dt);
        half_kick(&mut velocity, &position);
    }
    let end = after(20)?;
    end.expect("position", &position, 1e-4)?;
    end.expect("velocity", &velocity, 1e-4)?;
    end.expect("drift", &[0.0], 1e-4)
}

/// The reference integrates the payoff, and its square, over the normal distribution.
pub fn option(target: Target) -> Outcome {
    const PATHS: i32 = 100_000;
    let (spot, strike, rate, volatility, years) = (42.0, 40.0, 0.1, 0.2, 0.5f64);
    let moment = |power| -> f64 {
        let term = |z: f64| {
            let growth =
                (rate - volatility * volatility / 2.0) * years + volatility * years.sqrt() * z;
            let payoff = (-rate * years).exp() * (spot * growth.exp() - strike).max(0.0);
            payoff.powi(power) * (-z * z / 2.0).exp() / std::f64::consts::TAU.sqrt()
        };
        (-8000..8000).map(|step| term(f64::from(step) / 1000.0) / 1000.0).sum()
    };
    let (price, error) = (moment(1), ((moment(2) - moment(1).powi(2)) / f64::from(PATHS)).sqrt());

    let terms = [
        ("spot", spot),
        ("strike", strike),
        ("rate", rate),
        ("volatility", volatility),
        ("years", years),
    ];
    let mut inputs = terms.map(|(name, value)| (name, Array::scalar(value as f32))).to_vec();
    inputs.push(("paths", Array::scalar(PATHS)));
    let results = run("option.gs", target, &inputs)?;
    results.expect("exact", &[price], 1e-4)?;
    results.expect("estimate", &[price], 3.0 * error)?;
    results.expect("standard_error", &[error], 0.02 * error)
}

/// The five-point Laplacian on a square, with a right-hand side made from a chosen solution.
pub fn conjugate_gradient(target: Target) -> Outcome {
    const SIDE: i32 = 15;
    let mut random = fastrand::Rng::with_seed(1);
    let solution: Vec<f64> = (0..SIDE * SIDE).map(|_| random.f64()).collect();
    let (mut starts, mut columns, mut values, mut b) = (vec![0], vec![], vec![], vec![]);
    for row in 0..SIDE * SIDE {
        let mut sum = 0.0;
        for column in 0..SIDE * SIDE {
            let value =
                match (row / SIDE - column / SIDE).abs() + (row % SIDE - column % SIDE).abs() {
                    0 => 4.0,
                    1 => -1.0,
                    _ => continue,
                };
            columns.push(column);
            values.push(value);
            sum += value * solution[column as usize];
        }
        starts.push(columns.len() as i32);
        b.push(sum);
    }
    let inputs = [
        ("indptr", Array::new(&[starts.len()], &starts)?),
        ("indices", Array::new(&[columns.len()], &columns)?),
        ("data", Array::new(&[values.len()], &values)?),
        ("b", Array::new(&[b.len()], &b)?),
    ];
    run("conjugate_gradient.gs", target, &inputs)?.expect("x", &solution, 1e-8)
}

pub fn collatz(target: Target) -> Outcome {
    let results = run("collatz.gasm", target, &[("limit", Array::scalar(10_000u32))])?;
    results.expect("start", &[6171.0], 0.0)?;
    results.expect("steps", &[261.0], 0.0)
}
