//! Publishes the directory of this package, from which `fortile` builds the static archive.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=directory={}", env!("CARGO_MANIFEST_DIR"));
}
