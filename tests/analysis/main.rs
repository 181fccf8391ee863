//! The `profile`, `record`, `report`, `compare` and `tune` commands, through the real binary.

#![cfg(feature = "cli")]

mod compare;
mod page;
mod profile;
mod record;
mod remedies;
mod report;
#[path = "../support/mod.rs"]
pub mod support;

use std::collections::BTreeMap;

use serde_json::Value;
use support::command::Sandbox;

const QUICK: &str = "--runs 3 --time-limit 0.001";

fn saved(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_slice(&sandbox.read(name)).unwrap()
}

/// The lines of a stream that start with this word, each as its keys and values.
fn lines<'a>(text: &'a str, first_word: &str) -> Vec<BTreeMap<&'a str, &'a str>> {
    let lines = text.lines().filter(|line| line.split(' ').next() == Some(first_word));
    lines.map(|line| line.split(' ').filter_map(|pair| pair.split_once('=')).collect()).collect()
}

fn causes(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it["cause"].as_str().unwrap()).collect()
}

fn numbers(list: &Value) -> Vec<u64> {
    list.as_array().unwrap().iter().map(|number| number.as_u64().unwrap()).collect()
}
