//! Folding, algebra, common subexpressions, memory and dead code.

use gpuvm_asm::assembly::disassemble;
use insta::assert_snapshot;

use crate::{listing, optimised};

/// What `code` becomes, on one line. It has operands `a` and `b` of type `ty`, and sets `r`.
fn simplified(ty: &str, code: &str) -> String {
    let code = code.replace("; ", "\n");
    let listing = listing(&format!(
        "param p: {ty}\nparam q: {ty}\nfn main()\n\
         a = load p\nb = load q\nprint \"{{}}{{}}\", a, b\n{code}\nprint \"{{}}\", r"
    ));
    let rest = listing.lines().skip_while(|line| !line.contains("print")).skip(1);
    let rest = rest.map(str::trim).collect::<Vec<_>>().join("; ");
    rest.replace("print \"{}\", ", "").replace("r0", "a").replace("r1", "b")
}

#[test]
fn exact_identities_are_used() {
    for (ty, code, expected) in [
        ("f32", "t = mul 3.0, 0.5; r = sqrt t", "1.2247449"),
        ("f32", "r = mul 1.0, a", "a"),
        ("f32", "r = add a, -0.0", "a"),
        ("f32", "r = sub a, 0.0", "a"),
        ("f32", "r = div a, -4.0", "r2 = mul a, -0.25; r2"),
        ("f32", "t = neg a; r = mul t, t", "r2 = mul a, a; r2"),
        ("f32", "t = neg a; r = add t, b", "r2 = sub b, a; r2"),
        ("f32", "r = fma a, b, -0.0", "r2 = mul a, b; r2"),
        ("f32", "t = min a, 2.0; r = min t, 1.0", "r2 = min a, 1.0; r2"),
        ("f32", "t = to_f64 a; r = to_f32 t", "a"),
        ("f32", "t = eq a, b; r = not t", "r2 = ne a, b; r2"),
        ("i32", "t = add a, 3; r = sub t, 3", "a"),
        ("i32", "r = mul a, 0", "0"),
        ("i32", "r = xor a, a", "0"),
        ("i32", "r = floor_div a, 8", "r2 = shr a, 3; r2"),
        ("u64", "r = mod a, 8", "r2 = and a, 7; r2"),
        ("i32", "t = lt a, b; r = not t", "r2 = le b, a; r2"),
        ("i32", "t = to_i64 a; r = to_i32 t", "a"),
        ("i32", "t = add a, b; u = add b, a; r = sub t, u", "0"),
        ("bool", "r = select a, b, false", "r2 = and a, b; r2"),
        ("bool", "t = not a; r = select t, b, a", "r2 = or a, b; r2"),
    ] {
        assert_eq!(simplified(ty, code), expected, "{ty}: {code}");
    }
}

#[test]
fn identities_that_fail_for_some_value_are_not() {
    for (ty, code) in [
        ("f32", "r2 = add a, 0.0"),
        ("f32", "r2 = mul a, 0.0"),
        ("f32", "r2 = sub a, a"),
        ("f32", "r2 = sub 0.0, a"),
        ("f32", "r2 = eq a, a"),
        ("f32", "r2 = div a, 3.0"),
        ("f32", "r2 = div a, 1e-45"),
        ("f32", "r2 = fma a, b, 0.0"),
        ("f32", "r2 = floor_div a, 2.0"),
        ("f32", "r2 = lt a, b; r3 = not r2"),
        ("f32", "r2 = add a, 1.0; r3 = add r2, 2.0"),
        ("f32", "r2 = sub a, b; r3 = neg r2"),
        ("f64", "r2 = to_f32 a; r3 = to_f64 r2"),
        ("f32", "r2 = to_i64 a; r3 = to_i32 r2"),
        ("i64", "r2 = to_i32 a; r3 = to_i64 r2"),
        ("i32", "r2 = floor_div a, -2147483648"),
        ("i32", "r2 = add a, 1; r3 = lt a, r2"),
    ] {
        let result = &code.rsplit("; ").next().unwrap()[..2];
        let after = simplified(ty, &format!("{code}; r = mov {result}"));
        assert_eq!(after, format!("{code}; {result}"), "{ty}");
    }
}

#[test]
fn a_value_is_reused_only_where_it_is_in_scope_and_its_operands_are_unchanged() {
    assert_snapshot!(listing(r#"
        param p: i32
        fn main()
            x = load p
            c = lt x, 9
            a = mul x, x
            if c
                b = mul x, x
                d = clz x
                print "{} {} {}", a, b, d
                x = mov d
            else
                e = clz x
                print "{}", e
            end
            f = mul x, x
            print "{}", f
    "#), @r#"
    fn main()
        r0 = load p
        r1 = mul r0, r0
        r2 = lt r0, 9
        if r2
            r0 = clz r0
            print "{} {} {}", r1, r1, r0
        else
            r3 = clz r0
            print "{}", r3
        end
        r4 = mul r0, r0
        print "{}", r4
    "#);
}

#[test]
fn an_accumulator_is_updated_in_place() {
    assert_snapshot!(listing(r#"
        param n: i32
        fn main()
            a = mov 0
            b = mov 1
            sum = mov 0
            count = load n
            i = for 0..count
                t = add sum, a
                sum = mov t
                old = mov a
                a = mov b
                b = add old, b
            end
            print "{}", sum
    "#), @r#"
    fn main()
        r0 = mov 0
        r1 = mov 1
        r2 = mov 0
        r3 = load n
        r4 = for 0..r3
            r5 = mov r0
            r2 = add r2, r5
            r0 = mov r1
            r1 = add r5, r1
        end
        print "{}", r2
    "#);
}

#[test]
fn a_new_value_does_not_replace_an_old_one_that_is_still_needed() {
    assert_snapshot!(listing(r#"
        in next: i32[8]
        fn main()
            at = mov 0
            i = for 0..8
                following = load next[at]
                print "{}", at
                at = mov following
            end
    "#), @r#"
    fn main()
        r0 = mov 0
        r1 = for 0..8
            r2 = load next[r0]
            print "{}", r0
            r0 = mov r2
        end
    "#);
}

#[test]
fn a_load_is_reused_until_its_array_may_have_changed() {
    assert_snapshot!(listing(r#"
        in x: i32[4]
        out y: i32[4]
        out z: i32[4]
        out bytes: u8[4]
        fn main()
            i = load x[0]
            a = load y[i]
            store z[i], a
            same = load y[i]
            stored = load z[i]
            store y[0], 1
            after_store = load y[i]
            swap y, z
            after_swap = load y[i]
            store bytes[i], i
            saturated = load bytes[i]
            again = load x[0]
            print "{}{}{}{}{}{}", same, stored, after_store, after_swap, saturated, again
    "#), @r#"
    fn main()
        r0 = load x[0]
        r1 = load y[r0]
        store z[r0], r1
        store y[0], 1
        r2 = load y[r0]
        swap y, z
        r3 = load y[r0]
        store bytes[r0], r0
        r4 = load bytes[r0]
        print "{}{}{}{}{}{}", r1, r1, r2, r3, r4, r0
    "#);
}

#[test]
fn sizes_and_constant_tables_are_known() {
    assert_snapshot!(listing(r#"
        in x: f32[n, 3]
        out y: f32[n]
        const table: i32[2] = [5, 7]
        param k: i32 = 1
        fn main()
            n = dim x, 0
            shape x[n, 3]
            shape y[n]
            length = dim y, 0
            width = dim x, 1
            inside = load table[1]
            default = load k
            print "{}{}{}{}", length, width, inside, default
            outside = load table[2]
    "#), @r#"
    fn main()
        r0 = dim x, 0
        shape x[r0, 3]
        shape y[r0]
        r1 = load k
        print "{}{}{}{}", r0, 3, 7, r1
        r2 = load table[2]
    "#);
}

#[test]
fn dead_code_goes_but_traps_and_loops_stay() {
    assert_snapshot!(listing(r#"
        in x: f32[4]
        param k: i32
        fn main()
            n = load k
            carried = mov 0.0
            i = for 0..n
                may_trap = load x[i]
                big = lt 1.0, may_trap
                if big
                    carried = sin carried
                end
            end
            j = for 0..n
            end
            positive = lt 0, n
            assert positive, "first"
            assert positive, "repeated"
    "#), @r#"
    fn main()
        r0 = load k
        r1 = for 0..r0
            r2 = load x[r1]
        end
        r3 = for 0..r0
        end
        r4 = lt 0, r0
        assert r4, "first"
    "#);
}

#[test]
fn unused_names_go_and_lines_stay() {
    assert_snapshot!(disassemble(&optimised(r#"
        const unused: i32[1] = [1]
        private idle: i32[1]
        in ignored: f32[1]
        out result: i32
        fn never()
            clear idle
        fn twice(v: i32) -> i32
            positive = lt 0, v @7
            assert positive, "kept" @8
            v = add v, v @9
            return v
        fn main()
            if false @20
                print "dropped"
                call never()
            end
            v = load result @21
            v = call twice(v) @22
            store result, v @23
    "#)), @r#"
    .source "test"

    in ignored: f32[1]
    out result: i32

    fn main()
        r0 = load result                            @21
        r1 = lt 0, r0                               @7
        assert r1, "kept"                           @8
        r2 = add r0, r0                             @9
        store result, r2                            @23
    "#);
}
