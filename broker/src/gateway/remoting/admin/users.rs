//! The cluster's users, as RocketMQ's tools manage them. No reply has a password.

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::remoting::code::{admin, response};
use apogeemq_protocol::remoting::{Command, Failure};
use apogeemq_protocol::wire::request::Kind;
use apogeemq_protocol::wire::{
    self, CreateUser, DeleteUser, ListUsers, Permission, RefusalCode, Right, Secret, UpdateUser,
    User,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::super::heartbeats::parse_body;
use super::{Answer, Connection, reply, require, require_for, unsupported};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UserInfo {
    username: String,
    password: Option<String>,
    user_type: Option<String>,
    user_status: Option<String>,
}

impl Connection<'_> {
    pub(super) async fn put_user(&self, caller: &Caller, request: &Command) -> Answer {
        // The parser's own words may quote the password.
        let UserInfo { username: name, password, user_type, user_status } = parse_body(request)
            .map_err(|_| Failure::invalid("the body is not a user with a `username`"))?;
        require_for(caller, Need::Admin, &format!("create or change the user {name:?}"))?;
        let given = |text: Option<String>| text.filter(|it| !it.is_empty());
        if given(user_status).is_some_and(|it| !it.eq_ignore_ascii_case("enable")) {
            return Err(unsupported("a disabled user, as opposed to a deleted one,"));
        }
        let admin = || vec![Right { permission: Permission::Admin.into(), pattern: String::new() }];
        let (grant, revoke) = match given(user_type).map(|it| it.to_ascii_lowercase()).as_deref() {
            None => Default::default(),
            Some("super") => (admin(), Vec::new()),
            Some("normal") => (Vec::new(), admin()),
            Some(_) => return Err(Failure::invalid("a user's type is Super or Normal")),
        };
        let secret = given(password).map(|text| Secret { text });
        let change = match request.code {
            admin::CREATE_USER => {
                Kind::CreateUser(CreateUser { name, secret, rights: grant, limits: None })
            }
            _ => Kind::UpdateUser(UpdateUser {
                name,
                secret,
                grant,
                revoke,
                ..UpdateUser::default()
            }),
        };
        self.change_users(caller, change).await
    }

    /// Tools send it to every set, and the first deletes the user on all.
    pub(super) async fn delete_user(&self, caller: &Caller, request: &Command) -> Answer {
        let name = request.fields.text("username")?;
        require_for(caller, Need::Admin, &format!("delete the user {name:?}"))?;
        if self.find_user(caller, name).await?.is_none() {
            return Ok(Command::success());
        }
        self.change_users(caller, Kind::DeleteUser(DeleteUser { name: name.into() })).await
    }

    /// For an unknown user there is no body.
    pub(super) async fn get_user(&self, caller: &Caller, request: &Command) -> Answer {
        let user = self.find_user(caller, request.fields.text("username")?).await?;
        user.map_or(Ok(Command::success()), |user| reply(&info(&user)))
    }

    pub(super) async fn list_users(&self, caller: &Caller, request: &Command) -> Answer {
        let (users, part) =
            (self.users(caller).await?, request.fields.get("filter").unwrap_or_default());
        reply(&users.iter().filter(|user| user.name.contains(part)).map(info).collect())
    }

    pub(super) async fn find_user(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<Option<User>, Failure> {
        Ok(self.users(caller).await?.into_iter().find(|user| user.name == name))
    }

    pub(super) async fn users(&self, caller: &Caller) -> Result<Vec<User>, Failure> {
        require(caller, Need::Admin)?;
        let mut users = Vec::<User>::new();
        loop {
            let after = users.last().map(|user| user.name.clone()).unwrap_or_default();
            let answer = self.run_errand(caller, Kind::ListUsers(ListUsers { after })).await?;
            let wire::response::Kind::Users(page) = answer else {
                return Err(Failure::new(
                    response::SYSTEM_ERROR,
                    "the nameserver has not listed its users",
                ));
            };
            users.extend(page.users);
            if !page.more {
                return Ok(users);
            }
        }
    }

    pub(super) async fn change_users(&self, caller: &Caller, change: Kind) -> Answer {
        self.run_errand(caller, change).await.map_err(|refusal| match refusal.code() {
            RefusalCode::UnknownUser => Failure::new(response::USER_NOT_EXIST, refusal),
            _ => refusal.into(),
        })?;
        self.refresh_catalog(caller).await;
        Ok(Command::success())
    }
}

fn info(user: &User) -> Value {
    let is_admin = user.rights.iter().any(|right| right.permission() == Permission::Admin);
    json!({ "username": user.name, "userType": if is_admin { "Super" } else { "Normal" }, "userStatus": "enable" })
}
