param x = 3             # given[plain]: x = 0
                        # given[braces]: x = 1
                        # given[value]: x = 2
assert(x != 0)                      # trap[plain]: assertion failed
assert(x != 1, "a {brace}")         # trap[braces]: a {brace}
assert(x != 2, "x is {}", x)        # trap[value]: x is 2
print("{{{}}} \"{}\"\\", x, x > 0)  # prints[fine]: {3} "true"\
