use apogeemq_protocol::frame::FrameQueue;
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use tokio::time::timeout;

use super::*;

const MIB: usize = 1 << 20;

async fn encode(id: u64, attachment: &[u8]) -> Vec<u8> {
    let (mut queue, mut bytes) = (FrameQueue::default(), Vec::new());
    queue.push(&Request { id, ..Request::default() }, &[Bytes::copy_from_slice(attachment)]);
    queue.write_all(&mut bytes).await.unwrap();
    bytes
}

/// A connection on which `sent` has arrived.
async fn connection(
    limits: &ReadLimits,
    sent: &[u8],
) -> (RequestReader<DuplexStream>, DuplexStream) {
    let (near, mut far) = duplex(4 * MIB);
    far.write_all(sent).await.unwrap();
    (RequestReader::new(near, limits), far)
}

#[tokio::test]
async fn frames_of_every_size_survive_short_reads_and_cancelled_calls() {
    let mut rng = fastrand::Rng::with_seed(1);
    let edges = [IDLE_BUFFER_BYTES, BUSY_BUFFER_BYTES].into_iter().flat_map(|n| n - 14..n - 6);
    let mut sizes: Vec<_> = edges.chain((0..200).map(|n| rng.usize(..1 << (n % 19)))).collect();
    rng.shuffle(&mut sizes);
    let mut sent = Vec::new();
    for (id, &size) in (1..).zip(&sizes) {
        sent.extend(encode(id, &vec![id as u8; size]).await);
    }
    for pipe_bytes in [777, 100_000] {
        let (limits, (near, mut far)) = (ReadLimits::new(MIB, 0), duplex(pipe_bytes));
        let (mut reader, sent) = (RequestReader::new(near, &limits), sent.clone());
        tokio::spawn(async move { far.write_all(&sent).await });
        for (id, &size) in (1..).zip(&sizes) {
            let frame = loop {
                tokio::select! {
                    biased;
                    frame = reader.next() => break frame.unwrap().unwrap(),
                    () = tokio::task::yield_now() => {}
                }
            };
            assert_eq!((frame.header.id, frame.attachment), (id, vec![id as u8; size].into()));
            let frame_bytes = encode(id, &[]).await.len() + size;
            let held = if frame_bytes > BUSY_BUFFER_BYTES { frame_bytes } else { 0 };
            assert_eq!(limits.budget.available_permits(), MIB - held);
        }
        assert!(reader.next().await.unwrap().is_none());
        assert_eq!(limits.budget.available_permits(), MIB);
    }
}

#[tokio::test(start_paused = true)]
async fn the_buffer_grows_under_load_and_shrinks_before_silence_ends_the_connection() {
    let frame = encode(1, &[0; 90]).await;
    let (mut reader, _far) = connection(&ReadLimits::new(MIB, 0), &frame.repeat(600)).await;
    let mut gathered = Vec::new();
    for _ in 0..2 {
        reader.next().await.unwrap();
        gathered.push(1 + std::iter::from_fn(|| reader.next_encoded_buffered().unwrap()).count());
    }
    assert_eq!(gathered, [40, 560]);

    let start = Instant::now();
    assert!(matches!(reader.next().await, Err(ReadError::Silent)));
    assert_eq!((start.elapsed(), reader.buffer.capacity()), (SILENCE_LIMIT, IDLE_BUFFER_BYTES));
}

#[tokio::test(start_paused = true)]
async fn a_claimed_length_alone_reserves_nothing() {
    let (limits, frame) = (ReadLimits::new(2 * MIB, 0), encode(1, &vec![0; MIB]).await);
    let (mut reader, far) = connection(&limits, &frame[..BUSY_BUFFER_BYTES - 1]).await;
    assert!(timeout(Duration::from_secs(5), reader.next()).await.is_err());
    assert_eq!(limits.budget.available_permits(), 2 * MIB);
    drop(far);
    assert_eq!(reader.next().await.unwrap_err().to_string(), "the connection ended inside a frame");
}

#[tokio::test(start_paused = true)]
async fn a_stalled_large_frame_loses_its_memory_and_sooner_if_another_needs_it() {
    let (limits, frame) = (ReadLimits::new(2 * MIB, 0), encode(1, &vec![0; MIB]).await);
    let (mut alone, _far) = connection(&limits, &frame[..BUSY_BUFFER_BYTES]).await;
    let start = Instant::now();
    while timeout(Duration::from_millis(70), alone.next()).await.is_err() {}
    assert_eq!(start.elapsed().as_secs(), 31);

    let (mut stalled, _far) = connection(&limits, &frame[..BUSY_BUFFER_BYTES]).await;
    let (mut honest, _far) = connection(&limits, &frame).await;
    let start = Instant::now();
    let (stalled, honest) = tokio::join!(biased; stalled.next(), honest.next());
    assert!(matches!(stalled, Err(ReadError::TooSlow { .. })));
    assert_eq!(honest.unwrap().unwrap().attachment.len(), MIB);
    assert_eq!(start.elapsed().as_secs(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_quick_frame_passes_stalled_ones_which_are_all_found_out_together() {
    let (limits, stalling) = (ReadLimits::new(2 * MIB, 4 * MIB), encode(1, &vec![0; MIB]).await);
    let (start, mut stalled) = (Instant::now(), tokio::task::JoinSet::new());
    for _ in 0..20 {
        let (mut reader, far) = connection(&limits, &stalling[..BUSY_BUFFER_BYTES + 1]).await;
        stalled.spawn(async move { (reader.next().await, far).0 });
    }
    tokio::time::sleep(Duration::from_millis(1)).await;

    let bodies = [vec![7; MIB / 2], vec![8; 10]];
    let frames = [encode(1, &bodies[0]).await, encode(2, &bodies[1]).await].concat();
    let (mut quick, _far) = connection(&limits, &frames).await;
    for body in bodies {
        assert_eq!(quick.next().await.unwrap().unwrap().attachment, body);
    }
    assert_eq!(start.elapsed().as_secs(), 0);
    // Three have a share of the budget, which nobody else wants then.
    for _ in 3..20 {
        assert!(matches!(stalled.join_next().await, Some(Ok(Err(ReadError::TooSlow { .. })))));
    }
    assert_eq!((start.elapsed().as_secs(), limits.spare.available_permits()), (2, 2 * MIB));
}

#[tokio::test(start_paused = true)]
async fn frames_that_together_exceed_the_spare_memory_all_arrive_whole() {
    let (limits, mut readers) = (ReadLimits::new(MIB, MIB), tokio::task::JoinSet::new());
    for id in 1..=20 {
        let body = Vec::from_iter((0..id * 40_000).map(|at| (at % 251) as u8));
        let (frame, (near, mut far)) = (encode(id, &body).await, duplex(30_000));
        let mut reader = RequestReader::new(near, &limits);
        tokio::spawn(async move { far.write_all(&frame.repeat(2)).await });
        readers.spawn(async move {
            for _ in 0..2 {
                let frame = loop {
                    tokio::select! {
                        biased;
                        frame = reader.next() => break frame.unwrap().unwrap(),
                        () = tokio::task::yield_now() => {}
                    }
                };
                assert!(frame.attachment == body);
            }
        });
    }
    readers.join_all().await;
    assert_eq!(
        (limits.budget.available_permits(), limits.spare.available_permits()),
        (MIB, MIB / 2)
    );
}
