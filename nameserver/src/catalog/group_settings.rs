//! What a group's settings may be, and when they may change.

use apogeemq_protocol::limits::{MAX_DELAY, MAX_DELAY_STEPS, MAX_LEASE, MIN_LEASE};
use apogeemq_protocol::wire::update_group::RetryLimit;
use apogeemq_protocol::wire::{Group, GroupSettings, Order, Refusal, Sharing, UpdateGroup};

use super::{conflict, difference, invalid};

pub(super) fn check(settings: &GroupSettings) -> Result<(), Refusal> {
    let GroupSettings { sharing, order, consume_timeout_ms: timeout, .. } = *settings;
    check_modes(Some(sharing), Some(order))?;
    check_exclusive(settings)?;
    check_delays("retry delays", &settings.retry_delays_ms)?;
    let (min, max) = (MIN_LEASE.as_millis(), MAX_LEASE.as_millis());
    if timeout != 0 && !(min..=max).contains(&timeout.into()) {
        return Err(invalid(format_args!(
            "the consume time-out is {timeout} ms but must be from {min} ms to {} hours",
            MAX_LEASE.as_secs() / 3600
        )));
    }
    Ok(())
}

/// Checks a retry schedule or a set's delay levels.
pub(super) fn check_delays(what: &str, delays_ms: &[u64]) -> Result<(), Refusal> {
    if delays_ms.len() > MAX_DELAY_STEPS {
        return Err(invalid(format_args!(
            "there are {} {what} but the limit is {MAX_DELAY_STEPS}",
            delays_ms.len()
        )));
    }
    delays_ms.iter().find(|ms| u128::from(**ms) > MAX_DELAY.as_millis()).map_or(Ok(()), |ms| {
        let days = MAX_DELAY.as_secs() / (24 * 3600);
        Err(invalid(format_args!("one of the {what} is {ms} ms but the limit is {days} days")))
    })
}

/// Refuses to create a group again with other settings.
pub(super) fn check_same(group: &Group, wanted: &GroupSettings) -> Result<(), Refusal> {
    check_fixed(group, wanted)?;
    difference(describe(&settings_of(group)), describe(wanted)).map_or(Ok(()), |difference| {
        Err(conflict(format_args!(
            "group {:?} exists with {difference}; `apogee group update` changes it",
            group.name
        )))
    })
}

/// The group's settings with this sharing, order and exclusiveness, where they are given.
pub(super) fn with_modes(
    group: &Group,
    sharing: Option<i32>,
    order: Option<i32>,
    exclusive: Option<bool>,
) -> Result<GroupSettings, Refusal> {
    check_modes(sharing, order)?;
    let mut settings = settings_of(group);
    settings.sharing = sharing.unwrap_or(settings.sharing);
    settings.order = order.unwrap_or(settings.order);
    settings.exclusive = exclusive.unwrap_or(settings.exclusive);
    check_fixed(group, &settings)?;
    check_exclusive(&settings).map(|()| settings)
}

pub(super) fn updated(group: &Group, request: &UpdateGroup) -> Result<GroupSettings, Refusal> {
    let mut settings = with_modes(group, request.sharing, request.order, request.exclusive)?;
    match request.retry_limit {
        Some(RetryLimit::MaxRetries(limit)) => settings.max_retries = Some(limit),
        Some(RetryLimit::DefaultMaxRetries(true)) => settings.max_retries = None,
        Some(RetryLimit::DefaultMaxRetries(false)) | None => {}
    }
    if let Some(delays) = &request.retry_delays {
        settings.retry_delays_ms.clone_from(&delays.ms);
    }
    settings.consume_timeout_ms = request.consume_timeout_ms.unwrap_or(settings.consume_timeout_ms);
    settings.auto_delete = request.auto_delete.unwrap_or(settings.auto_delete);
    check(&settings).map(|()| settings)
}

fn check_exclusive(settings: &GroupSettings) -> Result<(), Refusal> {
    if settings.exclusive && settings.sharing() == Sharing::Broadcasting {
        return Err(invalid(
            "a group cannot be exclusive and broadcast, since that gives every member every message",
        ));
    }
    Ok(())
}

fn check_modes(sharing: Option<i32>, order: Option<i32>) -> Result<(), Refusal> {
    if let Some(sharing) = sharing.filter(|value| Sharing::try_from(*value).is_err()) {
        return Err(invalid(format_args!("sharing {sharing} is not known")));
    }
    if let Some(order) = order.filter(|value| Order::try_from(*value).is_err()) {
        return Err(invalid(format_args!("order {order} is not known")));
    }
    Ok(())
}

/// Brokers keep a group's positions and retries in a form that depends on these modes.
/// They keep its retry topic when its last subscription goes, so that does not free them either.
fn check_fixed(group: &Group, wanted: &GroupSettings) -> Result<(), Refusal> {
    let modes = |&GroupSettings { sharing, order, exclusive, .. }: &GroupSettings| GroupSettings {
        sharing,
        order,
        exclusive,
        ..GroupSettings::default()
    };
    match difference(describe(&modes(&settings_of(group))), describe(&modes(wanted))) {
        Some(difference) if group.retry_queues > 0 => Err(conflict(format_args!(
            "group {:?} has subscribed with {difference}, and that cannot change; use another \
             group, or give up its positions and dead letters with `apogee group delete`",
            group.name
        ))),
        _ => Ok(()),
    }
}

pub(super) fn settings_of(group: &Group) -> GroupSettings {
    group.settings.clone().unwrap_or_default()
}

fn describe(settings: &GroupSettings) -> [String; 7] {
    let sharing = match settings.sharing() {
        Sharing::Clustering => "clustering",
        Sharing::Broadcasting => "broadcasting",
    };
    let order = match settings.order() {
        Order::None => "unordered delivery",
        Order::Queue => "order by queue",
        Order::Key => "order by key",
    };
    let limit = match settings.max_retries {
        None => "the default retry limit".into(),
        Some(limit) => format!("a retry limit of {limit}"),
    };
    let delays = match &settings.retry_delays_ms[..] {
        [] => "the default retry delays".into(),
        delays => format!("retry delays of {delays:?} ms"),
    };
    let timeout = match settings.consume_timeout_ms {
        0 => "the broker's consume time-out".into(),
        ms => format!("a consume time-out of {ms} ms"),
    };
    let exclusive = if settings.exclusive { "an exclusive consumer" } else { "shared consumption" };
    let auto_delete = format!("auto-delete {}", if settings.auto_delete { "on" } else { "off" });
    [sharing.into(), order.into(), exclusive.into(), limit, delays, timeout, auto_delete]
}
