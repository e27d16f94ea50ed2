fn main() -> std::process::ExitCode {
    shotover::run()
}
