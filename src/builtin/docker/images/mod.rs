//! Pulls and loads images, counts their users, and removes the unused ones that it fetched.

mod auth;
mod ledger;
mod progress;
mod pull;
mod reference;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, select};
use serde::{Deserialize, Serialize};

use auth::Credentials;
use ledger::Ledger;
use pull::Pull;
pub(super) use reference::Reference;

use super::engine::{Engine, EngineError, Image, found};
use super::options::RegistryLogin;
use super::settings::Settings;
use crate::builtin::runtime::Location;
use crate::model::printable;
use crate::plugin::{Cancel, Context, PluginError};
use crate::store::{StateStore, StoreError};
use crate::sys::thread::lock;

/// The pause before an image that could not be removed is tried again, on top of the delay.
const REMOVAL_PAUSE: Duration = Duration::from_secs(30);
/// The pause before a ledger that could not be stored is tried again.
const SAVE_PAUSE: Duration = Duration::from_secs(5);

/// An image that a task or a network container needs.
pub(super) struct ImageRequest<'a> {
    pub reference: Reference,
    /// Who holds it until [`Images::release`].
    pub user: &'a str,
    pub force_pull: bool,
    /// An archive to load, in place of a pull.
    pub archive: Option<&'a Location>,
    pub login: &'a RegistryLogin,
    pub auth_soft_fail: bool,
    pub timeout: Duration,
    pub report: &'a dyn Fn(String),
}

/// An image that the driver pulled or loaded, as a task's handle records it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PulledImage {
    id: String,
    names: BTreeSet<String>,
}

pub(super) struct Images {
    engine: Arc<Engine>,
    settings: Arc<Settings>,
    /// Never held during a call to the engine or the store.
    state: Mutex<State>,
    /// A served driver has none. It is locked during a write, so that writes stay in order.
    store: Mutex<Option<Weak<dyn StateStore>>>,
    pulls: Mutex<Vec<Weak<Pull>>>,
    /// Wakes the janitor when the ledger has changed.
    changes: (Sender<()>, Receiver<()>),
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    /// The id of the image that is being removed, and a token that is cancelled at the end of that.
    removing: Option<(String, Cancel)>,
    /// How many removals have ended.
    removals: u64,
}

impl Images {
    pub(super) fn new(engine: Arc<Engine>, settings: Arc<Settings>) -> Self {
        Self {
            engine,
            settings,
            state: Mutex::default(),
            store: Mutex::default(),
            pulls: Mutex::default(),
            changes: bounded(1),
        }
    }

    /// Loads the ledger that an earlier run of the host left, and stores it from now on.
    pub(super) fn restore(&self, context: &Context) -> Result<(), StoreError> {
        if let Some(store) = context.store.as_ref().and_then(Weak::upgrade) {
            let ledger = Ledger::load(&*store, context.data_dir())?;
            lock(&self.state).ledger = ledger;
            lock(&self.store).clone_from(&context.store);
        }
        Ok(())
    }

    /// Stores the ledger if it has changed, and says whether it is stored now.
    fn save(&self) -> bool {
        let store = lock(&self.store);
        let Some(store) = store.as_ref().and_then(Weak::upgrade) else { return true };
        let changed = {
            let ledger = &mut lock(&self.state).ledger;
            std::mem::take(&mut ledger.is_unsaved).then(|| ledger.clone())
        };
        let Some(Err(error)) = changed.map(|ledger| ledger.store_in(&*store)) else { return true };
        log::debug!("the list of Docker images is not stored yet: {error}");
        lock(&self.state).ledger.is_unsaved = true;
        false
    }

    /// Stores a change, and has the janitor look at the ledger again.
    fn changed(&self) {
        self.save();
        self.notify_janitor();
    }

    pub(super) fn changes(&self) -> &Receiver<()> {
        &self.changes.1
    }

    fn notify_janitor(&self) {
        let _ = self.changes.0.try_send(());
    }

    /// Pulls or loads the image if need be. Returns its id if the driver is to remove it later.
    pub(super) fn obtain(
        self: &Arc<Self>,
        request: ImageRequest,
        cancel: &Cancel,
    ) -> Result<Option<String>, PluginError> {
        let failed =
            |error: EngineError| error.doing(format_args!("look for {}", request.reference));
        loop {
            let removals = lock(&self.state).removals;
            let id = self.find_or_fetch(&request, cancel)?;
            if self.hold(&id, request.user, cancel).map_err(failed)? {
                return Ok(Some(id));
            }
            // It is someone else's, unless it has just been removed.
            let is_unchanged = lock(&self.state).removals == removals;
            if is_unchanged || self.engine.image(&id, cancel).map_err(failed)?.is_some() {
                return Ok(None);
            }
        }
    }

    /// Counts `user`, and says whether the image is in the ledger. It waits for a removal of this
    /// image, and of no other.
    fn hold(&self, id: &str, user: &str, cancel: &Cancel) -> Result<bool, EngineError> {
        loop {
            let mut state = lock(&self.state);
            let Some((_, ended)) = state.removing.clone().filter(|(removed, _)| removed == id)
            else {
                let is_ours = state.ledger.hold(id, user);
                drop(state);
                self.changed();
                return Ok(is_ours);
            };
            drop(state);
            select! {
                recv(ended.channel()) -> _ => {}
                recv(cancel.channel()) -> _ => return Err(EngineError::Cancelled),
            }
        }
    }

    /// Gives the id of the image, which a removal may take away at any moment until it is held.
    fn find_or_fetch(
        self: &Arc<Self>,
        request: &ImageRequest,
        cancel: &Cancel,
    ) -> Result<String, PluginError> {
        let ImageRequest { reference, report, .. } = request;
        if !request.force_pull && !reference.is_latest() {
            let present = self.engine.image(reference.as_written(), cancel);
            let present = present.map_err(|it| it.doing(format_args!("look for {reference}")))?;
            // A pull enters its image in the ledger only just before it ends.
            let is_arriving = self.pulls_of(reference).iter().any(|pull| pull.is_running());
            if let Some(Image { id, .. }) = present
                && (!is_arriving || lock(&self.state).ledger.names(&id).is_some())
            {
                return Ok(id);
            }
        }
        if let Some(archive) = request.archive {
            report(format!("Loading image {reference}"));
            return self.load(reference, archive, request.timeout, cancel);
        }
        let found =
            Credentials::find(request.login, &self.settings.auth, reference.registry(), cancel);
        let credentials = match found {
            Err(error) if request.auth_soft_fail => {
                log::warn!("pulling {reference} without credentials: {error}");
                Credentials::default()
            }
            found => found?,
        };
        let pull = self.join(reference, credentials)?;
        report(format!("Downloading image {reference}"));
        pull.wait(request.timeout, cancel, report)
    }

    fn pulls_of(&self, reference: &Reference) -> Vec<Arc<Pull>> {
        let pulls = lock(&self.pulls);
        pulls.iter().filter_map(Weak::upgrade).filter(|it| it.reference == *reference).collect()
    }

    /// Tasks with other credentials do not share a pull, so that none fails by another's mistake.
    fn join(
        self: &Arc<Self>,
        reference: &Reference,
        credentials: Credentials,
    ) -> Result<Arc<Pull>, PluginError> {
        let mut pulls = lock(&self.pulls);
        pulls.retain(|pull| pull.strong_count() > 0);
        let same = |it: &Arc<Pull>| {
            it.is_running() && it.reference == *reference && it.credentials == credentials
        };
        if let Some(pull) = pulls.iter().filter_map(Weak::upgrade).find(same) {
            return Ok(pull);
        }
        let (images, idle_timeout) = (self.clone(), self.settings.pull_activity_timeout.get());
        let pull = Arc::new(Pull::start(
            self.engine.clone(),
            reference.clone(),
            credentials,
            idle_timeout,
            move |reference, cancel, download| images.fetch_and_record(reference, cancel, download),
        )?);
        pulls.push(Arc::downgrade(&pull));
        Ok(pull)
    }

    fn load(
        &self,
        reference: &Reference,
        archive: &Location,
        timeout: Duration,
        cancel: &Cancel,
    ) -> Result<String, PluginError> {
        let what = format!("load {reference} from {:?}", archive.path());
        let file = archive.open().map_err(|cause| {
            PluginError::invalid(format!("cannot {what}: {cause}")).caused_by(cause)
        })?;
        let loaded = self.fetch_and_record(reference, cancel, || {
            let call = self.engine.post(&["images", "load"]).query("quiet", "1").archive(file);
            let call = call.timeout(Some(timeout).filter(|it| !it.is_zero())).cancel(cancel);
            progress::follow(call.send()?, drop)
        });
        loaded.map_err(|error| error.doing(what))
    }

    /// Runs `fetch`, enters the image in the ledger unless it was there before, and gives its id.
    fn fetch_and_record(
        &self,
        reference: &Reference,
        cancel: &Cancel,
        fetch: impl FnOnce() -> Result<(), EngineError>,
    ) -> Result<String, EngineError> {
        // One of these may be removed, and then fetched again, after the engine has listed it.
        let ours_before = lock(&self.state).ledger.ids();
        // By id, since it may be there under another name.
        let list = self.engine.get(&["images", "json"]).query("all", "1");
        let before: Vec<Image> = list.cancel(cancel).parse()?;
        fetch()?;
        // It has arrived, so it is recorded even if nobody waits for it any longer.
        let name = reference.to_string();
        let Some(Image { id, mut repo_tags }) = self.engine.image(&name, &Cancel::never())? else {
            let message = "that brought no image of this name".into();
            return Err(EngineError::ErrorStatus { status: 404, message });
        };
        let is_new = before.iter().all(|image| image.id != id);
        let mut state = lock(&self.state);
        let is_ours = is_new || ours_before.contains(&id) || state.ledger.names(&id).is_some();
        if self.settings.gc.image && is_ours {
            repo_tags.retain(|_| is_new);
            state.ledger.add(&id, repo_tags.into_iter().chain([name]));
            // The requester needs time to call `hold`, even if `image_delay` is zero.
            state.ledger.postpone(&id, REMOVAL_PAUSE);
            drop(state);
            self.changed();
        }
        Ok(id)
    }

    pub(super) fn release(&self, user: &str) {
        lock(&self.state).ledger.release(|other| other == user);
        self.changed();
    }

    /// Releases the images of an allocation's tasks and of its network.
    pub(super) fn release_allocation(&self, alloc_id: &str) {
        lock(&self.state).ledger.release(|user| user.split('/').next() == Some(alloc_id));
        self.changed();
    }

    pub(super) fn pulled_image(&self, id: &str) -> Option<PulledImage> {
        Some(PulledImage { id: id.into(), names: lock(&self.state).ledger.names(id)?.clone() })
    }

    /// Counts a recovered task, which a served driver has forgotten.
    pub(super) fn adopt(&self, PulledImage { id, names }: &PulledImage, user: &str) {
        let mut state = lock(&self.state);
        if !state.ledger.hold(id, user) {
            state.ledger.add(id, names.iter().cloned());
            state.ledger.hold(id, user);
        }
        drop(state);
        self.changed();
    }

    /// Removes one image whose delay is over, and stores the ledger. Says when to call it again.
    pub(super) fn collect(&self, cancel: &Cancel) -> Option<Duration> {
        let next_removal = self.remove_one(cancel);
        next_removal.into_iter().chain((!self.save()).then_some(SAVE_PAUSE)).min()
    }

    fn remove_one(&self, cancel: &Cancel) -> Option<Duration> {
        if !self.settings.gc.image {
            return None;
        }
        let mut state = lock(&self.state);
        let unused = state.ledger.unused(self.settings.gc.image_delay.get());
        let (id, left) = unused.into_iter().min_by_key(|(_, left)| *left)?;
        if !left.is_zero() {
            return Some(left);
        }
        let names = state.ledger.names(&id)?.clone();
        let (_in_progress, ended) = Cancel::new();
        state.removing = Some((id.clone(), ended));
        drop(state);

        let removed = self.remove(&id, &names, cancel);
        if let Err(error) = &removed {
            log::debug!("{}", printable(&format!("image {id} stays for now: {error}")));
        }
        let mut state = lock(&self.state);
        match removed {
            Ok(()) => state.ledger.forget(&id),
            Err(_) => state.ledger.postpone(&id, REMOVAL_PAUSE),
        }
        state.removing = None;
        state.removals += 1;
        Some(Duration::ZERO)
    }

    /// Never by force: the engine keeps an image that has a container, or a tag of someone else's.
    fn remove(
        &self,
        id: &str,
        names: &BTreeSet<String>,
        cancel: &Cancel,
    ) -> Result<(), EngineError> {
        let delete = |name| found(self.engine.delete(&["images", name]).cancel(cancel).run());
        for name in names {
            if self.engine.image(name, cancel)?.is_some_and(|image| image.id == id) {
                delete(name)?;
            }
        }
        // Its tag may have moved to a newer image.
        if self.engine.image(id, cancel)?.is_some_and(|image| image.repo_tags.is_empty()) {
            delete(id)?;
        }
        Ok(())
    }
}
