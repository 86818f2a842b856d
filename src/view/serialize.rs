//! Has each of the library's types serialise as its view.

use serde::{Serialize, Serializer};

use super::{device, node};
#[cfg(feature = "tasks")]
use super::{job, task};
use crate::model;

macro_rules! serialize_as {
    ($($source:ty => $view:expr,)*) => {$(
        /// In the shape that `hostler --json` prints.
        impl Serialize for $source {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Serialize::serialize(&$view(self), serializer)
            }
        }
    )*};
}

serialize_as! {
    model::Node => node::NodeView::from,
    model::NodeEvent => node::EventView::from,
    model::DriverInfo => node::DriverView::from,
    model::PluginStatus => node::PluginView::from,
    model::DeviceGroup => node::GroupView::from,
    model::Device => node::DeviceView::from,
    model::DeviceGroupStats => device::group_json,
    model::DeviceStats => device::device_json,
    model::Stat => device::stat_json,
    model::Reservation => device::reservation_json,
    crate::Update => node::UpdateView::from,
}

#[cfg(feature = "tasks")]
serialize_as! {
    crate::task::JobStatus => of_clone::<_, job::JobView>,
    crate::task::JobVersion => (|it| job::VersionView::new(it, None).job),
    crate::task::JobPlan => of_clone::<_, job::PlanView>,
    crate::task::Submitted => job::SubmittedView::from,
    crate::task::AllocInfo => of_clone::<_, super::alloc::AllocView>,
    crate::task::FileInfo => of_clone::<_, super::file::FileView>,
    crate::task::TaskInfo => of_clone::<_, task::TaskView>,
    crate::task::VolumeInfo => of_clone::<_, super::volume::VolumeView>,
    model::TaskStats => of_clone::<_, task::StatsView>,
}

#[cfg(feature = "tasks")]
fn of_clone<T: Clone, View: From<T>>(source: &T) -> View {
    source.clone().into()
}
