// sled and JSON make many small allocations, and the system allocator spends a third of an export on them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    stepherd::cli::main()
}
