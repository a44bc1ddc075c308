//! Which queue an order key leads to. Every version and every SDK must agree on this, or a key's
//! order breaks between them.

use crate::checksum::crc32c;
use crate::wire::KeyGap;

/// The index among a topic's keyed `queues`, of which there is at least one, of the key whose
/// CRC32C is `checksum`.
///
/// It begins with the queues that the topic had before the `gaps`, and closes those one by one. A
/// key that falls into one draws again, and every other key keeps its queue.
pub fn queue_of_key(mut checksum: u32, queues: usize, gaps: &[KeyGap]) -> usize {
    let mut queues = queues as u64 + gaps.iter().map(|gap| u64::from(gap.count)).sum::<u64>();
    let mut index = u64::from(checksum) % queues;
    for gap in gaps {
        let (first, count) = (u64::from(gap.first), u64::from(gap.count));
        queues -= count;
        if index >= first + count {
            index -= count;
        } else if index >= first.min(queues) {
            checksum = crc32c(&checksum.to_be_bytes());
            index = u64::from(checksum) % queues;
        }
    }
    index as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_moves_its_own_keys_evenly_and_no_others() {
        let (mut names, mut gaps) = (Vec::from_iter(0..16), Vec::new());
        let places = |names: &[usize], gaps: &[KeyGap]| -> Vec<usize> {
            let checksums = (0..8000).map(|key| crc32c(format!("order-{key}").as_bytes()));
            checksums.map(|checksum| names[queue_of_key(checksum, names.len(), gaps)]).collect()
        };
        for (first, count) in [(4, 8), (0, 3), (4, 1)] {
            let before = places(&names, &gaps);
            names.drain(first..first + count);
            gaps.push(KeyGap { first: first as u32, count: count as u32 });
            let after = places(&names, &gaps);
            assert!(before.iter().zip(&after).all(|(old, new)| old == new || !names.contains(old)));
            for name in &names {
                let keys = after.iter().filter(|place| *place == name).count();
                assert!((6000..10_000).contains(&(keys * names.len())), "{keys} keys on {name}");
            }
        }
    }

    #[test]
    fn gaps_that_no_topic_has_still_lead_to_a_queue() {
        let numbers = [0, 1, 2, 5, u32::MAX];
        for (first, count) in numbers.iter().flat_map(|&a| numbers.map(|b| (a, b))) {
            for checksum in numbers {
                assert!(queue_of_key(checksum, 2, &[KeyGap { first, count }; 2]) < 2);
            }
        }
    }
}
