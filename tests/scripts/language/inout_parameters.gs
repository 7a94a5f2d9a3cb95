struct Particle { at: vec2, speed: vec2 }
fn kick(inout p: Particle, push: vec2) { p.speed += push }
fn drift(inout p: Particle) { p.at += p.speed }
fn advance(inout p: Particle) { kick(p, vec2(0, -1)); drift(p) }
fn ahead(p: Particle) -> vec2 { advance(p); return p.at }
fn next(inout count: i32) -> i32 { count += 1; return count }
fn both(inout k: i32, inout v: i32) { k += 1; v += 10 }
fn fails(inout k: i32) -> i32 { k += 1; assert(k < 0); return 0 }

# given: p.at = [[0, 0], [5, 5]]
# given: p.speed = [[1, 0], [0, 2]]
# expect: p.at = [[1, -1], [5, 6]]
inout p: Particle[n]
parallel i in 0..n { advance(p[i]) }
print("{} {}", ahead(p[0]), p[0].at)        # prints: vec2(2.0, -3.0) vec2(1.0, -1.0)

# Operands are read from left to right, and an argument's indices before the call.
var k = 0
print("{} {}", 100 * k + 10 * next(k) + k, k + next(k))     # prints: 11 3
var a = [0, 0, 0, 0]
both(k, a[k])
print("{} {} {}", k, a[2], a[3])            # prints: 3 10 0
print("{} {}", try fails(k) else -1, k)     # prints: -1 3

# body: f = { count *= 2; return next(count) }
extern fn f(inout count: i32) -> i32
print("{} {}", f(k), k)                     # prints: 7 7
