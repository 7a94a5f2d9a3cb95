//! Shuffles, votes and the like, once their lanes have arrived.

use super::thread::{State, Thread};
use crate::POISON;
use crate::code::{Collective, Module, Reduction, Shuffle};

/// Completes each collective whose lanes have all arrived.
pub fn complete(module: &Module, warp: &mut [Thread]) {
    for lane in 0..warp.len() {
        let State::InWarp(collective, named, _) = warp[lane].state else { continue };
        let (mut arrived, mut sources) = (0, [[0; 3]; 32]);
        let mut gone = u32::MAX.unbounded_shl(warp.len() as u32);
        for (other, thread) in warp.iter().enumerate() {
            match thread.state {
                State::InWarp(Collective::ActiveMask, ..)
                    if thread.position() != warp[lane].position() => {}
                State::InWarp(same, mask, theirs) if (same, mask) == (collective, named) => {
                    arrived |= 1 << other;
                    sources[other] = theirs;
                }
                State::Exited => gone |= 1 << other,
                _ => {}
            }
        }
        let all_there = match collective {
            Collective::ActiveMask => true,
            // Lanes that have exited are not waited for, and a shuffle from one gives poison.
            _ => arrived == named & !gone,
        };
        if all_there {
            for lane in lanes(arrived) {
                warp[lane].resume(module, results(collective, lane, arrived, &sources));
            }
        }
    }
}

fn lanes(mask: u32) -> impl Iterator<Item = usize> {
    (0..32).filter(move |lane| mask >> lane & 1 == 1)
}

fn results(collective: Collective, lane: usize, mask: u32, sources: &[[u64; 3]; 32]) -> [u64; 2] {
    let value = |lane: usize| sources[lane][0];
    let those = |test: &dyn Fn(u64) -> bool| -> u32 {
        lanes(mask).map(|lane| u32::from(test(value(lane))) << lane).sum()
    };
    let ballot = || those(&|vote| vote & 1 == 1);
    let result = match collective {
        Collective::Sync | Collective::ActiveMask => mask.into(),
        Collective::All => (ballot() == mask).into(),
        Collective::Any => (ballot() != 0).into(),
        Collective::Uniform => [0, mask].contains(&ballot()).into(),
        Collective::Ballot => ballot().into(),
        Collective::Match(ty) => those(&|other| ty.truncate(other ^ value(lane)) == 0).into(),
        Collective::Reduce(reduction, ty) => {
            let values = lanes(mask).map(|lane| ty.value(value(lane)));
            let total = values.reduce(|a, b| match reduction {
                Reduction::Add => a + b,
                Reduction::Min => a.min(b),
                Reduction::Max => a.max(b),
                Reduction::And => a & b,
                Reduction::Or => a | b,
                Reduction::Xor => a ^ b,
            });
            total.expect("this lane takes part") as u64
        }
        Collective::Shuffle(mode) => {
            let [_, distance, bounds] = sources[lane];
            let partner = partner(mode, lane as i32, distance as i32, bounds as i32);
            let from = partner.unwrap_or(lane);
            let word = if mask >> from & 1 == 1 { value(from) } else { POISON };
            return [word, partner.is_some().into()];
        }
    };
    [result, POISON]
}

/// The lane that `lane` reads, if that is in range. `bounds` holds the limit in its low byte, and
/// in the next the bits of the lane's number that pick its segment of the warp.
fn partner(mode: Shuffle, lane: i32, distance: i32, bounds: i32) -> Option<usize> {
    let (distance, segment_bits) = (distance & 31, bounds >> 8 & 31);
    let segment = lane & segment_bits;
    let limit = segment | bounds & 31 & !segment_bits;
    let partner = match mode {
        Shuffle::Up => lane - distance,
        Shuffle::Down => lane + distance,
        Shuffle::Butterfly => lane ^ distance,
        Shuffle::Index => segment | distance & !segment_bits,
    };
    let in_range = if mode == Shuffle::Up { partner >= limit } else { partner <= limit };
    in_range.then_some(partner as usize)
}
