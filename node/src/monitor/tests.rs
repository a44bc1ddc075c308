use metrics::counter;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::*;

const DEPTH: Metric = Metric::gauge("depth", "How deep");

struct Pond(Mutex<Vec<&'static str>>);

impl Subject for Pond {
    fn readiness(&self) -> Result<(), String> {
        if self.0.lock().is_empty() { Err("it is dry".into()) } else { Ok(()) }
    }

    fn measure<'a>(&'a self, levels: &'a Levels) -> BoxFuture<'a, ()> {
        self.0.lock().iter().for_each(|name| levels.set_for(DEPTH, &[("name", name)], 2.0));
        Box::pin(async {})
    }
}

fn monitor() -> (Monitor, Arc<Board>) {
    let board = Arc::new(Board::new());
    (Monitor { board: Some(board.clone()), entry: None }, board)
}

async fn exchange(board: &Board, request: &[u8]) -> String {
    let ((mut near, far), mut answer) = (duplex(1 << 20), String::new());
    near.write_all(request).await.unwrap();
    let _ = http::converse(Box::new(far), &Env::system(), board).await;
    near.read_to_string(&mut answer).await.unwrap();
    answer
}

#[test]
fn a_process_is_ready_when_each_of_its_servers_is() {
    let (monitor, board) = monitor();
    assert_eq!(board.readiness().unwrap_err(), "no server is running\n");
    let [one, two] = ["one", "two"].map(|name| monitor.enrol(name.into(), &[]));
    let pond = Arc::new(Pond(Mutex::default()));
    one.show(&pond);
    two.excuse("it is recovering");
    let both = "one is not ready: it is dry\ntwo is not ready: it is recovering\n";
    assert_eq!(board.readiness().unwrap_err(), both);
    pond.0.lock().push("water");
    drop(two);
    assert_eq!(board.readiness(), Ok(()));
    drop(pond);
    assert_eq!(board.readiness().unwrap_err(), "one is not ready: it is stopping\n");
}

#[tokio::test]
async fn servers_keep_their_series_apart_and_a_level_lasts_one_scrape() {
    let ((monitor, board), env) = (monitor(), Env::system());
    let [one, two] = ["1", "2"].map(|id| monitor.enrol(id.into(), &[("id", id.into())]));
    let pond = Arc::new(Pond(Mutex::new(vec!["a\"b\nc"])));
    one.show(&pond);
    one.enter(|| counter!("splashes").increment(1));
    two.around(async {
        counter!("splashes").increment(2);
        tokio::task::yield_now().await;
        counter!("splashes").increment(3);
    })
    .await;
    // The program's own metrics are not captured.
    counter!("outside").increment(1);

    let text = board.scrape(&env).await;
    for line in
        [r#"splashes{id="1"} 1"#, r#"splashes{id="2"} 5"#, r#"depth{id="1",name="a\"b\nc"} 2"#]
    {
        assert!(text.lines().any(|found| found == line), "no {line} in {text}");
    }
    assert!(!text.contains("outside"), "{text}");
    pond.0.lock().clear();
    assert!(!board.scrape(&env).await.contains("depth"));
}

#[tokio::test]
async fn each_request_gets_a_fitting_status() {
    let (_monitor, board) = monitor();
    let padded = format!("GET /healthz HTTP/1.1\r\nx: {}\r\n\r\n", "y".repeat(100_000));
    for (request, status) in [
        ("GET /healthz?verbose HTTP/1.1\r\n\r\n", " 200 "),
        ("HEAD /metrics HTTP/1.0\r\n\r\n", " 200 "),
        ("GET /readyz HTTP/1.1\r\n\r\n", " 503 "),
        ("GET / HTTP/1.1\r\n\r\n", " 404 "),
        ("POST /metrics HTTP/1.1\r\ncontent-length: 99999999999\r\n\r\n", " 405 "),
        ("\0\u{1}nonsense\r\n\r\n", " 400 "),
        (&padded, " 431 "),
    ] {
        let answer = exchange(&board, request.as_bytes()).await;
        assert_eq!(answer.get(8..13), Some(status), "{answer}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_never_ends_is_given_up() {
    let ((_monitor, board), start) = (monitor(), Instant::now());
    assert!(!exchange(&board, b"GET /healthz HTTP/1.1\r\n").await.contains("alive"));
    assert_eq!(start.elapsed().as_secs(), 5);
}

#[tokio::test]
async fn idle_connections_do_not_keep_a_health_check_out() {
    let ((_monitor, board), env) = (monitor(), Env::system());
    let listener = env.network.listen("127.0.0.1:0").await.unwrap();
    let address = listener.address().unwrap();
    tokio::spawn(http::serve(listener, env, board));
    let mut idle = Vec::new();
    for _ in 0..2 * http::MAX_CONNECTIONS {
        idle.push(TcpStream::connect(address).await.unwrap());
    }
    let (mut check, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
    check.write_all(b"GET /healthz HTTP/1.1\r\n\r\n").await.unwrap();
    check.read_to_string(&mut answer).await.unwrap();
    assert!(answer.ends_with("alive\n"), "{answer}");
    assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
}
