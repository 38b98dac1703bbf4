//! Every public path of `nodestamp` in the first release: each item, method, field and variant.
//!
//! The compiler is the judge. A path that is gone fails its `use`, and a new field or variant fails
//! a pattern, as it would in a program that was written against that release.
#![allow(unused_imports)]

mod root {
    use nodestamp::run;
}

mod args {
    use nodestamp::args::{Cli, Command, EditArgs, OverwriteArg, parse_duration};
    const _: fn(Cli) = |Cli {
                            command: _,
                            connection: _,
                        }| ();
    const _: fn(Command) = |value| match value {
        Command::Taint(..)
        | Command::Label(..)
        | Command::Patch(..)
        | Command::Secret(..)
        | Command::Policy(..)
        | Command::Status(..)
        | Command::Pause(..)
        | Command::Resume(..)
        | Command::Completion { shell: _ }
        | Command::Man => (),
    };
    // The arguments' types have no path, but their public fields can be reached.
    const _: fn(Command) = |value| match value {
        Command::Taint(args) => _ = args.write.output,
        Command::Label(args) => _ = args.write.output,
        Command::Patch(args) => _ = args.write.output,
        Command::Status(args) => args.output.print(&(), || ()),
        _ => (),
    };
    const _: fn() = || {
        let _ = Command::report_format;
    };
    const _: fn(EditArgs) = |EditArgs {
                                 replace: _,
                                 overwrite: _,
                                 list: _,
                                 ..
                             }| ();
    const _: fn() = || {
        let _ = EditArgs::adjust;
        let _ = EditArgs::others;
        let _ = EditArgs::require_work;
    };
    const _: fn() = || {
        let _ = OverwriteArg::get;
    };
}

mod cluster {
    use nodestamp::cluster::{
        ApiError, Cluster, Commit, ConnectionArgs, Filter, Kind, Target, drop_managed_fields,
        jitter, version_of,
    };
    const _: fn(ApiError) = |value| match value {
        ApiError::Status {
            code: _,
            message: _,
        }
        | ApiError::Unreachable {
            server: _,
            cause: _,
        }
        | ApiError::Broken {
            server: _,
            cause: _,
        }
        | ApiError::TimedOut {
            server: _,
            after: _,
        } => (),
    };
    const _: fn() = || {
        let _ = ApiError::code;
        let _ = ApiError::is_in_doubt;
    };
    const _: fn() = || {
        let _ = Cluster::connect;
        let _ = Cluster::create;
        let _ = Cluster::delete;
        let _ = Cluster::get;
        let _ = Cluster::is_down;
        let _ = Cluster::list;
        let _ = Cluster::namespace;
        let _ = Cluster::patch;
        let _ = Cluster::rehearse;
        let _ = Cluster::resolve;
    };
    const _: fn(Commit) = |value| match value {
        Commit::Store | Commit::DryRun => (),
    };
    const _: fn(ConnectionArgs) = |ConnectionArgs {
                                       namespace: _,
                                       as_user: _,
                                       as_group: _,
                                       ..
                                   }| ();
    const _: fn(Filter) = |Filter {
                               namespace: _,
                               labels: _,
                               fields: _,
                           }| ();
    const _: fn(Kind) = |Kind {
                             group: _,
                             version: _,
                             name: _,
                             plural: _,
                             namespaced: _,
                             separate_status: _,
                         }| ();
    const _: fn() = || {
        let _ = Kind::api_version;
        let _ = Kind::built_in;
        let _ = Kind::is_node;
        let _ = Kind::is_secret;
        let _ = Kind::of;
    };
    const _: fn(Target) = |Target {
                               kind: _,
                               namespace: _,
                               name: _,
                               subresource: _,
                           }| ();
}

mod evictions {
    use nodestamp::evictions::{EvictionArgs, confirm, find, preview};
    const _: fn(EvictionArgs) = |EvictionArgs {
                                     yes: _,
                                     max_evictions: _,
                                 }| ();
}

mod exit {
    use nodestamp::exit::{Exit, Refused, explain};
    const _: fn(Exit) = |value| match value {
        Exit::Done
        | Exit::Failed
        | Exit::Usage
        | Exit::Changed
        | Exit::TimedOut
        | Exit::Interrupted => (),
    };
}

mod input {
    use nodestamp::input::{bytes, is_stdin, name, text};
}

mod interrupt {
    use nodestamp::interrupt::{
        Interrupted, after, guard, is_requested, listen, request, writes_begin,
    };
}

mod manual {
    use nodestamp::manual::reference;
}

mod pipeline {
    use nodestamp::pipeline::{
        Doubt, DryRun, Job, Pipeline, Planner, Review, Step, Write, WriteArgs, not_found,
    };
    const _: fn(Doubt) = |value| match value {
        Doubt::Applied | Doubt::Replan | Doubt::Unknown => (),
    };
    const _: fn(DryRun) = |value| match value {
        DryRun::None | DryRun::Server | DryRun::Client => (),
    };
    const _: fn(Job) = |Job {
                            target: _,
                            object: _,
                            step: _,
                            evictions: _,
                            pace: _,
                            ..
                        }| ();
    const _: fn() = || {
        let _ = Job::pending;
        let _ = Job::title;
    };
    const _: fn(Pipeline) = |Pipeline {
                                 cluster: _,
                                 args: _,
                             }| ();
    const _: fn() = || {
        let _ = Pipeline::concurrency;
        let _ = Pipeline::connect;
        let _ = Pipeline::plan;
        let _ = Pipeline::plan_found;
        let _ = Pipeline::refuse;
        let _ = Pipeline::run;
        let _ = Pipeline::write;
    };
    const _: fn(Review) = |Review {
                               changed: _,
                               changes: _,
                               diff: _,
                               problem: _,
                           }| ();
    const _: fn(Step) = |Step { plan: _, write: _ }| ();
    const _: fn() = || {
        let _ = Step::evicting_taints;
        let _ = Step::is_empty;
    };
    const _: fn(Write) = |value| match value {
        Write::Patch | Write::Create(..) | Write::Delete | Write::Recreate(..) => (),
    };
    const _: fn(WriteArgs) = |WriteArgs {
                                  dry_run: _,
                                  exit_code: _,
                                  output: _,
                                  concurrency: _,
                              }| ();
    const _: fn() = || {
        let _ = WriteArgs::is_dry_run;
        let _ = WriteArgs::report_format;
    };
}

mod report {
    use nodestamp::report::{
        Format, Item, Listing, OutputArg, Report, Status, print_failure, print_json,
        print_json_line, print_yaml,
    };
    const _: fn(Format) = |value| match value {
        Format::Text | Format::Json | Format::Yaml | Format::Name | Format::Patch => (),
    };
    const _: fn() = || {
        let _ = Format::prints_objects;
    };
    const _: fn(Item) = |Item {
                             title: _,
                             target: _,
                             status: _,
                             changes: _,
                             diff: _,
                             patch: _,
                             object: _,
                             listing: _,
                             evictions: _,
                             waited_seconds: _,
                             error: _,
                         }| ();
    const _: fn() = || {
        let _ = Item::new;
        let _ = Item::set_object;
        let _ = Item::titled;
    };
    const _: fn(Listing) = |Listing {
                                field: _,
                                value: _,
                                lines: _,
                            }| ();
    const _: fn(OutputArg) = |OutputArg { format: _ }| ();
    const _: fn(Report) = |Report {
                               hide_unchanged: _,
                               keep_objects: _,
                               items: _,
                               timeouts: _,
                               ..
                           }| ();
    const _: fn() = || {
        let _ = Report::add;
        let _ = Report::fail;
        let _ = Report::finish;
        let _ = Report::format;
        let _ = Report::new;
        let _ = Report::read_only;
        let _ = Report::succeeded;
    };
    const _: fn(Status) = |value| match value {
        Status::Changed
        | Status::Created
        | Status::Recreated
        | Status::Deleted
        | Status::Terminating
        | Status::Unchanged
        | Status::Refused
        | Status::NotStarted => (),
    };
    const _: fn() = || {
        let _ = Status::is_change;
    };
}

mod select {
    use nodestamp::select::{Found, Keep, SelectArgs, Selection, parse_name, split_words};
    const _: fn(Found) = |Found {
                              target: _,
                              object: _,
                          }| ();
    const _: fn(Keep) = |value| match value {
        Keep::Everything | Keep::NoManagedFields | Keep::NoStatus => (),
    };
    const _: fn(SelectArgs) = |SelectArgs {
                                   selector: _,
                                   all: _,
                                   all_namespaces: _,
                                   ignore_not_found: _,
                               }| ();
    const _: fn(Selection) = |Selection {
                                  namespace: _,
                                  subresource: _,
                                  keep: _,
                                  all_or_nothing: _,
                                  ..
                              }| ();
    const _: fn() = || {
        let _ = Selection::all;
        let _ = Selection::named;
        let _ = Selection::of_type;
        let _ = Selection::parse;
        let _ = Selection::read;
        let _ = Selection::read_one;
        let _ = Selection::still_matches;
        let _ = Selection::title;
        let _ = Selection::tolerates_absence;
    };
}

mod terminal {
    use nodestamp::terminal::{
        BOLD, GREEN, PLAIN, Progress, RED, YELLOW, ask, can_ask, count, diff_line, error, line,
        note, output_was_lost, raw, some_of, warn,
    };
    const _: fn() = || {
        let _ = Progress::advance;
        let _ = Progress::start;
    };
}

/// Methods that take a generic argument can only be named by calling them.
mod generic_methods {
    use nodestamp::args::Cli;
    use nodestamp::cluster::{Cluster, Filter, Kind, Target};
    use nodestamp::report::OutputArg;

    const _: fn(&Cluster, &Target, &OutputArg) = |cluster, target, output| {
        drop(cluster.for_each(&target.kind, Filter::default(), drop));
        drop(cluster.watch(target, |_| Some(())));
        output.print(&(), || ());
    };

    #[test]
    fn they_answer_as_released() {
        let target = Target::new(Kind::of("Node"), "", "gpu-1");
        assert_eq!(target.to_string(), "node/gpu-1");
        let cli = Cli::read(["nodestamp", "status", "-n", "ops"].map(Into::into)).unwrap();
        assert_eq!(cli.connection.namespace.as_deref(), Some("ops"));
    }
}
