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
  - Review your model:
      - docs/reviewing.md
      - docs/report.md
      - docs/plots.md
      - docs/acting.md
      - docs/explaining.md
      - docs/replacing.md
      - docs/checking.md
  - Your data and model:
      - docs/tables.md
      - docs/one-table.md
      - docs/images-and-text.md
      - docs/models.md
      - docs/pytorch.md
      - docs/estimators.md
      - docs/statsmodels.md
      - docs/equally-good.md
  - One step at a time:
      - docs/searches.md
      - docs/forecasting.md
      - docs/improving.md
      - docs/steadier.md
      - docs/updates.md
      - docs/fairer.md
      - docs/comparing.md
      - docs/ranking.md
  - The papers:
      - docs/reproduce-tutorial.md
      - docs/method.md
      - docs/reproduction.md
  - Reference:
      - docs/auditing.md
      - docs/api.md
      - docs/runs.md
      - docs/performance.md
      - docs/measured.md
      - docs/architecture.md
      - CHANGELOG.md
