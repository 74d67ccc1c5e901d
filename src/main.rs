fn main() -> std::process::ExitCode {
    stepherd::cli::main()
}
