fn main() -> std::process::ExitCode {
    fortile::cli::main()
}
