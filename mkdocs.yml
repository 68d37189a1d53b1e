site_name: forktune
site_dir: build/manual
strict: true
use_directory_urls: false

# A new page must be listed here.
nav:
  - Tutorial: index.md
  - Tuning:
      - loops.md
      - objectives.md
      - running.md
      - steering.md
      - importing.md
      - auto.md
      - knowledge.md
      - tune-small-train-large.md
      - schedulers.md
      - samplers.md
      - forking.md
      - pbt.md
      - rehearsal.md
      - seeds.md
  - Training:
      - transformers.md
      - frameworks.md
      - scikit-learn.md
      - programs.md
      - sharded.md
      - clusters.md
  - Results:
      - results.md
      - reports.md
      - trackers.md
      - decisions.md
      - simulator.md
  - Switching:
      - from-optuna.md
      - from-ray-tune.md
      - from-hydra.md
      - from-wandb.md
  - Reference:
      - glossary.md
      - commands.md
      - warnings.md
      - guarantees.md
      - storage.md
      - benchmarks.md
      - file-CHANGELOG.md
  - API:
      - api.md
      - api-algorithms.md
      - api-extras.md
      - api-extending.md
  - Extending:
      - extending.md
      - architecture.md
      - file-CONTRIBUTING.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Its fonts would come from another host.
  icon:
    logo: material/source-fork
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: black
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: black

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true

extra_css: [manual.css]

hooks: [scripts/manual/linked_files.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            docstring_section_style: list
            extensions: [scripts/manual/plain_docstrings.py]
            filters: ["!^_"]
            group_by_category: false
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
