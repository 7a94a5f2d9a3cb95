fn clears(a: f32[4]) { a[0] = 0 }
fn direct(in a: f32[4]) { a[1] = 0 }        # error: `a` is read-only
fn passed(in a: f32[4]) { clears(a) }       # error: `a` is read-only
fn scalar(in a: f32) -> f32 { return a }    # error: only an array
