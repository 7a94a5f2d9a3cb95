# Inputs whose sizes do not fit are refused before anything runs.
in a: f32[n]            # given: a = [1, 2]
in b: f32[n + 1]        # given[fine]: b = [1, 2, 3]
                        # given[short]: b = [1, 2]
                        # given[axes]: b = [[1, 2, 3]]
out sum: f32            # expect[fine]: sum = 8
# refused[short]: `b`
# refused[axes]: `b`
# refused[missing]: `b`

parallel i in 0..n { sum += a[i] * b[i + 1] }
