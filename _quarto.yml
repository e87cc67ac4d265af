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
      - toolkit/85_widgets.ipynb
      - guides/leaderboard.ipynb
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
      - section: Guides
        contents:
          - guides/image_folders.ipynb
          - guides/audit_methods.ipynb
          - guides/fine_tuning.ipynb
          - guides/many_runs.ipynb
          - guides/benchmarks.ipynb
          - guides/contributing.ipynb
      - section: Toolkit
        contents:
          - toolkit/11_tasks.ipynb
          - toolkit/14_data.ipynb
          - toolkit/16_loading.ipynb
          - toolkit/28_stage.ipynb
          - toolkit/29_continual.ipynb
          - toolkit/47_orders.ipynb
          - toolkit/50_distances.ipynb
          - toolkit/55_planning.ipynb
          - toolkit/54_plan.ipynb
          - toolkit/53_greedy.ipynb
          - toolkit/59_auditing.ipynb
          - toolkit/57_reports.ipynb
          - toolkit/58_rankings.ipynb
          - toolkit/08_stats.ipynb
          - toolkit/03_plots.ipynb
          - toolkit/65_reproduction.ipynb
          - toolkit/64_findings.ipynb
          - toolkit/71_cli.ipynb
      - section: Every module
        contents: toolkit/*.ipynb

metadata-files: [nbdev.yml]
