//! Single instructions, on the values where PTX differs from what one might guess.

use gpuvm::internal::Driver;

use super::{add_on_both, load, run};
use crate::ensure;
use crate::harness::{Outcome, Suite};

pub fn register(suite: &mut Suite) {
    add_on_both(suite, "instructions", instructions);
}

/// Each line is some PTX, its sources after `with`, and what it leaves in `%r0`, `%d0` or `%p0`.
/// The sources are in registers 1 to 3 of each width, loaded so that `ptxas` cannot fold them.
const CASES: &str = "
    add.sat.s32 %r0, %r1, %r2               with 7fffffff 1 = 7fffffff
    mul.hi.s32 %r0, %r1, %r2                with fffffffe 3 = ffffffff
    mul.hi.u64 %d0, %d1, %d2                with ffffffffffffffff ffffffffffffffff = fffffffffffffffe
    mul.wide.s32 %d0, %r1, %r2              with fffffffe 3 = fffffffffffffffa
    mad.wide.u32 %d0, %r1, %r2, %d3         with ffffffff 2 2 = 200000000
    mul.wide.u16 %r0, %h1, %h2              with 1ffff 100 = ffff00
    rem.s32 %r0, %r1, %r2                   with fffffff9 2 = ffffffff
    abs.s32 %r0, %r1                        with 80000000 = 80000000
    min.u32 %r0, %r1, %r2                   with ffffffff 1 = 1
    min.s32 %r0, %r1, %r2                   with ffffffff 1 = ffffffff
    add.cc.u32 %r1, %r1, %r2; addc.u32 %r0, %r3, 0    with ffffffff 1 5 = 6
    sub.cc.u64 %d1, %d1, %d2; subc.u64 %d0, %d3, 0    with 0 1 5 = 4

    shl.b32 %r0, %r1, %r2                   with 1 20 = 0
    shl.b64 %d0, %d1, %r2                   with 1 101 = 0
    shr.s32 %r0, %r1, %r2                   with 80000000 100 = ffffffff
    shr.u32 %r0, %r1, %r2                   with 1f0000000 1c = f
    shf.l.wrap.b32 %r0, %r1, %r2, %r3       with 12345678 9abcdef0 28 = bcdef012
    shf.r.clamp.b32 %r0, %r1, %r2, %r3      with 12345678 9abcdef0 28 = 9abcdef0
    clz.b32 %r0, %r1                        with 0 = 20
    popc.b64 %r0, %d1                       with f0000000f = 8
    brev.b32 %r0, %r1                       with 6 = 60000000
    bfind.u32 %r0, %r1                      with 0 = ffffffff
    bfind.s32 %r0, %r1                      with fffffff0 = 3
    bfind.shiftamt.u64 %r0, %d1             with 10 = 3b
    bfe.u32 %r0, %r1, %r2, %r3              with abcd 4 8 = bc
    bfe.s32 %r0, %r1, %r2, %r3              with abcd 4 8 = ffffffbc
    bfe.s32 %r0, %r1, %r2, %r3              with 80000000 1c 8 = fffffff8
    bfe.s32 %r0, %r1, %r2, %r3              with ffffffff 4 0 = 0
    bfi.b32 %r0, %r1, %r2, %r3, 8           with 1ab 11111111 4 = 11111ab1
    prmt.b32 %r0, %r1, %r2, %r3             with 332211f0 77665544 8714 = ff771144
    lop3.b32 %r0, %r1, %r2, %r3, 0xCA       with ff00 1234 5678 = 1278
    mov.b64 %d0, {%r1, %r2}                 with 1 2 = 200000001
    mov.b64 {%r1, %r0}, %d1                 with 200000001 = 2
    mov.b32 %r0, {%h1, %h2}                 with 1ffff 2 = 2ffff

    setp.lt.s16 %p0, %h1, %h2               with 8000 0 = 1
    setp.lo.u32 %p0, %r1, %r2               with 80000000 0 = 0
    setp.ne.f32 %p0, %r1, %r1               with 7fc00000 = 0
    setp.neu.f32 %p0, %r1, %r1              with 7fc00000 = 1
    setp.eq.ftz.f32 %p0, %r1, %r2           with 1 0 = 1
    setp.eq.u32 %p1, %r1, 0; setp.eq.and.u32 %p0, %r2, 0, !%p1    with 1 0 = 1
    testp.finite.f64 %p0, %d1               with 7ff0000000000000 = 0
    testp.subnormal.f32 %p0, %r1            with 1 = 1

    add.rn.f32 %r0, %r1, %r2                with 7f800000 ff800000 = 7fffffff
    mul.rn.f32 %r0, %r1, 0.5                with 800000 = 400000
    mul.rn.ftz.f32 %r0, %r1, 0f3F000000     with 80800000 = 80000000
    fma.rn.f32 %r0, %r1, %r1, %r2           with 3f800800 bf801000 = 33800000
    min.f32 %r0, %r1, %r2                   with 7fc00000 3f800000 = 3f800000
    min.f32 %r0, %r1, %r2                   with 0 80000000 = 80000000
    max.f64 %d0, %d1, %d2                   with 0 8000000000000000 = 0
    copysign.f32 %r0, %r1, %r2              with 80000000 3f800000 = bf800000
    div.approx.ftz.f32 %r0, %r1, %r1        with 7f000000 = 0

    cvt.rzi.s32.f32 %r0, %r1                with 7fc00000 = 0
    cvt.rzi.s32.f64 %r0, %d1                with 7ff8000000000000 = 80000000
    cvt.rzi.u32.f64 %r0, %d1                with 7ff8000000000000 = 80000000
    cvt.rzi.u64.f32 %d0, %r1                with 7fc00000 = 8000000000000000
    cvt.rzi.s32.f32 %r0, %r1                with 7f800000 = 7fffffff
    cvt.rzi.u32.f32 %r0, %r1                with bf800000 = 0
    cvt.rni.s32.f32 %r0, %r1                with 40200000 = 2
    cvt.rmi.s32.f32 %r0, %r1                with 80000001 = ffffffff
    cvt.rpi.f32.f32 %r0, %r1                with bf000000 = 80000000
    cvt.rn.f32.u32 %r0, %r1                 with ffffffff = 4f800000
    cvt.rz.f32.u32 %r0, %r1                 with ffffffff = 4f7fffff
    cvt.rm.f32.s32 %r0, %r1                 with feffffff = cb800001
    cvt.rz.f32.f64 %r0, %d1                 with ffe0000000000000 = ff7fffff
    cvt.rp.f32.f64 %r0, %d1                 with 3000000000000000 = 1
    cvt.sat.f32.f32 %r0, %r1                with 7fc00000 = 0
    cvt.s64.s32 %d0, %r1                    with 80000000 = ffffffff80000000
    cvt.s32.s8 %r0, %r1                     with 180 = ffffff80
    cvt.sat.u8.s32 %r0, %r1                 with 180 = ff

    ld.s8 %r0, [%mine+1]                    with 8000 = ffffff80
    ld.v2.u16 {%h0, %h1}, [%mine]; cvt.u32.u16 %r0, %h1                 with 50004 = 5
    atom.min.s32 %r1, [%mine], %r2; ld.u32 %r0, [%mine]                 with 1 ffffffff = ffffffff
    atom.global.cas.b64 %d0, [%mine], %d2, %d3                          with 1 2 3 = 1
    atom.global.cas.b64 %d1, [%mine], %d1, %d3; ld.u64 %d0, [%mine]     with 1 2 3 = 3
    red.global.add.f32 [%mine], %r2; ld.u32 %r0, [%mine]                with 1 1 = 0
    red.global.add.f64 [%mine], %d2; ld.u64 %d0, [%mine]                with 1 1 = 2
";

fn instructions(driver: &dyn Driver) -> Outcome {
    let number = |text: &str| u64::from_str_radix(text, 16);
    let (mut body, mut words, mut cases) = (String::new(), Vec::new(), Vec::new());
    for line in CASES.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (code, rest) = line.split_once(" with ").ok_or(line)?;
        let (sources, expected) = rest.split_once(" = ").ok_or(line)?;
        cases.push((line, number(expected)?));
        for source in sources.split(' ').chain(["0"; 2]).take(3) {
            words.push(number(source)?);
        }
        for (n, offset) in [(1, 0), (2, 8), (3, 16)] {
            body += &format!("ld.u64 %d{n}, [%mine+{offset}]; cvt.u32.u64 %r{n}, %d{n};");
            body += &format!("cvt.u16.u64 %h{n}, %d{n};\n");
        }
        let widen = match code {
            _ if code.contains("%r0") => "cvt.u64.u32 %d0, %r0;",
            _ if code.contains("%p0") => "selp.u64 %d0, 1, 0, %p0;",
            _ => "",
        };
        body += &format!("{code}; {widen} st.u64 [%mine], %d0; add.u64 %mine, %mine, 24;\n");
    }
    let words = run(driver, &*load(driver, "", &body)?, (1, 1), &words)?;
    let results = cases.into_iter().zip(words.into_iter().step_by(3));
    let wrong = results.filter(|((_, expected), got)| expected != got);
    let wrong: Vec<_> = wrong.map(|((line, _), got)| format!("{line}, but got {got:x}")).collect();
    ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}
