# The manual as a site. CONTRIBUTING.md says how to build it.
site_name: lowerlens
# The README is the first page, and the pages link to files all over the repository.
docs_dir: ..
site_dir: ../../lowerlens-site
exclude_docs: |
  /*
  !/*.md
  !/action.yml
  !/docs/
  !/notebooks/
  !/sample_artifacts/README.md
  !/tests/support/toy_format.py
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  # It would come from a CDN.
  highlightjs: false
markdown_extensions:
  - toc: {permalink: true}
nav:
  - lowerlens: README.md
  - Open your files:
      - Getting the files: docs/files.md
      - The explorer: docs/explorer.md
      - Files that belong together: docs/companions.md
      - URLs and the hub: docs/addresses.md
      - Limits: docs/limits.md
  - Find what costs most:
      - Layers: docs/layers.md
      - Advice: docs/advice.md
      - RAM: docs/memory.md
      - Language models: docs/language-models.md
      - Delegates: docs/delegates.md
      - Time in delegates: docs/delegate-times.md
      - Schedules: docs/schedules.md
  - Make it faster and smaller:
      - Optimizing: docs/optimizing.md
      - Quantizing: docs/quantizing.md
      - Tuning: docs/tuning.md
      - Trimming: docs/trimming.md
      - Repacking: docs/rewrites.md
      - Saving: docs/saving.md
  - Compare and gate builds:
      - Comparing: docs/comparing.md
      - Checking that it fits: docs/checking.md
      - Recording: docs/recording.md
      - Phones and other runners: docs/runners.md
      - Reviews: docs/reviews.md
      - Gating in CI: docs/gating.md
      - Histories: docs/history.md
      - Accuracy: docs/accuracy.md
  - Work with JAX:
      - Time: docs/jax.md
      - Modules: docs/jax-modules.md
      - Memory: docs/jax-memory.md
      - An H100 without one: docs/jax-gpu.md
      - Shardings: docs/jax-shardings.md
      - Recompiles: docs/jax-recompiles.md
      - Copies: docs/jax-copies.md
      - Out of memory: docs/jax-out-of-memory.md
      - HLO and dumps: docs/jax-hlo.md
      - Reviews: docs/jax-reviews.md
  - Use the views:
      - Mouse and keys: docs/views.md
      - Reading each view: docs/reading-views.md
      - Hosts: docs/hosts.md
      - Sharing: docs/sharing.md
  - Learn and teach:
      - Lessons: docs/teaching.md
      - Compiler passes: docs/compiler-passes.md
      - Writing an ETDump: docs/etdump-writer.md
  - Get help:
      - Troubleshooting: docs/troubleshooting.md
      - Other tools: docs/other-tools.md
      - Speed and exactness: docs/performance.md
  - Look something up:
      - API: docs/api.md
      - Frames: docs/frames.md
      - Findings: docs/findings.md
      - Command line: docs/command-line.md
  - Methods:
      - docs/methods/accuracy.md
      - docs/methods/advice.md
      - docs/methods/comparing.md
      - docs/methods/delegates.md
      - docs/methods/history.md
      - docs/methods/jax-memory.md
      - docs/methods/jax-modules.md
      - docs/methods/jax-profiles.md
      - docs/methods/layers.md
      - docs/methods/loading.md
      - docs/methods/memory.md
      - docs/methods/optimizing.md
      - docs/methods/phases.md
      - docs/methods/quantizing.md
      - docs/methods/reviews.md
      - docs/methods/rewrites.md
      - docs/methods/views.md
  - Change lowerlens:
      - CONTRIBUTING.md
      - docs/architecture.md
      - sample_artifacts/README.md
      - CHANGELOG.md
