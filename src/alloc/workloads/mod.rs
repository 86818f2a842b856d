//! Registers the services of an allocation's group and tasks, and acts on their checks.
//!
//! A task's thread registers and withdraws the task's services, and the allocation's hook the group's.
//! Both do so under the allocation's lock, through calls that never block.

mod checks;
mod health;
mod register;
mod restart;
mod runs;
mod validate;

pub(super) use register::{register, update, wait_for_withdrawal, withdraw};
pub(super) use runs::{recover, register_task, stop_checks, withdraw_task};
pub(super) use validate::check_node;
