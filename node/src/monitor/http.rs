//! The HTTP listener.
//!
//! Each connection carries one request, so one deadline bounds all that a peer can hold.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::transport::Stream;
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::Board;
use crate::endpoint::PAUSE_AFTER_FAILURE;
use crate::{Env, Listener};

/// One more closes the oldest, so that idle connections cannot keep a health check out.
pub(super) const MAX_CONNECTIONS: usize = 32;
const MAX_HEAD_BYTES: usize = 16 << 10;
const HEAD_LIMIT: Duration = Duration::from_secs(5);
const CONNECTION_LIMIT: Duration = Duration::from_secs(30);

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) async fn serve(mut listener: Box<dyn Listener>, env: Env, board: Arc<Board>) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(PAUSE_AFTER_FAILURE).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            // Its descriptor is free only once it has ended.
            let _ = oldest.await;
        }
        let (env, board) = (env.clone(), board.clone());
        connections.push_back(tokio::spawn(async move {
            match timeout(CONNECTION_LIMIT, converse(stream, &env, &board)).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => debug!(%peer, "an HTTP connection failed: {error}"),
                Err(_) => debug!(%peer, "an HTTP connection took over {CONNECTION_LIMIT:?}"),
            }
        }));
    }
}

pub(super) async fn converse(stream: Stream, env: &Env, board: &Board) -> hyper::Result<()> {
    let service = service_fn(move |request| async move {
        let (head, _) = request.into_parts();
        Ok::<_, Infallible>(answer(&head.method, head.uri.path(), env, board).await)
    });
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_LIMIT)
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service)
        .await
}

async fn answer(method: &Method, path: &str, env: &Env, board: &Board) -> Response<Full<Bytes>> {
    if method != Method::GET && method != Method::HEAD {
        let mut refusal = text(StatusCode::METHOD_NOT_ALLOWED, PLAIN_TEXT, "use GET or HEAD\n");
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return refusal;
    }
    match path {
        "/metrics" => text(StatusCode::OK, PROMETHEUS_TEXT, board.scrape(env).await),
        "/healthz" => text(StatusCode::OK, PLAIN_TEXT, "alive\n"),
        "/readyz" => match board.readiness() {
            Ok(()) => text(StatusCode::OK, PLAIN_TEXT, "ready\n"),
            Err(reasons) => text(StatusCode::SERVICE_UNAVAILABLE, PLAIN_TEXT, reasons),
        },
        _ => text(StatusCode::NOT_FOUND, PLAIN_TEXT, "try /metrics, /healthz or /readyz\n"),
    }
}

fn text(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
