param x = 1.1
param two = 2
param minus = -2        # given[trap]: minus = -1
                        # given[fine]: minus = 0
out y: f32[6]           # expect[fine]: y = [1.21, 1.3310001, 1.4641001, 0.5, 0.25, 0.25]
out k: i32[5]           # expect[fine]: k = [8, 1024, 1, 0, 1]

y[0] = x ** 2; y[1] = x ** 3; y[2] = pow(x, 4.0)
y[3] = two ** -1; y[4] = 2 ** -2; y[5] = f32(two) ** -two
k[0] = two ** 3; k[1] = two ** 10; k[2] = two ** 0; k[3] = two ** 32
k[4] = two ** minus     # trap[trap]: negative exponent -1
