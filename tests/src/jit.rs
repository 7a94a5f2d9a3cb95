//! Each optimisation of the JIT fires on a small script, and not on a near miss.
//!
//! These tests read PTX, so they need no GPU. The tests that run scripts check the results.

use gpuvm::{Options, Script};
use gpuvm_kernel::math::FAST_PATHS;

use crate::ensure;
use crate::harness::{Outcome, Suite, same};

const DECLARATIONS: &str = "
    in a: f32[n]
    in b: f32[n]
    in d: f64[n]
    in k: i32[n]
    in bytes: u8[n]
    in image: f32[n, n]
    in code: i16[n, n]
    in steps: i32
    out y: f32[n]
    out z: i32[n]
    out grid: f32[n, n]
    out total: f32
    out count: i32
";

/// A name, some PTX that shows the optimisation, a stage that has it, and a stage that does not.
/// A stage with no `parallel` is the body of `parallel i in 0..n`.
const CASES: &[[&str; 4]] = &[
    [
        "config/a short body has eight items to a thread",
        "add.u32 %tile, %tile, 256;",
        "y[i] = a[i] + b[i]",
        "var s = a[i]\n while s < 4 { s += b[i] }\n y[i] = s",
    ],
    [
        "config/a stencil has blocked, aligned units",
        "ALIGNED",
        "parallel r in 1..n, c in 1..n { grid[r, c] = image[r, c] + image[r - 1, c] + image[r, c - 1] }",
        "parallel r in 1..n, c in 1..n { grid[r, c] = image[r, c] + image[r - 1, c] }",
    ],
    [
        "addressing/neighbouring writes become a vector",
        "st.global.v4.f32",
        "parallel i in 0..n // 4 { for j in 0..4 { y[4 * i + j] = a[i] } }",
        "parallel i in 0..n // 4 { for j in 0..3 { y[4 * i + j] = a[i] } }",
    ],
    [
        "loops/a walk of constant length is strip-mined",
        "STRIP",
        "parallel i in 0..n - 64 { var s = 0.0; for j in 0..64 { s += a[i + j] }; total += s }",
        "var s = a[i]\n for j in 0..64 { s *= s }\n y[i] = s",
    ],
    [
        "radix/a sort of 32-bit keys has kernels of its own",
        "vote.sync.ballot",
        "parallel i in 0..n { z[i] = k[i] }; sort(z, y)",
        "var narrow: u8[n]; parallel i in 0..n { narrow[i] = k[i] }; sort(narrow)",
    ],
    [
        "kernel/a full tile has no guards",
        "bra GUARDED",
        "y[i] = a[i]",
        "while y[i] < 4 { y[i] += a[i] }",
    ],
    [
        "kernel/a check in a full tile falls back",
        "@!%fast_path bra GUARDED",
        "y[i] = a[k[i]]",
        "z[i] += 1\n y[i] = a[k[i]]",
    ],
    [
        "kernel/loops with checks are coarsened",
        "_4:",
        "var s: f32 = 0\n for j in 0..steps { s += a[i + j] }\n y[i] = s",
        "for j in 0..steps { y[i] += a[i + j] }",
    ],
    [
        "unroll/a short loop with constant bounds is straight-line code",
        "add.u32 %tile, %tile, 256;",
        "var s = a[i]\n for j in 0..3 { s *= b[j] }\n y[i] = s",
        "var s = a[i]\n for j in 0..9 { s *= b[j] }\n y[i] = s",
    ],
    [
        "predication/a short branch",
        "xor.pred",
        "if a[i] > 0 { y[i] = b[i] }",
        "if a[i] > 0 { y[i] = exp(b[i]) + log(b[i]) + sin(b[i]) }",
    ],
    [
        "shared_updates/an integer sum",
        "atom.shared.add.u32",
        "z[k[i]] += 1",
        "z[k[i]] += 1\n z[k[i] + 1] max= 1",
    ],
    ["shared_updates/a float in any order", ".shared", "y[k[i]] max= a[i]", "y[k[i]] += a[i]"],
    [
        "target_per_lane/a reduction along a slow axis",
        "lane_stacks",
        "parallel c in 0..n, r in 0..n { y[c] += image[r, c] }",
        "parallel r in 0..n, c in 0..n { y[r] += image[r, c] }",
    ],
    [
        "target_per_lane/a matrix product",
        "lane_stacks",
        "parallel r in 0..n, c in 0..n, j in 0..n { grid[r, c] += image[r, j] * image[j, c] }",
        "parallel r in 0..n, c in 0..n, j in 0..n { grid[r, c] += image[r, j] * image[c, j] }",
    ],
    [
        "reduction/short ones share shuffles too",
        "EXCHANGE",
        "parallel r in 0..n, c in 0..n { y[r] += image[r, c] }",
        "total += a[i]",
    ],
    [
        "kernel/loops are coarsened",
        "_4:",
        "var s: f32 = 0\n for j in 0..n { s += image[j, i] }\n y[i] = s",
        "var s: f32 = 0\n for j in 0..n { s += image[j, i]\n if s > 9 { break } }\n y[i] = s",
    ],
    [
        "fast_path/needs steps that are safe to run twice",
        "and.pred %fast_path",
        "y[i] = exp(a[i])\n z[i] += 1",
        "z[i] += 1\n y[i] = exp(a[i])",
    ],
    ["div_sqrt/a quotient", "rcp.approx.ftz.f32", "y[i] = a[i] / b[i]", "y[i] = f32(d[i] / 3)"],
    ["div_sqrt/a root", "rsqrt.approx.ftz.f32", "y[i] = sqrt(a[i])", "y[i] = f32(sqrt(d[i]))"],
    [
        "lockstep/a row's items share a dispatch loop",
        "LOCKSTEP",
        "primitives P = [+, -, *]\n parallel r in 0..n, c in 0..n { grid[r, c] = interpret(P, code[r], image[c]) }",
        "primitives P = [+, -, *]\n parallel r in 0..n, c in 0..n { grid[r, c] = interpret(P, code[c], image[r]) }",
    ],
    [
        "lockstep/a slope is cleared, but not a stack",
        "{0, 0, 0, 0}",
        "primitives P = [+, -, *]\n parallel r in 0..n, c in 0..n { var s: f32[64]\n grid[r, c] = value_and_grad(interpret(P, code[r], image[c]), image[c], s) + s[0] }",
        "primitives P = [+, -, *]\n parallel r in 0..n, c in 0..n { grid[r, c] = interpret(P, code[r], image[c]) }",
    ],
    [
        "private/totals under loops stay in registers, unless one may break",
        "private_arrays",
        "out h: f32[9, 9]\n parallel i in 0..n { for p in 0..9, q in 0..=p { if a[i] < 0 { break }\n h[p, q] += a[i] } }",
        "out h: f32[9, 9]\n parallel i in 0..n { for p in 0..9, q in 0..=p { if a[i] < 0 { continue }\n h[p, q] += a[i] } }",
    ],
    [
        "loops/a counted loop is strip-mined",
        "STRIP",
        "var s = a[i]\n for j in 0..steps { s = s * s + 1 }\n y[i] = s",
        "var s = a[i]\n for j in 0..20 { s = s * s + 1 }\n y[i] = s",
    ],
    [
        "addressing/neighbours become a vector load",
        "ld.global.nc.v4.f32",
        "var s: f32 = 0\n for j in 0..n { s += a[j] * b[i] }\n y[i] = s",
        "var s: f32 = 0\n for j in 0..n { s += image[j, i] * b[i] }\n y[i] = s",
    ],
    [
        "speculation/a loop with a counter",
        "SPECULATE",
        "var s = a[i]\n var j = 0\n while j < steps and s < 4 { s = s * s + 1\n j += 1 }\n z[i] = j",
        "var s = a[i]\n var j = 0\n while s < 4 { s = s * s + 1\n j += 1 }\n z[i] = j",
    ],
    [
        "shared_tile/a read that the whole warp shares",
        "ld.shared",
        "var s = 0\n for j in 0..n { s += k[j] ^ i }\n z[i] = s",
        "var s = 0\n for j in 0..n { s += bytes[j] ^ i }\n z[i] = s",
    ],
    [
        "reduction/only an ordered one merges through a stack",
        "CLIMB",
        "total += a[i]",
        "count += k[i]",
    ],
    [
        "block_reduction/needs a single target",
        "warp_totals",
        "parallel r in 0..n, c in 0..n { count += i32(image[r, c]) }",
        "parallel r in 0..n, c in 0..n { z[r] += i32(image[r, c]) }",
    ],
    [
        "polling/only a stage that can trap calls to poll",
        "call (out), should_abandon",
        "var s = a[k[i]]\n while s < 4 { s = s * s + 1 }\n y[i] = s",
        "var s = a[i]\n while s < 4 { s = s * s + 1 }\n y[i] = s",
    ],
    ["workarounds/a signed minimum", "prmt.b32", "z[i] = min(k[i], i)", "z[i] = min(k[i], 7)"],
    [
        "workarounds/a wide shift",
        "prmt.b32",
        "z[i] = i32(i64(k[i]) << 64 >> 32)",
        "z[i] = i32(i64(k[i]) << 63 >> 32)",
    ],
    ["workarounds/a negation", "prmt.b32", "z[i] = -k[i]", "z[i] = 1 - k[i]"],
];

pub fn register(suite: &mut Suite) {
    for &[name, marker, hit, miss] in CASES {
        suite.add(format!("jit/{name}"), move || fires(marker, hit, miss));
    }
    suite.add("jit/fast_path/each function has one", fast_paths);
    suite.add("jit/kernel/a long guarded tile is a loop", || {
        let terms: Vec<String> = (0..8).map(|term| format!("exp(a[i] + {term})")).collect();
        fires("ITEM:", &format!("y[i] = {}", terms.join(" + ")), "y[i] = exp(a[i])")
    });
    suite.add("jit/loops/a loop with only exits is unrolled", || {
        let stage =
            |more| format!("var s = a[i]\n while s < 4 {{ s = s * s + 1\n {more} }}\n y[i] = s");
        same(count("mul.rn.f32", &stage(""))?, 8)?;
        same(count("mul.rn.f32", &stage("if s < 0 { y[i] = s }"))?, 1)
    });
    suite.add("jit/loops/none is unrolled among very many", || {
        let stage = |loops| {
            format!(
                "var s = a[i]\n{}y[i] = s",
                "while s < 4 { s = s * s + 1 }\n s -= 3\n".repeat(loops)
            )
        };
        ensure!(count("mul.rn.f32", &stage(16))? > 16 * 4, "16 loops must be unrolled");
        same(count("mul.rn.f32", &stage(17))?, 17)
    });
    suite.add("jit/polling/a short loop with constant bounds has no poll", || {
        let stage =
            |end| format!("var s = a[i]\n for j in 0..{end} {{ s = s * s + 1 }}\n y[i] = s");
        // Every kernel polls between tiles.
        same(count("%globaltimer", &stage(20))?, 1)?;
        ensure!(count("%globaltimer", &stage(100_000))? > 1, "a long loop must poll");
        Ok(())
    });
    suite.add("jit/inline/an operation is one instruction, and no call", || {
        let stage = "z[i] += 1\n y[i] = a[k[i]] - sin(b[i])";
        same((count("call (out), op_", stage)?, count("sub.rn.f32 %n", stage)?), (0, 1))
    });
    suite.add("jit/addressing/a thread's items share loads", shared_loads);
    suite.add("jit/addressing/neighbouring indices share checks", shared_checks);
    suite.add("jit/strides/a transpose has narrow units", narrow_units);
    suite.add("jit/reduction/a thread's items share shuffles", shared_shuffles);
    suite.add("jit/reduction_per_lane/takes over past 32", reduction_per_lane);
    suite.add("jit/value_numbering/keeps values that are used again soon", value_numbering);
}

/// How often `marker` occurs in the kernel of `stage`.
fn count(marker: &str, stage: &str) -> Outcome<usize> {
    Ok(kernel_of(stage)?.matches(marker).count())
}

fn kernel_of(stage: &str) -> Outcome<String> {
    let source = match stage.contains("parallel") {
        true => format!("{DECLARATIONS}{stage}"),
        false => format!("{DECLARATIONS}parallel i in 0..n {{\n{stage}\n}}"),
    };
    let modules = Script::compile("jit.gs", &source)?.ptx(&Options::default());
    let module = &modules[match stage {
        // The stages that prepare for `interpret` come first.
        _ if stage.contains("interpret") => modules.len() - 1,
        // A sort's last stage copies the keys back.
        _ if stage.contains("sort") => modules.len() - 2,
        _ => 0,
    }];
    let (_helpers, kernel) = module.split_once(".entry").ok_or("there is no kernel")?;
    Ok(kernel.to_owned())
}

fn fires(marker: &str, hit: &str, miss: &str) -> Outcome {
    ensure!(count(marker, hit)? > 0, "`{marker}` is missing from the kernel of:\n{hit}");
    ensure!(count(marker, miss)? == 0, "`{marker}` is in the kernel of:\n{miss}");
    Ok(())
}

fn fast_paths() -> Outcome {
    // `FAST_PATHS` must list all that the kernel library exports.
    same(gpuvm_kernel::PTX.matches(") op_fast_path_").count(), 2 * FAST_PATHS.len())?;
    for input in ["a", "d"] {
        let stage = |function| format!("y[i] = f32({function}({input}[i]))");
        for op in FAST_PATHS {
            fires("and.pred %fast_path", &stage(op.mnemonic()), &stage("tanh"))?;
        }
    }
    Ok(())
}

/// A thread has 8 items, one below the other. The guarded tile has 3 loads for each.
fn shared_loads() -> Outcome {
    let loads = |before, after| {
        let sum = format!("image[{before}] + image[r, c] + image[{after}]");
        let stage = format!("parallel r in 1..n - 1, c in 1..n - 1 {{ grid[r, c] = {sum} }}");
        count("ld.global.nc.f32", &stage)
    };
    same(loads("r - 1, c", "r + 1, c")?, 24 + 10)?;
    same(loads("r, c - 1", "r, c + 1")?, 24 + 24)
}

/// A thread has 8 items. Each range of indices has a test of its two ends.
fn shared_checks() -> Outcome {
    let tests = |stage| count("and.pred %fast_path", stage);
    same(tests("y[i] = a[i + steps] + a[i + steps + 1]")?, 2)?;
    same(tests("y[i] = a[k[i]]")?, 2 * 8)
}

/// A full tile starts with a test of the unit's width, in bits.
fn narrow_units() -> Outcome {
    let has_width = |body: &str, bits: u32| {
        let stage = format!("parallel r in 0..n, c in 0..n {{ {body} }}");
        let kernel = kernel_of(&stage)?;
        let is_test = |line: &str| {
            line.contains("setp.eq.u32 %test, %n") && line.ends_with(&format!(", {bits};"))
        };
        Outcome::Ok(kernel.lines().any(is_test))
    };
    same(has_width("grid[c, r] = image[r, c]", 2)?, true)?;
    same(has_width("grid[r, c] = image[c, r]", 3)?, true)?;
    same(has_width("grid[c, r] = image[c, r]", 0)?, true)?;
    for bits in [0, 2, 3] {
        same(has_width("grid[r, c] = image[r, c] + a[r]", bits)?, false)?;
    }
    Ok(())
}

/// A warp has 5 levels, so 16 items would take 80 shuffles if each had its own. The block
/// reduction of 8 warps adds 3 more.
fn shared_shuffles() -> Outcome {
    same(count("add.u32 %tile, %tile, 512;", "total += a[i]")?, 1)?;
    same(count("shfl.sync.bfly", "total += a[i]")?, (8 + 4 + 2 + 1) + 5 + 3)?;
    same(count("shfl.sync.bfly", "count += k[i]")?, 5 + 3)
}

fn reduction_per_lane() -> Outcome {
    let stage = |reductions| {
        let outputs: String = (0..reductions).map(|at| format!("out t{at}: f32\n")).collect();
        let sums: String = (0..reductions).map(|at| format!("t{at} += a[i] + {at}\n")).collect();
        format!("{outputs}parallel i in 0..n {{\n{sums}}}")
    };
    fires(".b8 subtrees", &stage(33), &stage(32))
}

/// A long chain that uses each of some sums again and again. The optimiser rematerialises them, as
/// they are too many for an interpreter's slots.
fn value_numbering() -> Outcome {
    let additions = |sums: usize| {
        let link = |at| format!("{}s -= x + {}\n", "s *= s\n".repeat(5), 1 + at % sums);
        let chain: String = (0..360).map(link).collect();
        count("add.rn.f32", &format!("let x = a[i]\nvar s = b[i]\n{chain}y[i] = s"))
    };
    // Each sum is needed again after 180 steps, or after 360.
    same(additions(30)?, 30)?;
    ensure!(additions(60)? > 4 * 60, "values that are needed much later must not be kept");
    Ok(())
}
