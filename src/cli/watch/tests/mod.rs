mod gate;
mod writers;
