# Python's precedence, with Python's answers.
param two = 2
out y: i32[9]       # expect: y = [-4, 512, 14, 32, 7, 1, -1, 2, -3]
out b: bool[7]      # expect: b = [true, true, true, false, true, false, true]
out sum: i32        # expect: sum = 5

y[0] = -two ** 2
y[1] = two ** 3 ** 2
y[2] = two + 3 * 4
y[3] = 1 << two + 3
y[4] = 1 | two ^ 4 & 6
y[5] = 7 // two % 2
y[6] = ~two + 2
y[7] = 8 - 4 - two
y[8] = -5 // two
b[0] = two & 1 == 0
b[1] = not two == 3
b[2] = two == 2 or two == 3 and false
b[3] = not true and false
b[4] = 1 < two <= 2 != 3
b[5] = 3 > two > 2
b[6] = (two < 3) == (two > 1)
for i in two - 1..two * 2 - 1 { sum += i + 1 }
