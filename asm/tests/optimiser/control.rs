//! Constant branches, `select`s, `block`s and inlining.

use insta::assert_snapshot;

use crate::listing;

#[test]
fn constant_branches_and_unreachable_code_go() {
    assert_snapshot!(listing(r#"
        fn main()
            i = for 0..3
                if true
                    print "then"
                    continue
                else
                    print "else"
                end
                print "after"
            end
            loop
                return
                print "in the test"
            while true
                print "in the body"
            end
    "#), @r#"
    fn main()
        r0 = for 0..3
            print "then"
            continue
        end
        loop
            return
        while false
        end
    "#);
}

#[test]
fn short_circuits_become_logic() {
    assert_snapshot!(listing(r#"
        param p: i32
        fn main()
            x = load p
            inside = le 0, x
            if inside
                inside = lt x, 10
            end
            odd = eq x, 33
            other = not odd
            if other
                odd = eq x, 55
            end
            print "{} {}", inside, odd
    "#), @r#"
    fn main()
        r0 = load p
        r1 = le 0, r0
        r2 = lt r0, 10
        r3 = and r1, r2
        r4 = eq r0, 33
        r5 = eq r0, 55
        r6 = or r4, r5
        print "{} {}", r3, r6
    "#);
}

#[test]
fn a_branch_that_reads_memory_or_is_heavy_stays() {
    assert_snapshot!(listing(r#"
        in x: f32[4]
        param p: i32
        fn main()
            i = load p
            v = mov 0.0
            inside = lt i, 4
            if inside
                v = read x, i, 0
            end
            negative = lt v, 0.0
            if negative
                v = exp v
            end
            print "{}", v
    "#), @r#"
    fn main()
        r0 = mov 0.0
        r1 = load p
        r2 = lt r1, 4
        if r2
            r0 = read x, r1, 0
        end
        r3 = lt r0, 0.0
        if r3
            r0 = exp r0
        end
        print "{}", r0
    "#);
}

#[test]
fn early_returns_become_selects() {
    assert_snapshot!(listing(r#"
        param p: f32
        fn clip(v: f32) -> f32
            low = lt v, 0.0
            if low
                return 0.0
            else
                high = lt 1.0, v
                if high
                    return 1.0
                end
            end
            v = mul v, v
            return v
        fn main()
            v = load p
            w = call clip(v)
            print "{} {}", v, w
    "#), @r#"
    fn main()
        r0 = load p
        r1 = lt 1.0, r0
        r2 = mul r0, r0
        r3 = select r1, 1.0, r2
        r4 = lt r0, 0.0
        r5 = select r4, 0.0, r3
        print "{} {}", r0, r5
    "#);
}

#[test]
fn a_return_from_a_loop_becomes_a_leave() {
    assert_snapshot!(listing(r#"
        in x: i32[8]
        fn find(wanted: i32) -> i32
            i = for 0..8
                v = load x[i]
                found = eq v, wanted
                if found
                    return i
                end
            end
            return -1
        fn main()
            at = call find(3)
            print "{}", at
    "#), @r#"
    fn main()
        r0 = mov 0
        block
            r1 = for 0..8
                r2 = load x[r1]
                r3 = eq r2, 3
                if r3
                    r0 = mov r1
                    leave
                end
            end
            r0 = mov -1
        end
        print "{}", r0
    "#);
}

#[test]
fn a_function_that_returns_from_a_block_stays_and_shares_sizes() {
    assert_snapshot!(listing(r#"
        in x: i32[n]
        out y: i32[n]
        fn copy()
            n = dim x, 0
            block
                i = for 0..n
                    size = dim y, 0
                    check y, 0, i, size
                    v = read x, i, 0
                    zero = eq v, 0
                    if zero
                        leave
                    end
                    write y, i, 0, v
                    negative = lt v, 0
                    if negative
                        return
                    end
                end
            end
            print "done"
        fn main()
            n = dim x, 0
            shape x[n]
            shape y[n]
            call copy()
    "#), @r#"
    fn copy()
        r0 = dim x, 0
        block
            r1 = for 0..r0
                r2 = read x, r1, 0
                r3 = eq r2, 0
                if r3
                    leave
                end
                write y, r1, 0, r2
                r4 = lt r2, 0
                if r4
                    return
                end
            end
        end
        print "done"

    fn main()
        r0 = dim x, 0
        shape x[r0]
        shape y[r0]
        call copy()
    "#);
}

#[test]
fn a_leave_stays_if_it_skips_anything() {
    assert_snapshot!(listing(r#"
        param p: bool
        fn main()
            c = load p
            block
                if c
                    print "then"
                else
                    print "else"
                    leave
                end
                print "after"
                leave
            end
    "#), @r#"
    fn main()
        r0 = load p
        block
            if r0
                print "then"
            else
                print "else"
                leave
            end
            print "after"
        end
    "#);
}

#[test]
fn a_skipped_item_becomes_an_if() {
    assert_snapshot!(listing(r#"
        in x: i32[64]
        out sum: i32
        fn main()
            i = parallel 0..64
                total = mov 0
                block
                    skip = eq i, 7
                    if skip
                        leave
                    end
                    v = read x, i, 0
                    total = add total, v
                end
                total add sum, total
            end
    "#), @r#"
    fn main()
        r0 = parallel 0..64
            r1 = mov 0
            r2 = ne r0, 7
            if r2
                r1 = read x, r0, 0
            end
            total add sum, r1
        end
    "#);
}
