//! Every integration test, in one binary.

mod arrays;
mod checking;
mod cli;
mod codegen;
mod command;
mod counts;
mod cpu;
mod fortran;
mod fuzz;
mod idioms;
mod layers;
mod lazy;
mod legality;
mod linking;
mod manual;
mod notation;
mod oclgrind;
mod plans;
mod python;
mod random;
mod runtime;
mod scans;
mod scheduling;
mod scripts;
mod sparse;
mod tuning;
