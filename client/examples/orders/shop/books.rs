//! The order service's database.

use std::sync::{Arc, Mutex};

use apogeemq_client::{Decision, HandlerError, MessageId};
use rusqlite::Connection;

/// `outcomes` has a row for each message id whose fate is settled. An order and a checker both
/// insert it, so the primary key lets only one of them win, even across processes.
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS outcomes (message_id TEXT PRIMARY KEY, committed INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS orders (
        number INTEGER PRIMARY KEY, cents INTEGER NOT NULL, message_id TEXT NOT NULL);";
const CREDIT_LIMIT_CENTS: u32 = 9000;

#[derive(Clone)]
pub struct Books(Arc<Mutex<Connection>>);

impl Books {
    pub fn open(path: &str) -> rusqlite::Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch(SCHEMA)?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    pub async fn has_order(&self, number: u32) -> Result<bool, HandlerError> {
        let query = "SELECT EXISTS (SELECT 1 FROM orders WHERE number = ?1)";
        self.with(move |db| db.query_row(query, [number], |row| row.get(0))).await
    }

    /// The local transaction. It refuses an order that is too dear or is there already, and one whose
    /// message a checker has given up.
    pub async fn place(
        &self,
        number: u32,
        cents: u32,
        id: MessageId,
    ) -> Result<Decision, HandlerError> {
        self.with(move |db| {
            let (local, id) = (db.transaction()?, id.to_string());
            let order = "INSERT OR IGNORE INTO orders VALUES (?1, ?2, ?3)";
            let is_placed = cents <= CREDIT_LIMIT_CENTS
                && local.execute("INSERT OR IGNORE INTO outcomes VALUES (?1, TRUE)", [&id])? == 1
                && local.execute(order, (number, cents, &id))? == 1;
            if is_placed {
                local.commit().map(|()| Decision::Commit)
            } else {
                local.rollback().map(|()| Decision::RollBack)
            }
        })
        .await
    }

    /// Whether the message's order is placed. If it is not, it never will be under this message id.
    pub async fn settle(&self, id: MessageId) -> Result<bool, HandlerError> {
        self.with(move |db| {
            let id = id.to_string();
            db.execute("INSERT OR IGNORE INTO outcomes VALUES (?1, FALSE)", [&id])?;
            db.query_row("SELECT committed FROM outcomes WHERE message_id = ?1", [&id], |r| {
                r.get(0)
            })
        })
        .await
    }

    /// SQLite blocks, so it is kept off the threads that drive the client.
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, HandlerError> {
        let db = self.0.clone();
        Ok(tokio::task::spawn_blocking(move || work(&mut db.lock().unwrap())).await??)
    }
}
