# All that a scene needs. To precompile it: gpuvm asm shading.gs
use "std/noise"
use "std/distance"
use "std/colour"

const EMBERS = [vec3(0.02, 0.0, 0.03), vec3(0.45, 0.01, 0.03), vec3(0.9, 0.2, 0.02), vec3(1.0, 0.7, 0.2)]
const LAGOON = [vec3(0.0, 0.02, 0.08), vec3(0.0, 0.16, 0.3), vec3(0.1, 0.5, 0.55), vec3(0.9, 0.95, 0.9)]

# Bands across `along`, in 0..1, which noise has stirred.
fn marble(p: vec3, along: f32, stirring: f32) -> f32 {
    return 0.5 + 0.5 * sin(along + stirring * fbm(p, 5))
}

# Growth rings around the z axis, in 0..1.
fn wood(p: vec3) -> f32 {
    let rings = fract(9 * length(p.xy) + 2.5 * fbm(p * vec3(2.0, 2.0, 0.4), 3))
    return 0.75 * smoothstep(0, 0.9, rings) * smoothstep(1, 0.9, rings) + 0.25 +
        0.3 * noise(p * vec3(70.0, 70.0, 3.0))
}

# 1 on the cracks between cells, and 0 away from them.
fn cracks(p: vec3, width: f32) -> f32 {
    let nearest = cells(p)
    return smoothstep(width, 0, nearest.y - nearest.x)
}

# 0 and 1 by turns, on the unit squares of the ground.
fn checks(p: vec3) -> f32 { return (floor(p.x) + floor(p.z)) % 2 }
