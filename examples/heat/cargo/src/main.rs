//! Calls Fortran that runs on the device. `fortile_heat.h` in the build's output folder has the signature.

unsafe extern "C" {
    fn fortile_heat_diffuse(nx: i32, ny: i32, rate: f64, u: *const f64, v: *mut f64);
}

fn main() {
    let (u, mut v) = ([0.0, 0.0, 0.0, 100.0, 0.0, 0.0, 0.0, 0.0, 0.0], [0.0; 9]);
    // SAFETY: both arrays hold one cell and its boundary.
    unsafe { fortile_heat_diffuse(1, 1, 0.2, u.as_ptr(), v.as_mut_ptr()) };
    println!("the cell has warmed to {}", v[4]);
}
