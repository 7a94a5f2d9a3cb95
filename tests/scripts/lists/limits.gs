param which: i32    # given[slots]: which = 0
                    # given[tickets]: which = 1
                    # given[endless]: which = 2
                    # given[top]: which = 3
                    # given[index]: which = 4
                    # given[copy]: which = 5
var a: i32[5]
out list: i32[..4]
list.push(7)
if which == 0 { parallel i in 0..5 { if i > 0 { list.push(i) } } }      # trap[slots]: `list` is full: it has room for 4
if which == 1 { parallel i in 0..90 { list.push(i) } }                  # trap[tickets]: `list` is full: it has room for 4
if which == 2 { parallel i in 0..2 { for j in 0..99999 { list.push(j) } } }     # trap[endless]: `list` is full: it has room for 4 (item 0)
if which == 3 { for j in 0..4 { list.push(j) } }                        # trap[top]: `list` is full: it has room for 4 (iteration 3)
if which == 4 { parallel i in 0..2 { a[i] = list[i] } }                 # trap[index]: index 1 is outside `list`, whose length is 1 (item 1)
if which == 5 { list = a }                                              # trap[copy]: `list` is full: it has room for 4
