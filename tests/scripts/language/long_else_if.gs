# A chain longer than those that are nested.
out y: i32[36]
# expect: y = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23,
#     24, 25, 26, 27, 28, 29, 30, 31, 32, 33, -1, -1]
parallel i in 0..36 {
    if i <= 0 { y[i] = 0 } else if i <= 1 { y[i] = 1 } else if i <= 2 { y[i] = 2 }
    else if i <= 3 { y[i] = 3 } else if i <= 4 { y[i] = 4 } else if i <= 5 { y[i] = 5 }
    else if i <= 6 { y[i] = 6 } else if i <= 7 { y[i] = 7 } else if i <= 8 { y[i] = 8 }
    else if i <= 9 { y[i] = 9 } else if i <= 10 { y[i] = 10 } else if i <= 11 { y[i] = 11 }
    else if i <= 12 { y[i] = 12 } else if i <= 13 { y[i] = 13 } else if i <= 14 { y[i] = 14 }
    else if i <= 15 { y[i] = 15 } else if i <= 16 { y[i] = 16 } else if i <= 17 { y[i] = 17 }
    else if i <= 18 { y[i] = 18 } else if i <= 19 { y[i] = 19 } else if i <= 20 { y[i] = 20 }
    else if i <= 21 { y[i] = 21 } else if i <= 22 { y[i] = 22 } else if i <= 23 { y[i] = 23 }
    else if i <= 24 { y[i] = 24 } else if i <= 25 { y[i] = 25 } else if i <= 26 { y[i] = 26 }
    else if i <= 27 { y[i] = 27 } else if i <= 28 { y[i] = 28 } else if i <= 29 { y[i] = 29 }
    else if i <= 30 { y[i] = 30 } else if i <= 31 { y[i] = 31 } else if i <= 32 { y[i] = 32 }
    else if i <= 33 { y[i] = 33 } else { y[i] = -1 }
}
