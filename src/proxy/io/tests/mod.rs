#[cfg(target_os = "linux")]
mod splice;
