//! The atomics that give the old value, under contention. Each script checks what must hold in any order.

use gpuvm::{Inputs, Script};

use super::run;
use crate::harness::{Outcome, Suite};
use crate::target::Target;

pub fn register(suite: &mut Suite) {
    suite.add_on(Target::ALL, "collectives/atomics give each old value once", contention);
}

fn contention(target: Target) -> Outcome {
    let items = if target.emulated { 70 } else { 3000 };
    for (ty, base) in [
        ("i32", "-5"),
        ("u32", "0xFFFF0000"),
        ("i64", "-0x100000005"),
        ("u64", "0xF000000000000000"),
    ] {
        let source = format!(
            "const N = {items}; const BASE: {ty} = {base}
            var cells: {ty}[5]; cells = BASE
            var tickets: i32[N]; var handed: i32[N + 1]; var steps: i32[N]; var winners = 0; var lowest = BASE + N
            parallel i in 0..N {{
                tickets[atomic_add(cells[0], 1) - BASE] += 1
                handed[atomic_exchange(cells[1], BASE + {ty}(i + 1)) - BASE] += 1
                if atomic_cas(cells[2], BASE, BASE + {ty}(i + 1)) == BASE {{ winners += 1 }}
                var seen = cells[3]
                while true {{
                    let old = atomic_cas(cells[3], seen, seen + 1)
                    if old == seen {{ break }}
                    seen = old
                }}
                steps[seen - BASE] += 1
                assert(atomic_max(cells[4], BASE + {ty}(i)) >= BASE and atomic_min(lowest, BASE + {ty}(i)) >= BASE)
            }}
            handed[cells[1] - BASE] += 1
            parallel i in 0..N {{ assert(tickets[i] == 1 and handed[i] == 1 and steps[i] == 1) }}
            assert(winners == 1 and cells[3] == BASE + N and cells[4] == BASE + N - 1 and lowest == BASE)"
        );
        run(target, &Script::compile("atomics.gs", &source)?, &Inputs::new())?;
    }
    Ok(())
}
