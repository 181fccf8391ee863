//! Damages files at random, from a seed so that a failure can be repeated.

use super::pixels::Random;

pub fn mutated(file: &[u8], random: &mut Random) -> Vec<u8> {
    let mut file = file.to_vec();
    for _ in 0..=random.below(3) {
        // Half of the damage goes to the headers, which are a small part of a file.
        let reach = if random.below(2) == 0 { file.len().min(220) } else { file.len() };
        let at = random.below(reach as u32) as usize;
        match random.below(8) {
            0 => drop(file.remove(at)),
            1 => file.insert(at, random.below(256) as u8),
            2 => file[at] = 0xFF,
            3 => file[at] = 0,
            4 => file[at] = random.below(256) as u8,
            _ => file[at] ^= 1 << random.below(8),
        }
    }
    file
}
