//! The native names of the core's verdicts, under which those of every gateway are counted.

use apogeemq_protocol::wire::{Refusal, RefusalCode, SendStatus};

use crate::core::{Cause, Refused, Status};

pub(super) fn refusal(Refused { cause, reason }: Refused) -> Refusal {
    let code = match cause {
        Cause::Invalid => RefusalCode::Invalid,
        Cause::OverLimit => RefusalCode::OverLimit,
        Cause::UnknownTopic => RefusalCode::UnknownTopic,
        Cause::UnknownGroup => RefusalCode::UnknownGroup,
        Cause::Unavailable => RefusalCode::Unavailable,
        Cause::Conflict => RefusalCode::Conflict,
        Cause::NotMaster => RefusalCode::NotMaster,
        Cause::OutOfOrder => RefusalCode::OutOfOrder,
        Cause::Reset => RefusalCode::Reset,
        Cause::DiskFull => RefusalCode::DiskFull,
        Cause::Draining => RefusalCode::Draining,
        Cause::Damaged => RefusalCode::Damaged,
        Cause::OutcomeUnknown => RefusalCode::OutcomeUnknown,
        Cause::Denied => RefusalCode::Denied,
        Cause::Throttled => RefusalCode::Throttled,
    };
    Refusal { code: code.into(), reason }
}

pub(super) fn send_status(status: Status) -> SendStatus {
    match status {
        Status::Ok => SendStatus::SendOk,
        Status::FlushSlaveTimeout => SendStatus::FlushSlaveTimeout,
        Status::SlaveNotAvailable => SendStatus::SlaveNotAvailable,
        Status::FlushDiskTimeout => SendStatus::FlushDiskTimeout,
    }
}
