fn main() -> std::process::ExitCode {
    poolwarden::main()
}
