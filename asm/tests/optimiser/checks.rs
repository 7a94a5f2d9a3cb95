//! Which index checks are proved away. Where one must stay, some input fails it.

use gpuvm_kernel::Op;

use crate::optimised;

/// Whether `code` keeps its `check i`, which checks `i` against the size `n`. It may use the size
/// `m`, and `a`, `b`, `long` and `unsigned`, of which nothing is known. Blocks close themselves.
fn keeps_check(code: &str) -> bool {
    let opens =
        |line: &&str| ["if ", "= for ", "= parallel ", "loop"].iter().any(|it| line.contains(it));
    let unclosed = code.split("; ").filter(opens).count() - code.matches("; end").count();
    let code =
        code.replace("; ", "\n").replace("check i", "check x, 0, i, n") + &"\nend".repeat(unclosed);
    let program = optimised(&format!(
        "in x: i32[n]
        in bytes: u8[m]
        out longer: i32[`n + 1`]
        const table: i32[3] = [2, 0, 9]
        param p: i32[2]
        param q: i64
        fn main()
            n = dim x, 0
            m = dim bytes, 0
            a = load p[0]
            b = load p[1]
            long = load q
            unsigned = to_u32 b
            {code}"
    ));
    program.functions[0].code.iter().any(|instr| instr.op == Op::Check)
}

#[test]
fn checks_that_cannot_fail_go() {
    for code in [
        "i = parallel 0..n; check i",
        "last = sub n, 1; i = for 0..=last; check i",
        "last = sub n, 1; k = parallel 1..last; i = add k, 1; check i",
        "k = parallel 1..n; i = sub k, 1; check i",
        "k = parallel 0..n; i = for 0..k; check i",
        "k = parallel 0..n; next = add k, 1; i = for next..n; check i",
        "i = for 0..n; c = eq i, a; if c; check i",
        "i = max a, 0; c = lt i, n; if c; v = read x, i, 0; c = lt v, 0; end; if c; check i",
        "both = min n, m; i = for 0..both; check i",
        "last = sub n, 1; k = parallel 0..n; i = sub last, k; check i",
        "last = sub n, 1; k = parallel 0..n; i = max a, 0; i = min i, last; check i",
        "last = sub n, 1; k = parallel 0..n; i = min a, last; i = max i, 0; check i",
        "last = sub n, 1; k = for 1..last; d = for -1..=1; i = add k, d; check i",
        "k = parallel 0..n; i = mod a, n; check i",
        "some = ne n, 0; assert some, \"\"; i = mod a, n; check i",
        "k = parallel 0..n; i = floor_div k, 3; check i",
        "k = for 0..n; i = add k, 1; c = lt i, n; i = select c, i, 0; check i",
        "k = for 0..n; c = eq k, 0; if c; continue; end; i = sub k, 1; check i",
        "k = for 0..n; i = add k, 1; c = le n, i; if c; print \"\"; else; check i",
        "i = add a, 5; c = lt i, n; d = le 0, i; c = and c, d; if c; check i",
        "i = mov a; c = lt i, 0; d = le n, i; c = or c, d; if c; return; end; check i",
        "size = to_i64 n; i = for 0..size; check i",
        "size = to_u32 n; c = lt unsigned, size; i = mov unsigned; if c; check i",
        "more = add n, 1; shape longer[more]; k = for 0..n; i = add k, 1; n = mov more; check i",
        "n = mov 16; i = and a, 15; check i",
        "n = mov 16; i = shr unsigned, 28; check i",
        "n = mov 12; y = for 0..3; k = for 0..4; i = fma y, 4, k; check i",
        "n = mov 256; i = read bytes, a, 0; check i",
        "n = mov 10; i = read table, a, 0; check i",
    ] {
        assert!(!keeps_check(code), "{code}");
    }
}

#[test]
fn checks_that_can_fail_stay() {
    for code in [
        "i = mov 0; check i",
        "i = for 0..=n; check i",
        "i = for -1..n; check i",
        "i = for a..n; check i",
        "i = parallel 0..m; check i",
        "k = for 0..n; i = add k, 1; check i",
        "k = for 0..n; i = sub n, k; check i",
        "n = min n, 99; k = for 0..n; d = for 0..=1; i = add k, d; check i",
        // `n` may be 0.
        "last = sub n, 1; i = max a, 0; i = min i, last; check i",
        "last = sub n, 1; i = min a, last; i = max i, 0; check i",
        "i = mod a, n; check i",
        "k = for 0..n; end; i = mod a, n; check i",
        "size = to_u32 n; last = sub size, 1; i = for 0..last; check i",
        // Sums and casts wrap.
        "k = for 0..n; i = add k, 2; c = lt i, n; if c; check i",
        "i = max a, 0; next = add i, 1; c = le next, n; if c; check i",
        "i = abs a; c = lt i, n; if c; check i",
        "low = to_i32 long; c = lt low, n; i = max long, 0; if c; check i",
        "signed = to_i32 unsigned; c = lt signed, n; i = mov unsigned; if c; check i",
        // What was known no longer holds.
        "k = for 0..n; i = mov k; j = for 0..2; check i; i = add i, 1",
        "i = for 0..n; j = for 0..2; check i; n = sub n, 1",
        "i = max a, 0; c = lt i, n; if c; print \"\"; end; check i",
        "i = max a, 0; c = lt i, n; if c; print \"\"; else; check i",
        "i = max a, 0; c = le n, i; k = for 0..b; if c; break; end; end; check i",
        "i = max a, 0; c = lt i, n; loop; while c; break; end; check i",
        "i = max a, 0; c = lt i, n; d = lt b, 0; c = or c, d; if c; check i",
        "i = max a, 0; c = lt i, n; if c; print \"\"; else; c = lt b, 0; end; if c; check i",
        "i = max a, 0; c = le n, i; if c; print \"\"; c = lt b, 0; end; if c; else; check i",
        "n = mov 15; i = and a, 15; check i",
        "n = mov 16; i = shr a, 28; check i",
        "n = mov 255; i = read bytes, a, 0; check i",
        "n = mov 9; i = read table, a, 0; check i",
    ] {
        assert!(keeps_check(code), "{code}");
    }
}

#[test]
fn a_divisor_is_not_tested_where_it_cannot_be_zero() {
    let asserts = |start: i32| {
        let source = format!("fn main()\ni = for {start}..9\nc = ne i, 0\nassert c, \"zero\"\nend");
        optimised(&source).functions[0].code.iter().filter(|instr| instr.op == Op::Assert).count()
    };
    assert_eq!([asserts(1), asserts(0), asserts(-1)], [0, 1, 1]);
}

#[test]
fn blocks_and_windows_are_proved_to_their_last_element() {
    let proves = |code: &str, last: i32| {
        assert!(!keeps_check(&code.replace("LAST", &last.to_string())), "{code}");
        assert!(keeps_check(&code.replace("LAST", &(last + 1).to_string())), "{code}");
    };
    proves("q = floor_div n, 4; k = parallel 0..q; at = mul k, 4; i = add at, LAST; check i", 3);
    proves("q = floor_div n, 3; k = parallel 0..q; at = mul k, 3; i = add at, LAST; check i", 2);
    proves("q = floor_div n, 4; k = parallel 0..q; i = mul k, LAST; check i", 4);
    proves(
        "d = sub n, m; e = add d, LAST; k = parallel 0..e; j = for 0..m; i = add k, j; check i",
        1,
    );
    // A width that may be negative, and a difference that may wrap.
    assert!(keeps_check("d = sub n, a; k = parallel 0..d; j = for b..a; i = add k, j; check i"));
    assert!(keeps_check("q = floor_div n, 4; k = parallel 0..=q; i = mul k, 4; check i"));
}
