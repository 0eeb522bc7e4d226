site_name: marginalize
strict: true
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
hooks: [docs/site_hooks.py]
watch: [README.md, marginalize]

theme:
  name: mkdocs
  highlightjs: false  # it would be fetched from another host, so Pygments colours the code
  navigation_depth: 3

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/site_hooks.py:PlainDocstrings]
            docstring_style: null
            filters: ["!^_", "!^(columns_behind|read|require_variance|require_resolves)$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - Tutorials:
      - Derive a formula: docs/tutorial-derive.md
      - Check a function: docs/tutorial-check.md
      - From a fit to a curve: docs/tutorial-fit.md
  - Models: [docs/models.md, docs/laws.md, docs/quantities.md, docs/vectors.md]
  - Formulas: [docs/closed-forms.md, docs/composing.md, docs/latex.md, derivations/README.md]
  - Values: [docs/numbers.md, docs/accuracy.md, docs/evaluate.md, docs/checking.md, docs/code.md, docs/proofs.md]
  - Fits: [docs/fits.md, docs/predictions.md, docs/fitting.md, docs/r.md]
  - API reference:
      - docs/api/README.md
      - docs/api/models.md
      - docs/api/families.md
      - docs/api/laws.md
      - docs/api/derivations.md
      - docs/api/checking.md
      - docs/api/fits.md
      - docs/api/functions.md
  - More:
      - docs/command-line.md
      - docs/file-formats.md
      - docs/terms.md
      - docs/sources.md
      - docs/speed.md
      - docs/architecture.md
      - CHANGELOG.md
