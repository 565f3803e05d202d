//! `--cargo` makes `fortile build` print what Cargo needs: the libraries to link and the files to watch.

use std::env;
use std::process::Command;

fn main() {
    let mut build = Command::new("fortile");
    build.args(["build", "../heat.f90", "--auto", "--cargo", "-o"]).arg(env::var_os("OUT_DIR").unwrap());
    assert!(build.status().expect("fortile is installed").success());
}
