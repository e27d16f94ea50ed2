//! The whole proxy, with one more transform that topology files can name.

mod mask_column;

fn main() -> std::process::ExitCode {
    shotover::register::<mask_column::MaskColumn>("MaskColumn");
    shotover::run()
}
