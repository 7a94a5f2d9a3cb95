//! A list gets its elements in the order of the items, however a stage pushes them.

use fastrand::Rng;
use gpuvm::{Array, DType, Inputs, Script, View};

use super::{lengths, run, same_values};
use crate::harness::{Outcome, Suite, same};
use crate::target::Target;

pub fn register(suite: &mut Suite) {
    suite.add_on(Target::ALL, "collectives/lists keep the order of items", order);
    suite.add_on(
        &Target::ALL[1..],
        "collectives/a list is cut to its length wherever it goes",
        destinations,
    );
}

fn order(target: Target) -> Outcome {
    let source = "in a: i32[n]; out once: i32[..n]; out many: ivec2[..8 * n]; out rare: i64[..n]
        fn repeat(i: i32, list: ivec2[.._]) { for j in 0..a[i] % 7 { list.push(ivec2(i, j)) } }
        parallel i in 0..n {
            if a[i] % 3 == 0 { continue }
            once.push(a[i])
            repeat(i, many)
        }
        parallel i in 0..n, j in i64(-3)..=5 { if j == a[i] % 16 - 3 { rare.push(100 * i + j) } }
        parallel i in n - 1..=0 by -1 { if a[i] % 3 == 0 { once.push(a[i]) } }";
    let (script, mut rng) = (Script::compile("lists.gs", source)?, Rng::with_seed(4));
    for &len in lengths(target) {
        let a = Vec::from_iter((0..len).map(|_| rng.i32(0..1000)));
        let kept = || (0..).zip(&a).filter(|(_, it)| *it % 3 != 0);
        let once = kept().map(|it| it.1).chain(a.iter().rev().filter(|it| *it % 3 == 0));
        let many = kept().flat_map(|(i, it)| (0..it % 7).flat_map(move |j| [i, j]));
        let rare = (0..)
            .zip(&a)
            .filter(|(_, it)| *it % 16 <= 8)
            .map(|(i, it)| 100 * i + i64::from(it % 16 - 3));
        let outputs = run(target, &script, &Inputs::new().with("a", &Array::new(&[len], &a)?))?;
        same_values(&outputs, "once", &Vec::from_iter(once.copied()))?;
        same_values(&outputs, "many", &Vec::<i32>::from_iter(many))?;
        same_values(&outputs, "rare", &Vec::from_iter(rare))?;
    }
    Ok(())
}

fn destinations(target: Target) -> Outcome {
    let source = "out odd: i32[..9]; out after: i32[9]
                  parallel i in 0..9 { if i % 2 == 1 { odd.push(i) } }; parallel i in 0..9 { after[i] = i }";
    let (script, options) = (Script::compile("odd.gs", source)?, target.options()?);
    let expected = Array::new(&[4], &[1, 3, 5, 7])?;
    let outputs = script.submit(&Inputs::new().leave_on_device("odd"), &options)?.wait()?;
    same(
        outputs.get_on_device("odd").map(|it| it.download()).transpose()?,
        Some(expected.clone()),
    )?;

    let mut given = Array::zeros(DType::I32, &[9])?;
    let outputs = script.run(&Inputs::new().with("odd", View::from(&mut given)), &options)?;
    same(outputs.len_of("odd"), Some(4))?;
    same(&given.as_bytes()[..16], expected.as_bytes())
}
