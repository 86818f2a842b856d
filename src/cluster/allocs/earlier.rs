//! Waits for the end of the allocation that a new one replaces, on another node.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use serde::Deserialize;
use serde_json::json;

use super::fetched::has_ended;
use crate::cluster::member::Member;
use crate::cluster::retry::Retry;
use crate::plugin::{Cancel, Canceller};
use crate::rpc::Call;
use crate::sys::thread::Thread;

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// The least time between two requests.
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Reply {
    index: u64,
    alloc: Option<PreviousAlloc>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct PreviousAlloc {
    client_status: String,
}

/// Sends `waiting` to `done` once `earlier` has ended. Dropping the result gives the wait up.
pub(super) fn watch(
    member: &Arc<Member>,
    earlier: String,
    waiting: String,
    done: Sender<String>,
) -> io::Result<Canceller> {
    let ((canceller, cancel), member) = (Cancel::new(), member.clone());
    Thread::spawn("cluster-earlier", move || {
        if wait(&member, &earlier, &cancel) {
            let _ = done.send(waiting);
        }
    })?;
    Ok(canceller)
}

/// An allocation on a node that is cut off is not waited for, nor one that the servers have dropped.
fn wait(member: &Member, id: &str, cancel: &Cancel) -> bool {
    let mut retry = Retry::new("watch an earlier allocation", log::Level::Info, LONGEST_PAUSE);
    let (mut index, arguments) = (0, json!({"AllocID": id}));
    loop {
        let token = member.token();
        let call = Call::new("Alloc.GetAlloc", &token).blocking(index);
        let pause = match member.client.call(call, &arguments, cancel) {
            Ok(Reply { index: latest, alloc: Some(PreviousAlloc { client_status }) })
                if !has_ended(&client_status) && client_status != "unknown" =>
            {
                index = latest;
                INTERVAL
            }
            Ok(_) => return true,
            Err(_) if cancel.is_cancelled() => return false,
            Err(error) => retry.failed(&error),
        };
        if cancel.wait(pause) {
            return false;
        }
    }
}
