project:
  type: website

format:
  html:
    theme: [cosmo, site.scss]
    toc: true
    html-math-method: mathml
  commonmark: default

website:
  navbar:
    background: primary
    search: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - index.ipynb
      - text: Widgets
        href: toolkit/85_widgets.ipynb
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
        contents: toolkit/*.ipynb

metadata-files: [nbdev.yml]
