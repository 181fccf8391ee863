//! The `profile`, `compare` and `tune` commands, through the real binary.

#![cfg(feature = "cli")]

mod compare;
mod page;
mod profile;
#[path = "../support/mod.rs"]
pub mod support;

use serde_json::Value;
use support::command::Sandbox;

const QUICK: &str = "--runs 3 --time-limit 0.001";

fn saved(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_slice(&sandbox.read(name)).unwrap()
}

fn numbers(list: &Value) -> Vec<u64> {
    list.as_array().unwrap().iter().map(|number| number.as_u64().unwrap()).collect()
}
