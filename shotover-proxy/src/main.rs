fn main() -> std::process::ExitCode {
    shotover::run_as_version(concat!(env!("CARGO_PKG_VERSION"), " (", env!("SHOTOVER_COMMIT"), ")"))
}
