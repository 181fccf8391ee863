//! The `htscope` command.

fn main() -> std::process::ExitCode {
    htscope::cli::main()
}
