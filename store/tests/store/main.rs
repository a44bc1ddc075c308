//! The store through its public interface, on real files and on a disk that can lose power.

mod damage;
mod due;
mod inspect;
mod kept;
mod kept_faults;
mod lookup;
mod overtaken;
mod power_loss;
mod replica;
mod retention;
mod rig;
mod spare;
mod torn_tail;
mod trim;
