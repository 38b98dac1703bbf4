//! The fleet engine against a pretend API server, on a clock that the test moves.
#![cfg(test)]

mod conditions;
mod drains;
mod gates;
mod holds;
mod pace;
mod side_doors;
mod simulation;
mod time;
mod week;
mod world;
