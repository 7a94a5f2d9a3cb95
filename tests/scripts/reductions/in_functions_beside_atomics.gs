# That one stage needs atomics does not change what the same function does for another.
in x: f32[n]            # given: x = [16777216, 1, 1, 1]
out most: f32[2]        # expect: most = [16777216, 16777216]
out counts: i32[2]      # expect: counts = [10, 2]

fn count() { counts[0] += 1 }
fn raise(j: i32, v: f32) { most[j] max= v }
parallel i in 0..n { count(); counts[i % 2] += 1; raise(0, x[i]); raise(i % 2, x[i]) }
parallel i in 0..n { count(); raise(1, x[i]) }
