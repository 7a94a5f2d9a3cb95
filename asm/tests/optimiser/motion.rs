//! Hoisting and scheduling.

use insta::assert_snapshot;

use crate::listing;

#[test]
fn invariant_work_leaves_loops_and_stages() {
    assert_snapshot!(listing(r#"
        param gain: f32
        out level: f32
        out y: f32[8, 8]
        fn main()
            i = parallel 0..8
                j = for 0..8
                    g = load gain
                    l = load level
                    uniform = mul g, l
                    row = to_f32 i
                    row = mul row, uniform
                    store y[i, j], row
                end
            end
    "#), @r#"
    fn main()
        r0 = load gain
        r1 = load level
        r2 = mul r0, r1
        r3 = parallel 0..8
            r4 = to_f32 r3
            r5 = mul r2, r4
            r6 = for 0..8
                store y[r3, r6], r5
            end
        end
    "#);
}

#[test]
fn what_may_trap_or_change_stays_in_its_loop() {
    assert_snapshot!(listing(r#"
        in x: i32[8]
        param p: i32
        out count: i32
        fn main()
            k = load p
            step = mov 1
            i = for 0..k
                may_trap = load x[k]
                unchecked = read x, k, 0
                stored_below = load count
                set_below = neg step
                print "{}{}{}{}", may_trap, unchecked, stored_below, set_below
                store count, i
                step = mov i
            end
    "#), @r#"
    fn main()
        r0 = mov 1
        r1 = load p
        r2 = for 0..r1
            r3 = load x[r1]
            r4 = read x, r1, 0
            r5 = load count
            r6 = neg r0
            print "{}{}{}{}", r3, r4, r5, r6
            store count, r2
            r0 = mov r2
        end
    "#);
}

#[test]
fn an_unchecked_read_leaves_a_loop_only_if_that_is_sure_to_reach_it() {
    assert_snapshot!(listing(r#"
        in x: i32[8]
        out y: i32[8]
        fn main()
            i = parallel 0..8
                j = for 0..i
                    sure = read x, i, 0
                    sure = neg sure
                    written = read y, i, 0
                    odd = eq j, 3
                    if odd
                        in_branch = read x, i, 1
                        write y, j, 0, in_branch
                    end
                    check x, 0, written, 8
                    after_check = read x, i, 2
                    print "{} {}", sure, after_check
                end
            end
    "#), @r#"
    fn main()
        r0 = parallel 0..8
            r1 = lt 0, r0
            if r1
                r2 = read x, r0, 0
                r3 = neg r2
                r4 = for 0..r0
                    r5 = read y, r0, 0
                    r6 = eq r4, 3
                    if r6
                        r7 = read x, r0, 1
                        write y, r4, 0, r7
                    end
                    check x, 0, r5, 8
                    r8 = read x, r0, 2
                    print "{} {}", r3, r8
                end
            end
        end
    "#);
}

#[test]
fn a_read_leaves_a_while_loop_behind_a_copy_of_its_test() {
    assert_snapshot!(listing(r#"
        in x: i32[8]
        out y: i32[8]
        fn main()
            i = parallel 0..8
                v = mov i
                loop
                    goes_on = lt v, 50
                while goes_on
                    step = read x, i, 0
                    v = add v, step
                end
                write y, i, 0, v
            end
    "#), @r"
    fn main()
        r0 = parallel 0..8
            r1 = mov r0
            r2 = lt r0, 50
            if r2
                r3 = read x, r0, 0
                loop
                    r4 = lt r1, 50
                while r4
                    r1 = add r3, r1
                end
            end
            write y, r0, 0, r1
        end
    ");
}

#[test]
fn a_heavy_operation_leaves_its_branch_only_to_leave_a_stage() {
    assert_snapshot!(listing(r#"
        param gain: f32
        in x: f32[8]
        fn main()
            i = parallel 0..8
                v = load x[i]
                j = for 0..8
                    rare = eq i, j
                    if rare
                        g = load gain
                        uniform = exp g
                        own = exp v
                        print "{} {}", uniform, own
                    end
                end
            end
    "#), @r#"
    fn main()
        r0 = load gain
        r1 = exp r0
        r2 = parallel 0..8
            r3 = load x[r2]
            r4 = for 0..8
                r5 = eq r2, r4
                if r5
                    r6 = exp r3
                    print "{} {}", r1, r6
                end
            end
        end
    "#);
}

#[test]
fn the_index_of_a_reduction_stays_outside_its_stage() {
    assert_snapshot!(listing(r#"
        out sums: i32[4]
        fn main()
            slot = mov 0
            turn = for 0..4
                i = parallel 0..1
                    reduce add sums[slot], i
                    reduce add sums[i], 1
                end
                slot = add slot, 1
            end
    "#), @r#"
    fn main()
        r0 = mov 0
        r1 = for 0..4
            r2 = parallel 0..1
                reduce add sums[r0], r2
                reduce add sums[r2], 1
            end
            r0 = add r0, 1
        end
    "#);
}

#[test]
fn operations_are_chained_and_the_deeper_operand_goes_first() {
    assert_snapshot!(listing(r#"
        in x: f32[8]
        out y: f32[8]
        fn main()
            i = parallel 0..8
                v = read x, i, 0
                a = sin v
                b = cos v
                c = exp v
                d = log v
                cd = mul c, d
                bcd = sub b, cd
                r = div a, bcd
                write y, i, 0, r
            end
    "#), @r#"
    fn main()
        r0 = parallel 0..8
            r1 = read x, r0, 0
            r2 = exp r1
            r3 = log r1
            r4 = mul r2, r3
            r5 = cos r1
            r6 = sub r5, r4
            r7 = sin r1
            r8 = div r7, r6
            write y, r0, 0, r8
        end
    "#);
}

#[test]
fn an_old_value_is_used_before_it_is_replaced() {
    assert_snapshot!(listing(r#"
        fn main()
            x = mov 1.0
            y = mov 2.0
            i = for 0..9
                product = mul x, y
                x = add x, 1.0
                y = sqrt product
            end
            print "{}", y
    "#), @r#"
    fn main()
        r0 = mov 1.0
        r1 = mov 2.0
        r2 = for 0..9
            r3 = mul r0, r1
            r0 = add r0, 1.0
            r1 = sqrt r3
        end
        print "{}", r1
    "#);
}
