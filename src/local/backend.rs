//! What hooks reach on a machine with no cluster.

use std::sync::Arc;

use crossbeam_channel::Receiver;

use crate::alloc::{Backend, ReadError, VariableReader};
use crate::model::{CheckResult, ClientSettings, ServiceRegistration};
use crate::plugin::Cancel;
use crate::services::Catalog;
use crate::variables::{Identity, Variable, VariableError, VariableMetadata, Variables, Watch};
use crate::watch::Subscriber;

pub(crate) struct LocalBackend {
    pub(crate) variables: Variables,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) settings: Arc<ClientSettings>,
    #[cfg(feature = "csi")]
    pub(crate) csi: Arc<crate::csi_volumes::CsiCatalog>,
}

impl Backend for LocalBackend {
    #[cfg(feature = "csi")]
    fn csi_claims(&self) -> &dyn crate::csi_volumes::Claims {
        &*self.csi
    }

    fn variables(&self, task: Identity) -> Box<dyn VariableReader> {
        let (variables, settings) = (self.variables.clone(), self.settings.clone());
        Box::new(Reader { task, watch: variables.watch(), variables, settings })
    }

    fn set_services(&self, workload: &str, services: Vec<ServiceRegistration>) -> Cancel {
        self.catalog.set(workload, services);
        let (_done, token) = Cancel::new();
        token
    }

    fn note_check(&self, service_id: &str, index: usize, result: &CheckResult) {
        self.catalog.note_check(service_id, index, result);
    }

    fn read_services(
        &self,
        task: &Identity,
        name: Option<&str>,
        subscriber: &mut Subscriber,
    ) -> Result<Option<Vec<ServiceRegistration>>, ReadError> {
        self.catalog.watch(name, subscriber);
        Ok(Some(self.catalog.find(&task.namespace, name)))
    }

    fn stands_in_for_consul(&self) -> bool {
        true
    }
}

struct Reader {
    task: Identity,
    variables: Variables,
    settings: Arc<ClientSettings>,
    watch: Arc<Watch>,
}

impl VariableReader for Reader {
    fn get(&mut self, namespace: &str, path: &str) -> Result<Option<Variable>, ReadError> {
        if !self.task.may_read(&self.settings, namespace, path) {
            let [all, job, group, task] = self.task.own_paths();
            return Err(ReadError::Refused(format!(
                "the task may read only {all}, {job}, {group} and {task} of its own namespace: use one of those, or add variables {{ grant {:?} {{ paths = [...] }} }} to the agent file",
                self.task.job
            )));
        }
        self.watch.add_path(namespace, path);
        self.variables.namespace(namespace).get(path).map_err(|error| match error {
            VariableError::Invalid(why) => ReadError::Refused(why),
            other => ReadError::Unavailable(other.to_string()),
        })
    }

    fn list(&mut self, namespace: &str, prefix: &str) -> Result<Vec<VariableMetadata>, ReadError> {
        self.watch.add_prefix(namespace, prefix);
        let mut listed = self.variables.namespace(namespace).list(prefix);
        listed.retain(|it| self.task.may_read(&self.settings, &it.namespace, &it.path));
        Ok(listed)
    }

    fn changed(&self) -> &Receiver<()> {
        &self.watch.changed
    }

    fn forget(&mut self) {
        self.watch.clear();
    }

    fn can_change(&self) -> bool {
        !self.variables.is_closed()
    }
}
