# Release 0.1 made tools.gvm of this and tools.gs. None of the three may ever change.
struct Ball { at: vec2, bounces: i32 }
const PRIMES: u32[4] = [2, 3, 5, 7]
const HALF = 0.5

fn prime(k: i32) -> u32 { return PRIMES[k] }

fn bounce(ball: Ball) -> Ball { return Ball(at = abs(ball.at), bounces = ball.bounces + 1) }

fn skip(r: Rng, words: i32) -> u32 {
    for k in 0..words { let _ = r.bits() }
    return r.bits()
}
