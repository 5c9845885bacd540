# `make docs` first gathers the pages under build/manual, where their links lead as in a clone.
site_name: diverse_tf
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
strict: true
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from elsewhere
validation:
  anchors: warn
  unrecognized_links: warn
  omitted_files: warn
not_in_nav: /results/
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            separate_signature: true
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
nav:
  - README.md
  - Tutorials:
      - docs/tutorials/review-your-model.md
      - docs/tutorials/reproduce-the-paper.md
  - Tasks:
      - docs/tasks/review.md
      - docs/tasks/read-the-page.md
      - docs/tasks/gate-a-release.md
      - docs/tasks/tables.md
      - docs/tasks/without-validation-rows.md
      - docs/tasks/images-and-text.md
      - docs/tasks/forecast-retraining.md
      - docs/tasks/plot-stability.md
      - docs/tasks/replace-a-model.md
      - docs/tasks/compare-models.md
      - docs/tasks/explain-a-decision.md
      - docs/tasks/handle-contested-cases.md
      - docs/tasks/steadier-model.md
      - docs/tasks/fairer-model.md
      - docs/tasks/update-with-few-flips.md
      - docs/tasks/search.md
      - docs/tasks/rank-features.md
      - docs/tasks/go-faster.md
  - Reference:
      - docs/reference/glossary.md
      - docs/reference/verdict.md
      - docs/reference/data.md
      - docs/reference/options.md
      - docs/reference/results.md
      - docs/reference/run-folders.md
      - docs/reference/api.md
      - docs/reference/estimators.md
      - docs/reference/keras.md
      - docs/reference/pytorch.md
      - docs/reference/statsmodels.md
      - docs/reference/equally-good.md
      - docs/reference/forecast.md
      - docs/reference/improve.md
      - docs/reference/searches.md
      - docs/reference/ranking.md
      - docs/reference/method.md
      - docs/reference/measured.md
      - docs/reference/experiments.md
      - docs/reference/architecture.md
      - CHANGELOG.md
