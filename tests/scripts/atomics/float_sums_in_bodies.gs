# A body shares an accumulator with its script, and may need one that the script does not.
out both: f32[2]        # expect: both = [4, 4]
out wide: f64[2]        # expect: wide = [3.5, 3]
out at_once: f64        # expect: at_once = 3.5
out skipped: i32        # expect: skipped = 2

fn note(at: i32, value: f64) { wide[at] += value }

# body: f = { sums[i % 2] += if i < 2 { 1e20 } else { 1 }; return 0 }
# body: f = { var t: f64[2]; t[i % 2] = where(i < 2, 1e20, 0.5); note(i % 2, t[0] + t[1]); return 0 }
# body: f = { if i >= 4 { return 1 }; note(i % 2, where(i < 2, -1e20, 2)); return 0 }
extern fn f[3](i: i32, sums: f32[2]) -> i32

parallel k in 0..3, i in 0..6 {
    skipped += f[k](i, both)
    if k == 2 { both[i % 2] += if i < 2 { -1e20 } else { 1 } }
}

# Top-level code sees a body's update when the call returns.
skipped += f[1](2, both)
at_once = wide[0]
