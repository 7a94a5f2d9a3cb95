//! Small kernels: some that must work, and some that the evaluator must refuse.

use std::time::{Duration, Instant};

use gpuvm::Stream;
use gpuvm::internal::{Driver, LaunchConfig};
use gpuvm_emulator::POISON;

use super::{Emulator, add_on_both, load, module, run};
use crate::ensure;
use crate::harness::{Outcome, Suite};

pub fn register(suite: &mut Suite) {
    add_on_both(suite, "warps", warps);
    add_on_both(suite, "calls, scopes and tables", calls);
    add_on_both(suite, "barriers and blocks", blocks);
    add_on_both(suite, "a raised flag ends an endless kernel", raised_flag);
    add_on_both(suite, "bad PTX and a lack of memory are errors", refusals);
    suite.add("[emulator] faults", faults);
    suite.add("[emulator] what was never written is poison", poison);
}

const SHARED: &str = ".extern .shared .align 16 .b8 room[];";

/// Checks what `body` leaves in `%r0`, in each of 64 threads.
fn check(driver: &dyn Driver, prelude: &str, body: &str, expected: fn(u32) -> u32) -> Outcome {
    let kernel = load(driver, prelude, &format!("{body}\nst.u32 [%mine], %r0;"))?;
    let got = run(driver, &*kernel, (1, 64), &[0; 64])?;
    let expected: Vec<u64> = (0..64).map(|thread| expected(thread).into()).collect();
    ensure!(got == expected, "{body}\ngave {got:?},\nnot  {expected:?}");
    Ok(())
}

fn warps(driver: &dyn Driver) -> Outcome {
    let check = |body, expected| check(driver, "", body, expected);
    check("shfl.sync.bfly.b32 %r0, %thread, 5, 31, -1;", |t| t ^ 5)?;
    check("shfl.sync.idx.b32 %r0, %thread, 10, 0x181f, -1;", |t| t / 8 * 8 + 2)?;
    check("shfl.sync.up.b32 %r0, %thread, 3, 0, -1;", |t| if t % 32 < 3 { t } else { t - 3 })?;
    check("shfl.sync.down.b32 %r0|%p0, %thread, 2, 31, -1; @!%p0 mov.u32 %r0, 0;", |t| {
        if t % 32 < 30 { t + 2 } else { 0 }
    })?;
    check("setp.lt.u32 %p0, %thread, 36; vote.sync.ballot.b32 %r0, !%p0, -1;", |t| {
        if t < 32 { 0 } else { !15 }
    })?;
    check(
        "setp.eq.u32 %p0, %thread, 7; vote.sync.any.pred %p0, %p0, -1; selp.u32 %r0, 1, 0, %p0;",
        |t| (t < 32).into(),
    )?;
    check("shr.u32 %r0, %thread, 2; match.any.sync.b32 %r0, %r0, -1;", |t| 15 << (t % 32 / 4 * 4))?;
    check("mov.u32 %r0, %lanemask_le;", |t| u32::MAX >> (31 - t % 32))?;
    check("bar.warp.sync -1; activemask.b32 %r0;", |_| u32::MAX)?;
    // Each half of the warp meets at an instruction of its own.
    check(
        "and.b32 %r0, %thread, 16; setp.eq.u32 %p0, %r0, 0;
        @%p0 shfl.sync.idx.b32 %r0, %thread, 1, 31, 0xffff;
        @!%p0 shfl.sync.idx.b32 %r0, %thread, 17, 31, 0xffff0000;",
        |t| t / 16 * 16 + 1,
    )?;
    if driver.info().architecture >= 80 {
        check("redux.sync.add.u32 %r0, %thread, -1;", |t| 496 + t / 32 * 1024)?;
        check("max.NaN.f32 %r0, %thread, 0f7FC00000;", |_| 0x7fff_ffff)?;
    }
    Ok(())
}

fn calls(driver: &dyn Driver) -> Outcome {
    let prelude = "
        .const .align 4 .u32 primes[4] = {2, 3, 5, 7};
        .func (.reg .b32 twice) double(.reg .b32 x) { add.u32 twice, x, x; ret; }
        .func (.param .b32 result) add_pair(.param .align 8 .b8 pair[8], .param .b64 pointer) {
            .reg .b32 %r<3>; .reg .b64 %d;
            ld.param.v2.b32 {%r0, %r1}, [pair];
            ld.param.b64 %d, [pointer];
            ld.b32 %r2, [%d];
            call.uni (%r1), double, (%r1);
            mad.lo.u32 %r0, %r0, %r2, %r1;
            st.param.b32 [result], %r0;
            ret;
        }";
    let body = "
        .local .align 4 .b8 depot[4];
        and.b32 %r1, %thread, 3;
        mov.u64 %d0, primes; mad.wide.u32 %d0, %r1, 4, %d0; ld.const.u32 %r2, [%d0];
        st.local.u32 [depot], %r2;
        mov.u64 %d1, depot; cvta.local.u64 %d1, %d1;
        {
            .param .align 8 .b8 pair[8]; .param .b64 pointer; .param .b32 result;
            st.param.v2.b32 [pair], {%thread, %r1};
            st.param.b64 [pointer], %d1;
            call.uni (result), add_pair, (pair, pointer);
            ld.param.b32 %r0, [result];
        }
        { .reg .b32 %r<1>; bra over; trap; over: mov.u32 %r0, 0; }
        and.b32 %r1, %thread, 1;
        cases: .branchtargets over, odd;
        brx.idx %r1, cases;
        odd: add.u32 %r0, %r0, 1000;
        over:";
    check(driver, prelude, body, |t| t * [2, 3, 5, 7][t as usize % 4] + t % 4 * 2 + t % 2 * 1000)
}

fn blocks(driver: &dyn Driver) -> Outcome {
    let reverse = "
        mov.u32 %r1, room; mad.lo.u32 %r2, %thread, 4, %r1; st.shared.u32 [%r2], %thread;
        bar.sync 0;
        cvta.shared.u64 %d0, room; mad.wide.s32 %d0, %thread, -4, %d0; ld.u32 %r0, [%d0+252];";
    check(driver, SHARED, reverse, |t| 63 - t)?;

    let count = load(driver, "", "cvt.u64.u32 %d0, %ctaid.x; red.global.add.u64 [%data], %d0;")?;
    let total = run(driver, &*count, (10, 40), &[0])?;
    ensure!(total == [45 * 40], "the blocks' numbers add up to {total:?}");
    Ok(())
}

/// Waits for the flag, but only for 20 seconds, so that a failure does not hang the GPU.
const SPIN: &str = "
    mov.u64 %d0, %globaltimer; add.u64 %d0, %d0, 20000000000;
    again: mov.u64 %d1, %globaltimer; setp.lt.u64 %p0, %d1, %d0;
    ld.volatile.global.u32 %r0, [%data]; setp.eq.and.u32 %p0, %r0, 0, %p0; @%p0 bra again;";

fn raised_flag(driver: &dyn Driver) -> Outcome {
    let (kernel, stop, mut end) = (load(driver, "", SPIN)?, driver.signal()?, driver.signal()?);
    stop.set(false);
    end.set(false);
    // SAFETY: the kernel reads only the signal, and this thread waits for it.
    unsafe {
        kernel.launch(
            Stream::OWN,
            LaunchConfig { blocks: 2, threads: 32, shared_bytes: 0 },
            stop.address(),
        )?;
        end.queue_raise(Stream::OWN)?;
    }
    let ended_early = end.wait(Some(Instant::now() + Duration::from_millis(5)))?;
    stop.set(true);
    let has_ended = end.wait(Some(Instant::now() + Duration::from_secs(10)))?;
    driver.wait(Stream::OWN, None)?;
    ensure!(!ended_early, "the kernel ended by itself");
    ensure!(has_ended, "the kernel goes on");
    Ok(())
}

fn expect_error<T>(result: gpuvm::Result<T>, parts: &[&str]) -> Outcome {
    let error = result.err().map_or_else(|| "no error".into(), |error| error.to_string());
    ensure!(parts.iter().all(|part| error.contains(part)), "expected {parts:?}, got: {error}");
    Ok(())
}

fn refusals(driver: &dyn Driver) -> Outcome {
    expect_error(load(driver, "", "juggle.u32 %r0;"), &["juggle"])?;
    expect_error(driver.allocate(Stream::OWN, 1 << 40), &["out of GPU memory", "1099511627776"])?;
    check(driver, "", "mov.u32 %r0, %ntid.x;", |_| 64)
}

fn faults() -> Outcome {
    let mut emulator = Emulator::new(75);
    emulator.most_steps = 1_000_000;
    for (body, message) in [
        ("add.rz.f32 %r0, %r1, %r2;", "unknown instruction"),
        ("ld.global.odd.u32 %r0, [%data];", "unknown instruction"),
        ("mul.f32 %r0, %r1, %r2;", "without `.rn`"),
        ("min.NaN.f32 %r0, %r1, %r2;", "needs `.target sm_80`"),
        ("mov.u32 %r4, 0;", "`%r4` is not declared"),
        ("{ inner: } bra inner;", "no label `inner`"),
        (
            "ld.u64 %d0, [%mine+8];",
            "256 are outside an allocation of 256 bytes (block 0, thread 31",
        ),
        ("st.u8 [%mine+-1], 0;", "offset -1 are outside"),
        ("ld.v2.u32 {%r0, %r1}, [%data+4];", "misaligned for 8 bytes"),
        ("ld.shared.u32 %r0, [room+1024];", "outside dynamic shared memory of 1024 bytes"),
        ("cvta.shared.u64 %d0, room; ld.global.u32 %r0, [%d0];", "not in global memory"),
        ("ld.u64 %d0, [%data]; ld.u32 %r0, [%d0];", "in freed memory"),
        // Lane 3 stays away from the vote without exiting, so the others wait for it.
        (
            "setp.eq.u32 %p0, %thread, 3; @!%p0 vote.sync.all.pred %p0, %p0, -1; bar.sync 0;",
            "mask 0xffffffff",
        ),
        ("shfl.sync.idx.b32 %r0, %r0, 0, 31, 0xffff;", "mask 0x0000ffff"),
        ("and.b32 %r0, %thread, 1; bar.sync %r0;", "different barriers"),
        ("list: .branchtargets end; brx.idx %thread, list; end:", "outside 1 branch targets"),
        ("setp.eq.u32 %p0, %thread, 9; @%p0 trap;", "trap (block 0, thread 9, in `main`)"),
        ("again: bra again;", "still running after 1000000 instructions"),
    ] {
        let freed = emulator.allocate(Stream::OWN, 8)?;
        // SAFETY: it was just allocated.
        unsafe { emulator.free(Stream::OWN, freed)? };
        let kernel = load(&emulator, SHARED, body);
        let result = kernel.and_then(|kernel| run(&emulator, &*kernel, (1, 32), &[freed; 32]));
        expect_error(result, &[message, &format!("11 | {body}")])?;
    }
    expect_error(emulator.compile(&module(90, "", "")), &["an sm_75 GPU cannot run sm_90"])?;
    expect_error(
        run(&emulator, &*load(&emulator, "", "")?, (1, 512), &[0]),
        &["cannot be launched"],
    )
}

fn poison() -> Outcome {
    let check = |body| check(&Emulator::new(75), SHARED, body, |_| POISON as u32);
    check("")?;
    check("ld.shared.u32 %r0, [room];")?;
    check(".local .u32 spare; ld.local.u32 %r0, [spare];")?;
    check("setp.eq.u32 %p0, %thread, 99; one: @%p0 mov.u32 %r0, 0;")
}
