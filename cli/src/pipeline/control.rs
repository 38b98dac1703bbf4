//! Edits the ConfigMap of what people set by hand.

use anyhow::Result;
use nodestamp_shared::Map;
use nodestamp_shared::fleet::control::CONFIG_MAP;
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::plan::{Field, Plan, map_changes};
use nodestamp_shared::model::untyped::map_of;
use serde_json::{Value, json};

use super::select::Selection;
use super::{Pipeline, Planner, Review, Step, Write};
use crate::cluster::Target;
use crate::cluster::install::Install;
use crate::flags::Format;
use crate::report::Item;

impl Pipeline<'_> {
    /// Makes `edit` to its data. It is created only if the edit puts something in it.
    pub(crate) async fn edit_control(
        &self,
        install: &Install<'_>,
        edit: &dyn Fn(&mut Map),
    ) -> Result<Item> {
        let planner = ControlEdit(edit);
        if !planner.edited(&Map::new()).is_empty() && !self.args.is_dry_run() {
            // If it is missing and this fails, the write below fails too, and says why.
            install.ensure_config_map(CONFIG_MAP).await.ok();
        }
        self.write_config_map(install, CONFIG_MAP, &planner).await
    }

    /// As [`Self::edit_control`], for entries that are JSON. Text leaves those to the caller to word.
    pub(crate) async fn edit_control_entries(
        &self,
        install: &Install<'_>,
        edit: &dyn Fn(&mut Map),
    ) -> Result<Item> {
        let mut item = self.edit_control(install, edit).await?;
        if self.args.output == Format::Text {
            item.changes.clear();
        }
        Ok(item)
    }

    /// Plans and writes one ConfigMap in the server's namespace, and leaves the report to the caller.
    pub(crate) async fn write_config_map(
        &self,
        install: &Install<'_>,
        name: &str,
        planner: &dyn Planner,
    ) -> Result<Item> {
        let mut selection = Selection::named("configmap", &[name.to_owned()])?;
        selection.namespace = Some(install.namespace.clone());
        let job = self
            .plan(&selection, planner)
            .await?
            .pop()
            .expect("one name gives one job");
        crate::console::interrupt::writes_begin();
        Ok(self.carry_out(job).await)
    }
}

struct ControlEdit<'a>(&'a dyn Fn(&mut Map));

impl ControlEdit<'_> {
    fn edited(&self, data: &Map) -> Map {
        let mut data = data.clone();
        (self.0)(&mut data);
        data
    }
}

impl Planner for ControlEdit<'_> {
    fn plan(&self, config_map: &Value) -> Result<Step, Invalid> {
        let old = map_of(&config_map["data"]);
        let mut plan = Plan::default();
        plan.entries(
            &["data"],
            !old.is_empty(),
            map_changes(Field::Data, &old, &self.edited(&old)),
        );
        Ok(plan.into())
    }

    fn plan_absent(&self, target: &Target) -> Option<Result<Step, Invalid>> {
        let data = self.edited(&Map::new());
        let mut step = Step::default();
        if !data.is_empty() {
            let metadata = json!({"name": target.name});
            step.write = Write::Create(
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
            );
        }
        Some(Ok(step))
    }

    fn review(&self, before: &Value, _: &Step, stored: &Value) -> Review {
        let changes = map_changes(
            Field::Data,
            &map_of(&before["data"]),
            &map_of(&stored["data"]),
        );
        Review {
            changed: !changes.is_empty(),
            changes,
            ..Review::default()
        }
    }
}
