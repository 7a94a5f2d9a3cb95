in a: f32[n]        # given: a = [1, 2]
                    # given[empty]: a = zeros(0)
param m: i32        # given: m = 2
                    # given[longer]: m = 3
                    # given[empty]: m = 0
param count: i32    # given: count = 0
                    # given[many]: count = 3
                    # given[negative]: count = -1
var sums: f32[m]
scan(a, sums)               # trap[longer]: `a` and `sums` differ in size: 2 and 3
# trap[many]: `sums` does not have 3 elements: it has 2
# trap[negative]: `sums` does not have -1 elements: it has 2
sort(sums, count = count)
print("{}", argmin(a))      # trap[empty]: `a` is empty, so it has no `argmin`
