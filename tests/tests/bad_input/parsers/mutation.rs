//! Small changes to bytes and to text.

use std::ops::Range;

use fastrand::Rng;

/// A number at the edge of some type, or near `old`.
pub fn number(rng: &mut Rng, old: u64) -> u64 {
    let edges = [0, 1 << 7, 1 << 15, 1 << 16, 1 << 31, 1 << 32, 1 << 40, 1 << 62, 1 << 63];
    match rng.u8(..4) {
        0 => rng.u64(..12),
        1 => old.wrapping_add(rng.u64(..5)).wrapping_sub(2),
        _ => rng.choice(edges).unwrap_or(0u64).wrapping_sub(rng.u64(..3)),
    }
}

fn stretch(rng: &mut Rng, length: usize) -> Range<usize> {
    let (start, longest) = (rng.usize(..=length), 1 << rng.u8(..8));
    start..length.min(start + rng.usize(1..=longest))
}

pub fn of_bytes(rng: &mut Rng, input: &mut Vec<u8>, donor: &[u8]) {
    let place = stretch(rng, input.len());
    match rng.u8(..16) {
        0 => input.truncate(place.start),
        1 => drop(input.drain(place)),
        2 => drop(input.splice(place, donor[stretch(rng, donor.len())].iter().copied())),
        3 => {
            // Many repeats make deep nesting and long lists.
            let repeats = input[place.clone()].repeat(1 << rng.u8(1..10));
            input.splice(place, repeats);
        }
        4..=7 => input[place].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        _ => {
            let (width, is_big_endian) = (1 << rng.u8(..4), rng.u8(..3) == 0);
            // Most numbers begin at a multiple of four, and the first byte may choose a file.
            let start = if rng.bool() { place.start & !3 | rng.usize(..2) } else { place.start };
            let Some(field) = input.get_mut(start..start + width) else { return };
            let mut bytes = [0; 8];
            bytes[..width].copy_from_slice(field);
            field.copy_from_slice(&number(rng, u64::from_le_bytes(bytes)).to_le_bytes()[..width]);
            if is_big_endian {
                field.reverse();
            }
        }
    }
}

pub fn of_text(rng: &mut Rng, input: &mut Vec<u8>) {
    const ODD: &str = "\0 \x1b \t \r \n \\ \\u \\ud800 \" ' { } [ ] ( ) , . : = # * % _ - + e999 \
                       é 🚀 \u{a0} \u{feff} \u{2028} \u{1} \u{2} null true";
    let at = rng.usize(..=input.len());
    let digits = input[at..].iter().position(u8::is_ascii_digit).filter(|_| rng.bool());
    if let Some(start) = digits.map(|skipped| at + skipped) {
        let length = input[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        input.splice(start..start + length, number(rng, 1000).to_string().into_bytes());
    } else {
        let odd = rng.choice(Vec::from_iter(ODD.split(' '))).unwrap_or_default();
        input.splice(at..at, odd.bytes());
    }
}
