# Each index is checked against its own axis, though the flat position would be inside the array.
in grid: i32[h, w]      # given: grid = range(3, 4)
param dy = 0            # given[row]: dy = 1
param dx = 0            # given[column]: dx = 1
                        # given[negative]: dx = -2
out sum: i32            # expect[fine]: sum = 54

parallel y in 1..h, x in 1..w {
    # trap[row]: index 3 is outside axis 0 of `grid`, whose size is 3 (item [2, 1])
    # trap[column]: index 4 is outside axis 1 of `grid`, whose size is 4 (item [1, 3])
    # trap[negative]: index -1 is outside axis 1 of `grid`, whose size is 4 (item [1, 1])
    sum += grid[y + dy, x + dx] + 1
}
