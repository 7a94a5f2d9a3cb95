fn deposit(sums: f32[_], at: i32, value: f32) { sums[at] += value }
