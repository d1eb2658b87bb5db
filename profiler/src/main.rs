fn main() -> std::process::ExitCode {
    faultscope::main()
}
