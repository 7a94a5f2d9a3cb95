# A time-out stops top-level loops, with or without stages in them.
# timeout[plain]: 0.05
# timeout[stages]: 0.05
param plain: i64 = 2    # given[plain]: plain = 1000000000
param stages = 3        # given[stages]: stages = 1000000
out x: u32              # expect[short]: x = 14

for k in 0..plain { x = x * x + 1 }
for k in 0..stages { parallel i in 0..4 { x += 1 } }
