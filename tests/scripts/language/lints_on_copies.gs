# An argument that is not an array or an `Rng` is a copy, so changing it does nothing for the caller.
struct Ball { at: vec2, hits: i32 }
out log: i32[4]

fn bump(count: i32) { count += 1 }                      # error: only `bump`'s own copy of `count`
fn move(ball: Ball) { ball.at.x += 1; ball.hits = 0 }   # error: own copy of `ball`
fn exchange(a: f32, b: f32) { let t = a; a = b; b = t } # error: own copy of `a`
fn reduce(x: i32) { while x > 5 { x -= 5 } }            # error: own copy of `x`
fn put(next: i32) { log[next] = 1; next += 1 }          # error: own copy of `next`
fn draw(state: u32) -> u32 {
    let old = state
    state = state * 5 + 1                               # error: own copy of `state`
    return old
}

fn nothing() { }
fn gcd(a: i32, b: i32) -> i32 { while b != 0 { let t = b; b = a % b; a = t }; return a }
fn two(next: i32) { log[next] = 1; next += 1; log[next] = 2; next += 1 }
fn fill(left: i32) { while left > 0 { left -= 1; log[left] = 1 } }
fn show(x: f32) { x *= 2; print("{}", x) }
fn skip(r: Rng, count: i32) { while count > 0 { let _ = r.bits(); count -= 1 } }
