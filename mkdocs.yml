site_name: jnd
site_description: MXNet's array API, dense and sparse, as checked immutable arrays on JAX
strict: true
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/generate.py]
exclude_docs: |
  *.py
  __pycache__/
markdown_extensions: [pymdownx.superfences, tables]
nav:
  - Overview: index.md
  - from-mxnet.md
  - from-jax.md
  - checks.md
  - sparse.md
  - files.md
  - devices.md
  - benchmarks.md
  - reference.md
  - mxnet-quirks.md
  - architecture.md
  - changelog.md
