//! `hostler fingerprint`.

use hostler::control::view::NodeView;

use crate::common::Common;
use crate::failure::{Failure, Outcome};
use crate::session::{Session, TICK};
use crate::show::{self, Watch};

/// Launch the plugins, print the node that they report, and stop them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostler fingerprint --plugin-dir ./plugins --config agent.hcl
  hostler fingerprint --json | jq .Drivers")]
pub struct Args {
    /// Go on printing changes, until Ctrl-C
    #[arg(long)]
    watch: bool,
}

pub fn run(args: Args, common: &Common) -> Outcome {
    let session = Session::start(common)?;
    if args.watch {
        return watch(&session, common.json);
    }
    let node = NodeView::from(&session.first.node);
    let problems = session.finish();
    problems.report(if common.json {
        show::json(&node)
    } else {
        show::text(&show::node(&node, false))
    })
}

fn watch(session: &Session, json: bool) -> Outcome {
    let (mut updates, problems) = (session.host.subscribe(), session.problems());
    let code = problems.report(Ok(()))?;
    // On a thread of its own, so that a reader that has stalled cannot hold off a signal.
    let ended = session.interrupts.during(move || -> Result<(), Failure> {
        let mut watch = Watch::new(json, false);
        while !updates.has_ended() {
            match updates.next_within(4 * TICK) {
                Some(update) => watch.print(&(&update).into())?,
                None => show::check_reader()?,
            }
        }
        Ok(())
    });
    match ended.flatten() {
        Ok(()) | Err(Failure::Interrupted(_) | Failure::ClosedPipe) => Ok(code),
        Err(failure) => Err(failure),
    }
}
