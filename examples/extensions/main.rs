//! weir's whole command line, with one step and one processor of this program's own.

mod balance;
mod check_card;

// weir's own binary uses this allocator, and is measured with it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    let extensions =
        weir::Extensions::new().step::<check_card::CheckCard>("check_card").processor::<balance::Balance>("balance");
    weir::main(extensions)
}
