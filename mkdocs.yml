site_name: tinylip
site_description: A small, fast deep learning engine that reads lips
strict: true
use_directory_urls: false  # so that the built site also opens straight from disk
exclude_docs: "*.py"

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: black }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: black }
extra_css: [site.css]

hooks: [docs/hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., kernels]
          options:
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            filters: ["!^_", "!^(cell|dims|slots|forward|update)$"]
            members_order: source
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true

markdown_extensions:
  - admonition
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight
  - pymdownx.snippets: { check_paths: true, dedent_subsections: true }
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

# Pages directly under docs/ that are not listed here join the end of the manual.
nav:
  - Start: index.md
  - The book:
      - book/chain-rule.md
      - book/dense.md
      - book/softmax.md
      - book/convolution.md
      - book/pooling.md
      - book/recurrence.md
      - book/optimizers.md
      - book/gradient-checking.md
      - book/speed.md
      - book/cuda.md
      - book/ctc.md
      - book/lips.md
  - Manual:
      - study.md
      - engine.md
      - kernels.md
      - cuda.md
      - benchmarks.md
      - cli.md
      - data.md
      - video.md
      - training.md
      - models.md
      - papers.md
      - reading.md
      - sentences.md
      - runs.md
      - export.md
      - fit.md
      - mpi.md
  - API:
      - api/tinylip.md
      - api/ops.md
      - api/nn.md
      - api/optim.md
      - api/study.md
      - api/lipreading.md
