mod journal;
mod simulation;
mod table;
