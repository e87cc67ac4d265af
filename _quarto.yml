project:
  type: website

format:
  html:
    theme: [cosmo, site.scss]
    toc: true
    format-links: false
    code-overflow: wrap
    grid:
      body-width: 1000px
      sidebar-width: 270px
      margin-width: 200px
    html-math-method: mathml

website:
  navbar:
    background: primary
    search: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - index.ipynb
      - guides/widgets.ipynb
      - guides/best_leaderboard.ipynb
      - guides/leaderboard.ipynb
      - guides/ablations.ipynb
      - guides/error_rates.ipynb
      - reference.ipynb
      - section: The paper
        contents:
          - paper/31_metrics.ipynb
          - paper/32_gratings.ipynb
          - paper/33_order_matters.ipynb
          - paper/34_paths.ipynb
          - paper/34_true_distance.ipynb
          - paper/35_curvature.ipynb
          - paper/35_curvature_paths.ipynb
          - paper/361_models.ipynb
          - paper/362_learner.ipynb
          - paper/362_training.ipynb
          - paper/4_verdict.ipynb
          - paper/4_discussion.ipynb
          - paper/41_heads.ipynb
          - paper/42_length.ipynb
          - paper/43_blur.ipynb
          - paper/44_representations.ipynb
      - section: Guides
        contents:
          - guides/image_folders.ipynb
          - guides/audit_methods.ipynb
          - guides/own_trainer.ipynb
          - guides/avalanche_to_paper.ipynb
          - guides/fine_tuning.ipynb
          - guides/lora.ipynb
          - guides/language_model.ipynb
          - guides/regression.ipynb
          - guides/many_runs.ipynb
          - guides/benchmarks.ipynb
          - guides/contributing.ipynb
      - section: Tasks and data
        contents:
          - data/tasks.ipynb
          - data/splitting.ipynb
          - data/loading.ipynb
          - data/blurring.ipynb
          - data/mixability.ipynb
          - data/examples.ipynb
          - data/tensors.ipynb
          - data/collation.ipynb
          - data/classes.ipynb
          - data/dictionaries.ipynb
          - data/holding_out.ipynb
          - data/sources.ipynb
          - data/image_folders.ipynb
          - data/pixels.ipynb
          - data/byte_images.ipynb
          - data/isolation.ipynb
      - section: One run
        contents:
          - training/problems.ipynb
          - training/problem.ipynb
          - training/saving.ipynb
          - training/stage.ipynb
          - training/continual.ipynb
          - training/joint.ipynb
          - training/trainer.ipynb
          - training/ambient.ipynb
          - training/settings.ipynb
          - training/start.ipynb
          - training/state.ipynb
          - training/heads.ipynb
          - training/sharing.ipynb
          - training/modes.ipynb
          - training/criterion.ipynb
          - training/fitting.ipynb
          - training/placement.ipynb
          - training/layout.ipynb
          - training/checks.ipynb
          - training/cautions.ipynb
          - training/leaks.ipynb
          - training/batches.ipynb
          - training/steps.ipynb
          - training/optimizers.ipynb
          - training/mixing.ipynb
          - training/scoring.ipynb
          - training/modules.ipynb
          - training/averaging.ipynb
          - training/result.ipynb
          - training/fused.ipynb
          - training/fast_resnet.ipynb
      - section: Many runs
        contents:
          - runs/orders.ipynb
          - runs/stored_runs.ipynb
          - runs/external.ipynb
          - runs/tree.ipynb
          - runs/growing.ipynb
          - runs/workers.ipynb
          - runs/local_workers.ipynb
          - runs/transport.ipynb
          - runs/resources.ipynb
          - runs/ledger.ipynb
          - runs/store.ipynb
          - runs/keys.ipynb
          - runs/fingerprint.ipynb
          - runs/bytecode.ipynb
          - runs/hook_numbers.ipynb
          - runs/stable_names.ipynb
          - runs/checkpoints.ipynb
          - runs/external_runs.ipynb
          - runs/launching.ipynb
          - runs/external_store.ipynb
      - section: Distances
        contents:
          - distances/tables.ipynb
          - distances/measures.ipynb
          - distances/hessian.ipynb
          - distances/second_order.ipynb
      - section: Auditing
        contents:
          - auditing/audits.ipynb
          - auditing/run_tables.ipynb
          - auditing/logs.ipynb
          - auditing/reports.ipynb
          - auditing/rankings.ipynb
          - auditing/designs.ipynb
          - auditing/variance.ipynb
          - auditing/noise.ipynb
          - auditing/standing.ipynb
          - auditing/positions.ipynb
          - auditing/leads.ipynb
          - auditing/columns.ipynb
          - auditing/layouts.ipynb
          - auditing/summaries.ipynb
          - auditing/log_formats.ipynb
          - auditing/wording.ipynb
          - auditing/pictures.ipynb
          - auditing/presentation.ipynb
      - section: Planning
        contents:
          - planning/best_model.ipynb
          - planning/best.ipynb
          - planning/goal.ipynb
          - planning/choosing.ipynb
          - planning/plan.ipynb
          - planning/greedy.ipynb
          - planning/tree_search.ipynb
          - planning/forecast.ipynb
          - planning/guides.ipynb
          - planning/frontier.ipynb
          - planning/probes.ipynb
          - planning/judges.ipynb
          - planning/search_results.ipynb
          - planning/external_search.ipynb
          - planning/planners.ipynb
          - planning/search.ipynb
          - planning/rehearsal.ipynb
          - planning/halving.ipynb
          - planning/gaussian_process.ipynb
          - planning/carry_over.ipynb
          - planning/space.ipynb
          - planning/cost.ipynb
      - section: The paper's experiments
        contents:
          - paper/reproduction.ipynb
          - paper/findings.ipynb
          - paper/protocols.ipynb
          - paper/task_sets.ipynb
          - paper/contrasts.ipynb
          - paper/questions.ipynb
          - paper/order_effects.ipynb
          - paper/figures.ipynb
      - section: Widgets
        contents:
          - widgets/gratings.ipynb
          - widgets/distances.ipynb
          - widgets/playground.ipynb
          - widgets/graph_view.ipynb
          - widgets/live.ipynb
      - section: Command line
        contents:
          - cli/main.ipynb
          - cli/commands.ipynb
          - cli/options.ipynb
          - cli/demo.ipynb
      - section: Tables and plots
        contents:
          - base/stats.ipynb
          - base/plots.ipynb
          - base/graph.ipynb
          - base/shortest_path.ipynb
          - base/constraints.ipynb
          - base/tables.ipynb
          - base/score_tables.ipynb
          - base/run_rows.ipynb
          - base/order_text.ipynb
          - base/scales.ipynb
          - base/origins.ipynb
          - base/table_files.ipynb
          - base/exports.ipynb
          - base/display.ipynb
          - base/arguments.ipynb

metadata-files: [nbdev.yml]
