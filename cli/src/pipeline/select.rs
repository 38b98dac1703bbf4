//! Which objects a command is for, and reading them.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::node::STATUS_FIELDS;
use nodestamp_shared::model::selector::Selector;
use nodestamp_shared::model::untyped;
use serde_json::Value;

use crate::cluster::{ApiError, Cluster, Filter, Kind, Target, drop_managed_fields};
use crate::console::exit::Refused;
use crate::console::terminal;
use crate::flags::parse_name;

#[derive(Args, Default)]
pub struct SelectArgs {
    /// Only the objects whose labels match, such as 'pool=gpu,zone in (a,b)'
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
    /// Every object of the type
    #[arg(long, conflicts_with = "selector")]
    pub all: bool,
    /// With -l or --all, look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Count a named object that does not exist as done
    #[arg(long)]
    pub ignore_not_found: bool,
}

/// The objects to work on, as far as can be said without a cluster.
#[derive(Default)]
pub struct Selection {
    /// A type as the user wrote it, and a name. Without a name: every object that matches.
    picks: Vec<(String, Option<String>)>,
    selector: Option<Selector>,
    all_namespaces: bool,
    ignore_not_found: bool,
    /// In place of the connection's namespace.
    pub namespace: Option<String>,
    pub subresource: Option<String>,
    pub keep: Keep,
    /// Whether a name that does not exist stops the whole command.
    pub all_or_nothing: bool,
}

/// How much of each object to hold in memory, which counts for thousands of nodes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Keep {
    Everything,
    #[default]
    NoManagedFields,
    /// Nor its `status`, but for a node's conditions, which a preview reads.
    NoStatus,
}

/// One selected object. A named one may be absent, or unreadable.
pub struct Found {
    pub target: Target,
    pub object: Result<Option<Value>, ApiError>,
}

/// Splits a command's words into its targets and the changes that follow them.
pub fn split_words(words: &[String], is_change: impl Fn(&str) -> bool) -> (&[String], &[String]) {
    let first_change = words.iter().position(|word| is_change(word));
    words.split_at(first_change.unwrap_or(words.len()))
}

/// The name in `NAME` or `node/NAME`.
pub(crate) fn node_name(word: &str) -> Result<String, Invalid> {
    match word.split_once('/') {
        Some((kind, name)) if is_node_type(kind) => parse_name(name),
        _ => parse_name(word),
    }
}

/// Whether `word` is `node`, `nodes` or another name of that type.
pub(crate) fn is_node_type(word: &str) -> bool {
    Kind::built_in(word).is_some_and(|kind| kind.is_node())
}

impl Selection {
    /// Every object of a type, in every namespace.
    pub fn all(kind: &str) -> Self {
        Self {
            picks: vec![(kind.to_owned(), None)],
            all_namespaces: true,
            ..Self::default()
        }
    }

    /// These objects of a type.
    pub fn named(kind: &str, names: &[String]) -> Result<Self, Invalid> {
        Self::of_type(kind, names, &SelectArgs::default())
    }

    /// Reads `TYPE NAME...`, `TYPE/NAME...`, or `TYPE[,TYPE]` with `-l` or `--all`.
    pub fn parse(words: &[String], args: &SelectArgs) -> Result<Self, Invalid> {
        let Some((first, names)) = words.split_first() else {
            return Err(Invalid::new("no type given").hint("write TYPE NAME or TYPE/NAME"));
        };
        if !first.contains('/') {
            return Self::of_type(first, names, args);
        }
        let pick = |word: &String| match word.split_once('/') {
            Some((kind, name)) => Ok((kind.to_owned(), Some(parse_name(name)?))),
            None => Err(
                Invalid::new(format!("{word:?} is neither TYPE/NAME nor a change"))
                    .hint("after one TYPE/NAME, write every object that way"),
            ),
        };
        Self::new(words.iter().map(pick).collect::<Result<_, _>>()?, args)
    }

    /// These names of a type or, with none, what `-l` or `--all` selects.
    pub fn of_type(kinds: &str, names: &[String], args: &SelectArgs) -> Result<Self, Invalid> {
        let mut picks = Vec::new();
        for kind in kinds.split(',') {
            for name in names {
                picks.push((kind.to_owned(), Some(parse_name(name)?)));
            }
            if names.is_empty() {
                picks.push((kind.to_owned(), None));
            }
        }
        Self::new(picks, args)
    }

    fn new(picks: Vec<(String, Option<String>)>, args: &SelectArgs) -> Result<Self, Invalid> {
        let name = picks.iter().find_map(|(_, name)| name.as_ref());
        match (name, args.all || args.selector.is_some()) {
            (Some(name), true) => {
                let message = format!("the name {name:?} cannot be combined with -l or --all");
                return Err(Invalid::new(message).hint("give names, or -l, or --all"));
            }
            (Some(name), false) if args.all_namespaces => {
                let message = format!("the name {name:?} cannot be combined with -A");
                return Err(Invalid::new(message).hint("give its namespace with -n"));
            }
            (None, false) => {
                return Err(Invalid::new("no object given").hint("give names, or -l, or --all"));
            }
            _ => {}
        }
        // An unset shell variable must not select everything.
        if args
            .selector
            .as_ref()
            .is_some_and(|text| text.trim().is_empty())
        {
            return Err(Invalid::new("the selector is empty").hint("use --all for every object"));
        }
        Ok(Self {
            picks,
            selector: args.selector.as_deref().map(str::parse).transpose()?,
            all_namespaces: args.all_namespaces,
            ignore_not_found: args.ignore_not_found,
            ..Self::default()
        })
    }

    /// Whether an object that is not there, or no longer, counts as done.
    pub fn tolerates_absence(&self) -> bool {
        self.ignore_not_found || self.picks.iter().all(|(_, name)| name.is_none())
    }

    /// Whether an object that was read again is still one of those meant.
    pub fn still_matches(&self, target: &Target, object: &Value) -> bool {
        let matches = |selector: &Selector| selector.matches(&untyped::labels_of(object));
        target.subresource.is_some() || self.selector.as_ref().is_none_or(matches)
    }

    /// How the report names an object: with its namespace, if there may be several.
    pub fn title(&self, target: &Target) -> String {
        match &target.namespace {
            Some(namespace) if self.all_namespaces => format!("{target} -n {namespace}"),
            _ => target.to_string(),
        }
    }

    /// Reads the objects: a GET for each name, or a paged list whose items need none.
    pub async fn read(&self, cluster: &Cluster, concurrency: usize) -> Result<Vec<Found>> {
        let namespace = self.namespace.as_deref().unwrap_or(cluster.namespace());
        let mut kinds: HashMap<&str, Rc<Kind>> = HashMap::new();
        let mut seen = HashSet::new();
        let mut targets = Vec::new();
        for (text, name) in &self.picks {
            if !kinds.contains_key(text.as_str()) {
                kinds.insert(text, cluster.resolve(text).await?.into());
            }
            let kind = &kinds[text.as_str()];
            if !seen.insert((kind.to_string(), name)) {
                continue;
            }
            match name {
                Some(name) => targets.push((Target::new(kind.clone(), namespace, name), None)),
                None => self.list(cluster, kind, namespace, &mut targets).await?,
            }
        }
        let reads = targets.into_iter().map(|(mut target, listed)| async move {
            target.subresource.clone_from(&self.subresource);
            let object = match listed {
                Some(object) => Ok(Some(object)),
                None => self.read_one(cluster, &target).await,
            };
            match object {
                Err(error) if cluster.is_down(&error) => Err(error),
                object => Ok(Found { target, object }),
            }
        });
        let found: Vec<Found> = stream::iter(reads)
            .buffered(concurrency)
            .try_collect()
            .await?;
        let absent = found.iter().find(|found| matches!(found.object, Ok(None)));
        if let Some(Found { target, .. }) =
            absent.filter(|_| self.all_or_nothing && !self.ignore_not_found)
        {
            let problem = Invalid::new(format!("{target} does not exist; nothing was changed"));
            bail!(Refused(problem.hint(
                "if it is meant as a taint or a label, it lacks its :EFFECT or =VALUE"
            )));
        }
        Ok(found)
    }

    pub async fn read_one(
        &self,
        cluster: &Cluster,
        target: &Target,
    ) -> Result<Option<Value>, ApiError> {
        Ok(cluster.get(target).await?.map(|object| self.trim(object)))
    }

    fn trim(&self, mut object: Value) -> Value {
        if self.keep != Keep::Everything {
            drop_managed_fields(&mut object);
        }
        let is_node = untyped::is_core(&object, "Node");
        if let (Keep::NoStatus, Some(Value::Object(status))) = (self.keep, object.get_mut("status"))
        {
            status.retain(|field, _| is_node && STATUS_FIELDS.contains(&field.as_str()));
        }
        object
    }

    async fn list(
        &self,
        cluster: &Cluster,
        kind: &Rc<Kind>,
        namespace: &str,
        targets: &mut Vec<(Target, Option<Value>)>,
    ) -> Result<()> {
        let labels = self.selector.as_ref().map(Selector::to_string);
        let filter = Filter {
            namespace: (kind.namespaced && !self.all_namespaces).then_some(namespace),
            labels: labels.as_deref(),
            fields: None,
        };
        // Every subresource but `status` may have another shape than the list's items.
        let usable = matches!(self.subresource.as_deref(), None | Some("status"));
        let before = targets.len();
        let visit = |object: Value| {
            let field = |name| object["metadata"][name].as_str().unwrap_or_default();
            let target = Target::new(kind.clone(), field("namespace"), field("name"));
            targets.push((target, usable.then(|| self.trim(object))));
        };
        let listed = cluster.for_each(kind, filter, visit).await;
        listed.with_context(|| format!("cannot list {}", kind.plural))?;
        if targets.len() == before {
            let verb = labels
                .as_ref()
                .map_or("found".into(), |labels| format!("match {labels}"));
            let place = filter
                .namespace
                .map(|name| format!(" in the namespace {name}"));
            terminal::note(format_args!(
                "no {} {verb}{}",
                kind.plural,
                place.unwrap_or_default()
            ));
        }
        Ok(())
    }
}
